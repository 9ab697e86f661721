// Finds what each tensor is like by running the graph on an example, a node at a time.
#include <algorithm>
#include <array>
#include <exception>
#include <unordered_set>

#include "core/dispatch.h"
#include "core/generator.h"
#include "graph/alias.h"
#include "graph/containers.h"
#include "graph/node_kinds.h"
#include "graph/object.h"
#include "graph/operation.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"
#include "ops/ops.h"

namespace rushlight::graph {
namespace {

Datum deep_copy(const Datum& datum) {
  const Descent descent;
  if (datum.is_tensor()) return clone(datum.tensor());
  if (datum.is(DatumKind::Object)) return datum.object().copy(true);
  if (datum.is(DatumKind::Dict)) {
    auto copy = make_ref<Dict>();
    for (const Dict::Entry& entry : datum.dict().entries())
      copy->set(entry.first, deep_copy(entry.second));
    return copy;
  }
  if (!datum.is(DatumKind::List) && !datum.is(DatumKind::Tuple)) return datum;
  Data items = datum.items();
  for (Datum& item : items) item = deep_copy(item);
  return datum.is(DatumKind::List) ? Datum::list(std::move(items)) : Datum::tuple(std::move(items));
}

// A value of the example run.
struct Sample {
  Datum datum;
  // Its sizes, or its value if it is a number, depend on the elements of some tensor.
  bool is_vague = false;
};

Type type_with_facts(const Type& declared, const Datum& datum, bool is_vague) {
  if (declared.is(TypeKind::Tuple) && datum.is(DatumKind::Tuple) &&
      datum.items().size() == declared.parts().size()) {
    std::vector<Type> parts = declared.parts();
    for (size_t i = 0; i < parts.size(); ++i)
      parts[i] = type_with_facts(parts[i], datum.items()[i], is_vague);
    return declared.with_parts(std::move(parts));
  }
  if (!declared.is_tensor() || !datum.is_tensor()) return declared.without_facts();
  TensorFacts facts = Type::like(datum.tensor()).facts();
  facts.requires_grad = datum.tensor().requires_grad() && is_grad_enabled();
  if (is_vague) {
    facts.sizes = Dims(datum.tensor().dim(), kUnknownSize);
    facts.strides.reset();
  }
  return Type::tensor(std::move(facts));
}

// What holds for both. They are of one type but for their facts.
Type common_facts(const Type& a, const Type& b) {
  if (a.is(TypeKind::Tuple) && a.parts().size() == b.parts().size()) {
    std::vector<Type> parts = a.parts();
    for (size_t i = 0; i < parts.size(); ++i) parts[i] = common_facts(parts[i], b.parts()[i]);
    return a.with_parts(std::move(parts));
  }
  if (!a.is_tensor() || !b.is_tensor()) return a;
  TensorFacts facts = a.facts();
  const TensorFacts& other = b.facts();
  if (facts.dtype != other.dtype) facts.dtype.reset();
  if (facts.device != other.device) facts.device.reset();
  if (facts.requires_grad != other.requires_grad) facts.requires_grad.reset();
  if (facts.strides && (!other.strides || Ints(*facts.strides) != Ints(*other.strides)))
    facts.strides.reset();
  if (!facts.sizes || !other.sizes || facts.sizes->size() != other.sizes->size()) {
    facts.sizes.reset();
  } else {
    for (int64_t d = 0; d < facts.sizes->size(); ++d) {
      if ((*facts.sizes)[d] != (*other.sizes)[d]) (*facts.sizes)[d] = kUnknownSize;
    }
  }
  return Type::tensor(std::move(facts));
}

bool has_unknown_sizes(const Type& type) {
  if (!type.is_tensor()) return std::ranges::any_of(type.parts(), has_unknown_sizes);
  return !type.facts().sizes || Ints(*type.facts().sizes).contains(kUnknownSize);
}

bool reads_elements_for_sizes(const Node& node, const Data& inputs) {
  constexpr std::array<std::string_view, 8> kCounting{"nonzero", "masked_select",    "unique",
                                                      "_unique", "bincount",         "argwhere",
                                                      "one_hot", "repeat_interleave"};
  constexpr std::array<std::string_view, 8> kReading{
      "aten::item",   "aten::Int",        "aten::Float", "aten::Bool",
      "aten::Scalar", "aten::is_nonzero", "aten::equal", "aten::allclose"};
  if (inputs.empty() || !inputs[0].is_tensor()) return false;
  if (node.kind().ends_with("tolist") || std::ranges::any_of(kReading, [&](std::string_view kind) {
        return node.kind().starts_with(kind);
      })) {
    // A traced size passes through a tensor on its way to being a number again.
    return !made_by(node.input(0), "prim::NumToTensor");
  }
  const OpDef* op = tensor_op_of(node);
  if (!op) return false;
  const std::string& name = op->schema.name;
  if (name == "where") return inputs.size() == 1;
  if (name == "one_hot") return inputs.size() < 2 || inputs[1].integer() < 0;
  if (name == "repeat_interleave" && op->schema.overload == "self_int") return false;
  if (name == "index") {
    return std::ranges::any_of(inputs[1].items(), [](const Datum& index) {
      return index.is_tensor() && index.tensor().dtype() == DType::Bool;
    });
  }
  return std::ranges::any_of(kCounting,
                             [&](std::string_view start) { return name.starts_with(start); });
}

class Analysis {
 public:
  explicit Analysis(Graph& graph)
      : aliases_(graph),
        samples_(graph.value_count()),
        remaining_(graph.value_count()),
        seen_(graph.value_count()) {}

