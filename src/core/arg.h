// The form in which every operator takes its arguments and gives its results.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "core/tensor.h"

namespace rushlight {

class Generator;

enum class ArgType : uint8_t {
  None,
  Tensor,
  Tensors,
  Bool,
  Int,
  Float,
  Scalar,
  Ints,
  Floats,
  Scalars,
  String,
  DType,
  Layout,
  MemoryFormat,
  Device,
  Generator,
  Storage,
  Specs,
};

// Maps a C++ type to its ArgType; None for the types that have none.
template <class T>
inline constexpr ArgType kArgTypeOf = ArgType::None;
// clang-format off
template <> inline constexpr ArgType kArgTypeOf<Tensor> = ArgType::Tensor;
template <> inline constexpr ArgType kArgTypeOf<Tensors> = ArgType::Tensors;
template <> inline constexpr ArgType kArgTypeOf<bool> = ArgType::Bool;
template <> inline constexpr ArgType kArgTypeOf<int64_t> = ArgType::Int;
template <> inline constexpr ArgType kArgTypeOf<double> = ArgType::Float;
template <> inline constexpr ArgType kArgTypeOf<Scalar> = ArgType::Scalar;
template <> inline constexpr ArgType kArgTypeOf<Ints> = ArgType::Ints;
template <> inline constexpr ArgType kArgTypeOf<Floats> = ArgType::Floats;
template <> inline constexpr ArgType kArgTypeOf<Span<Scalar>> = ArgType::Scalars;
template <> inline constexpr ArgType kArgTypeOf<std::string_view> = ArgType::String;
template <> inline constexpr ArgType kArgTypeOf<DType> = ArgType::DType;
template <> inline constexpr ArgType kArgTypeOf<Layout> = ArgType::Layout;
template <> inline constexpr ArgType kArgTypeOf<MemoryFormat> = ArgType::MemoryFormat;
template <> inline constexpr ArgType kArgTypeOf<Device> = ArgType::Device;
template <> inline constexpr ArgType kArgTypeOf<Generator*> = ArgType::Generator;
template <> inline constexpr ArgType kArgTypeOf<Storage*> = ArgType::Storage;
template <> inline constexpr ArgType kArgTypeOf<Span<Spec>> = ArgType::Specs;
// clang-format on

extern const Tensor kNoTensor;

// One borrowed argument. It is trivially copyable and owns nothing, so an array of them on the
// stack costs no more than passing the arguments directly.
class Arg {
 public:
  Arg() = default;
  Arg(const Tensor& tensor) : Arg(&tensor, tensor.defined() ? ArgType::Tensor : ArgType::None) {}
  Arg(Generator* generator) : Arg(generator, generator ? ArgType::Generator : ArgType::None) {}
  Arg(Storage* storage) : Arg(storage, ArgType::Storage) {}
  template <class T>
  requires(kArgTypeOf<T> != ArgType::None && std::is_trivially_copyable_v<T>) Arg(const T& value)
      : Arg(value, kArgTypeOf<T>) {}
  template <class T>
  Arg(const std::optional<T>& value) : Arg(value ? Arg(*value) : Arg()) {}
  template <class T>
  Arg(const OptionalSpan<T>& values) : Arg(values ? Arg(*values) : Arg()) {}

  ArgType type() const { return type_; }
  bool is_none() const { return type_ == ArgType::None; }

  // T must be the type that was stored.
  template <class T>
  const T& as() const {
    return *std::launder(reinterpret_cast<const T*>(bytes_));
  }
  // Undefined for None.
  const Tensor& tensor() const { return is_none() ? kNoTensor : *as<const Tensor*>(); }
  // The tensors in an argument of any type: one, several or none.
  Tensors tensors() const {
    if (type_ == ArgType::Tensor) return tensor();
    return type_ == ArgType::Tensors ? as<Tensors>() : Tensors();
  }
  // Any of Bool, Int, Float and Scalar.
  Scalar scalar() const;

 private:
  template <class T>
  Arg(const T& value, ArgType type) : type_(type) {
    static_assert(sizeof(T) <= sizeof(bytes_));
    new (bytes_) T(value);
  }

  alignas(8) char bytes_[sizeof(Scalar)];
  ArgType type_ = ArgType::None;
};

using Args = Span<Arg>;
using ArgList = SmallVector<Arg, 8>;

// An argument that owns what it refers to, for keeping beyond the call.
class Value {
 public:
  Value() = default;
  explicit Value(const Arg& borrowed);

  const Arg& arg() const { return arg_; }

 private:
  template <class T>
  void keep(Span<T> values);

  Arg arg_;
  std::shared_ptr<const void> owner_;
};

// The tensors that an operator returns, lists flattened, or the one number that it returns.
struct Result {
  SmallVector<Tensor, 3> tensors;
  Scalar scalar;
  // Set by a fast kernel that leaves these arguments to the decomposition.
  bool declined = false;

  Result() = default;
  Result(Tensor tensor) { tensors.push_back(std::move(tensor)); }
  Result(const std::vector<Tensor>& list) { tensors.append(list); }
  Result(const Scalar& value) : scalar(value) {}
  template <class... Parts>
  Result(const std::tuple<Parts...>& parts) {
    std::apply([this](const auto&... part) { (tensors.append(part), ...); }, parts);
  }
  template <class T>
  Result(std::optional<T> attempt) : Result(attempt ? Result(std::move(*attempt)) : Result()) {
    declined = !attempt;
  }
};

}  // namespace rushlight
