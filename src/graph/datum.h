// A value of any of a graph's types, as it is at run time and in constants.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "graph/type.h"

namespace rushlight {
class Generator;
}

namespace rushlight::graph {

class Dict;    // graph/containers.h
class Future;  // graph/future.h
class Graph;   // graph/ir.h
class Object;  // graph/object.h

enum class DatumKind : uint8_t {
  None,
  Tensor,
  Bool,
  Int,
  Float,
  Complex,
  String,
  Device,
  Generator,
  List,
  Tuple,
  Dict,
  Future,
  Object,
  // The last two are for a node's attributes. What is opaque cannot be printed or saved.
  Graph,
  Opaque,
};

// Copies share their tensor, list, dict or object, as Python's names do.
class Datum {
 public:
  Datum() = default;
  // An undefined tensor gives None.
  Datum(Tensor tensor)
      : kind_(tensor.defined() ? DatumKind::Tensor : DatumKind::None), tensor_(std::move(tensor)) {}
  template <std::integral T>
  Datum(T value)
      : kind_(std::same_as<T, bool> ? DatumKind::Bool : DatumKind::Int), integer_(value) {}
  Datum(double value) : kind_(DatumKind::Float), real_(value) {}
  Datum(const Scalar& value);
  Datum(std::string text);
  Datum(const char* text) : Datum(std::string(text)) {}
  Datum(Device device);
  Datum(Ref<Dict> dict);
  Datum(Ref<Future> future);
  Datum(Ref<Object> object);
  Datum(std::shared_ptr<Graph> graph);

  static Datum list(std::vector<Datum> items);
  static Datum tuple(std::vector<Datum> items);
  static Datum ints(Ints values);
  static Datum tensors(Tensors values);
  static Datum generator(std::shared_ptr<Generator> generator);
  static Datum opaque(Ref<RefCounted> object);

  DatumKind kind() const { return kind_; }
  bool is(DatumKind kind) const { return kind_ == kind; }
  bool is_none() const { return is(DatumKind::None); }
  bool is_tensor() const { return is(DatumKind::Tensor); }
  bool is_number() const { return kind_ >= DatumKind::Bool && kind_ <= DatumKind::Complex; }

  // Each raises for a datum of another kind, so a graph with wrong types cannot corrupt memory.
  const Tensor& tensor() const {
    if (!is_tensor()) fail_as("a tensor");
    return tensor_;
  }
  // Undefined for None.
  const Tensor& optional_tensor() const { return is_none() ? tensor_ : tensor(); }
  // These three take a Bool for an Int, and either for a Float.
  bool boolean() const { return integer() != 0; }
  int64_t integer() const {
    if (!is(DatumKind::Int) && !is(DatumKind::Bool)) fail_as("an int");
    return integer_;
  }
  double real() const { return is(DatumKind::Float) ? real_ : static_cast<double>(integer()); }
  Scalar scalar() const;
  const std::string& text() const;
  Device device() const;
  Generator& generator() const;
  // Of a list or a tuple.
  std::vector<Datum>& items() const;
  Dims ints() const;
  std::vector<Tensor> tensors() const;
  Dict& dict() const;
  Future& future() const;
  Object& object() const;
  const std::shared_ptr<Graph>& graph() const;
  RefCounted& opaque() const;

  // What `is` compares: the tensor, container or object, and null for the rest.
  const void* identity() const;

 private:
  Datum(DatumKind kind, Ref<RefCounted> shared) : kind_(kind), shared_(std::move(shared)) {}
  template <class T>
  T& shared_as(DatumKind kind, const char* wanted) const;
  [[noreturn]] void fail_as(const char* wanted) const;

  DatumKind kind_ = DatumKind::None;
  union {
    int64_t integer_ = 0;
    double real_;
  };
  Tensor tensor_;
  Ref<RefCounted> shared_;
};

using Data = std::vector<Datum>;

// An empty list counts as one of tensors, and an empty dict as one from strings to tensors.
Type type_of(const Datum& datum);
bool is_instance(const Datum& datum, const Type& type);

// Whether one constant can stand for the other: the same kind and bits, and the very same tensor.
bool is_identical(const Datum& a, const Datum& b);
size_t hash_of(const Datum& datum);

// What Python's str() and repr() give.
std::string to_text(const Datum& datum);
std::string repr_of(const Datum& datum);

}  // namespace rushlight::graph
