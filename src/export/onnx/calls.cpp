// One call of a tensor operator: its example, its probes, and then its lowering.
#include <algorithm>

#include "export/onnx/interpreter.h"
#include "export/onnx/quantized.h"
#include "graph/codes.h"
#include "graph/operators.h"
#include "ops/table.h"

namespace rushlight::onnx {
namespace {

using graph::Data;
using graph::Datum;

// A larger constant is left for the runtime to compute, unless its inputs are as large.
constexpr int64_t kSmallConstant = 1024;

bool returns_list(const OpDef& op) {
  return op.schema.returns.size() == 1 && op.schema.returns[0].type == ArgType::Tensors;
}

// Calls visit(content) for the content itself, or for the items of a container.
void for_each_leaf(const Content& content, FunctionRef<void(const Content&)> visit) {
  if (!content.is_container) return visit(content);
  for (const SymbolPtr& item : content.items) for_each_leaf(*item, visit);
}

int64_t elements_in(const Content& content) {
  return content.example.is_tensor() ? content.example.tensor().numel() : 0;
}

// An empty tensor of a fixed shape has only one value.
bool is_blank(const Content& content) {
  return content.example.is_tensor() && elements_in(content) == 0 &&
         content.varies == Varies::Never;
}

bool is_determined(const Content& content) { return is_all_constant(content) || is_blank(content); }

// Whether the result may as well be written into the model.
bool is_worth_folding(const Symbols& arguments, const std::vector<Content>& results) {
  bool has_wires = false;
  int64_t room = kSmallConstant;
  for (const SymbolPtr& argument : arguments) {
    for_each_leaf(*argument, [&](const Content& leaf) {
      const bool is_quantized = leaf.example.is_tensor() && leaf.example.tensor().is_quantized();
      has_wires = has_wires || is_quantized || (leaf.wire && !is_blank(leaf));
      room += elements_in(leaf);
    });
  }
  for (const Content& result : results) room -= elements_in(result);
  return !has_wires && room >= 0;
}

Varies variation_of_results(const OpDef& op, const Symbols& arguments) {
  Varies varies = Varies::Never;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = op.schema.arguments[i];
    const bool is_size = parameter.type == ArgType::Int || parameter.type == ArgType::Ints ||
                         op.tensor_arguments == 0;
    const bool counts = parameter.holds_tensors()
                            ? !arguments[i]->example.is_number()
                            : is_size && !is_among(parameter.name, "index fill_value");
    if (counts) varies = std::max(varies, variation_of(*arguments[i]));
  }
  return varies;
}

std::optional<Data> attempt(const OpDef& op, const Data& arguments) {
  try {
    const Tensor floats = probe_in_float(op, arguments);
    return floats.defined() ? Data{floats} : run_operator(op, arguments);
  } catch (const Error&) {
    return {};
  }
}

bool shares_memory(const Datum& a, const Datum& b) {
  return a.is_tensor() && b.is_tensor() && a.tensor().storage() == b.tensor().storage();
}

// Whether the call gives a view for some inputs and a copy for others.
bool may_or_may_not_copy(const OpDef& op, const Content& source) {
  if (!is_among(op.schema.name, "contiguous reshape reshape_as flatten ravel")) return false;
  return source.has_loose_strides ||
         std::any_of(source.probes.begin(), source.probes.end(), [&](const Datum& probe) {
           // Halving can bring a size to 1, which makes any tensor look contiguous.
           return probe.is_tensor() && !probe.tensor().is_contiguous() &&
                  source.example.tensor().is_contiguous();
         });
}

// ONNX has no axis 0 at rank 0, so such a call is lowered as if its tensors had one element.
bool takes_axis_of_scalar(const Site& site) {
  const Datum& first = site.symbol("self").example;
  return first.is_tensor() && first.tensor().dim() == 0 && !site.op().is_view &&
         (site.has("dim") || site.has("dims")) &&
         std::all_of(site.results().begin(), site.results().end(), [](const Content& result) {
           return result.varies == Varies::Never && result.example.is_tensor();
         });
}

Wires lower_at_rank_one(const Lowering& lowering, const Site& site, uint32_t live_probes) {
  Symbols arguments;
  for (const SymbolPtr& given : site.arguments()) {
    arguments.push_back(std::make_shared<Symbol>(Content(*given)));
    Symbol& lifted = *arguments.back();
    if (!given->example.is_tensor() || given->example.tensor().dim() > 0) continue;
    lifted.example = unsqueeze(given->example.tensor(), 0);
    lifted.wire = wire_of(*given, site.builder()).unsqueeze(0);
    lifted.wire.value()->type = wire_type(lifted);
  }
  Site lifted(site.op(), std::move(arguments), site.results(), site.builder(), live_probes);
  Wires wires = lowering(lifted);
  for (size_t i = 0; i < wires.size(); ++i) {
    if (wires[i]) wires[i] = lifted.guarded(wires[i].reshape(int64s(site.result(i).sizes())));
  }
  return wires;
}

}  // namespace

