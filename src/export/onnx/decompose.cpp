// Exports a composite as the operators that it calls.
//
// A decomposition is C++, so a trace of it holds the sizes that it read as plain numbers. It is
// therefore traced again with each size that is not fixed changed in turn. A number that follows
// the sizes by a simple rule is computed in the graph. A size for which that fails is checked at
// run time if it seems never to change, and otherwise the composite is refused.
#include <algorithm>
#include <cmath>
#include <set>

#include "export/onnx/interpreter.h"
#include "graph/operators.h"
#include "graph/tracer.h"
#include "ops/ops.h"

namespace rushlight::onnx {
namespace {

using graph::Data;
using graph::Datum;
using graph::DatumKind;
using graph::Graph;
using graph::Node;

// A size of a tensor, or an int (`dim` is -1), that is not a constant.
struct Place {
  const Symbol* leaf;
  int64_t dim;
};

// The places that are equal in the example and in every probe, and so are taken to be one size.
struct Variable {
  std::vector<Place> places;
  // For the example, and then for each probe.
  Dims values;
  bool is_pinned = false;

  bool is_dynamic() const {
    return std::count(values.begin(), values.end(), values[0]) < values.size();
  }
};

struct Trace {
  // The variables' values.
  Dims point;
  std::shared_ptr<Graph> graph;
  // All but the numbers.
  std::string outline;
  Data numbers;
};

// scale * (product of the variables) ^ power + offset
struct SizeRule {
  std::vector<int64_t> variables;
  double scale = 0;
  double offset = 0;
  double power = 1;
};

void collect_leaves(const Symbols& symbols, Symbols& leaves) {
  for (const SymbolPtr& symbol : symbols) {
    if (!symbol->is_container) leaves.push_back(symbol);
    collect_leaves(symbol->items, leaves);
  }
}

std::vector<Variable> variables_of(const Site& site, const Symbols& leaves) {
  std::vector<Variable> variables;
  const auto add = [&](const Symbol& leaf, int64_t dim) {
    Dims values;
    for (int probe = -1; probe < kProbes; ++probe) {
      const Datum value = probe_of(leaf, probe >= 0 && site.is_live(probe) ? probe : -1);
      values.push_back(dim < 0 ? value.integer() : value.tensor().size(dim));
    }
    auto same = std::find_if(variables.begin(), variables.end(), [&](const Variable& variable) {
      return Ints(variable.values) == values;
    });
    if (same == variables.end()) same = variables.insert(same, {{}, values});
    same->places.push_back({&leaf, dim});
  };
  for (const SymbolPtr& leaf : leaves) {
    if (leaf->is_constant) continue;
    if (leaf->example.is(DatumKind::Int)) {
      add(*leaf, -1);
    } else if (!leaf->example.is_tensor()) {
      refuse("one of its arguments is neither a tensor, an int nor a constant");
    }
    for (int64_t d = 0; leaf->example.is_tensor() && d < leaf->example.tensor().dim(); ++d) {
      if (leaf->wire.known_size(d) == graph::kUnknownSize) add(*leaf, d);
    }
  }
  return variables;
}

void outline_constant(const Datum& value, Trace& trace) {
  if (value.is(DatumKind::Int) || value.is(DatumKind::Float)) {
    trace.outline += value.is(DatumKind::Int) ? "int" : "float";
    trace.numbers.push_back(value);
  } else if (value.is(DatumKind::List)) {
    for (const Datum& item : value.items()) outline_constant(item, trace);
  } else if (!value.is_tensor()) {
    trace.outline += graph::repr_of(value);
  } else if (value.tensor().is_meta()) {
    refuse("it has no ONNX operator, and its work is not done by other operators");
  } else {
    const Tensor packed = contiguous(value.tensor());
    trace.outline += to_text(packed.sizes());
    trace.outline.append(packed.bytes(), packed.numel() * packed.itemsize());
  }
}

class Decomposition {
 public:
  explicit Decomposition(Site& site) : site_(site) {
    collect_leaves(site.arguments(), leaves);
    variables = variables_of(site, leaves);
  }

  // Its inputs are the tensors among the leaves, and then the variables.
  std::shared_ptr<Graph> general_graph();

  Symbols leaves;
  std::vector<Variable> variables;
  // Those that the graph computes with.
  std::set<int64_t> used;

 private:
  Trace trace_at(const Dims& point) const;
  void sample(int64_t variable);
  void pin(int64_t variable);
  std::optional<SizeRule> fit(size_t number) const;
  std::vector<int64_t> variables_behind(size_t number) const;
  bool counts(const Trace& sample) const;
  graph::Value* expression(const Datum& value, const std::vector<SizeRule>& rules, size_t& next);

