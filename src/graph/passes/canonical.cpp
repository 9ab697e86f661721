// Normal forms, so that equal programs print alike and patterns need only one spelling.
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/kinds.h"
#include "graph/passes/passes.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

void forget_names(const Node& node) {
  for (Value* output : node.outputs()) output->name.clear();
  for (const Block* block : node.blocks()) forget_names(*block->param_node());
}

void use_first_name(Node* node, const OpDef& op) {
  const std::string kind = "aten::" + op.schema.name;
  if (node->kind() == kind || !node->kind().starts_with("aten::")) return;
  std::vector<Type> types;
  for (const Value* output : node->outputs()) types.push_back(output->type);
  Node* renamed = nullptr;
  {
    const InsertBefore here(node);
    renamed = node->graph().insert(kind, node->inputs(), types);
  }
  for (const Value* output : node->outputs()) renamed->output(output->index())->name = output->name;
  replace_node(node, renamed->outputs());
}

void fix_chunk_count(Node* unpack) {
  Node* chunk = made_by(unpack->input(), "aten::chunk");
  if (!chunk || chunk->output()->uses().size() != 1 || chunk->block() != unpack->block()) return;
  const std::optional<int64_t> chunks = constant_integer(chunk->input(1));
  const std::optional<int64_t> dim =
      chunk->inputs().size() > 2 ? constant_integer(chunk->input(2)) : 0;
  if (chunks != std::ssize(unpack->outputs()) || !dim) return;
  Node* fixed = nullptr;
  {
    const InsertBefore here(chunk);
    fixed = chunk->graph().insert("prim::ConstantChunk", chunk->input(0));
  }
  fixed->set("chunks", *chunks)->set("dim", *dim);
  for (const Value* part : unpack->outputs()) fixed->add_output(part->type)->name = part->name;
  replace_node(unpack, fixed->outputs());
  chunk->destroy();
}

}  // namespace

Operation prepare_constant_chunk(const Node& node) {
  check(node.inputs().size() == 1, "{} takes one tensor", node.kind());
  return [chunks = node.get("chunks").integer(), dim = node.get("dim").integer()](Call& call) {
    const std::vector<Tensor> parts = chunk(call[0].tensor(), chunks, dim);
    call.give_all({parts.begin(), parts.end()});
  };
}

std::shared_ptr<Graph> canonicalize(const Graph& graph, bool keeps_names) {
  std::shared_ptr<Graph> copy = graph.copy();
  if (!keeps_names) forget_names(*copy->block().param_node());
  for (Node* node : copy->block().all_nodes()) {
    if (!keeps_names) forget_names(*node);
    if (const Datum* subgraph = node->find("Subgraph")) {
      node->set("Subgraph", canonicalize(*subgraph->graph(), keeps_names));
    }
  }
  return copy;
}

void canonicalize_ops(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (node->is("prim::ListUnpack")) {
      fix_chunk_count(node);
    } else if (const OpDef* op = tensor_op_of(*node)) {
      use_first_name(node, *op);
    }
  }
  eliminate_dead_code(graph);
}

}  // namespace rushlight::graph
