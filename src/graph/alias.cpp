// Steensgaard's method: values that may flow into each other share a group. A value has one group
// for all the tensors that it is or holds, and one for all the lists, dicts and objects.
#include "graph/alias.h"

#include <algorithm>
#include <limits>
#include <memory_resource>
#include <set>
#include <unordered_map>

#include "core/dispatch.h"
#include "graph/containers.h"
#include "graph/operators.h"

namespace rushlight::graph {
namespace {

enum Holds : uint8_t { kTensors = 1, kContainers = 2 };

uint8_t holdings_of(const Type& type) {
  uint8_t holds = 0;
  switch (type.kind()) {
    case TypeKind::Tensor:
      return kTensors;
    case TypeKind::Any:
    case TypeKind::Variable:
    case TypeKind::Object:
      return kTensors | kContainers;
    case TypeKind::List:
    case TypeKind::Dict:
      holds = kContainers;
      [[fallthrough]];
    case TypeKind::Tuple:
    case TypeKind::Optional:
    case TypeKind::Future:
      for (const Type& part : type.parts()) holds |= holdings_of(part);
      return holds;
    default:
      return 0;
  }
}

// Whether a container can be taken out of a value of this type.
bool nests_containers(const Type& type) {
  if (!type.is(TypeKind::List) && !type.is(TypeKind::Dict)) return holdings_of(type) & kContainers;
  return std::ranges::any_of(type.parts(),
                             [](const Type& part) { return holdings_of(part) & kContainers; });
}

constexpr int kNoGroup = -1;
constexpr int kOutsideTensors = 0;
constexpr int kOutsideContainers = 1;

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

bool has_between(const std::set<int>& positions, int from, int to) {
  const auto found = positions.lower_bound(from % 2 ? from : from + 1);
  return found != positions.end() && *found <= (to % 2 ? to : to - 1);
}

}  // namespace

struct AliasAnalysis::State {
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

  void define(Slots& in, const Value* value) {
    if (entry(in, value).is_known) return;
    const uint8_t holds = holdings_of(value->type);
    entry(in, value) = {holds & kTensors ? make_group() : kNoGroup,
                        holds & kContainers ? make_group() : kNoGroup, true};
  }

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

  // Constants that share memory share a group.
  void hold_constant(Slot slot, const Datum& datum, int depth = 0) {
    if (datum.is(DatumKind::Object) || datum.is(DatumKind::Future) || depth > kMaxNesting) {
      merge(slot, outside());
      return;
    }
    const int group = datum.is_tensor() ? slot.tensors : slot.containers;
    if (group != kNoGroup && datum.identity()) {
      const void* key = datum.is_tensor() ? datum.tensor().storage().get() : datum.identity();
      merge(group, constants.try_emplace(key, group).first->second);
      groups[root(group)].is_constant = true;
    }
    if (datum.is(DatumKind::List) || datum.is(DatumKind::Tuple)) {
      for (const Datum& item : datum.items()) hold_constant(slot, item, depth + 1);
    } else if (datum.is(DatumKind::Dict)) {
      for (const Dict::Entry& item : datum.dict().entries()) {
        hold_constant(slot, item.second, depth + 1);
      }
    }
  }

  void analyze_tensor_op(Slots& in, const Node& node, const OpDef& op, Effects effects) {
    for_each_bit(effects.written, [&](int i) { write(closed(in, node.input(i)).tensors); });
    const bool keeps = effects.keeps_arguments;
    if (!op.may_alias && !keeps) return;
    for (size_t k = 0; k < op.schema.returns.size() && k < node.outputs().size(); ++k) {
      const char set = op.schema.returns[k].alias_set;
      for_each_bit(op.tensor_arguments, [&](int i) {
        if (i >= std::ssize(node.inputs())) return;
        if (!keeps && (!set || op.schema.arguments[i].alias_set != set)) return;
        merge(closed(in, node.outputs()[k]).tensors, closed(in, node.inputs()[i]).tensors);
      });
    }
  }