  Site& site_;
  Trace base_;
  std::vector<Trace> samples_;
  std::vector<graph::Value*> variable_inputs_;
};

Trace Decomposition::trace_at(const Dims& point) const {
  const OpDef& op = site_.op();
  Trace trace{point, std::make_shared<Graph>(), {}, {}};
  std::vector<std::pair<Datum, graph::Value*>> inputs;
  const auto resized = [&](const auto& self, const Symbol& given, bool is_written) -> SymbolPtr {
    auto copy = std::make_shared<Symbol>(Content(given));
    for (SymbolPtr& item : copy->items) item = self(self, *item, is_written);
    Dims sizes = given.example.is_tensor() ? Dims(given.example.tensor().sizes()) : Dims();
    for (size_t v = 0; v < variables.size(); ++v) {
      for (const Place& place : variables[v].places) {
        if (place.leaf != &given) continue;
        if (place.dim < 0) copy->example = point[static_cast<int64_t>(v)];
        if (place.dim >= 0) sizes[place.dim] = point[static_cast<int64_t>(v)];
      }
    }
    if (!given.example.is_tensor()) return copy;
    const bool keeps_data = !is_written && !probe_of(given, -1).tensor().is_meta();
    copy->example = keeps_data
                        ? clone(given.example.tensor(), MemoryFormat::Contiguous)
                        : allocate(sizes, {given.example.tensor().dtype(), DeviceType::Meta});
    inputs.emplace_back(copy->example, trace.graph->block().add_input(graph::TypeKind::Tensor));
    return copy;
  };
  Data data;
  for (size_t i = 0; i < site_.arguments().size(); ++i) {
    const Parameter& parameter = op.schema.arguments[i];
    const bool is_written = parameter.written || (i == 0 && op.in_place);
    data.push_back(example_of(*resized(resized, *site_.arguments()[i], is_written)));
    if (parameter.type == ArgType::Device) data.back() = Device(DeviceType::Meta);
  }
  {
    graph::Tracer tracer(*trace.graph);
    tracer.opens = [&](const OpDef& called) { return &called == op.in_place; };
    for (const auto& input : inputs) tracer.bind(input.first, input.second);
    Result result;
    try {
      result = run_decomposition(op, Arguments(op, data).args);
    } catch (const Error&) {
      refuse("it has no ONNX operator, and its steps depend on the values of its tensors");
    }
    if (result.tensors.empty()) refuse("it has no ONNX operator");
    for (const Tensor& tensor : result.tensors)
      trace.graph->block().add_output(tracer.value_of(tensor));
  }
  std::vector<Node*> nodes = trace.graph->block().nodes();
  nodes.push_back(trace.graph->block().return_node());
  std::vector<int64_t> positions(trace.graph->value_count());
  int64_t count = 0;
  for (const graph::Value* input : trace.graph->inputs()) positions[input->id()] = ++count;
  for (const Node* node : nodes) {
    if (node->is("prim::Constant")) continue;
    trace.outline += node->kind();
    for (const graph::Value* input : node->inputs()) {
      trace.outline += format_text(" {}", positions[input->id()]);
      if (input->constant()) outline_constant(*input->constant(), trace);
    }
    for (const graph::Value* output : node->outputs()) positions[output->id()] = ++count;
  }
  return trace;
}

void Decomposition::pin(int64_t variable) {
  if (variables[variable].is_dynamic()) {
    refuse(
        "what it computes depends on the size of a dynamic axis, in a way that the exporter "
        "cannot follow");
  }
  variables[variable].is_pinned = true;
}

void Decomposition::sample(int64_t variable) {
  const int64_t base = base_.point[variable];
  const int64_t example = variables[variable].values[0];
  int successes = 0;
  for (const int64_t value : std::set<int64_t>{2, std::max<int64_t>(example, 2), base + 1, 2 * base,
                                               3 * base, 64 * base}) {
    if (value == base || value < 2) continue;
    Dims point = base_.point;
    point[variable] = value;
    try {
      samples_.push_back(trace_at(point));
    } catch (const Error&) {
      continue;
    }
    if (samples_.back().outline != base_.outline) return pin(variable);
    samples_.back().graph = nullptr;
    ++successes;
  }
  if (successes < 2) pin(variable);
}

bool Decomposition::counts(const Trace& sample) const {
  for (int64_t v = 0; v < sample.point.size(); ++v) {
    if (variables[v].is_pinned && sample.point[v] != base_.point[v]) return false;
  }
  return true;
}

std::vector<int64_t> Decomposition::variables_behind(size_t number) const {
  std::set<int64_t> found;
  for (const Trace& sample : samples_) {
    if (!counts(sample) || graph::is_identical(sample.numbers[number], base_.numbers[number]))
      continue;
    Dims changed;
    for (int64_t v = 0; v < sample.point.size(); ++v) {
      if (sample.point[v] != base_.point[v]) changed.push_back(v);
    }
    if (changed.size() == 1) found.insert(changed[0]);
  }
  return {found.begin(), found.end()};
}

std::optional<SizeRule> Decomposition::fit(size_t number) const {
  SizeRule rule{variables_behind(number)};
  const bool is_int = base_.numbers[number].is(DatumKind::Int);
  const auto product_at = [&](const Trace& trace) {
    double product = 1;
    for (const int64_t v : rule.variables) product *= static_cast<double>(trace.point[v]);
    return std::pow(product, rule.power);
  };
  const auto holds_for = [&](const Trace& sample) {
    if (!counts(sample)) return true;
    if (rule.variables.empty())
      return graph::is_identical(sample.numbers[number], base_.numbers[number]);
    const double actual = sample.numbers[number].real();
    return std::abs(rule.scale * product_at(sample) + rule.offset - actual) <=
           1e-12 * std::abs(actual);
  };
  for (const double power : {1.0, -1.0, 0.5, -0.5}) {
    rule.power = power;
    const auto other = std::find_if(samples_.begin(), samples_.end(), [&](const Trace& sample) {
      return counts(sample) && product_at(sample) != product_at(base_);
    });
    if (other != samples_.end()) {
      const double at_base = base_.numbers[number].real();
      rule.scale = power != 1 ? at_base / product_at(base_)
                              : (other->numbers[number].real() - at_base) /
                                    (product_at(*other) - product_at(base_));
      rule.offset = power != 1 ? 0 : at_base - rule.scale * product_at(base_);
    }
    const auto is_whole = [](double x) { return std::abs(x - std::round(x)) < 1e-9; };
    const bool is_exact = !is_int || (power == 1 && is_whole(rule.offset) &&
                                      (is_whole(rule.scale) || is_whole(1 / rule.scale)));
    if (is_exact && std::all_of(samples_.begin(), samples_.end(), holds_for)) return rule;
  }
  return {};
}

// The value again, with its numbers computed as their rules say.
graph::Value* Decomposition::expression(const Datum& value, const std::vector<SizeRule>& rules,
                                        size_t& next) {
  Graph& graph = *base_.graph;
  if (value.is(DatumKind::List) && !value.items().empty() && value.items()[0].is_number()) {
    std::vector<graph::Value*> items;
    for (const Datum& item : value.items()) items.push_back(expression(item, rules, next));
    return graph.insert("prim::ListConstruct", items, graph::type_of(value))->output();
  }
  if (value.is(DatumKind::Device)) return graph.insert_constant(Device());
  const bool is_int = value.is(DatumKind::Int);
  if (!is_int && !value.is(DatumKind::Float)) return nullptr;
  const SizeRule& rule = rules[next++];
  if (rule.variables.empty()) return graph.insert_constant(value);
  graph::Value* result = nullptr;
  const auto then = [&](const char* kind, graph::Value* other) {
    result = result ? graph::insert_call(graph, kind, {result, other})->output() : other;
  };
  const auto number = [&](double x) {
    return graph.insert_constant(is_int ? Datum(std::llround(x)) : x);
  };
  for (const int64_t v : rule.variables) {
    used.insert(v);
    then("aten::mul", variable_inputs_[v]);
  }
  if (!is_int) result = graph::insert_call(graph, "aten::Float", result)->output();
  if (rule.power != 1) then("aten::pow", number(rule.power));
  if (is_int && std::abs(rule.scale) < 0.75) {
    then("aten::floordiv", number(1 / rule.scale));
  } else if (rule.scale != 1) {
    then("aten::mul", number(rule.scale));
  }
  if (rule.offset != 0) then("aten::add", number(rule.offset));
  return result;
}

std::shared_ptr<Graph> Decomposition::general_graph() {
  // Sizes of 0 and 1 often take short cuts, so the trace is made at a probe that has none.
  int source = 0;
  for (int probe = kProbes; probe > 0; --probe) {
    const auto is_general = [&](const Variable& v) {
      return !v.is_dynamic() || v.values[probe] > 1;
    };
    if (site_.is_live(probe - 1) && std::all_of(variables.begin(), variables.end(), is_general)) {
      source = probe;
    }
  }
  Dims point;
  for (const Variable& variable : variables) point.push_back(variable.values[source]);
  base_ = trace_at(point);
  for (int64_t v = 0; v < point.size(); ++v) sample(v);

  // One more, with all of them changed, tells a product from a sum.
  for (int64_t v = 0; v < point.size(); ++v) point[v] *= variables[v].is_pinned ? 1 : v + 2;
  bool knows_products = false;
  try {
    Trace joint = trace_at(point);
    knows_products = joint.outline == base_.outline;
    if (knows_products) samples_.push_back(std::move(joint));
  } catch (const Error&) {
    knows_products = false;
  }

  std::vector<SizeRule> rules;
  while (rules.size() < base_.numbers.size()) {
    const std::optional<SizeRule> rule = fit(rules.size());
    if (rule && (knows_products || rule->variables.size() < 2)) {
      rules.push_back(*rule);
      continue;
    }
    // Perhaps the rule is simple once a size that does not change is left out.
    std::vector<int64_t> suspects = variables_behind(rules.size());
    for (int64_t v = 0; v < point.size() && suspects.empty(); ++v) {
      if (!variables[v].is_pinned) suspects.push_back(v);
    }
    const auto steady = std::find_if(suspects.begin(), suspects.end(),
                                     [&](int64_t v) { return !variables[v].is_dynamic(); });
    pin(steady != suspects.end() ? *steady : suspects.at(0));
    rules.clear();
  }

  Graph& graph = *base_.graph;
  for (size_t v = 0; v < variables.size(); ++v) {
    variable_inputs_.push_back(graph.block().add_input(graph::TypeKind::Int));
  }
  size_t next = 0;
  for (Node* node : graph.block().nodes()) {
    const graph::InsertBefore before(node);
    // The overload stays what it was.
    const graph::Operator* resolved = graph::operator_of(*node);
    for (int64_t i = 0; i < std::ssize(node->inputs()); ++i) {
      const Datum* value = node->input(i)->constant();
      if (graph::Value* computed = value ? expression(*value, rules, next) : nullptr) {
        node->replace_input(i, computed);
      }
    }
    node->resolved = resolved;
  }
  return base_.graph;
}

bool agrees(const Datum& made, const Datum& expected) {
  if (!expected.is_tensor() || !made.is_tensor()) return expected.is_none();
  const Tensor& a = made.tensor();
  const Tensor& b = expected.tensor();
  return a.sizes() == b.sizes() &&
         allclose(to(a, DType::Float64), to(b, DType::Float64), 0.05, 0.05, true);
}

}  // namespace

Wires Interpreter::decompose(Site& site) {
  const OpDef& op = site.op();
  if (!op.decomposition || std::find(opened_.begin(), opened_.end(), &op) != opened_.end()) {
    refuse("ONNX has no operator for it");
  }
  Decomposition decomposition(site);
  const std::shared_ptr<Graph> graph = decomposition.general_graph();
  prepare_inplace_ops(*graph);

  // On copies, which it may write to, and which are contiguous as the traced tensors were.
  Symbols inputs;
  for (const SymbolPtr& leaf : decomposition.leaves) {
    if (!leaf->example.is_tensor()) continue;
    inputs.push_back(make(*leaf));
    inputs.back()->example = contiguous(leaf->example.tensor());
    for (Datum& probe : inputs.back()->probes) {
      if (probe.is_tensor()) probe = contiguous(probe.tensor());
    }
  }
  const auto value_at = [&](const Place& place) {
    return place.dim < 0 ? make(*place.leaf) : size_of(*place.leaf, place.dim);
  };
  for (int64_t v = 0; v < std::ssize(decomposition.variables); ++v) {
    const Variable& variable = decomposition.variables[v];
    inputs.push_back(value_at(variable.places[0]));
    const Term expected = variable.is_pinned ? Term(variable.values[0]) : inputs.back()->wire;
    for (size_t i = variable.is_pinned ? 0 : 1; i < variable.places.size(); ++i) {
      if (variable.is_pinned || decomposition.used.contains(v)) {
        site.assume(value_at(variable.places[i])->wire, expected);
      }
    }
  }

  opened_.push_back(&op);
  Symbols results;
  try {
    Frame frame(*graph);
    for (const SymbolPtr& result : run(graph->block(), inputs, frame))
      results.push_back(current(result));
  } catch (const Error& error) {
    opened_.pop_back();
    refuse("{}", error.what());
  }
  opened_.pop_back();

  if (results.size() != site.results().size()) refuse("its number of results depends on a size");
  Wires wires;
  for (size_t i = 0; i < results.size(); ++i) {
    const Datum& expected = site.results()[i].example;
    if (!draws_numbers(op, site.arguments()) && !agrees(results[i]->example, expected)) {
      refuse("ONNX has no operator for it");
    }
    wires.push_back(expected.is_none() ? Wire() : wire_of(*results[i], builder_));
  }
  return wires;
}

}  // namespace rushlight::onnx
