#include "export/onnx/wire.h"

#include <algorithm>
#include <array>

namespace rushlight::onnx {
namespace {

using graph::Datum;
using graph::kUnknownSize;
using graph::Type;

// In the order of DType.
constexpr std::array<int64_t, kDTypeCount> kElementTypes{9, 2, 3, 5, 6, 7, 10, 16, 1, 11, 14, 15};

const std::optional<Dims>& known_sizes(const Wire& wire) {
  return wire.value()->type.facts().sizes;
}

std::optional<DType> result_dtype(const graph::Node& node) {
  const std::string_view kind = op_type(node);
  if (const std::optional<DType> fixed = fixed_result_dtype(kind)) return fixed;
  if (const graph::Values peers = peers_of(node); !peers.empty()) return promoted_dtype(peers);
  if (kind == "DequantizeLinear") return DType::Float32;
  for (const char* name : {"to", "dtype"}) {
    if (const Datum* element = node.find(name); element && !kind.empty()) {
      return dtype_of_element(element->integer());
    }
  }
  if (const Datum* value = node.find("value"); value && value->is_tensor()) {
    return value->tensor().dtype();
  }
  const size_t model = is_among(kind, "OneHot QuantizeLinear") ? 2 : 0;
  if (kind.empty() || model >= node.inputs().size()) return {};
  return known_dtype(*node.inputs()[model]);
}

Builder builder_of(const Terms& terms) {
  for (const Term& term : terms) {
    if (term.wire) return term.wire.builder();
  }
  fail("an ONNX node needs a wire among its inputs");
}

Term as_vector(const Term& term) { return term.number ? int64s(term.number->to<int64_t>()) : term; }

}  // namespace

int64_t element_type(DType dtype) { return kElementTypes[static_cast<int>(dtype)]; }

std::optional<DType> dtype_of_element(int64_t element) {
  const auto* found = std::find(kElementTypes.begin(), kElementTypes.end(), element);
  if (found == kElementTypes.end()) return {};
  return static_cast<DType>(found - kElementTypes.begin());
}

Tensor int64s(Ints values) {
  Tensor tensor = allocate(values.size(), {DType::Int64, DeviceType::CPU});
  std::copy(values.begin(), values.end(), tensor.data<int64_t>());
  return tensor;
}

Tensor scalar_of(const Scalar& value, DType dtype) {
  Tensor tensor = allocate({}, {dtype, DeviceType::CPU});
  value.store(tensor.bytes(), dtype);
  return tensor;
}

Type tensor_type(std::optional<DType> dtype, std::optional<Dims> sizes) {
  graph::TensorFacts facts;
  facts.dtype = dtype;
  facts.sizes = std::move(sizes);
  return Type::tensor(std::move(facts));
}

Wires Builder::ops(std::string_view kind, const Terms& inputs, Span<Type> outputs,
                   const Attributes& attributes) const {
  const auto dtype_of_numbers = [&] {
    for (size_t i = kind == "Where" ? 1 : 0; i < inputs.size(); ++i) {
      if (inputs[i].wire) return inputs[i].wire.dtype();
    }
    fail("the numbers of {} have no wire to take their dtype from", kind);
  };
  std::vector<graph::Value*> values;
  for (const Term& term : inputs) {
    if (term.wire) {
      values.push_back(term.wire.value());
    } else if (term.number) {
      values.push_back(constant(scalar_of(*term.number, dtype_of_numbers())).value());
    } else {
      values.push_back(term.tensor.defined() ? constant(term.tensor).value()
                                             : graph->insert_constant({}));
    }
  }
  const bool has_domain = kind.find("::") != std::string_view::npos;
  graph::Node* node =
      graph->insert(format_text("{}{}", has_domain ? "" : "onnx::", kind), values, outputs);
  for (const auto& attribute : attributes) node->set(attribute.name, attribute.value);
  Wires results;
  for (graph::Value* output : node->outputs()) results.emplace_back(output, opset);
  return results;
}

Wire Builder::op(std::string_view kind, const Terms& inputs, const Attributes& attributes) const {
  const Wire result = ops(kind, inputs, Type(graph::TypeKind::Tensor), attributes)[0];
  const graph::Node& node = *result.value()->node();
  const Type type = tensor_type(result_dtype(node));
  const bool is_sequence = is_among(op_type(node),
                                    "SequenceEmpty SequenceConstruct SequenceInsert SequenceErase "
                                    "SplitToSequence");
  result.value()->type = is_sequence ? Type::list(type) : type;
  return result;
}

Wire Builder::constant(const Tensor& value) const {
  return ops("Constant", {}, tensor_type(value.dtype(), Dims(value.sizes())),
             {{"value", value}})[0];
}

DType Wire::dtype() const {
  const std::optional<DType> dtype = known_dtype(*value_);
  if (!dtype) fail("the dtype of the result of {} is unknown", value_->node()->kind());
  return *dtype;
}

const Tensor* Wire::constant() const {
  const Datum* value =
      value_->node()->is("onnx::Constant") ? value_->node()->find("value") : nullptr;
  return value && value->is_tensor() ? &value->tensor() : nullptr;
}

int64_t Wire::rank() const {
  const std::optional<Dims>& sizes = known_sizes(*this);
  if (!sizes) fail("the rank of the result of {} is unknown", value_->node()->kind());
  return sizes->size();
}

int64_t Wire::known_size(int64_t dim) const {
  const std::optional<Dims>& sizes = known_sizes(*this);
  return sizes ? (*sizes)[wrap_dim(dim, sizes->size())] : kUnknownSize;
}

Wire Wire::shape() const { return sizes(0); }

Wire Wire::sizes(int64_t first, int64_t end) const {
  if (const std::optional<Dims>& known = known_sizes(*this)) {
    const int64_t count = known->size();
    const int64_t last = std::clamp<int64_t>(end < 0 ? end + count : end, 0, count);
    const int64_t start = std::clamp<int64_t>(first < 0 ? first + count : first, 0, last);
    const Ints part = Ints(*known).first(last).drop_first(start);
    if (!part.contains(kUnknownSize)) return builder().constant(int64s(part));
  }
  const Wire all = op("Shape", {*this});
  return first == 0 && end == kEnd ? all : all.slice(0, first, end);
}

Wire Wire::like(const Scalar& value) const { return builder().constant(scalar_of(value, dtype())); }

Wire Wire::cast(DType to) const {
  if (dtype() == to) return *this;
  if (const Tensor* value = constant(); value && value->dim() == 0) {
    return builder().constant(scalar_of(Scalar::load(value->bytes(), value->dtype()), to));
  }
  const Wire result = op("Cast", {*this}, {{"to", element_type(to)}});
  result.value()->type = tensor_type(to, known_sizes(*this));
  return result;
}

Wire Wire::unsqueeze(Ints axes) const {
  return axes.empty() ? *this : op("Unsqueeze", {*this, int64s(axes)});
}

Wire Wire::squeeze(Ints axes) const {
  return axes.empty() ? *this : op("Squeeze", {*this, int64s(axes)});
}

Wire Wire::transpose(Ints order) const {
  if (order == all_dims(order.size())) return *this;
  return op("Transpose", {*this}, {{"perm", Datum::ints(order)}});
}

Wire Wire::reshape(const Term& shape) const {
  const Tensor* known = shape.wire ? shape.wire.constant() : &shape.tensor;
  const bool may_hold_zero = !known || Ints(known->data<int64_t>(), known->numel()).contains(0);
  // By default ONNX reads a zero as "the input's size".
  if (may_hold_zero && opset_ >= 14) return op("Reshape", {*this, shape}, {{"allowzero", 1}});
  return op("Reshape", {*this, shape});
}

Wire Wire::flat() const { return reshape(int64s(-1)); }

Wire Wire::expand(const Term& shape) const { return op("Expand", {*this, shape}); }

Wire Wire::slice(int64_t axis, const Term& start, const Term& end, const Term& step) const {
  return op("Slice", {*this, as_vector(start), as_vector(end), int64s(axis), as_vector(step)});
}

Wire Wire::slice(int64_t axis, const Term& start, const Term& end) const {
  return op("Slice", {*this, as_vector(start), as_vector(end), int64s(axis)});
}

Wire Wire::gather(int64_t axis, const Term& indices) const {
  const Term taken = indices.number ? scalar_of(*indices.number, DType::Int64) : indices;
  return op("Gather", {*this, taken}, {{"axis", axis}});
}

Wire Wire::reduce(std::string_view kind, Ints axes, bool keeps_dims) const {
  if (axes.empty()) return *this;
  if (opset_ >= 18 || kind == "ReduceSum") {
    return op(kind, {*this, int64s(axes)}, {{"keepdims", keeps_dims}});
  }
  return op(kind, {*this}, {{"axes", Datum::ints(axes)}, {"keepdims", keeps_dims}});
}

Wire op(std::string_view kind, const Terms& inputs, const Attributes& attributes) {
  return builder_of(inputs).op(kind, inputs, attributes);
}

Wires ops(std::string_view kind, const Terms& inputs, Span<DType> outputs,
          const Attributes& attributes) {
  std::vector<Type> types;
  for (const DType dtype : outputs) types.push_back(tensor_type(dtype));
  return builder_of(inputs).ops(kind, inputs, types, attributes);
}

Wire choose(const Wire& condition, const Term& yes, const Term& no) {
  return op("Where", {condition, yes, no});
}

Wire join(const Terms& parts, int64_t axis) {
  if (parts.size() == 1 && parts[0].wire) return parts[0].wire;
  Terms vectors;
  for (const Term& part : parts) vectors.push_back(as_vector(part));
  return op("Concat", vectors, {{"axis", axis}});
}

Wire counting(const Wire& count) { return op("Range", {0, count.item(), 1}); }

Wire filled(const Wire& shape, const Scalar& value, DType dtype) {
  Tensor element = allocate({1}, {dtype, DeviceType::CPU});
  value.store(element.bytes(), dtype);
  return op("ConstantOfShape", {shape}, {{"value", element}});
}

Wire operator+(const Term& a, const Term& b) { return op("Add", {a, b}); }
Wire operator-(const Term& a, const Term& b) { return op("Sub", {a, b}); }
Wire operator*(const Term& a, const Term& b) { return op("Mul", {a, b}); }
Wire operator/(const Term& a, const Term& b) { return op("Div", {a, b}); }
Wire operator<(const Term& a, const Term& b) { return op("Less", {a, b}); }
Wire operator>(const Term& a, const Term& b) { return op("Greater", {a, b}); }
Wire operator<=(const Term& a, const Term& b) { return op("LessOrEqual", {a, b}); }
Wire operator>=(const Term& a, const Term& b) { return op("GreaterOrEqual", {a, b}); }
Wire operator&(const Wire& a, const Wire& b) { return op("And", {a, b}); }
Wire operator|(const Wire& a, const Wire& b) { return op("Or", {a, b}); }
Wire operator-(const Wire& a) { return op("Neg", {a}); }
Wire operator~(const Wire& a) { return op("Not", {a}); }
Wire equals(const Term& a, const Term& b) { return op("Equal", {a, b}); }

std::optional<DType> known_dtype(const graph::Value& value) {
  const Type& type = value.type.is(graph::TypeKind::List) ? value.type.part() : value.type;
  return type.is_tensor() ? type.facts().dtype : std::nullopt;
}

graph::Values peers_of(const graph::Node& node) {
  const graph::Values inputs = node.inputs();
  if (op_type(node) == "Where" && !inputs.empty()) return inputs.drop_first();
  constexpr std::string_view kOfOneDType =
      "Add Sub Mul Div Mod Pow Max Min Clip Equal Less Greater LessOrEqual GreaterOrEqual Concat "
      "Gemm MatMul Einsum Range";
  return is_among(op_type(node), kOfOneDType) ? inputs : graph::Values();
}

std::optional<DType> promoted_dtype(graph::Values peers) {
  // By whether the tensor is a constant of rank 0, which has a say only across categories.
  std::array<std::optional<DType>, 2> found;
  for (graph::Value* peer : peers) {
    const std::optional<DType> dtype = known_dtype(*peer);
    const Tensor* constant = Wire(peer, 0).constant();
    std::optional<DType>& so_far = found[constant && constant->dim() == 0 ? 1 : 0];
    if (dtype) so_far = promote(so_far.value_or(*dtype), *dtype);
    if (!dtype && !peer->type.is(graph::TypeKind::None)) return {};
  }
  if (!found[0] || !found[1]) return found[0] ? found[0] : found[1];
  if (category_of(*found[1]) <= category_of(*found[0])) return found[0];
  return is_floating(*found[1]) ? default_dtype() : *found[1];
}

std::optional<DType> fixed_result_dtype(std::string_view kind) {
  if (is_among(kind, "Equal Less Greater LessOrEqual GreaterOrEqual IsNaN IsInf")) {
    return DType::Bool;
  }
  if (is_among(kind, "Shape Size ArgMax ArgMin NonZero SequenceLength")) return DType::Int64;
  return {};
}

bool is_among(std::string_view word, std::string_view words) {
  while (!words.empty()) {
    const size_t length = std::min(words.find(' '), words.size());
    if (words.substr(0, length) == word) return true;
    words.remove_prefix(std::min(length + 1, words.size()));
  }
  return false;
}

std::string_view op_type(const graph::Node& node) {
  constexpr std::string_view kPrefix = "onnx::";
  const std::string_view kind = node.kind();
  return kind.starts_with(kPrefix) ? kind.substr(kPrefix.size()) : std::string_view();
}

}  // namespace rushlight::onnx
