#include "export/onnx/export.h"

#include <algorithm>
#include <set>

#include "core/suspend_layer.h"
#include "graph/containers.h"
#include "ops/ops.h"

namespace rushlight::onnx {
namespace {

using graph::Data;
using graph::Datum;
using graph::DatumKind;

constexpr size_t kMostReasons = 10;

// The size of the `nth` dynamic axis in each probe. The first tells the axes apart, and the second
// keeps every sum and ratio between them.
std::array<int64_t, kProbes> probe_sizes(int64_t size, int64_t nth) {
  return {size * (nth + 2), size * 2, size + 1, (size + 1) / 2};
}

// Switches off all that would change or watch the operators that the exporter runs.
struct Quietly {
  NoGrad no_grad;
  SuspendLayer tracer{Layer::Tracer};
  ExcludeLayer autocast{Layer::Autocast};
};

void check_no_refusals(graph::Block& block) {
  remove_unused_nodes(block);
  const std::vector<std::string> reasons = refusals_in(block);
  std::string message;
  for (size_t i = 0; i < std::min(reasons.size(), kMostReasons); ++i) {
    message += (i > 0 ? "\n" : "") + reasons[i];
  }
  if (!reasons.empty()) refuse("{}", message);
}

void check_opset(int opset) {
  check<ErrorKind::Value>(opset >= kFirstOpset && opset <= kLastOpset,
                          "cannot export to ONNX opset {}: choose one from {} to {}", opset,
                          kFirstOpset, kLastOpset);
}

class Exporter {
 public:
  explicit Exporter(const ExportOptions& options)
      : options_(options),
        model_{std::make_shared<graph::Graph>(), {}, {}, {}},
        builder_{model_.graph.get(), options.opset},
        interpreter_(builder_, options.symbolics) {}

  Model lower(const graph::Graph& graph, const Data& examples) &&;

 private:
  SymbolPtr add_input(const Datum& example, const std::string& default_name);
  void add_output(const Symbol& symbol);
  Port port_for(const Content& content, std::string name);
  void describe_output_axes(const Symbol& symbol, Port& port) const;