Arguments::Arguments(const OpDef& op, const Data& data) {
  for (size_t i = 0; i < data.size(); ++i) {
    held.push_back(graph::argument_from(data[i], op.schema.arguments[i]));
  }
  for (const Value& value : held) args.push_back(value.arg());
}

Data run_operator(const OpDef& op, const Data& arguments) {
  const Result result = dispatch(op, Arguments(op, arguments).args);
  if (op.schema.returns.size() == 1 && !op.schema.returns[0].holds_tensors()) {
    return {result.scalar};
  }
  return {result.tensors.begin(), result.tensors.end()};
}

bool draws_numbers(const OpDef& op, const Symbols& arguments) {
  const auto is_set = [&](std::string_view name) {
    const int index = op.schema.index_of(name);
    const Datum& value = index < 0 ? Datum(0) : arguments[index]->example;
    return value.is_none() || value.real() != 0;
  };
  if (op.schema.index_of("generator") >= 0) {
    return op.schema.index_of("training") < 0 || is_set("training");
  }
  return is_set("train") || is_set("dropout_p");
}

Data probe_arguments(const OpDef& op, const Symbols& arguments, int probe) {
  Data data;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = op.schema.arguments[i];
    const Datum value = probe_of(*arguments[i], probe);
    if (parameter.type == ArgType::Device) {
      data.emplace_back(Device(DeviceType::Meta));
    } else if (parameter.written && value.is_tensor()) {
      data.push_back(clone(on_meta(value).tensor()));
    } else {
      data.push_back(i == 0 && op.may_alias ? on_meta(value) : value);
    }
  }
  return data;
}

Data Interpreter::run_example(const OpDef& op, const Symbols& arguments) const {
  Data data;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Parameter& parameter = op.schema.arguments[i];
    data.push_back(example_of(*arguments[i]));
    const bool may_change = parameter.written || parameter.name.starts_with("running_");
    if (may_change && data.back().is_tensor()) data.back() = clone(data.back().tensor());
  }
  try {
    Data results = run_operator(op, data);
    if (op.schema.name.find("empty") != std::string::npos) zero_(results[0].tensor());
    return results;
  } catch (Error& error) {
    if (!is_speculating_) throw;
    std::optional<Data> shapes = attempt(op, probe_arguments(op, arguments, -1));
    if (!shapes) {
      error.add_note("The exporter also runs the branches that the example does not take.");
      throw;
    }
    for (Datum& shape : *shapes) {
      if (shape.is_tensor()) shape = zeros(shape.tensor().sizes(), shape.tensor().dtype());
    }
    return *shapes;
  }
}

