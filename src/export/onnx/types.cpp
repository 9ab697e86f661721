// The steps that make an ONNX graph's types and control flow what ONNX asks for.
#include <set>

#include "export/onnx/steps.h"
#include "export/onnx/wire.h"
#include "ops/ops.h"

namespace rushlight::onnx {
namespace {

using graph::Graph;
using graph::Node;
using graph::TypeKind;

// The nodes that these steps add are the same in every opset.
constexpr int kAnyOpset = 13;

// The dtype that an operator must compute in, where ONNX or its main runtime lacks the given one.
DType supported_dtype(std::string_view kind, DType dtype) {
  constexpr std::string_view kWithoutNarrowIntegers =
      "Add Sub Mul Div Mod Pow Neg Abs Sign Max Min Clip Less Greater LessOrEqual GreaterOrEqual "
      "Where CumSum ReduceSum ReduceProd ReduceMax ReduceMin MatMul Einsum TopK ArgMax ArgMin "
      "Range";
  if (dtype < DType::Int32 && is_among(kind, kWithoutNarrowIntegers)) return DType::Int32;
  if (is_integer(dtype) && dtype < DType::Int32 && kind == "Trilu") return DType::Int32;
  if (is_half(dtype) && is_among(kind, "CumSum IsInf Range")) return DType::Float32;
  if (dtype < DType::Int64 && kind == "Unique") return DType::Int64;
  return kind == "MaxPool" && !is_floating(dtype) ? DType::Float64 : dtype;
}

void cast_input(Node* node, int64_t index, DType dtype) {
  graph::Value* input = node->input(index);
  if (known_dtype(*input)) node->replace_input(index, Wire(input, kAnyOpset).cast(dtype).value());
}

// The node gives `computed`, and its users still see the dtype that they saw.
void cast_output_back(Node* node, DType computed) {
  graph::Value* output = node->output();
  const graph::Type wanted = output->type;
  const std::optional<DType> dtype = known_dtype(*output);
  if (!dtype || *dtype == computed) return;
  const graph::InsertBefore after(node->next());
  output->type = tensor_type(computed);
  graph::Value* restored =
      op("Cast", {Wire(output, kAnyOpset)}, {{"to", element_type(*dtype)}}).value();
  restored->type = wanted;
  output->replace_uses_with(restored);
  restored->node()->replace_input(0, output);
}

graph::Type tensor_for(const graph::Type& number) {
  if (number.is(TypeKind::Number)) return tensor_type({}, Dims());
  const bool is_float = number.is(TypeKind::Float);
  return tensor_type(is_float                   ? DType::Float64
                     : number.is(TypeKind::Int) ? DType::Int64
                                                : DType::Bool,
                     Dims());
}

// ONNX wants each output of a block to be a value of its own that the block makes.
void give_own_outputs(graph::Block* block) {
  const graph::InsertBefore end(block);
  std::set<graph::Value*> seen;
  for (int64_t i = 0; i < std::ssize(block->outputs()); ++i) {
    graph::Value* output = block->outputs()[i];
    const bool is_own = output->node()->block() == block && output->node() != block->param_node() &&
                        !output->node()->is("onnx::Constant");
    if (is_own && seen.insert(output).second) continue;
    const Wire given(output, kAnyOpset);
    // Identity takes a sequence only from opset 14.
    const auto copied_sequence = [&] {
      const Tensor filler = scalar_of(0, given.dtype());
      return op("SequenceErase", {op("SequenceInsert", {given, filler})});
    };
    graph::Value* copy =
        (given.is_sequence() ? copied_sequence() : op("Identity", {given})).value();
    copy->type = output->type;
    block->return_node()->replace_input(i, copy);
  }
}

}  // namespace

void erase_number_types(Graph& graph) {
  const Builder builder{&graph, kAnyOpset};
  const auto retype = [](const std::vector<graph::Value*>& values) {
    for (graph::Value* value : values) {
      if (value->type.is_number()) value->type = tensor_for(value->type);
    }
  };
  retype(graph.inputs());
  for (Node* node : graph.block().all_nodes()) {
    retype(node->outputs());
    for (const graph::Block* block : node->blocks()) retype(block->inputs());
    const graph::InsertBefore before(node);
    if (node->is("prim::Constant") && node->output()->constant()->is_number()) {
      const Scalar value = node->output()->constant()->scalar();
      node->set("value", scalar_of(value, value.exact_dtype()));
    } else if (is_among(node->kind(),
                        "aten::Int aten::Float aten::Bool aten::IntImplicit "
                        "aten::FloatImplicit aten::ScalarImplicit prim::NumToTensor")) {
      node->output()->replace_uses_with(node->input());
      node->destroy();
    } else if (node->is("prim::ListConstruct") && !node->inputs().empty()) {
      const std::vector<graph::Use>& uses = node->output()->uses();
      if (uses.empty() || op_type(*uses[0].user).empty()) continue;
      const std::optional<Dims>& sizes = node->input()->type.facts().sizes;
      const bool holds_numbers = sizes && sizes->empty();
      Terms items;
      for (graph::Value* item : node->inputs()) {
        const Wire wire(item, kAnyOpset);
        items.emplace_back(holds_numbers ? wire.unsqueeze(0) : wire);
      }
      const Wire list = holds_numbers ? join(items) : builder.op("SequenceConstruct", items);
      node->output()->replace_uses_with(list.value());
      node->destroy();
    }
  }
}

void analyze_scalar_types(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    const std::string_view kind = op_type(*node);
    if (kind.empty() || node->inputs().empty() || node->outputs().empty()) continue;
    const graph::Values peers = peers_of(*node);
    const std::optional<DType> given =
        peers.empty() ? known_dtype(*node->input()) : promoted_dtype(peers);
    if (!given) continue;
    const DType dtype = supported_dtype(kind, *given);
    if (peers.empty() && dtype == *given) continue;
    {
      const graph::InsertBefore before(node);
      const int64_t end = peers.empty() ? 1 : std::ssize(node->inputs());
      for (int64_t i = kind == "Where" ? 1 : 0; i < end; ++i) cast_input(node, i, dtype);
    }
    if (!fixed_result_dtype(kind)) cast_output_back(node, dtype);
  }
}

void fix_up_loops(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (!node->is("onnx::Loop")) continue;
    graph::Block* body = node->blocks()[0];
    if (body->inputs().size() < node->inputs().size()) {
      body->param_node()->insert_output(1, tensor_type(DType::Bool, Dims()));
    }
    {
      const graph::InsertBefore before(node);
      cast_input(node, 0, DType::Int64);
      cast_input(node, 1, DType::Bool);
    }
    const graph::InsertBefore end(body);
    cast_input(body->return_node(), 0, DType::Bool);
    give_own_outputs(body);
  }
}

void fix_up_conditionals(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (!node->is("onnx::If")) continue;
    const graph::InsertBefore before(node);
    cast_input(node, 0, DType::Bool);
    for (graph::Block* branch : node->blocks()) give_own_outputs(branch);
  }
}

void cast_constants_to_floating(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    const Tensor* value =
        node->is("onnx::Constant") ? Wire(node->output(), kAnyOpset).constant() : nullptr;
    if (!value || is_inexact(value->dtype())) continue;
    const DType dtype = size_of(value->dtype()) < 4 ? DType::Float32 : DType::Float64;
    const Tensor floats = to(*value, dtype);
    // One that no float holds, such as the end of an open slice, has to stay.
    if (!equal(to(floats, value->dtype()), *value)) continue;
    node->set("value", floats);
    cast_output_back(node, dtype);
  }
}

}  // namespace rushlight::onnx
