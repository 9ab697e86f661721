// The built-in functions of numbers, and the questions that a graph asks about tensors. A number
// that is not a constant is a tensor of rank 0: int64, float64 or bool.
#include <algorithm>
#include <array>

#include "export/onnx/interpreter.h"
#include "graph/operation.h"
#include "graph/operators.h"
#include "ops/table.h"

namespace rushlight::onnx {
namespace {

using graph::Data;
using graph::Datum;
using graph::Node;

// The example answers these for all inputs.
constexpr std::string_view kSettledQuestions =
    "aten::dim prim::dtype prim::device prim::layout aten::is_floating_point aten::is_complex "
    "aten::element_size aten::is_contiguous prim::requires_grad prim::is_cuda prim::is_cpu "
    "prim::is_meta prim::is_sparse prim::is_quantized prim::is_nested prim::isinstance "
    "prim::dims_picked aten::__is__ aten::__isnot__";

// The tensor operator that does what a function of numbers does, where the names differ.
constexpr auto kRenamed = std::to_array<std::array<std::string_view, 2>>({
    {"floordiv", "floor_divide"},
    {"pow", "pow.Tensor_Tensor"},
    {"min", "minimum"},
    {"max", "maximum"},
    {"fabs", "abs"},
    {"equal", "eq"},
    {"__not__", "logical_not"},
});

const OpDef* counterpart_of(std::string_view kind, size_t arity) {
  std::string name(kind.substr(kind.find("::") + 2));
  for (const auto& names : kRenamed) {
    if (names[0] == name) name = names[1];
  }
  const OpDef* op = find_op(name + ".Tensor");
  if (!op) op = find_op(name);
  return op && std::popcount(op->tensor_arguments) == static_cast<int>(arity) ? op : nullptr;
}

// For a count of trips, which cannot be negative.
Wire range_length(const Wire& start, const Wire& stop, const Wire& step) {
  const Wire stride = op("Abs", {step});
  return op("Max", {((stop - start) * op("Sign", {step}) + stride - 1) / stride, 0});
}

Wire stacked(const Content& content, DType dtype, const Builder& builder) {
  if (!content.is_container) return wire_of(content, builder).cast(dtype);
  Terms rows;
  for (const SymbolPtr& item : content.items) {
    rows.emplace_back(stacked(*item, dtype, builder).unsqueeze(0));
  }
  return join(rows);
}

}  // namespace

SymbolPtr Interpreter::size_of(const Content& tensor, int64_t dim) {
  const int64_t size = tensor.example.tensor().size(dim);
  if (is_running_ || tensor.varies == Varies::Never ||
      tensor.wire.known_size(dim) != graph::kUnknownSize) {
    return constant(size);
  }
  Content number;
  number.example = size;
  number.varies = tensor.varies;
  for (int probe = 0; probe < kProbes; ++probe) {
    const Datum& probed = tensor.probes[probe];
    if (probed.is_tensor()) number.probes[probe] = probed.tensor().size(dim);
  }
  number.wire = tensor.wire.shape().gather(0, dim);
  number.wire.value()->type = wire_type(number);
  return make(std::move(number));
}

SymbolPtr Interpreter::computed_number(const Node& node, const Symbols& inputs, const Wire& wire) {
  const auto evaluated = [&](int probe) {
    Data arguments;
    for (const SymbolPtr& input : inputs) {
      arguments.push_back(probe < 0 ? example_of(*input) : probe_of(*input, probe));
    }
    return graph::evaluate(node, std::move(arguments))[0];
  };
  Content number;
  number.example = evaluated(-1);
  number.varies = Varies::WithSizes;
  for (const SymbolPtr& input : inputs)
    number.varies = std::max(number.varies, variation_of(*input));
  for (int probe = 0; probe < kProbes; ++probe) {
    try {
      if ((live_probes >> probe & 1) != 0) number.probes[probe] = evaluated(probe);
    } catch (const Error&) {
      number.varies = Varies::WithData;
    }
  }
  number.wire = wire.cast(number.example.scalar().exact_dtype());
  number.wire.value()->type = wire_type(number);
  return make(std::move(number));
}

// Null unless all the inputs are numbers.
SymbolPtr Interpreter::lower_arithmetic(const Node& node, const Symbols& inputs) {
  const auto is_number = [](const SymbolPtr& input) { return input->example.is_number(); };
  if (!std::all_of(inputs.begin(), inputs.end(), is_number) || node.outputs().size() != 1 ||
      !node.output()->type.is_number()) {
    return nullptr;
  }
  Wires wires;
  for (const SymbolPtr& input : inputs) wires.push_back(wire_of(*input, builder_));
  if (node.is("aten::__range_length")) {
    return computed_number(node, inputs, range_length(wires[0], wires[1], wires[2]));
  }
  if (node.is("aten::__derive_index")) {
    return computed_number(node, inputs, wires[1] + wires[0] * wires[2]);
  }
  const OpDef* op = counterpart_of(node.kind(), inputs.size());
  if (!op) return nullptr;
  // ONNX's runtimes have most functions of one number for float32 alone.
  const bool is_float = node.output()->type.is(graph::TypeKind::Float);
  const bool is_rare = is_among(op->schema.name, "tan asin acos atan sinh cosh erf");
  Symbols tensors;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Content tensor;
    const bool needs_float = is_float && !node.is("aten::div");
    tensor.wire = needs_float ? wires[i].cast(is_rare ? DType::Float32 : DType::Float64) : wires[i];
    tensor.example = scalar_of(inputs[i]->example.scalar(), tensor.wire.dtype());
    tensors.push_back(make(std::move(tensor)));
  }
  return computed_number(node, inputs, apply(*op, std::move(tensors))[0]->wire);
}

