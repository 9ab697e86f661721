// The static types of a graph's values, which are TorchScript's.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/tensor.h"

namespace rushlight::graph {

// A dtype, a layout and a memory format are an Int, in PyTorch's numbering: see graph/codes.h.
enum class TypeKind : uint8_t {
  Any,
  None,
  Tensor,
  Bool,
  Int,
  Float,
  Complex,
  // Any of the four above; "Scalar" in text.
  Number,
  String,
  Device,
  Generator,
  List,
  Tuple,
  Dict,
  Optional,
  Future,
  // A module, or an instance of a scripted class.
  Object,
  // In a signature, a name that stands for the same type wherever it appears.
  Variable,
};

inline constexpr int64_t kUnknownSize = -1;

// What a tensor was like for the example that the graph was traced or analysed with. Other inputs
// may differ in every respect, so no optimisation may rely on it; exporters do.
struct TensorFacts {
  std::optional<DType> dtype;
  // Known as soon as the rank is; an entry may be kUnknownSize.
  std::optional<Dims> sizes;
  std::optional<Dims> strides;
  std::optional<bool> requires_grad;
  std::optional<Device> device;
};

// Immutable, and cheap to copy.
class Type {
 public:
  // For the kinds that have no parts.
  Type(TypeKind kind = TypeKind::Any) : kind_(kind) {}

  static Type tensor(TensorFacts facts);
  static Type like(const Tensor& example);
  static Type list(Type item);
  static Type optional(Type item);
  static Type future(Type item);
  static Type dict(Type key, Type value);
  // A NamedTuple has a name, and a field for each item.
  static Type tuple(std::vector<Type> items, std::string name = {},
                    std::vector<std::string> fields = {});
  // Named like "__torch__.torch.nn.modules.linear.Linear". Attributes belong to the instance.
  static Type object(std::string name);
  static Type variable(std::string name);

  TypeKind kind() const { return kind_; }
  bool is(TypeKind kind) const { return kind_ == kind; }
  bool is_tensor() const { return is(TypeKind::Tensor); }
  bool is_number() const { return kind_ >= TypeKind::Bool && kind_ <= TypeKind::Number; }
  bool is_list_of(TypeKind item) const { return is(TypeKind::List) && part().is(item); }

  // The item, the items, or the key and the value.
  const std::vector<Type>& parts() const;
  const Type& part(int64_t index = 0) const;
  const std::string& name() const;
  const std::vector<std::string>& fields() const;
  const TensorFacts& facts() const;
  Type with_parts(std::vector<Type> parts) const;
  Type without_facts() const;

  // These two ignore facts.
  bool operator==(const Type& other) const;
  bool is_subtype_of(const Type& other) const;

 private:
  struct Details;
  Type(TypeKind kind, Details details);

  TypeKind kind_;
  std::shared_ptr<const Details> details_;
};

// The type that holds the values of both, such as Optional[T] for T and None. Never Any, unless
// one of them is.
std::optional<Type> unify(const Type& a, const Type& b);

// As in a graph's text: "Float(2, 3)", "int[]", "Dict(str, Tensor)".
std::string to_text(const Type& type);
// As in Python: "Tensor", "List[int]", "Dict[str, Tensor]".
std::string annotation_of(const Type& type);

}  // namespace rushlight::graph