  void run(Graph& graph, const Data& inputs) {
    for (Value* input : graph.inputs()) define(input, {guarded(input, inputs[input->index()])});
    run(graph.block());
  }

 private:
  // A copy, if the graph would write to the caller's own.
  Datum guarded(const Value* value, const Datum& datum) const {
    return aliases_.is_written(value) ? deep_copy(datum) : datum;
  }

  void observe(Value* value, const Sample& sample) {
    const Type type = type_with_facts(value->type, sample.datum, sample.is_vague);
    value->type = seen_[value->id()] ? common_facts(value->type, type) : type;
    seen_[value->id()] = true;
  }

  void define(Value* value, Sample sample) {
    observe(value, sample);
    remaining_[value->id()] = std::ssize(value->uses());
    samples_[value->id()] = std::move(sample);
  }

  // A value that is used only in its own block is dropped at the last use.
  Sample take(const Value* value, const Node& user) {
    Sample& sample = samples_[value->id()];
    const bool is_last = user.block() == value->node()->block() && --remaining_[value->id()] == 0;
    return is_last ? std::exchange(sample, {}) : sample;
  }

  std::vector<Sample> take_inputs(const Node& node) {
    std::vector<Sample> inputs;
    inputs.reserve(node.inputs().size());
    for (const Value* input : node.inputs()) inputs.push_back(take(input, node));
    return inputs;
  }

  std::vector<Sample> run(const Block& block) {
    entered_.insert(&block);
    for (Node* node = block.param_node()->next(); node != block.return_node();
         node = node->next()) {
      std::vector<Sample> inputs = take_inputs(*node);
      std::vector<Sample> outputs = node->is("prim::If")     ? run_branch(*node, inputs.at(0))
                                    : node->is("prim::Loop") ? run_loop(*node, std::move(inputs))
                                                             : run_plain(*node, inputs);
      for (Value* output : node->outputs()) define(output, std::move(outputs.at(output->index())));
    }
    return take_inputs(*block.return_node());
  }

  // Runs code that the example does not reach, once, to learn its types. It may well raise.
  std::vector<Sample> try_unreached(const Block& block) {
    if (entered_.contains(&block)) return {};
    const bool was_trying = std::exchange(is_trying_, true);
    std::vector<Sample> outputs;
    try {
      outputs = run(block);
    } catch (const std::exception&) {
      outputs.clear();
    }
    is_trying_ = was_trying;
    return outputs;
  }

  std::vector<Sample> run_branch(const Node& node, const Sample& condition) {
    const int taken = condition.datum.boolean() ? 0 : 1;
    const std::vector<Sample> other = try_unreached(*node.blocks().at(1 - taken));
    std::vector<Sample> outputs = run(*node.blocks().at(taken));
    if (!condition.is_vague) return outputs;
    for (Value* output : node.outputs()) {
      Sample& sample = outputs.at(output->index());
      observe(output, sample);
      if (!other.empty() && !other[output->index()].datum.is_none())
        observe(output, other[output->index()]);
      sample.is_vague |= !output->type.is_tensor() || has_unknown_sizes(output->type);
    }
    return outputs;
  }