// Null unless it is one between numbers, tensors and lists of numbers.
SymbolPtr Interpreter::lower_conversion(const Node& node, const Symbols& inputs) {
  const Symbol& given = *inputs[0];
  if (is_among(node.kind(),
               "aten::Int aten::Float aten::Bool aten::IntImplicit "
               "aten::FloatImplicit aten::ScalarImplicit")) {
    if (!given.example.is_tensor() && !given.example.is_number()) return nullptr;
    const bool has_dims = given.example.is_tensor() && given.example.tensor().dim() > 0;
    return computed_number(node, inputs, has_dims ? given.wire.reshape(int64s({})) : given.wire);
  }
  if (!is_among(node.kind(), "prim::NumToTensor aten::tensor aten::as_tensor")) return nullptr;
  const bool is_possible = given.is_container ? !given.items.empty() : !given.wire.is_sequence();
  if (!is_possible) return nullptr;
  SymbolPtr tensor = opaque_results(node, inputs)[0];
  tensor->varies = given.example.is_tensor() ? given.varies : Varies::Never;
  tensor->probes = given.example.is_tensor() ? given.probes : decltype(given.probes){};
  tensor->wire = stacked(given, tensor->example.tensor().dtype(), builder_);
  tensor->wire.value()->type = wire_type(*tensor);
  return tensor;
}

Symbols Interpreter::lower_builtin(const Node& node, const Symbols& given) {
  if (!given.empty()) {
    if (std::optional<Symbols> results = lower_list_call(node, given)) return *results;
  }
  const graph::Operator* builtin = graph::operator_of(node);
  if (builtin && builtin->has_side_effects && node.outputs().empty()) return {};
  Symbols inputs;
  for (const SymbolPtr& input : given) inputs.push_back(current(input));

  const auto is_settled = [&](const SymbolPtr& input) {
    const bool is_in_doubt =
        input->wire && input->wire.value()->node()->is(kRefused) && !input->example.is_tensor();
    return is_known(*input) || (is_among(node.kind(), kSettledQuestions) && !is_in_doubt);
  };
  if (std::all_of(inputs.begin(), inputs.end(), is_settled)) {
    Data examples;
    for (const SymbolPtr& input : inputs) examples.push_back(example_of(*input));
    Symbols results;
    for (const Datum& result : graph::evaluate(node, std::move(examples))) {
      results.push_back(constant(result));
    }
    return results;
  }

  const Symbol& first = *inputs[0];
  if (first.example.is_tensor()) {
    if (node.is("aten::len")) return {size_of(first, 0)};
    if (node.is("aten::size") && inputs.size() == 2 && inputs[1]->is_constant) {
      return {size_of(first, inputs[1]->example.integer())};
    }
    if (node.is("aten::size") || node.is("prim::shape")) {
      Symbols sizes;
      for (int64_t d = 0; d < first.example.tensor().dim(); ++d) sizes.push_back(size_of(first, d));
      const SymbolPtr list = container(Datum::list({}), std::move(sizes));
      return {inputs.size() == 2 ? item_at(list, inputs[1]) : list};
    }
    if (node.is("aten::numel")) {
      if (first.varies == Varies::Never) return {constant(first.example.tensor().numel())};
      return {computed_number(node, inputs, op("Size", {first.wire}))};
    }
    if (node.is("prim::data")) return {given[0]};
    if (node.is("prim::picks_around_ellipsis")) {
      const Data examples{first.example, example_of(*inputs[1]), example_of(*inputs[2])};
      Symbols picks = given[1]->items;
      picks.resize(graph::evaluate(node, examples)[0].items().size() - given[2]->items.size(),
                   constant({}));
      picks.insert(picks.end(), given[2]->items.begin(), given[2]->items.end());
      return {container(Datum::list({}), std::move(picks))};
    }
  }
  if (SymbolPtr converted = lower_conversion(node, inputs)) return {converted};
  if (SymbolPtr number = lower_arithmetic(node, inputs)) return {number};
  return refused(node, inputs, "its arguments depend on the inputs, and ONNX has no such function");
}

}  // namespace rushlight::onnx
