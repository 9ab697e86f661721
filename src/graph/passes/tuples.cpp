// Takes tuples apart, so that their items pass through the graph one by one.
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

bool is_tuple(const Value* value) { return value->type.is(TypeKind::Tuple); }

// Empty unless they are known without running anything. New nodes go before the insert point.
std::optional<std::vector<Value*>> known_items(const Value* tuple) {
  if (made_by(tuple, "prim::TupleConstruct")) return tuple->node()->inputs();
  const Datum* constant = tuple->constant();
  if (!is_tuple(tuple) || (!constant && !made_by(tuple, "prim::Uninitialized"))) return {};
  Graph& graph = tuple->node()->graph();
  std::vector<Value*> items;
  for (const Type& type : tuple->type.parts()) {
    items.push_back(constant ? graph.insert_constant(constant->items().at(items.size()), type)
                             : graph.insert("prim::Uninitialized", {}, type)->output());
  }
  return items;
}

// Puts a tuple's items in its place among the user's inputs.
void spread_input(Node* user, int64_t index, const Type& type) {
  const InsertBefore here(user);
  Value* tuple = user->input(index);
  std::optional<std::vector<Value*>> items = known_items(tuple);
  if (!items) items = user->graph().insert("prim::TupleUnpack", tuple, type.parts())->outputs();
  check(items->size() == type.parts().size(), "expected a {}, but found a {}", type, tuple->type);
  user->erase_input(index);
  for (Value* item : *items) user->insert_input(index++, item);
}

// The same among a node's outputs. The tuple is built again after the node.
void spread_output(Node* node, int64_t index) {
  Value* tuple = node->output(index);
  std::vector<Value*> items;
  for (const Type& type : tuple->type.parts()) {
    items.push_back(node->insert_output(index + 1 + std::ssize(items), type));
  }
  Node* built = node->graph().create("prim::TupleConstruct", items, tuple->type)->move_after(node);
  tuple->replace_uses_with(built->output());
  node->erase_output(index);
}

void spread_control_flow(Node* node) {
  const int64_t offset = node->is("prim::Loop") ? 1 : 0;
  for (int64_t i = 0; i < std::ssize(node->outputs());) {
    if (!is_tuple(node->output(i))) {
      ++i;
      continue;
    }
    const Type type = node->output(i)->type;
    for (Block* block : node->blocks()) {
      if (offset) spread_output(block->param_node(), i + 1);
      spread_input(block->return_node(), i + offset, type);
    }
    if (offset) spread_input(node, i + 2, type);
    spread_output(node, i);
  }
}

void resolve_access(Node* node) {
  const bool unpacks = node->is("prim::TupleUnpack");
  if (!unpacks && !node->is("prim::TupleIndex")) return;
  std::optional<std::vector<Value*>> items;
  {
    const InsertBefore here(node);
    items = known_items(node->input(0));
  }
  if (!items) return;
  const int64_t count = std::ssize(*items);
  if (unpacks) {
    if (count == std::ssize(node->outputs())) replace_node(node, *items);
  } else if (const std::optional<int64_t> i = constant_integer(node->input(1));
             i && *i >= -count && *i < count) {
    replace_node(node, (*items)[*i < 0 ? *i + count : *i]);
  }
}

}  // namespace

void lower_simple_tuples(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (!node->blocks().empty()) spread_control_flow(node);
  }
  const std::vector<Node*> nodes = graph.block().all_nodes();
  for (Node* node : nodes) resolve_access(node);
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    if ((*at)->is("prim::TupleConstruct") && !(*at)->output()->is_used()) (*at)->destroy();
  }
}

void lower_all_tuples(Graph& graph) {
  Node* parameters = graph.block().param_node();
  for (int64_t i = 0; i < std::ssize(graph.inputs()); ++i) {
    while (i < std::ssize(graph.inputs()) && is_tuple(graph.inputs()[i]))
      spread_output(parameters, i);
  }
  Node* results = graph.block().return_node();
  for (int64_t i = 0; i < std::ssize(graph.outputs()); ++i) {
    while (i < std::ssize(graph.outputs()) && is_tuple(graph.outputs()[i])) {
      const Type type = graph.outputs()[i]->type;
      spread_input(results, i, type);
    }
  }
  lower_simple_tuples(graph);
  eliminate_dead_code(graph);
  for (const Node* node : graph.block().all_nodes()) {
    for (const Value* input : node->inputs()) {
      if (!is_tuple(input)) continue;
      fail("cannot lower the tuple that {} makes and {} takes\n{}", input->node()->kind(),
           node->kind(), describe_place(*node));
    }
  }
}

}  // namespace rushlight::graph