  std::vector<Sample> run_loop(const Node& node, std::vector<Sample> state) {
    const Block& body = *node.blocks().at(0);
    const int64_t trips = is_trying_ ? 0 : state.at(0).datum.integer();
    bool is_vague = state[0].is_vague || is_trying_;
    state.erase(state.begin());
    const auto enter = [&](int64_t trip) {
      for (Value* input : body.inputs()) {
        define(input, input->index() == 0 ? Sample{trip} : state.at(input->index()));
      }
    };
    for (int64_t trip = 0; trip < trips && state.at(0).datum.boolean(); ++trip) {
      is_vague |= state[0].is_vague;
      enter(trip);
      state = run(body);
    }
    if (!entered_.contains(&body)) {
      enter(0);
      try_unreached(body);
    }
    is_vague |= state.at(0).is_vague;
    state.erase(state.begin());
    for (size_t i = 0; i < state.size() && is_vague; ++i) {
      const Type& type = body.inputs().at(i + 1)->type;
      state[i].is_vague |=
          !type.is_tensor() ||
          has_unknown_sizes(common_facts(type, type_with_facts(type, state[i].datum, false)));
    }
    return state;
  }

  std::vector<Sample> run_plain(const Node& node, const std::vector<Sample>& given) {
    if (node.is("prim::Print") || node.is("aten::warn")) return {};
    const OpDef* op = tensor_op_of(node);
    Data inputs;
    bool is_vague = false;
    for (const Sample& sample : given) {
      inputs.push_back(sample.datum);
      is_vague |= sample.is_vague && !(op && op->pointwise && sample.datum.is_number());
    }
    is_vague |= reads_elements_for_sizes(node, inputs);
    if (is_trying_) {
      const Effects effects = own_effects(node);
      check(!effects.is_opaque && (!node.find("Subgraph") || !is_writer(node)),
            "it cannot be undone");
      for_each_bit(effects.written, [&](int i) { inputs[i] = deep_copy(inputs[i]); });
    }
    Data results;
    try {
      results = evaluate(node, std::move(inputs));
    } catch (Error& error) {
      if (node.place) error.add_note(describe_place(node));
      throw;
    }
    if (node.is("prim::Constant")) results[0] = guarded(node.output(), results[0]);
    std::vector<Sample> outputs;
    outputs.reserve(results.size());
    for (Datum& result : results) outputs.push_back({std::move(result), is_vague});
    return outputs;
  }

  AliasAnalysis aliases_;
  // These three are by Value::id().
  std::vector<Sample> samples_;
  std::vector<int64_t> remaining_;
  std::vector<bool> seen_;
  std::unordered_set<const Block*> entered_;
  bool is_trying_ = false;
};

class GeneratorKept {
 public:
  GeneratorKept() = default;
  GeneratorKept(const GeneratorKept&) = delete;
  GeneratorKept& operator=(const GeneratorKept&) = delete;
  ~GeneratorKept() { default_generator().set_state(state_); }

 private:
  std::vector<uint8_t> state_ = default_generator().get_state();
};

void erase_shapes(const Node& node) {
  for (Value* output : node.outputs()) output->type = output->type.without_facts();
  for (const Block* block : node.blocks()) erase_shapes(*block->param_node());
}

}  // namespace

void analyze_shapes(Graph& graph, const Data& inputs, bool with_grad) {
  check<ErrorKind::Value>(inputs.size() == graph.inputs().size(),
                          "the graph takes {} inputs, but is given {}", graph.inputs().size(),
                          inputs.size());
  erase_shapes(graph);
  const PlainCalls plainly(with_grad);
  const GeneratorKept generator;
  Analysis(graph).run(graph, inputs);
}

void erase_shapes(Graph& graph) {
  erase_shapes(*graph.block().param_node());
  for (Node* node : graph.block().all_nodes()) {
    erase_shapes(*node);
    if (const Datum* subgraph = node->find("Subgraph")) {
      const std::shared_ptr<Graph> copy = subgraph->graph()->copy();
      erase_shapes(*copy);
      node->set("Subgraph", copy);
    }
  }
}

}  // namespace rushlight::graph
