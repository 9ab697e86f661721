#include "graph/stretches.h"

#include <unordered_map>

namespace rushlight::graph {
namespace {

bool is_lookup(const Node& node) { return node.is("prim::Constant") || node.is("prim::GetAttr"); }

std::vector<Node*> work_between(const Node& before, const Node* end) {
  std::vector<Node*> nodes;
  for (Node* node = before.next(); node != end; node = node->next()) {
    check(node != nullptr, "a stretch of a graph must end after it starts");
    if (!is_lookup(*node)) nodes.push_back(node);
  }
  return nodes;
}

class Copier {
 public:
  Value* add_input(Value* original) {
    inputs.push_back(original);
    return copies_[original] = graph->block().add_input(original->type, original->name);
  }

  void copy(const std::vector<Node*>& nodes, Value* output) {
    for (const Node* node : nodes) copy(*node);
    graph->block().add_output(copy_of(output));
  }

  std::shared_ptr<Graph> graph = std::make_shared<Graph>();
  // What the graph's inputs stand for.
  std::vector<Value*> inputs;

 private:
  void copy(const Node& node) {
    const Node* made = graph->create_copy(node, [this](Value* value) { return copy_of(value); })
                           ->move_before(graph->insert_point);
    for (Value* output : node.outputs()) copies_[output] = made->output(output->index());
  }

  Value* copy_of(Value* value) {
    if (const auto found = copies_.find(value); found != copies_.end()) return found->second;
    if (!is_lookup(*value->node())) return add_input(value);
    copy(*value->node());
    return copies_[value];
  }

  std::unordered_map<Value*, Value*> copies_;
};

}  // namespace

std::shared_ptr<Graph> copy_stretch(const Node& before, const Node& last, Values inputs,
                                    Value* output) {
  if (before.is_destroyed() || last.is_destroyed()) return nullptr;
  Copier copier;
  for (Value* input : inputs) {
    // The nodes do not tell which of two inputs they meant.
    if (Values(copier.inputs).contains(input)) return nullptr;
    copier.add_input(input);
  }
  copier.copy(work_between(before, last.next()), output);
  return std::ssize(copier.inputs) == inputs.size() ? copier.graph : nullptr;
}

Value* fork_stretch(const Node& before, Value* output) {
  Graph& graph = before.graph();
  std::vector<Node*> nodes = work_between(before, graph.insert_point);
  Copier copier;
  copier.copy(nodes, output);
  const Type type = Type::future(output->type);
  for (; !nodes.empty(); nodes.pop_back()) nodes.back()->destroy();
  return graph.insert("prim::fork", copier.inputs, type)->set("Subgraph", copier.graph)->output();
}

}  // namespace rushlight::graph
