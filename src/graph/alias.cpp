// Answers the passes' questions from the groups and positions that the rules have left.
#include "graph/alias.h"

#include <algorithm>
#include <limits>

#include "graph/alias_state.h"

namespace rushlight::graph {
namespace {

bool has_between(const std::set<int>& positions, int from, int to) {
  const auto found = positions.lower_bound(from % 2 ? from : from + 1);
  return found != positions.end() && *found <= (to % 2 ? to : to - 1);
}

}  // namespace

AliasAnalysis::AliasAnalysis(const Graph& graph) : state_(std::make_unique<State>()) {
  State& state = *state_;
  state.groups.reserve(graph.value_count() + 2);
  state.extents.reserve(graph.value_count());
  state.slots.resize(graph.value_count());
  for (int i = 0; i < 2; ++i) state.groups[state.make_group()].is_outside = true;
  int position = 0;
  state.number(graph.block(), position);
  for (const Value* input : graph.inputs()) {
    state.define(state.slots, input);
    state.merge(state.closed(state.slots, input), State::outside());
  }
  state.analyze_block(state.slots, graph.block());
  for (const Value* output : graph.outputs()) state.mark_returned(state.slots, output);
}

AliasAnalysis::~AliasAnalysis() = default;

void AliasAnalysis::for_each_group(const Value* value, FunctionRef<void(int)> visit) const {
  state_->for_each_group(state_->slots, value, visit);
}

void AliasAnalysis::for_each_written_group(const Node& node, FunctionRef<void(int)> visit) const {
  const auto found = state_->written_by.find(&node);
  if (found == state_->written_by.end()) return;
  for (const int group : found->second) visit(state_->root(group));
}

bool AliasAnalysis::is_group_outside(int group) const {
  const State::Group& found = state_->groups[group];
  return found.is_outside || found.is_constant;
}

bool AliasAnalysis::may_alias(const Value* a, const Value* b) const {
  // Both first, because analysing a new value may merge groups.
  state_->slot_of(state_->slots, a);
  state_->slot_of(state_->slots, b);
  SmallVector<int, 4> groups;
  for_each_group(a, [&](int group) { groups.push_back(group); });
  std::sort(groups.begin(), groups.end());
  return state_->any_group(b, [&](const State::Group& group) {
    return std::binary_search(groups.begin(), groups.end(), group.parent);
  });
}

bool AliasAnalysis::is_written(const Value* value) const {
  return state_->any_group(value, [](const State::Group& group) { return !group.writes.empty(); });
}

bool AliasAnalysis::is_written_after(const Value* value, const Node& node) const {
  // What may outlive one trip can be written by an earlier part of the next.
  const Block* home = is_unaliased(value) && !is_external(value) ? value->node()->block() : nullptr;
  const Node* loop = State::loop_between(home, node);
  const int from = state_->extent_of(loop ? *loop : node).first;
  return state_->any_group(value, [&](const State::Group& group) {
    return has_between(group.writes, from, std::numeric_limits<int>::max());
  });
}

bool AliasAnalysis::is_external(const Value* value) const {
  return state_->any_group(
      value, [](const State::Group& group) { return group.is_outside || group.is_constant; });
}

bool AliasAnalysis::is_exposed(const Value* value) const {
  return state_->any_group(
      value, [](const State::Group& group) { return group.is_outside || group.is_returned; });
}

bool AliasAnalysis::escapes(const Value* value) const {
  return is_external(value) || is_exposed(value);
}

bool AliasAnalysis::is_unaliased(const Value* value) const {
  return !state_->any_group(value, [](const State::Group& group) { return group.members > 1; });
}

bool AliasAnalysis::is_unchanged(const Value* value, const Node& from, const Node& to) const {
  if (!is_written(value)) return true;
  const State::Extent way = state_->way_between(from, to);
  return !state_->any_group(value, [&](const State::Group& group) {
    return has_between(group.writes, way.first, way.last);
  });
}

bool AliasAnalysis::modes_may_differ(const Node& from, const Node& to) const {
  if (state_->opaque_nodes.empty()) return false;
  const State::Extent way = state_->way_between(from, to);
  return has_between(state_->opaque_nodes, way.first, way.last);
}

bool AliasAnalysis::can_move(const Node& node, const Node& point) const {
  if (!is_pure(node)) return false;
  const bool goes_later = node.is_before(point);
  const Node& from = goes_later ? node : *point.previous();
  const Node& to = goes_later ? point : node;
  if (modes_may_differ(from, to)) return false;
  if (!goes_later) {
    // It might raise what a check before it was meant to prevent.
    const State::Extent way = state_->way_between(from, to);
    if (has_between(state_->side_effects, way.first, way.last)) return false;
  }
  const auto stays = [&](const Node* user) {
    return std::all_of(user->inputs().begin(), user->inputs().end(),
                       [&](const Value* input) { return is_unchanged(input, from, to); });
  };
  for (const Block* block : node.blocks()) {
    const std::vector<Node*> inner = block->all_nodes();
    if (!std::all_of(inner.begin(), inner.end(), stays)) return false;
  }
  return stays(&node);
}

void AliasAnalysis::note(const Node& node) {
  state_->extents.erase(&node);
  for (const Block* block : node.blocks()) {
    for (const Node* inner : block->all_nodes()) state_->extents.erase(inner);
  }
  state_->analyze_new(node);
}

void AliasAnalysis::equate(const Value* a, const Value* b) { state_->flow(state_->slots, a, b); }

}  // namespace rushlight::graph
