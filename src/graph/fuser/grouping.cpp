// The pass that gathers connected nodes into groups.
#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "graph/alias.h"
#include "graph/fuser/fuser.h"
#include "graph/fuser/roles.h"
#include "graph/operators.h"
#include "graph/subgraph.h"

namespace rushlight::graph {
namespace {

using fuser::Role;

// Past this a longer kernel saves next to nothing, and its inputs stay alive for longer.
constexpr size_t kLargestGroup = 96;

std::atomic<bool> fusing{true};

bool is_constant_list(const Value* value) {
  const auto only_reads = [](const Use& use) { return tensor_op_of(*use.user) != nullptr; };
  return value->node()->is("prim::ListConstruct") && value->type.is_list_of(TypeKind::Int) &&
         std::ranges::all_of(value->node()->inputs(), [](Value* v) { return v->constant(); }) &&
         std::ranges::all_of(value->uses(), only_reads);
}

bool is_fusable(const Node& node) {
  const OpDef* op = tensor_op_of(node);
  const Role role = op ? fuser::role_of(*op) : Role::None;
  if (role == Role::None) return false;
  if (node.outputs().size() > 1 && node.output(1)->is_used()) return false;
  if (role == Role::Convert) {
    // A graph's text may leave out the arguments that have defaults.
    const Value* device = input_named(node, "device");
    if (!device || !device->constant() || !device->constant()->is_none()) return false;
  }
  return std::ranges::all_of(node.inputs(), [](const Value* input) {
    return input->type.is_tensor() || input->type.is_number() || input->constant() ||
           is_constant_list(input);
  });
}

void fold_lists(Node& node) {
  for (int64_t i = 0; i < std::ssize(node.inputs()); ++i) {
    Value* list = node.input(i);
    if (!is_constant_list(list)) continue;
    Data items;
    for (const Value* item : list->node()->inputs()) items.push_back(*item->constant());
    const InsertBefore here(&node);
    node.replace_input(i, node.graph().insert_constant(Datum::list(std::move(items)), list->type));
    if (!list->is_used()) list->node()->destroy();
  }
}

// A group runs where its last member stood. It is open, and may grow, until another node uses one
// of its results or may change what it reads.
class Grouper {
 public:
  void run(Block& block) {
    for (Node* node : block.nodes()) {
      if (is_fusable(*node)) {
        add(node);
      } else if (!node->blocks().empty() || has_side_effects(*node) || is_writer(*node)) {
        open_ = Membership();
        for (Block* inner : node->blocks()) Grouper().run(*inner);
      } else {
        for (const Value* input : node->inputs()) close(input->node());
      }
    }
    for (std::vector<Node*>& members : groups_) {
      if (members.size() < 2) continue;
      std::sort(members.begin(), members.end(), [](Node* a, Node* b) { return a->is_before(*b); });
      for (Node* member : members) fold_lists(*member);
      group_nodes(members, "prim::FusionGroup");
    }
  }

 private:
  using Membership = std::unordered_map<const Node*, size_t>;

  void add(Node* node) {
    const size_t own = groups_.size();
    std::vector<Node*>& members = groups_.emplace_back(1, node);
    for (const Value* input : node->inputs()) {
      const auto found = open_.find(input->node());
      if (found == open_.end() || std::ranges::count(members, input->node()) > 0) continue;
      std::vector<Node*>& other = groups_[found->second];
      if (members.size() + other.size() > kLargestGroup) {
        close(input->node());
      } else {
        members.insert(members.end(), other.begin(), other.end());
        other = std::vector<Node*>();
      }
    }
    for (Node* member : members) open_[member] = own;
  }

  void close(const Node* member) {
    const auto found = open_.find(member);
    if (found == open_.end()) return;
    for (const Node* other : groups_[found->second]) open_.erase(other);
  }

  std::vector<std::vector<Node*>> groups_;
  Membership open_;
};

}  // namespace

void fuse(Graph& graph) {
  if (is_fusing()) Grouper().run(graph.block());
}

bool set_fusing(bool enabled) { return fusing.exchange(enabled); }
bool is_fusing() { return fusing; }

}  // namespace rushlight::graph