// `list` stands for the results as a whole, and varies only if their number may.
void Interpreter::run_probes(const OpDef& op, const Symbols& arguments,
                             std::vector<Content>& results, Content& list) {
  Varies varies = variation_of_results(op, arguments);
  const bool may_kill = varies != Varies::WithData && !scope_;
  // An operator that cannot tell its sizes without data has sizes that depend on them.
  const bool needs_data = !op.pointwise && !attempt(op, probe_arguments(op, arguments, -1));
  if (needs_data) varies = Varies::WithData;
  for (int probe = 0; probe < kProbes && varies != Varies::Never && !needs_data; ++probe) {
    if ((live_probes >> probe & 1) == 0) continue;
    const std::optional<Data> probed = attempt(op, probe_arguments(op, arguments, probe));
    bool fits = probed.has_value();
    for (size_t i = 0; fits && i < std::min(probed->size(), results.size()); ++i) {
      const Datum& example = results[i].example;
      fits = !example.is_tensor() || (*probed)[i].tensor().dim() == example.tensor().dim();
      if (fits && example.is_tensor()) results[i].probes[probe] = on_meta((*probed)[i]);
    }
    if (fits) {
      list.probes[probe] = on_meta(Datum::list(*probed));
      if (probed->size() != results.size()) list.varies = varies;
    } else if (!may_kill) {
      varies = Varies::WithData;
    } else {
      live_probes &= ~(1U << probe);
      last_probe_failure = format_text("aten::{} needs other sizes", op.schema.name);
    }
  }
  if (varies == Varies::WithData) list.varies = varies;
  for (Content& result : results) {
    if (result.example.is_number()) result.varies = Varies::WithData;
    if (result.example.is_tensor() && result.example.tensor().dim() > 0) result.varies = varies;
  }
}

Wires Interpreter::lower_call(Site& site) {
  const OpDef& op = site.op();
  for (const SymbolPtr& argument : site.arguments()) {
    for_each_leaf(*argument, [](const Content& leaf) { check_representable(leaf); });
  }
  for (const Content& result : site.results()) check_representable(result);
  const Lowering* lowering = find_lowering(op);
  if (!lowering) return decompose(site);
  std::string why;
  try {
    if (takes_axis_of_scalar(site)) return lower_at_rank_one(*lowering, site, live_probes);
    return (*lowering)(site);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NotImplemented || !op.decomposition || op.in_place) throw;
    why = error.what();
  }
  // Should the decomposition fail too, the first reason is the one that helps.
  try {
    const int64_t before = placeholders_;
    Wires wires = decompose(site);
    if (placeholders_ == before) return wires;
  } catch (const Error&) {
    refuse("{}", why);
  }
  refuse("{}", why);
}

Symbols Interpreter::apply(const OpDef& op, Symbols arguments) {
  for (size_t i = arguments.size(); i < op.schema.arguments.size(); ++i) {
    arguments.push_back(constant(graph::datum_of(op.schema.arguments[i].default_value->arg())));
  }
  if (op.written_arguments > 1 || (op.written_arguments == 1 && op.is_view)) {
    refuse("it changes its arguments in a way that ONNX cannot express");
  }
  Symbols now;
  for (const SymbolPtr& argument : arguments) now.push_back(current(argument));
  const bool is_constant =
      is_running_ || (!draws_numbers(op, now) &&
                      std::all_of(now.begin(), now.end(), [](const SymbolPtr& argument) {
                        return is_determined(*argument);
                      }));
  std::vector<Content> contents;
  for (Datum& example : run_example(op, now)) {
    contents.emplace_back();
    contents.back().is_constant = is_constant || example.is_none();
    contents.back().example = std::move(example);
  }
  Content list;
  // A lowering also learns from the probes at which this very operator fails.
  const uint32_t informative = find_lowering(op) ? live_probes : 0;
  if (!is_constant) run_probes(op, now, contents, list);
  const bool is_loose = std::any_of(now.begin(), now.end(), [](const SymbolPtr& argument) {
    return argument->has_loose_strides;
  });
  for (Content& content : contents) {
    content.is_constant |= is_blank(content);
    content.has_loose_strides = is_loose && op.schema.name != "contiguous";
  }

  const bool is_settled =
      is_running_ || (is_constant ? !find_lowering(op) || is_worth_folding(now, contents)
                                  : list.varies == Varies::Never &&
                                        std::all_of(contents.begin(), contents.end(), is_blank));
  if (!is_settled) {
    Site site(op, now, contents, builder_, live_probes | informative);
    site.gives_sequence = returns_list(op) && list.varies != Varies::Never;
    std::string why = "ONNX has no operator for this result";
    Wires wires;
    try {
      wires = lower_call(site);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::NotImplemented) throw;
      why = error.what();
    }
    if (wires.size() == 1 && wires[0] && wires[0].is_sequence()) {
      Data examples;
      for (const Content& content : contents) examples.push_back(content.example);
      list.example = Datum::list(std::move(examples));
      list.wire = wires[0];
      const SymbolPtr sequence = make(std::move(list));
      if (op.may_alias) make_rivals(sequence, arguments[0]);
      return {sequence};
    }
    wires.resize(contents.size());
    const std::string& name = graph::operator_for(op).signature.name;
    for (size_t i = 0; i < contents.size(); ++i) {
      Content& content = contents[i];
      const bool is_quantized =
          content.example.is_tensor() && content.example.tensor().is_quantized();
      if (content.example.is_none() || (content.is_constant && !wires[i])) continue;
      if (!wires[i]) {
        content.wire = placeholder(content, name, why);
        continue;
      }
      const graph::Type type = wire_type(content);
      content.wire =
          site.guarded(is_quantized ? rounded_like(wires[i], content.example.tensor(), site)
                                    : wires[i].cast(*type.facts().dtype));
      graph::Value& value = *content.wire.value();
      if (!value.type.facts().sizes)
        value.type = tensor_type(content.wire.dtype(), type.facts().sizes);
    }
  }

  Symbols results;
  for (Content& content : contents) results.push_back(make(std::move(content)));
  forget_updated_statistics(op, arguments);
  if (op.written_arguments != 0) {
    check(results.size() == 1, "{} writes to its argument and does not return it", op.schema.name);
    write(arguments[0], results[0]);
    return {arguments[0]};
  }
  // Some, such as einsum, may give a view although their schema does not say so.
  if (!arguments.empty()) link_to_viewed(op, arguments, now, results);
  if (returns_list(op)) return {container(Datum::list({}), std::move(results))};
  return results;
}