  // Only the identity of a list or dict is taken from the annotations. Items flow anywhere.
  void analyze_builtin(Slots& in, const Node& node, const Signature& signature, uint32_t written) {
    const std::vector<Value*>& inputs = node.inputs();
    const bool nests = std::any_of(inputs.begin(), inputs.end(),
                                   [](const Value* v) { return nests_containers(v->type); });
    const auto receive = [&](const Value* target, const Argument& declared) {
      const Slot slot = closed(in, target);
      const bool takes_any = nests || nests_containers(target->type) || declared.alias_set == '*';
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!is_mutable(inputs[i]->type)) continue;
        const Slot source = closed(in, inputs[i]);
        merge(slot.tensors, source.tensors);
        const bool is_tied = i < signature.arguments.size() && declared.alias_set &&
                             signature.arguments[i].alias_set == declared.alias_set;
        if (takes_any || is_tied || declared.type.is(TypeKind::Variable)) {
          merge(slot.containers, source.containers);
        }
      }
    };
    for_each_bit(written, [&](int i) {
      receive(inputs[i], signature.arguments[i]);
      const Slot slot = closed(in, inputs[i]);
      write(slot.containers == kNoGroup ? slot.tensors : slot.containers);
    });
    for (size_t k = 0; k < signature.returns.size() && k < node.outputs().size(); ++k) {
      const Argument& declared = signature.returns[k];
      const Value* output = node.outputs()[k];
      if (!is_mutable(output->type) || (declared.type.is_tensor() && !declared.alias_set)) continue;
      if (declared.type.is(TypeKind::List) && !is_mutable(declared.type.part()) &&
          !declared.alias_set) {
        continue;
      }
      receive(output, declared);
      if (node.is("prim::grad")) merge(closed(in, output), outside());
    }
  }

  void analyze_control_flow(Slots& in, const Node& node) {
    const auto tie = [&](Values a, Values b) {
      for (int64_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
        flow(in, a[a.size() - i], b[b.size() - i]);
      }
    };
    for (const Block* block : node.blocks()) {
      analyze_block(in, *block);
      tie(node.outputs(), block->inputs());
      tie(node.outputs(), block->outputs());
    }
    if (node.is("prim::Loop")) tie(node.outputs(), node.inputs());
  }

  void analyze_subgraph(Slots& in, const Node& node, const Graph& body) {
    Slots inner(body.value_count());
    for (size_t i = 0; i < body.inputs().size() && i < node.inputs().size(); ++i) {
      entry(inner, body.inputs()[i]) = closed(in, node.inputs()[i]);
      entry(inner, body.inputs()[i]).is_open = false;
    }
    analyze_block(inner, body.block());
    for (size_t i = 0; i < body.outputs().size() && i < node.outputs().size(); ++i) {
      merge(closed(inner, body.outputs()[i]), closed(in, node.outputs()[i]));
    }
  }

  void analyze_opaque(Slots& in, const Node& node) {
    for (const Value* input : node.inputs()) merge(closed(in, input), outside());
    for (const Value* output : node.outputs()) merge(closed(in, output), outside());
    write(kOutsideTensors);
    write(kOutsideContainers);
    opaque_nodes.insert(extent_of(*current).first);
  }

  void analyze_construction(Slots& in, const Node& node) {
    const std::vector<Value*>& items = node.inputs();
    const bool is_flat = std::all_of(items.begin(), items.end(), [&](const Value* item) {
      const Slot slot = slot_of(in, item);
      return !slot.is_open && slot.containers == kNoGroup;
    });
    entry(in, node.output()).is_open = true;
    if (!is_flat) closed(in, node.output());
  }

  void analyze_constant(Slots& in, const Value* value) {
    if (value->constant()->is_none()) entry(in, value).is_known = true;
    define(in, value);
    hold_constant(entry(in, value), *value->constant());
  }

  void analyze(Slots& in, const Node& node) {
    if (&in == &slots) current = &node;
    if (node.is("prim::Constant")) return analyze_constant(in, node.output());
    const bool is_new = !node.outputs().empty() && !entry(in, node.output()).is_known;
    for (const Value* output : node.outputs()) define(in, output);
    const Effects effects = own_effects(node);
    if (effects.has_side_effects) side_effects.insert(extent_of(*current).first);
    if (effects.is_opaque) {
      analyze_opaque(in, node);
    } else if (!node.blocks().empty()) {
      analyze_control_flow(in, node);
    } else if (const Datum* subgraph = node.find("Subgraph")) {
      analyze_subgraph(in, node, *subgraph->graph());
    } else if (node.is("prim::ListConstruct") || node.is("prim::TupleConstruct")) {
      if (is_new) analyze_construction(in, node);
    } else if (node.is("prim::SetAttr")) {
      flow(in, node.input(0), node.input(1));
      write(closed(in, node.input(0)).containers);
    } else if (node.is("aten::__is__") || node.is("aten::__isnot__")) {
      if (is_mutable(node.input(0)->type) && is_mutable(node.input(1)->type)) {
        for (const Value* input : node.inputs()) mark_returned(in, input);
      }
    } else if (const Operator* op = operator_of(node)) {
      if (op->tensor_op) {
        analyze_tensor_op(in, node, *op->tensor_op, effects);
      } else {
        analyze_builtin(in, node, op->signature, effects.written);
      }
    } else if (passes_values_on(node)) {
      for (const Value* output : node.outputs()) {
        for (const Value* input : node.inputs()) flow(in, output, input);
      }
    }
  }

  static bool passes_values_on(const Node& node) {
    constexpr std::string_view kKinds[] = {
        "prim::ListUnpack",    "prim::TupleUnpack",     "prim::TupleIndex", "prim::TupleSlice",
        "prim::DictConstruct", "prim::GetAttr",         "prim::GradientOf", "prim::unchecked_cast",
        "prim::ConstantChunk", "prim::ConformGradient", "prim::AutogradAdd"};
    return std::find(std::begin(kKinds), std::end(kKinds), node.kind()) != std::end(kKinds);
  }

  void analyze_block(Slots& in, const Block& block) {
    for (const Value* input : block.inputs()) define(in, input);
    for (Node* node = block.param_node()->next(); node != block.return_node();
         node = node->next()) {
      analyze(in, *node);
    }
  }

  // New nodes that it depends on go first, without recursion: there may be a long chain of them.
  void analyze_new(const Node& node) {
    const Node* interrupted = current;
    std::vector<const Node*> pending{&node};
    while (!pending.empty()) {
      const Node* top = pending.back();
      const size_t before = pending.size();
      for (const Value* input : top->inputs()) {
        const Node* source = input->node();
        if (!entry(slots, input).is_known && !source->is("prim::Param")) pending.push_back(source);
      }
      if (pending.size() > before) continue;
      pending.pop_back();
      const bool is_done = top != &node && entry(slots, top->outputs().back()).is_known;
      if (!is_done) analyze(slots, *top);
    }
    current = interrupted;
  }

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

