// Finds nodes that repeat an earlier one, and constants that do.
#include <algorithm>
#include <unordered_set>

#include "graph/alias.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

struct HashNode {
  size_t operator()(const Node* node) const {
    size_t hash = std::hash<std::string>()(node->kind());
    const auto mix = [&](size_t part) { hash = hash * 1000003 ^ part; };
    for (const Value* input : node->inputs()) mix(input->id());
    for (const Node::Attribute& attribute : node->attributes()) mix(hash_of(attribute.value));
    return hash;
  }
};

struct SameNode {
  bool operator()(const Node* a, const Node* b) const {
    const auto same_type = [](const Value* x, const Value* y) { return x->type == y->type; };
    const auto same_attribute = [](const Node::Attribute& x, const Node::Attribute& y) {
      return x.name == y.name && is_identical(x.value, y.value);
    };
    return a->kind() == b->kind() && a->inputs() == b->inputs() &&
           std::equal(a->outputs().begin(), a->outputs().end(), b->outputs().begin(),
                      b->outputs().end(), same_type) &&
           std::equal(a->attributes().begin(), a->attributes().end(), b->attributes().begin(),
                      b->attributes().end(), same_attribute);
  }
};

using NodeSet = std::unordered_set<Node*, HashNode, SameNode>;

// Whether the results are the same memory already, and not merely equal.
bool gives_same_memory(const Node& node) {
  if (const Datum* value = node.find("value")) return value->is_tensor();
  const OpDef* op = tensor_op_of(node);
  return op ? op->is_view && op->schema.returns[0].type == ArgType::Tensor
            : node.is("prim::GetAttr");
}

bool can_share_results(const Node& first, const Node& second, const AliasAnalysis& aliases) {
  const bool is_same_object = second.is("prim::GetAttr") || second.is("prim::Constant");
  for (const Value* b : second.outputs()) {
    if (!is_mutable(b->type) || (is_same_object && gives_same_memory(second))) continue;
    const Value* a = first.output(b->index());
    if (aliases.is_written(a) || aliases.is_written(b)) return false;
    // A node in a loop gives a new result on each trip.
    const bool both_show =
        aliases.is_exposed(b) && (aliases.is_exposed(a) || first.block() != second.block());
    if (both_show && !gives_same_memory(second)) return false;
  }
  return true;
}

void merge_into(Node* first, Node* second, AliasAnalysis& aliases) {
  for (const Value* output : second->outputs()) {
    aliases.equate(output, first->output(output->index()));
  }
  replace_node(second, first->outputs());
}

class Eliminator {
 public:
  explicit Eliminator(const Graph& graph) : aliases_(graph) {}

  void run(const Block& block) {
    // What this block adds is out of scope after it, and what that displaced comes back.
    std::vector<std::pair<Node*, Node*>> added;
    for (Node* node : block.nodes()) {
      for (const Block* inner : node->blocks()) run(*inner);
      if (!node->blocks().empty() || node->outputs().empty() || !is_pure(*node)) continue;
      const auto [found, is_new] = seen_.insert(node);
      Node* first = is_new ? nullptr : *found;
      if (first && repeats(*first, *node)) {
        merge_into(first, node, aliases_);
        continue;
      }
      if (first) {
        seen_.erase(found);
        seen_.insert(node);
      }
      if (block.owner()) added.emplace_back(node, first);
    }
    for (auto at = added.rbegin(); at != added.rend(); ++at) {
      seen_.erase(at->first);
      if (at->second) seen_.insert(at->second);
    }
  }

 private:
  bool repeats(const Node& first, const Node& second) const {
    const auto is_unchanged = [&](const Value* input) {
      return aliases_.is_unchanged(input, first, second);
    };
    return (second.is("prim::Constant") || !aliases_.modes_may_differ(first, second)) &&
           std::all_of(second.inputs().begin(), second.inputs().end(), is_unchanged) &&
           can_share_results(first, second, aliases_);
  }

  AliasAnalysis aliases_;
  NodeSet seen_;
};

}  // namespace

void eliminate_common_subexpressions(Graph& graph) { Eliminator(graph).run(graph.block()); }

void pool_constants(Graph& graph) {
  AliasAnalysis aliases(graph);
  NodeSet pool;
  Node* last = graph.block().param_node();
  for (Node* node : graph.block().all_nodes()) {
    if (!node->is("prim::Constant")) continue;
    const Value* value = node->output();
    const bool is_distinct = is_mutable(value->type) && !gives_same_memory(*node) &&
                             (aliases.is_written(value) || aliases.is_exposed(value));
    if (is_distinct) continue;
    const auto [found, is_new] = pool.insert(node);
    if (is_new) {
      last = last->next() == node ? node : node->move_after(last);
    } else {
      merge_into(*found, node, aliases);
    }
  }
}

}  // namespace rushlight::graph
