// prim::If and prim::Loop as ONNX's. Both carry their results and the outer symbols that they
// write, each as far as it differs between the branches or the trips.
#include <algorithm>

#include "export/onnx/interpreter.h"
#include "graph/node_kinds.h"

namespace rushlight::onnx {

using graph::Datum;
using graph::DatumKind;
using graph::Node;

// Snapshots from the end of a block.
struct Interpreter::Outcome {
  Symbols outputs;
  // By the serial number of the outer symbol: that symbol, and what it then held.
  std::map<int64_t, std::pair<SymbolPtr, SymbolPtr>> written;
};

namespace {

constexpr int64_t kMostUnrolled = 4096;
// The examples after a loop that has not ended by then are those of that trip.
constexpr int64_t kMostRun = 100'000;

// Whether a symbol that stands for several snapshots needs a value of the If or Loop for itself.
bool is_carried(const Symbol& shared) {
  return !shared.origin && !shared.is_constant && !shared.is_container && !shared.is_unknown;
}

bool have_same_sizes(const Datum& a, const Datum& b) {
  return a.is_none() || b.is_none() || a.tensor().sizes() == b.tensor().sizes();
}

SymbolPtr deep_copy(const Symbol& snapshot) {
  auto copy = std::make_shared<Symbol>(snapshot);
  for (SymbolPtr& item : copy->items) item = deep_copy(*item);
  return copy;
}

// For what has been paired with a placeholder, and so has no sizes in common with it.
void forget_sizes(Symbol& shared) {
  if (is_carried(shared)) shared.varies = Varies::WithData;
  for (const SymbolPtr& item : shared.items) forget_sizes(*item);
}

bool widen_tensor(Symbol& shared, const Symbol& other) {
  const Tensor& a = shared.example.tensor();
  const Tensor& b = other.example.tensor();
  if (a.dtype() != b.dtype() || a.dim() != b.dim()) {
    refuse(
        "one of its values is a {} of shape {} on one path and a {} of shape {} on another, but "
        "the dtype and the rank must not change",
        a.dtype(), a.sizes(), b.dtype(), b.sizes());
  }
  bool agree = a.sizes() == b.sizes();
  for (int probe = 0; probe < kProbes; ++probe) {
    const Datum& theirs = other.probes[probe];
    Datum& ours = shared.probes[probe];
    agree = agree && have_same_sizes(ours.is_none() ? shared.example : ours,
                                     theirs.is_none() ? other.example : theirs);
  }
  const Varies before = shared.varies;
  shared.varies = agree ? std::max(before, other.varies) : Varies::WithData;
  const bool was_loose = shared.has_loose_strides;
  shared.has_loose_strides |= other.has_loose_strides || a.is_contiguous() != b.is_contiguous() ||
                              (a.sizes() == b.sizes() && a.strides() != b.strides());
  return shared.varies != before || shared.has_loose_strides != was_loose;
}

// Makes `shared` general enough to stand for `other` too, and returns whether that changed it.
bool widen(Symbol& shared, const Symbol& other) {
  if (other.is_unset) {
    forget_sizes(shared);
    return false;
  }
  if (shared.is_unknown || (shared.origin && shared.origin == other.origin)) return false;
  if (shared.is_unset || other.is_unknown) {
    shared = *deep_copy(other);
    shared.origin = other.is_unknown ? nullptr : other.origin;
    forget_sizes(shared);
    return true;
  }
  bool changed = std::exchange(shared.origin, nullptr) != nullptr;
  const Datum& example = shared.example;
  if (shared.is_constant && other.is_constant && graph::is_identical(example, other.example)) {
    return changed;
  }
  if (example.kind() != other.example.kind()) {
    refuse("one of its values is {} on one path and {} on another",
           graph::annotation_of(graph::type_of(example_of(shared))),
           graph::annotation_of(graph::type_of(example_of(other))));
  }
  if (shared.is_container && other.is_container && shared.items.size() == other.items.size() &&
      std::equal(shared.keys.begin(), shared.keys.end(), other.keys.begin(), graph::is_identical)) {
    for (size_t i = 0; i < shared.items.size(); ++i) {
      changed = widen(*shared.items[i], *other.items[i]) || changed;
    }
    return changed;
  }
  changed = std::exchange(shared.is_constant, false) || changed;
  if (example.is_tensor()) return widen_tensor(shared, other) || changed;
  if (example.is(DatumKind::List)) {
    const Datum ours = example_of(shared);
    shared.example = ours.items().empty() ? example_of(other) : ours;
    changed = std::exchange(shared.is_container, false) || changed;
    shared.items.clear();
  }
  if (!wire_type(shared).is_tensor() && !wire_type(shared).is(graph::TypeKind::List)) {
    refuse("ONNX cannot carry a changing {}",
           graph::annotation_of(graph::type_of(example_of(shared))));
  }
  shared.probes = {};
  return std::exchange(shared.varies, Varies::WithData) != Varies::WithData || changed;
}

// Adds what `value` holds for each carried part of `shared` to the inputs of the node.
void connect(Symbol& shared, const Symbol& value, Node* consumer, const Builder& builder) {
  if (shared.origin || shared.is_unknown) return;
  shared.sources.insert(shared.sources.end(), value.sources.begin(), value.sources.end());
  for (size_t i = 0; i < shared.items.size(); ++i) {
    connect(*shared.items[i], value.is_unset ? value : *value.items[i], consumer, builder);
  }
  if (!is_carried(shared)) return;
  for (const SymbolPtr& item : value.items) {
    shared.sources.insert(shared.sources.end(), item->sources.begin(), item->sources.end());
  }
  const graph::Type type = wire_type(shared);
  Wire wire;
  if (!type.is_tensor() && (value.is_unset || (value.is_container && value.items.empty()))) {
    wire = builder.op("SequenceEmpty", {}, {{"dtype", element_type(*type.part().facts().dtype)}});
  } else if (value.is_unset) {
    const Dims none(type.facts().sizes->size(), 0);
    wire = filled(builder.constant(int64s(none)), 0, *type.facts().dtype);
    wire.value()->type = type;
  } else {
    wire = wire_of(value, builder);
  }
  consumer->add_input(wire.value());
}

// Gives the carried parts the examples of the path that the example inputs take.
void adopt_examples(Symbol& shared, const Symbol& taken) {
  if (shared.origin || shared.is_unknown || taken.is_unset) return;
  for (size_t i = 0; i < std::min(shared.items.size(), taken.items.size()); ++i) {
    adopt_examples(*shared.items[i], *taken.items[i]);
  }
  const Datum example = example_of(taken);
  if (!is_carried(shared) || (example.is(DatumKind::List) && example.items().empty())) return;
  if (example.is_tensor() && !have_same_sizes(example, shared.example)) {
    shared.probes = taken.probes;
    shared.varies = Varies::WithData;
  }
  shared.example = example;
}

void discard(Node* node) {
  for (graph::Block* block : node->blocks()) {
    Node* end = block->return_node();
    while (!end->inputs().empty()) end->erase_input(std::ssize(end->inputs()) - 1);
  }
  node->destroy();
}

}  // namespace

SymbolPtr Interpreter::snapshot(const SymbolPtr& symbol, int64_t boundary) {
  const graph::Descent descent;
  SymbolPtr copy = symbol->is_container && !symbol->is_unknown
                       ? std::make_shared<Symbol>(Content(*symbol))
                       : current(symbol);
  for (SymbolPtr& item : copy->items) item = snapshot(item, boundary);
  if (symbol->serial < boundary && !symbol->is_unset) copy->origin = symbol;
  if (copy->example.is_tensor() || copy->example.is(DatumKind::List)) copy->sources = {symbol};
  return copy;
}

SymbolPtr Interpreter::state_of(const SymbolPtr& symbol, int64_t boundary) {
  SymbolPtr state = snapshot(symbol, boundary);
  state->origin = nullptr;
  state->sources.clear();
  return state;
}

Interpreter::Outcome Interpreter::finish(const Scope& scope, const Symbols& outputs) {
  Outcome outcome;
  for (const SymbolPtr& output : outputs)
    outcome.outputs.push_back(snapshot(output, scope.boundary));
  for (const auto& [serial, before] : scope.written) {
    outcome.written[serial] = {before.first, state_of(before.first, scope.boundary)};
  }
  return outcome;
}

SymbolPtr Interpreter::instantiate(const Symbol& shared, Node* producer) {
  if (shared.origin) return shared.origin;
  SymbolPtr made = make(shared);
  made->wire =
      is_carried(shared) ? Wire(producer->add_output(wire_type(shared)), builder_.opset) : Wire();
  for (SymbolPtr& item : made->items) item = instantiate(*item, producer);
  for (const SymbolPtr& source : shared.sources) make_rivals(made, source);
  return made;
}

void Interpreter::take_over(const SymbolPtr& symbol, const SymbolPtr& made) {
  assign(symbol, *made);
  // A list that has become a sequence still holds the tensors that it was given.
  if (made->rivals) make_rivals(symbol, made);
}

Symbols Interpreter::lower_if(const Node& node, const SymbolPtr& condition, Frame& frame) {
  const bool holds = condition->example.boolean();
  if (is_known(*condition)) return run(*node.blocks()[holds ? 0 : 1], {}, frame);

  Node* branch = builder_.graph->insert("onnx::If", wire_of(*condition, builder_).value());
  std::array<Outcome, 2> outcomes;
  for (const int side : {0, 1}) {
    try {
      const graph::InsertBefore inside(branch->add_block());
      const Scope scope(*this, holds != (side == 0));
      outcomes[side] = finish(scope, run(*node.blocks()[side], {}, frame));
    } catch (const Raises&) {
      // ONNX cannot raise, so the model is exported for the inputs that pass the check.
      discard(branch);
      return run(*node.blocks()[1 - side], {}, frame);
    }
  }

  const auto merged = [&](const SymbolPtr& then_value, const SymbolPtr& else_value) {
    const std::array sides{then_value, else_value};
    const SymbolPtr shared = deep_copy(*sides[holds ? 0 : 1]);
    try {
      widen(*shared, *sides[holds ? 1 : 0]);
      for (const int side : {0, 1}) {
        const graph::InsertBefore inside(branch->blocks()[side]);
        connect(*shared, *sides[side], branch->blocks()[side]->return_node(), builder_);
      }
    } catch (const Error& error) {
      builder_.graph->place = node.place;
      refuse("{}", complaint("this branch", error.what()));
    }
    return instantiate(*shared, branch);
  };
  Symbols results;
  for (size_t i = 0; i < node.outputs().size(); ++i) {
    results.push_back(node.output(static_cast<int64_t>(i))->is_used()
                          ? merged(outcomes[0].outputs[i], outcomes[1].outputs[i])
                          : constant({}));
  }
  for (const int side : {0, 1}) {
    for (const auto& [serial, entry] : outcomes[side].written) {
      if (outcomes[1 - side].written.contains(serial)) continue;
      const graph::InsertBefore outside(branch);
      outcomes[1 - side].written[serial] = {entry.first, state_of(entry.first, serial_)};
    }
  }
  for (const auto& [serial, entry] : outcomes[0].written) {
    take_over(entry.first, merged(entry.second, outcomes[1].written[serial].second));
  }
  return results;
}

Symbols Interpreter::lower_loop(const Node& node, const Symbols& inputs, Frame& frame) {
  const bool has_known_trips = is_known(*inputs[0]) && is_known(*inputs[1]);
  const int64_t trips = inputs[1]->example.boolean() ? inputs[0]->example.integer() : 0;
  if (is_running_ ||
      (has_known_trips && trips <= 1 && node.blocks()[0]->outputs()[0]->constant())) {
    return unroll(node, inputs, frame);
  }
  try {
    return emit_loop(node, inputs, frame);
  } catch (const Error& error) {
    // With its index a constant, and with one type for each trip, the body may yet be exported.
    if (error.kind() != ErrorKind::NotImplemented) throw;
    const bool can_unroll =
        has_known_trips && trips <= kMostUnrolled && node.blocks()[0]->outputs()[0]->constant();
    builder_.graph->place = node.place;
    if (!can_unroll) refuse("{}", complaint("this loop", error.what()));
  }
  return unroll(node, inputs, frame);
}

Symbols Interpreter::unroll(const Node& node, const Symbols& inputs, Frame& frame) {
  const int64_t trips = std::min(inputs[0]->example.integer(), kMostRun);
  // The first of these is the condition on the way out of the body, and the index on the way in.
  Symbols state(inputs.begin() + 1, inputs.end());
  for (int64_t trip = 0; trip < trips && state[0]->example.boolean(); ++trip) {
    state[0] = constant(trip);
    state = run(*node.blocks()[0], state, frame);
  }
  state.erase(state.begin());
  return state;
}

// Starts by assuming that the body changes nothing, and lowers it again until that is true of all
// that the loop does not carry.
Symbols Interpreter::emit_loop(const Node& node, const Symbols& inputs, Frame& frame) {
  const graph::Block& source = *node.blocks()[0];
  const int64_t boundary = serial_ + 1;
  Symbols initial;
  Symbols carried;
  for (size_t i = 2; i < inputs.size(); ++i) {
    initial.push_back(snapshot(inputs[i], boundary));
    carried.push_back(deep_copy(*initial.back()));
  }
  struct State {
    SymbolPtr symbol, initial, shared;
  };
  std::map<int64_t, State> states;
  const Wire trips = wire_of(*inputs[0], builder_);
  const Wire go = wire_of(*inputs[1], builder_);

  Node* loop = nullptr;
  for (bool has_changed = true; has_changed;) {
    loop = builder_.graph->insert("onnx::Loop", {trips.value(), go.value()});
    graph::Block* body = loop->add_block();
    {
      const graph::InsertBefore outside(loop);
      for (size_t i = 0; i < carried.size(); ++i) connect(*carried[i], *initial[i], loop, builder_);
      for (auto& [serial, state] : states) connect(*state.shared, *state.initial, loop, builder_);
    }
    Outcome outcome;
    {
      const graph::InsertBefore inside(body);
      const Scope scope(*this, true);
      Symbol index;
      index.example = 0;
      index.varies = Varies::WithData;
      Symbols parameters{instantiate(index, body->param_node())};
      for (const SymbolPtr& shared : carried) {
        parameters.push_back(instantiate(*shared, body->param_node()));
      }
      for (auto& [serial, state] : states) {
        take_over(state.symbol, instantiate(*state.shared, body->param_node()));
      }
      outcome = finish(scope, run(source, parameters, frame));
    }

    has_changed = false;
    for (size_t i = 0; i < carried.size(); ++i) {
      has_changed = widen(*carried[i], *outcome.outputs[i + 1]) || has_changed;
    }
    if (has_changed) {
      // What looked like writes to outer symbols may have been writes to carried ones.
      states.clear();
    } else {
      const graph::InsertBefore outside(loop);
      for (const auto& [serial, entry] : outcome.written) {
        // The frame may still hold symbols of a discarded attempt.
        if (serial >= boundary) continue;
        State& state = states[serial];
        if (!state.symbol) {
          state.symbol = entry.first;
          state.initial = state_of(entry.first, boundary);
          state.shared = deep_copy(*state.initial);
          has_changed = true;
        }
        has_changed = widen(*state.shared, *entry.second) || has_changed;
      }
    }
    if (has_changed) {
      discard(loop);
      continue;
    }
    const graph::InsertBefore inside(body);
    body->add_output(wire_of(*outcome.outputs[0], builder_).value());
    for (size_t i = 0; i < carried.size(); ++i) {
      connect(*carried[i], *outcome.outputs[i + 1], body->return_node(), builder_);
    }
    for (auto& [serial, state] : states) {
      connect(*state.shared, *outcome.written.at(serial).second, body->return_node(), builder_);
    }
  }
  remove_unused_nodes(*loop->blocks()[0]);
  if (const auto reasons = refusals_in(*loop->blocks()[0]); !reasons.empty())
    refuse("{}", reasons[0]);

  // The rest of the model needs the sizes that all the trips give.
  try {
    const Scope scope(*this, false, true);
    const Symbols results = unroll(node, inputs, frame);
    for (size_t i = 0; i < carried.size(); ++i)
      adopt_examples(*carried[i], *snapshot(results[i], 0));
    for (auto& [serial, state] : states) adopt_examples(*state.shared, *state_of(state.symbol, 0));
  } catch (const Error&) {
    if (!is_speculating_) throw;
  } catch (const Raises&) {
    if (!is_speculating_) throw;
  }
  Symbols results;
  for (const SymbolPtr& shared : carried) results.push_back(instantiate(*shared, loop));
  for (auto& [serial, state] : states) take_over(state.symbol, instantiate(*state.shared, loop));
  return results;
}

}  // namespace rushlight::onnx
