// Marks what the results and the side effects need, and sweeps the rest away.
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "graph/alias.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

class Liveness {
 public:
  Liveness(const Graph& graph, bool keeps_side_effects)
      : aliases_(graph), values_(graph.value_count()) {
    nodes_.reserve(graph.value_count());
    for (Node* node : graph.block().all_nodes()) {
      if (!node->blocks().empty() || node->is("prim::Constant") || is_pure(*node)) continue;
      const bool is_effect = has_side_effects(*node);
      if (keeps_side_effects && (is_effect || is_random(*node))) mark(node);
      if (is_effect) continue;
      aliases_.for_each_written_group(*node, [&](int group) {
        if (aliases_.is_group_outside(group)) mark(node);
        writers_[group].push_back(node);
      });
    }
    for (Value* output : graph.outputs()) mark(output);
    while (!pending_.empty()) {
      Value* value = pending_.back();
      pending_.pop_back();
      follow(value);
    }
  }

  bool needs(const Node* node) const { return nodes_.contains(node); }
  bool needs(const Value* value) const { return values_[value->id()]; }

 private:
  void mark(Value* value) {
    if (needs(value)) return;
    values_[value->id()] = true;
    pending_.push_back(value);
  }

  void mark(Node* node) {
    for (; node && nodes_.insert(node).second; node = node->block()->owner()) {
      if (node->is("prim::Loop")) {
        mark(node->input(0));
        mark(node->input(1));
        mark(node->blocks().at(0)->return_node()->input(0));
      } else {
        for (Value* input : node->inputs()) mark(input);
      }
    }
  }

  void mark_carried(Node* loop, int index) {
    const Block& body = *loop->blocks().at(0);
    mark(loop);
    mark(loop->input(index + 2));
    mark(loop->output(index));
    mark(body.return_node()->input(index + 1));
  }

  void follow(Value* value) {
    if (!writers_.empty()) aliases_.for_each_group(value, [&](int group) { mark_writers(group); });
    Node* node = value->node();
    const Block& block = *node->block();
    if (node == block.param_node()) {
      if (block.owner() && value->index() > 0) mark_carried(block.owner(), value->index() - 1);
    } else if (node->is("prim::Loop")) {
      mark_carried(node, value->index());
    } else {
      mark(node);
      for (const Block* branch : node->blocks()) mark(branch->return_node()->input(value->index()));
    }
  }

  void mark_writers(int group) {
    const auto found = writers_.find(group);
    if (found == writers_.end()) return;
    for (Node* writer : found->second) mark(writer);
    writers_.erase(found);
  }

  AliasAnalysis aliases_;
  std::vector<bool> values_;
  std::pmr::monotonic_buffer_resource arena_;
  std::pmr::unordered_set<const Node*> nodes_{&arena_};
  std::unordered_map<int, std::vector<Node*>> writers_;
  std::vector<Value*> pending_;
};

// From last to first, so that users go before what they use.
void sweep(Block& block, const Liveness& live) {
  for (Node* node = block.return_node()->previous(); node != block.param_node();) {
    Node* swept = std::exchange(node, node->previous());
    if (!live.needs(swept)) {
      swept->destroy();
      continue;
    }
    if (swept->blocks().empty()) continue;
    const int carried_from = swept->is("prim::Loop") ? 1 : 0;
    std::vector<int> unneeded;
    for (int i = static_cast<int>(swept->outputs().size()); i-- > 0;) {
      if (!live.needs(swept->output(i))) unneeded.push_back(i);
    }
    for (Block* inner : swept->blocks()) {
      for (const int i : unneeded) inner->return_node()->erase_input(i + carried_from);
      sweep(*inner, live);
    }
    for (const int i : unneeded) {
      swept->erase_output(i);
      if (carried_from == 0) continue;
      swept->erase_input(i + 2);
      swept->blocks()[0]->param_node()->erase_output(i + 1);
    }
  }
}

}  // namespace

void eliminate_dead_code(Graph& graph, bool keeps_side_effects) {
  sweep(graph.block(), Liveness(graph, keeps_side_effects));
}

}  // namespace rushlight::graph