  const ExportOptions& options_;
  Model model_;
  Builder builder_;
  Interpreter interpreter_;
  std::set<std::string> names_;
  // Each dynamic axis of the inputs, with its size in the example and in each probe.
  struct Dynamic {
    std::string label;
    int64_t size;
    std::array<int64_t, kProbes> probes;
  };
  std::vector<Dynamic> dynamic_;
};

Port Exporter::port_for(const Content& content, std::string name) {
  check<ErrorKind::Value>(!name.empty() && names_.insert(name).second,
                          "each input and output needs a name of its own, but got '{}'", name);
  Port port{std::move(name), {}};
  if (!content.example.is_tensor()) return port;
  const int64_t rank = content.example.tensor().dim();
  for (const int64_t size : content.example.tensor().sizes()) port.axes.push_back({size, {}});
  const auto found = options_.dynamic_axes.find(port.name);
  if (found == options_.dynamic_axes.end()) return port;
  for (const auto& [axis, label] : found->second) {
    check<ErrorKind::Value>(axis >= -rank && axis < rank,
                            "'{}' has {} dimensions, and so no axis {}", port.name, rank, axis);
    port.axes[wrap_dim(axis, rank)] = {graph::kUnknownSize, label};
  }
  return port;
}

SymbolPtr Exporter::add_input(const Datum& example, const std::string& default_name) {
  Symbols items;
  if (example.is(DatumKind::List) || example.is(DatumKind::Tuple)) {
    for (const Datum& item : example.items()) {
      items.push_back(add_input(item, format_text("{}_{}", default_name, items.size())));
    }
    return interpreter_.container(example, std::move(items));
  }
  if (example.is(DatumKind::Dict)) {
    Data keys;
    for (const graph::Dict::Entry& entry : example.dict().entries()) {
      keys.push_back(entry.first);
      items.push_back(
          add_input(entry.second, format_text("{}_{}", default_name, to_text(entry.first))));
    }
    return interpreter_.container(example, std::move(items), std::move(keys));
  }
  if (!example.is_tensor() && !example.is_number()) return interpreter_.constant(example);

  Content content;
  content.example = example;
  const size_t position = model_.inputs.size();
  const std::vector<std::string>& names = options_.input_names;
  model_.inputs.push_back(
      port_for(content, position < names.size() ? names[position] : default_name));
  Dims known;
  std::array<Dims, kProbes> probed;
  for (const Axis& axis : model_.inputs.back().axes) {
    const int64_t size = example.tensor().size(known.size());
    known.push_back(axis.size);
    for (Dims& sizes : probed) sizes.push_back(size);
    if (axis.size != graph::kUnknownSize) continue;
    auto same = std::find_if(dynamic_.begin(), dynamic_.end(),
                             [&](const Dynamic& other) { return other.label == axis.label; });
    const int64_t nth = same - dynamic_.begin();
    if (same == dynamic_.end()) dynamic_.push_back({axis.label, size, probe_sizes(size, nth)});
    for (int probe = 0; probe < kProbes; ++probe)
      probed[probe].back() = probe_sizes(size, nth)[probe];
    content.varies = Varies::WithSizes;
  }
  for (int probe = 0; probe < kProbes && content.varies != Varies::Never; ++probe) {
    content.probes[probe] = allocate(probed[probe], {example.tensor().dtype(), DeviceType::Meta});
  }
  // A number stays one until erase_number_types.
  const graph::Type type =
      example.is_tensor() ? tensor_type(example.tensor().dtype(), known) : graph::type_of(example);
  if (example.is_number()) content.varies = Varies::WithData;
  content.wire = {model_.graph->block().add_input(type), options_.opset};
  if (example.is_number()) {
    content.wire = builder_.ops("Identity", {content.wire}, wire_type(content))[0];
  }
  return interpreter_.make(std::move(content));
}

void Exporter::describe_output_axes(const Symbol& symbol, Port& port) const {
  for (int64_t d = 0; d < std::ssize(port.axes) && symbol.varies != Varies::Never; ++d) {
    Axis& axis = port.axes[d];
    if (axis.size == graph::kUnknownSize) continue;
    const auto follows = [&](int64_t size, const std::array<int64_t, kProbes>& sizes) {
      for (int probe = 0; probe < kProbes; ++probe) {
        const bool is_live = (interpreter_.live_probes >> probe & 1) != 0;
        if (is_live && probe_of(symbol, probe).tensor().size(d) != sizes[probe]) return false;
      }
      return size == axis.size && symbol.varies == Varies::WithSizes &&
             interpreter_.live_probes != 0;
    };
    if (follows(axis.size, {axis.size, axis.size, axis.size, axis.size})) continue;
    const auto same = std::find_if(dynamic_.begin(), dynamic_.end(), [&](const Dynamic& dynamic) {
      return follows(dynamic.size, dynamic.probes);
    });
    axis = {graph::kUnknownSize,
            same != dynamic_.end() ? same->label : format_text("{}_{}", port.name, d)};
  }
}

void Exporter::add_output(const Symbol& symbol) {
  for (const SymbolPtr& item : symbol.items) add_output(*item);
  if (symbol.is_container || symbol.example.is_none()) return;
  const size_t position = model_.outputs.size();
  const std::vector<std::string>& names = options_.output_names;
  std::string name = position == 0 ? "output" : format_text("output_{}", position);
  while (names_.contains(name)) name += "_";
  model_.outputs.push_back(port_for(symbol, position < names.size() ? names[position] : name));
  describe_output_axes(symbol, model_.outputs.back());
  model_.graph->block().add_output(wire_of(symbol, builder_).value());
}

Model Exporter::lower(const graph::Graph& graph, const Data& examples) && {
  check<ErrorKind::Type>(examples.size() == graph.inputs().size(),
                         "the graph takes {} inputs, but got {} examples", graph.inputs().size(),
                         examples.size());
  Symbols inputs;
  for (size_t i = 0; i < examples.size(); ++i) {
    const graph::Value& input = *graph.inputs()[i];
    const std::string name = input.name.empty() ? format_text("input_{}", i) : input.name;
    inputs.push_back(examples[i].is(DatumKind::Object) ? nullptr : add_input(examples[i], name));
  }
  interpreter_.weights_are_constant = options_.stores_weights && !options_.weights_are_inputs;
  for (const auto& [name, tensor] : options_.named_tensors) interpreter_.add_weight(name, tensor);
  for (size_t i = 0; i < examples.size(); ++i) {
    if (!inputs[i]) inputs[i] = interpreter_.constant(examples[i]);
  }
  interpreter_.live_probes = dynamic_.empty() ? 0 : (1U << kProbes) - 1;
  for (const SymbolPtr& output : interpreter_.call(graph, inputs))
    add_output(*interpreter_.current(output));

  check(options_.input_names.size() <= model_.inputs.size() &&
            options_.output_names.size() <= model_.outputs.size(),
        "the model has {} inputs and {} outputs, but {} and {} names were given",
        model_.inputs.size(), model_.outputs.size(), options_.input_names.size(),
        options_.output_names.size());
  check(!model_.outputs.empty(), "the model returns no tensor, so there is nothing to export");
  check_no_refusals(model_.graph->block());
  for (const auto& [name, axes] : options_.dynamic_axes) {
    if (!names_.contains(name))
      warn(format_text("dynamic_axes names '{}', which is neither an input nor an output", name));
  }
  if (!dynamic_.empty() && interpreter_.live_probes == 0) {
    warn(format_text(
        "the model ran at none of the other sizes that were tried for its dynamic axes, "
        "so the exported one may fail at them too: {}",
        interpreter_.last_probe_failure));
  }
  model_.weights = interpreter_.weights();
  return std::move(model_);
}

Model lowered_model(const graph::Graph& graph, const Data& examples, const ExportOptions& options) {
  check_opset(options.opset);
  const Quietly quietly;
  return Exporter(options).lower(graph, examples);
}

Datum example_for(const graph::Value& value) {
  const graph::Type& type = value.type;
  if (type.is(graph::TypeKind::Bool)) return true;
  if (type.is_number()) return type.is(graph::TypeKind::Int) ? Datum(1) : Datum(1.0);
  check<ErrorKind::Value>(
      type.is_tensor() && type.facts().dtype && type.facts().sizes,
      "lowering to ONNX needs the dtype and the rank of '{}', but its type is {}", value.name,
      to_text(type));
  Dims sizes = *type.facts().sizes;
  std::replace(sizes.begin(), sizes.end(), graph::kUnknownSize, int64_t{2});
  return zeros(sizes, *type.facts().dtype);
}

}  // namespace

Model convert(const graph::Graph& graph, const Data& examples, const ExportOptions& options) {
  Model model = lowered_model(graph, examples, options);
  const Quietly quietly;
  graph::Graph& lowered = *model.graph;
  erase_number_types(lowered);
  analyze_scalar_types(lowered);
  peephole(lowered, options.dynamic_axes.empty());
  if (options.folds_constants) {
    Weights none;
    fold_constants(lowered,
                   options.stores_weights && !options.weights_are_inputs ? model.weights : none);
    peephole(lowered, options.dynamic_axes.empty());
  }
  fix_up_loops(lowered);
  fix_up_conditionals(lowered);
  return model;
}

std::shared_ptr<graph::Graph> lower(const graph::Graph& graph, ExportOptions options) {
  Data examples;
  for (const graph::Value* input : graph.inputs()) {
    const std::string name = format_text("input_{}", examples.size());
    examples.push_back(example_for(*input));
    options.input_names.push_back(name);
    const Dims sizes = input->type.facts().sizes.value_or(Dims());
    for (int64_t d = 0; d < sizes.size(); ++d) {
      if (sizes[d] == graph::kUnknownSize)
        options.dynamic_axes[name][d] = format_text("{}_{}", name, d);
    }
  }
  const Model model = lowered_model(graph, examples, options);
  for (size_t i = 0; i < examples.size(); ++i)
    model.graph->inputs()[i]->name = graph.inputs()[i]->name;
  return model.graph;
}

std::vector<graph::Value*> lower_block(const graph::Block& block, graph::Block& target,
                                       const std::map<graph::Value*, graph::Value*>& known,
                                       const ExportOptions& options) {
  check_opset(options.opset);
  const Quietly quietly;
  const graph::InsertBefore end(&target);
  const Builder builder{&target.return_node()->graph(), options.opset};
  Interpreter interpreter(builder, options.symbolics);
  std::map<const graph::Value*, SymbolPtr> outer;
  const auto add = [&](graph::Value* value, graph::Value* lowered) {
    Content content;
    const bool is_described = value->type.is_number() || value->type.facts().sizes;
    content.example = example_for(is_described ? *value : *lowered);
    content.varies = content.example.is_tensor() && content.example.tensor().dim() == 0
                         ? Varies::Never
                         : Varies::WithData;
    content.wire = builder.ops("Identity", {Wire(lowered, options.opset)}, wire_type(content))[0];
    outer[value] = interpreter.make(std::move(content));
  };
  for (const auto& [value, lowered] : known) add(value, lowered);
  Symbols inputs;
  for (graph::Value* input : block.inputs()) {
    if (!outer.contains(input)) add(input, target.add_input(input->type, input->name));
    inputs.push_back(outer[input]);
  }
  std::vector<graph::Value*> outputs;
  for (const SymbolPtr& output : interpreter.call(block, inputs, outer)) {
    outputs.push_back(wire_of(*interpreter.current(output), builder).value());
    target.add_output(outputs.back());
  }
  const std::vector<std::string> reasons = refusals_in(target);
  if (!reasons.empty()) refuse("{}", reasons[0]);
  return outputs;
}

}  // namespace rushlight::onnx