// A norm in training changes its running statistics, which its schema does not say.
void Interpreter::forget_updated_statistics(const OpDef& op, const Symbols& arguments) {
  const int first = op.schema.index_of("running_mean");
  const int mode = std::max(op.schema.index_of("training"), op.schema.index_of("use_input_stats"));
  if (first < 0 || (mode >= 0 && !arguments[mode]->example.boolean())) return;
  for (const SymbolPtr& statistic : {arguments[first], arguments[first + 1]}) {
    const SymbolPtr& base = statistic->base ? statistic->base : statistic;
    if (!base->example.is_tensor()) continue;
    touch(base);
    base->is_unknown = true;
  }
}

SymbolPtr Interpreter::apply(std::string_view full_name, Symbols arguments) {
  return apply(*find_op(full_name), std::move(arguments))[0];
}

void Interpreter::link_to_viewed(const OpDef& op, const Symbols& arguments,
                                 const Symbols& snapshots, Symbols& results) {
  const SymbolPtr& viewed = arguments[0];
  const Symbol& seen = *snapshots[0];
  for (size_t i = 0; i < results.size(); ++i) {
    Symbol& result = *results[i];
    for (size_t a = 0; a < arguments.size(); ++a) {
      for (size_t k = 0; k < snapshots[a]->items.size(); ++k) {
        if (shares_memory(result.example, snapshots[a]->items[k]->example)) {
          make_rivals(results[i], arguments[a]->items[k]);
        }
      }
    }
    if (!is_running_ && may_or_may_not_copy(op, seen)) {
      make_rivals(results[i], viewed);
      continue;
    }
    if (!shares_memory(result.example, seen.example)) continue;
    const bool is_unchanged =
        result.is_constant || is_running_ || result.wire.value() == seen.wire.value();
    if (is_unchanged && result.example.tensor().is_same(seen.example.tensor())) {
      results[i] = viewed;
      continue;
    }
    result.view_op = &op;
    result.view_arguments = snapshots;
    result.view_arguments[0] = viewed;
    result.view_index = i;
    result.base = viewed->base ? viewed->base : viewed;
    result.version = result.base->version;
  }
}

}  // namespace rushlight::onnx