bool is_mutable(const Type& type) { return holdings_of(type) != 0; }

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
  const Group& found = state_->groups[group];
  return found.is_outside || found.is_constant;
}

bool AliasAnalysis::may_alias(const Value* a, const Value* b) const {
  // Both first, because analysing a new value may merge groups.
  state_->slot_of(state_->slots, a);
  state_->slot_of(state_->slots, b);
  SmallVector<int, 4> groups;
  for_each_group(a, [&](int group) { groups.push_back(group); });
  std::sort(groups.begin(), groups.end());
  return state_->any_group(b, [&](const Group& group) {
    return std::binary_search(groups.begin(), groups.end(), group.parent);
  });
}

bool AliasAnalysis::is_written(const Value* value) const {
  return state_->any_group(value, [](const Group& group) { return !group.writes.empty(); });
}

bool AliasAnalysis::is_written_after(const Value* value, const Node& node) const {
  // What may outlive one trip can be written by an earlier part of the next.
  const Block* home = is_unaliased(value) && !is_external(value) ? value->node()->block() : nullptr;
  const Node* loop = State::loop_between(home, node);
  const int from = state_->extent_of(loop ? *loop : node).first;
  return state_->any_group(value, [&](const Group& group) {
    return has_between(group.writes, from, std::numeric_limits<int>::max());
  });
}

bool AliasAnalysis::is_external(const Value* value) const {
  return state_->any_group(
      value, [](const Group& group) { return group.is_outside || group.is_constant; });
}

bool AliasAnalysis::is_exposed(const Value* value) const {
  return state_->any_group(
      value, [](const Group& group) { return group.is_outside || group.is_returned; });
}

bool AliasAnalysis::escapes(const Value* value) const {
  return is_external(value) || is_exposed(value);
}

bool AliasAnalysis::is_unaliased(const Value* value) const {
  return !state_->any_group(value, [](const Group& group) { return group.members > 1; });
}

bool AliasAnalysis::is_unchanged(const Value* value, const Node& from, const Node& to) const {
  if (!is_written(value)) return true;
  const Extent way = state_->way_between(from, to);
  return !state_->any_group(
      value, [&](const Group& group) { return has_between(group.writes, way.first, way.last); });
}

bool AliasAnalysis::modes_may_differ(const Node& from, const Node& to) const {
  if (state_->opaque_nodes.empty()) return false;
  const Extent way = state_->way_between(from, to);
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
    const Extent way = state_->way_between(from, to);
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
