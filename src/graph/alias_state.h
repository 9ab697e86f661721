// What alias analysis has learnt of a graph: its values' groups, and its nodes' positions.
//
// Steensgaard's method: values that may flow into each other share a group. A value has one group
// for all the tensors that it is or holds, and one for all the lists, dicts and objects.
#pragma once

#include <memory_resource>
#include <set>
#include <unordered_map>

#include "graph/alias.h"
#include "graph/operators.h"

namespace rushlight::graph {

struct AliasAnalysis::State {
  static constexpr int kNoGroup = -1;
  static constexpr int kOutsideTensors = 0;
  static constexpr int kOutsideContainers = 1;

  struct Group {
    int parent = 0;
    int members = 1;
    bool is_outside = false;
    bool is_constant = false;
    bool is_returned = false;
    // The positions of the nodes that write to it.
    std::set<int> writes;
  };

  struct Slot {
    int tensors = kNoGroup;
    int containers = kNoGroup;
    bool is_known = false;
    // A list or tuple of tensors that is only read does not make them alias each other. Until it
    // flows somewhere it is open, and stands for its items.
    bool is_open = false;
  };

  // By Value::id(), for one graph.
  using Slots = std::vector<Slot>;

  // Nodes that the analysis began with have even positions, and newer ones the odd one before the
  // next of those.
  struct Extent {
    int first = 0;
    int last = 0;
  };

  std::vector<Group> groups;
  Slots slots;
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<const Node*, Extent> extents{&arena};
  std::unordered_map<const Node*, SmallVector<int, 2>> written_by;
  std::unordered_map<const void*, int> constants;
  std::set<int> opaque_nodes;
  std::set<int> side_effects;
  // The node of the graph itself that is being analysed.
  const Node* current = nullptr;

  int make_group() {
    const int group = static_cast<int>(groups.size());
    groups.emplace_back().parent = group;
    return group;
  }

  int root(int group) {
    while (groups[group].parent != group) {
      group = groups[group].parent = groups[groups[group].parent].parent;
    }
    return group;
  }

  void merge(int a, int b) {
    if (a == kNoGroup || b == kNoGroup) return;
    a = root(a);
    b = root(b);
    if (a == b) return;
    if (groups[a].members < groups[b].members) std::swap(a, b);
    Group& kept = groups[a];
    Group& gone = groups[b];
    gone.parent = a;
    kept.members += gone.members;
    kept.is_outside |= gone.is_outside;
    kept.is_constant |= gone.is_constant;
    kept.is_returned |= gone.is_returned;
    if (kept.writes.size() < gone.writes.size()) kept.writes.swap(gone.writes);
    kept.writes.merge(gone.writes);
  }

  void merge(Slot a, Slot b) {
    merge(a.tensors, b.tensors);
    merge(a.containers, b.containers);
  }

  static Slot& entry(Slots& in, const Value* value) {
    if (value->id() >= std::ssize(in)) in.resize(value->node()->graph().value_count());
    return in[value->id()];
  }

  void define(Slots& in, const Value* value);

  Slot slot_of(Slots& in, const Value* value) {
    if (!entry(in, value).is_known) {
      const Node* node = value->node();
      const Block* block = node->block();
      const bool is_parameter = block && node == block->param_node();
      if (is_parameter) node = block->owner();
      if (node) analyze_new(*node);
      if (!entry(in, value).is_known) {
        define(in, value);
        merge(entry(in, value), outside());
      }
    }
    return entry(in, value);
  }

  // The slot, for a flow to or from it.
  Slot closed(Slots& in, const Value* value) {
    const Slot slot = slot_of(in, value);
    if (slot.is_open) {
      entry(in, value).is_open = false;
      for (const Value* item : value->node()->inputs()) merge(slot, closed(in, item));
    }
    return slot;
  }

  void flow(Slots& in, const Value* a, const Value* b) {
    if (is_mutable(a->type) && is_mutable(b->type)) merge(closed(in, a), closed(in, b));
  }

  static Slot outside() { return {kOutsideTensors, kOutsideContainers}; }

  template <class Visit>
  void for_each_group(Slots& in, const Value* value, const Visit& visit) {
    const Slot slot = slot_of(in, value);
    if (slot.containers != kNoGroup) visit(root(slot.containers));
    if (slot.is_open) {
      for (const Value* item : value->node()->inputs()) {
        const int group = slot_of(in, item).tensors;
        if (group != kNoGroup) visit(root(group));
      }
    } else if (slot.tensors != kNoGroup) {
      visit(root(slot.tensors));
    }
  }

  template <class Test>
  bool any_group(const Value* value, const Test& test) {
    bool found = false;
    for_each_group(slots, value, [&](int group) { found = found || test(groups[group]); });
    return found;
  }

  void write(int group) {
    if (group == kNoGroup) return;
    const int position = extent_of(*current).first;
    groups[root(group)].writes.insert(position);
    written_by[current].push_back(group);
  }

  void mark_returned(Slots& in, const Value* value) {
    for_each_group(in, value, [&](int group) { groups[group].is_returned = true; });
  }

  // The rules for each kind of node are in alias_rules.cpp.
  void hold_constant(Slot slot, const Datum& datum, int depth = 0);
  void analyze_tensor_op(Slots& in, const Node& node, const OpDef& op, Effects effects);
  void analyze_builtin(Slots& in, const Node& node, const Signature& signature, uint32_t written);
  void analyze_control_flow(Slots& in, const Node& node);
  void analyze_subgraph(Slots& in, const Node& node, const Graph& body);
  void analyze_opaque(Slots& in, const Node& node);
  void analyze_construction(Slots& in, const Node& node);
  void analyze_constant(Slots& in, const Value* value);
  void analyze(Slots& in, const Node& node);
  void analyze_block(Slots& in, const Block& block);
  void analyze_new(const Node& node);

  void number(const Block& block, int& position) {
    for (const Node* node = block.param_node();; node = node->next()) {
      const int first = position += 2;
      for (const Block* inner : node->blocks()) number(*inner, position);
      extents[node] = {first, position};
      if (node == block.return_node()) return;
    }
  }

  Extent extent_of(const Node& node) {
    if (const auto found = extents.find(&node); found != extents.end()) return found->second;
    const Block* block = node.block();
    check(block != nullptr, "a {} that is in no block has no position", node.kind());
    const Node* older = &node;
    while (older != block->return_node() && !extents.contains(older)) older = older->next();
    const Node* anchor = extents.contains(older) ? older : block->owner();
    const int next = extent_of(*anchor).first;
    const int position = next % 2 ? next : next - 1;
    for (const Node* run = &node; run != older; run = run->next()) {
      extents[run] = {position, position};
    }
    return {position, position};
  }

  // The outermost loop around the node that is not around the block.
  static const Node* loop_between(const Block* outer, const Node& node) {
    const Node* loop = nullptr;
    for (const Block* block = node.block(); block && block != outer && block->owner();
         block = block->owner()->block()) {
      if (block->owner()->is("prim::Loop")) loop = block->owner();
    }
    return loop;
  }

  // The positions, both excluded, between which lies all that may run from one node to the other.
  Extent way_between(const Node& from, const Node& to) {
    const Node* loop = loop_between(from.block(), to);
    return {extent_of(from).last, loop ? extent_of(*loop).last + 1 : extent_of(to).first};
  }
};

}  // namespace rushlight::graph
