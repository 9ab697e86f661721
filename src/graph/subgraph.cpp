#include "graph/subgraph.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace rushlight::graph {

Extract extract(Span<Node*> nodes) {
  check(!nodes.empty(), "there are no nodes to extract");
  Extract result{std::make_shared<Graph>(), {}, {}};
  Graph& graph = *result.graph;
  std::unordered_map<const Value*, Value*> copies;
  const auto copy_of = [&](Value* value) {
    Value*& copy = copies[value];
    if (copy) return copy;
    if (const Datum* constant = value->constant()) {
      copy = graph.insert_constant(*constant, value->type);
    } else {
      copy = graph.block().add_input(value->type, value->name);
      result.inputs.push_back(value);
    }
    return copy;
  };

  const std::unordered_set<const Node*> members(nodes.begin(), nodes.end());
  const Block* home = nodes.front()->block();
  const auto is_outside = [&](const Use& use) {
    const Node* user = use.user;
    while (user->block() != home) user = user->block()->owner();
    return !members.contains(user);
  };
  for (const Node* node : nodes) {
    Node* copy = graph.create_copy(*node, copy_of)->move_before(graph.insert_point);
    for (Value* output : node->outputs()) {
      Value* inner = copies[output] = copy->output(output->index());
      if (std::ranges::none_of(output->uses(), is_outside)) continue;
      graph.block().add_output(inner);
      result.outputs.push_back(output);
    }
  }
  return result;
}

Node* group_nodes(Span<Node*> nodes, std::string_view kind) {
  const Extract part = extract(nodes);
  const InsertBefore here(nodes.back());
  Node* group = nodes.back()->graph().insert(kind, part.inputs)->set("Subgraph", part.graph);
  for (Value* output : part.outputs) {
    Value* outer = group->add_output(output->type);
    outer->name = output->name;
    output->replace_uses_with(outer);
  }
  for (int64_t i = nodes.size(); i-- > 0;) nodes[i]->destroy();
  return group;
}

std::vector<Value*> replace_with_graph(Node* node, const Graph& body) {
  check(body.inputs().size() == node->inputs().size() &&
            body.outputs().size() == node->outputs().size(),
        "a {} with {} inputs and {} outputs cannot stand for a graph with {} and {}", node->kind(),
        node->inputs().size(), node->outputs().size(), body.inputs().size(), body.outputs().size());
  std::vector<Value*> results;
  {
    const InsertBefore here(node);
    results = node->graph().insert_copy(body.block(), node->inputs());
  }
  for (Value* output : node->outputs()) output->replace_uses_with(results[output->index()]);
  node->destroy();
  return results;
}

}  // namespace rushlight::graph
