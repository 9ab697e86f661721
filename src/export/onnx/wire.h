// The values of an ONNX graph under construction, and short ways to make more of them.
//
// The graph is one of our own, with nodes such as onnx::Add. New nodes go at its insert point.
#pragma once

#include <concepts>
#include <string_view>
#include <vector>

#include "graph/ir.h"

namespace rushlight::onnx {

class Term;
class Wire;
using Wires = std::vector<Wire>;
using Terms = std::vector<Term>;
using Attributes = std::vector<graph::Node::Attribute>;

// The end of a slice that takes all the rest.
inline constexpr int64_t kEnd = INT64_MAX;

// The number of a dtype in ONNX's TensorProto, and back.
int64_t element_type(DType dtype);
std::optional<DType> dtype_of_element(int64_t element);

inline int64_t bytes_in(const Tensor& tensor) { return tensor.numel() * tensor.itemsize(); }
Tensor int64s(Ints values);
Tensor scalar_of(const Scalar& value, DType dtype);
graph::Type tensor_type(std::optional<DType> dtype, std::optional<Dims> sizes = {});

struct Builder {
  graph::Graph* graph = nullptr;
  int opset = 0;

  // `kind` is "Add", or "domain::Name" outside ONNX's own domain.
  Wires ops(std::string_view kind, const Terms& inputs, Span<graph::Type> outputs,
            const Attributes& attributes = {}) const;
  // One output, whose dtype follows from the operator and its inputs.
  Wire op(std::string_view kind, const Terms& inputs, const Attributes& attributes = {}) const;
  Wire constant(const Tensor& value) const;
};

// A tensor or a sequence of them. A null wire stands for an optional input that is left out.
class Wire {
 public:
  Wire() = default;
  Wire(graph::Value* value, int opset) : value_(value), opset_(opset) {}

  explicit operator bool() const { return value_ != nullptr; }
  graph::Value* value() const { return value_; }
  Builder builder() const { return {&value_->node()->graph(), opset_}; }
  bool is_sequence() const { return value_->type.is(graph::TypeKind::List); }
  // Of a tensor, or of a sequence's items.
  DType dtype() const;
  // Null unless it comes from an onnx::Constant.
  const Tensor* constant() const;
  // Known for an operator's arguments and their casts, and not for what a lowering makes of them.
  int64_t rank() const;
  // kUnknownSize unless the size is certain.
  int64_t known_size(int64_t dim) const;

  // Sizes come as int64 vectors, which are constants where the sizes are certain.
  Wire shape() const;
  Wire sizes(int64_t first, int64_t end = kEnd) const;
  Wire size(int64_t dim) const { return sizes(dim, dim == -1 ? kEnd : dim + 1); }
  // The one element of a vector, at rank 0.
  Wire item() const { return squeeze(0); }

  Wire like(const Scalar& value) const;
  Wire cast(DType dtype) const;
  Wire unsqueeze(Ints axes) const;
  Wire squeeze(Ints axes) const;
  Wire transpose(Ints order) const;
  Wire reshape(const Term& shape) const;
  Wire flat() const;
  Wire expand(const Term& shape) const;
  // Each bound is a number or a vector of one element.
  Wire slice(int64_t axis, const Term& start, const Term& end, const Term& step) const;
  Wire slice(int64_t axis, const Term& start, const Term& end) const;
  Wire gather(int64_t axis, const Term& indices) const;
  // Over no axes, it is the wire itself.
  Wire reduce(std::string_view kind, Ints axes, bool keeps_dims = false) const;

 private:
  graph::Value* value_ = nullptr;
  int opset_ = 0;
};

// An input of a node: a wire, a constant, or a number that takes the dtype of the wire beside it.
class Term {
 public:
  Term() = default;
  Term(Wire value) : wire(value) {}
  Term(Tensor value) : tensor(std::move(value)) {}
  template <class T>
  requires std::is_arithmetic_v<T> Term(T value) : number(value) {}

  Wire wire;
  Tensor tensor;
  std::optional<Scalar> number;
};

// At least one input must be a wire.
Wire op(std::string_view kind, const Terms& inputs, const Attributes& attributes = {});
Wires ops(std::string_view kind, const Terms& inputs, Span<DType> outputs,
          const Attributes& attributes = {});

Wire choose(const Wire& condition, const Term& yes, const Term& no);
// Numbers among the parts stand for int64 vectors of one element.
Wire join(const Terms& parts, int64_t axis = 0);
// 0, 1, ... below a count that is a vector of one element.
Wire counting(const Wire& count);
Wire filled(const Wire& shape, const Scalar& value, DType dtype);

Wire operator+(const Term& a, const Term& b);
Wire operator-(const Term& a, const Term& b);
Wire operator*(const Term& a, const Term& b);
Wire operator/(const Term& a, const Term& b);
Wire operator<(const Term& a, const Term& b);
Wire operator>(const Term& a, const Term& b);
Wire operator<=(const Term& a, const Term& b);
Wire operator>=(const Term& a, const Term& b);
Wire operator&(const Wire& a, const Wire& b);
Wire operator|(const Wire& a, const Wire& b);
Wire operator-(const Wire& a);
Wire operator~(const Wire& a);
Wire equals(const Term& a, const Term& b);

// Whether the word is among those of a list that spaces separate.
bool is_among(std::string_view word, std::string_view words);
// "Add" for an onnx::Add, and empty for a node of another domain.
std::string_view op_type(const graph::Node& node);
// Of a tensor, or of a sequence's items.
std::optional<DType> known_dtype(const graph::Value& value);
// The inputs that ONNX wants of one dtype, and the dtype that PyTorch would promote them to.
graph::Values peers_of(const graph::Node& node);
std::optional<DType> promoted_dtype(graph::Values peers);
// Whether the operator's result is a bool or an index, whatever its inputs are.
std::optional<DType> fixed_result_dtype(std::string_view kind);

}  // namespace rushlight::onnx
