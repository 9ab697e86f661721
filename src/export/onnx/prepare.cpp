// The steps before lowering.
#include "export/onnx/steps.h"
#include "export/onnx/wire.h"
#include "graph/operators.h"
#include "graph/passes/passes.h"
#include "ops/table.h"

namespace rushlight::onnx {
namespace {

using graph::Graph;
using graph::Node;

const OpDef* functional_form(const OpDef& op) {
  if (op.functional) return op.functional;
  // Some pairs are written apart, such as clamp and clamp_. Those that draw numbers are no pairs.
  const Schema& schema = op.schema;
  if (!schema.name.ends_with('_') || schema.index_of("generator") >= 0) return nullptr;
  const std::string name = schema.name.substr(0, schema.name.size() - 1);
  const OpDef* other = find_op(schema.overload.empty() ? name : name + "." + schema.overload);
  return other && other->schema.arguments.size() == schema.arguments.size() ? other : nullptr;
}

Node* insert_operator(Graph& graph, const OpDef& op, graph::Values inputs, size_t outputs) {
  const graph::Operator& overload = graph::operator_for(op);
  Node* node = graph.insert(overload.signature.name, inputs,
                            std::vector<graph::Type>(outputs, graph::TypeKind::Tensor));
  node->resolved = &overload;
  return node;
}

}  // namespace

void remove_print(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (node->is("prim::Print") || node->is("aten::warn")) node->destroy();
  }
}

void prepare_division(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (!node->is("aten::div") || node->inputs().size() != 2 || !node->input(0)->type.is_number() ||
        !node->input(1)->type.is_number()) {
      continue;
    }
    const graph::InsertBefore before(node);
    for (const int64_t i : {0, 1}) {
      if (node->input(i)->type.is(graph::TypeKind::Float)) continue;
      node->replace_input(i, graph::insert_call(graph, "aten::Float", node->input(i))->output());
    }
    node->resolved = nullptr;
  }
}

void prepare_inplace_ops(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    const OpDef* op = graph::tensor_op_of(*node);
    const OpDef* functional = op && op->written_arguments != 0 ? functional_form(*op) : nullptr;
    if (!functional) continue;
    const graph::Values inputs = node->inputs();
    const auto count = std::ssize(node->outputs());
    const graph::Values targets = inputs.drop_first(std::countr_zero(op->written_arguments));
    // Such an operator changes the tensor itself, which only a value of this block can follow.
    if (op->is_view && targets[0]->node()->block() != node->block()) continue;

    const graph::InsertBefore before(node);
    Node* computed = insert_operator(graph, *functional,
                                     inputs.first(std::ssize(functional->schema.arguments)), count);
    for (int64_t i = 0; i < count; ++i) {
      graph::Value* target = targets[i];
      graph::Value* result = computed->output(i);
      if (op->is_view) {
        target->replace_uses_after(*node, result);
        computed->set("reshapes", true);
      } else {
        Node* copy = insert_operator(graph, *find_op("copy_"),
                                     {target, result, graph.insert_constant(false)}, 1);
        result = copy->set("whole", true)->output();
      }
      node->output(i)->replace_uses_with(result);
    }
    node->destroy();
  }
}

std::shared_ptr<Graph> prepared(const Graph& graph) {
  std::shared_ptr<Graph> copy = graph.copy();
  remove_print(*copy);
  graph::eliminate_dead_code(*copy);
  prepare_division(*copy);
  prepare_inplace_ops(*copy);
  return copy;
}

}  // namespace rushlight::onnx
