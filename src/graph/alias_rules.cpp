// How each kind of node makes values alias, and which of them it writes.
#include <algorithm>

#include "core/dispatch.h"
#include "graph/alias_state.h"
#include "graph/containers.h"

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

bool passes_values_on(const Node& node) {
  constexpr std::string_view kKinds[] = {
      "prim::ListUnpack",    "prim::TupleUnpack",     "prim::TupleIndex", "prim::TupleSlice",
      "prim::DictConstruct", "prim::GetAttr",         "prim::GradientOf", "prim::unchecked_cast",
      "prim::ConstantChunk", "prim::ConformGradient", "prim::AutogradAdd"};
  return std::find(std::begin(kKinds), std::end(kKinds), node.kind()) != std::end(kKinds);
}

}  // namespace

bool is_mutable(const Type& type) { return holdings_of(type) != 0; }

void AliasAnalysis::State::define(Slots& in, const Value* value) {
  if (entry(in, value).is_known) return;
  const uint8_t holds = holdings_of(value->type);
  entry(in, value) = {holds & kTensors ? make_group() : kNoGroup,
                      holds & kContainers ? make_group() : kNoGroup, true};
}

// Constants that share memory share a group.
void AliasAnalysis::State::hold_constant(Slot slot, const Datum& datum, int depth) {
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

void AliasAnalysis::State::analyze_tensor_op(Slots& in, const Node& node, const OpDef& op,
                                             Effects effects) {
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
void AliasAnalysis::State::analyze_builtin(Slots& in, const Node& node, const Signature& signature,
                                           uint32_t written) {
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

void AliasAnalysis::State::analyze_control_flow(Slots& in, const Node& node) {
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

void AliasAnalysis::State::analyze_subgraph(Slots& in, const Node& node, const Graph& body) {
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

void AliasAnalysis::State::analyze_opaque(Slots& in, const Node& node) {
  for (const Value* input : node.inputs()) merge(closed(in, input), outside());
  for (const Value* output : node.outputs()) merge(closed(in, output), outside());
  write(kOutsideTensors);
  write(kOutsideContainers);
  opaque_nodes.insert(extent_of(*current).first);
}

void AliasAnalysis::State::analyze_construction(Slots& in, const Node& node) {
  const std::vector<Value*>& items = node.inputs();
  const bool is_flat = std::all_of(items.begin(), items.end(), [&](const Value* item) {
    const Slot slot = slot_of(in, item);
    return !slot.is_open && slot.containers == kNoGroup;
  });
  entry(in, node.output()).is_open = true;
  if (!is_flat) closed(in, node.output());
}

void AliasAnalysis::State::analyze_constant(Slots& in, const Value* value) {
  if (value->constant()->is_none()) entry(in, value).is_known = true;
  define(in, value);
  hold_constant(entry(in, value), *value->constant());
}

void AliasAnalysis::State::analyze(Slots& in, const Node& node) {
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

void AliasAnalysis::State::analyze_block(Slots& in, const Block& block) {
  for (const Value* input : block.inputs()) define(in, input);
  for (Node* node = block.param_node()->next(); node != block.return_node(); node = node->next()) {
    analyze(in, *node);
  }
}

// New nodes that it depends on go first, without recursion: there may be a long chain of them.
void AliasAnalysis::State::analyze_new(const Node& node) {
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

}  // namespace rushlight::graph
