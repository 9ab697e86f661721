// Chooses the values to quantize, and measures what rounding them costs.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/passes/attribute_path.h"
#include "graph/passes/edit.h"
#include "graph/passes/inference.h"
#include "graph/passes/passes.h"
#include "graph/passes/quantize.h"
#include "graph/passes/weighted.h"
#include "ops/define.h"

namespace rushlight::graph {
namespace {

// With more products than this in a sum, it could pass 32 bits.
constexpr int64_t kMostProducts = 32768;

// Empty if a name, such as "same", asks for more on one side than on the other.
std::optional<Dims> even_padding(const Node& node, const Tensor& weight) {
  const Datum* padding = constant_named(node, "padding");
  const Datum* dilation = constant_named(node, "dilation");
  if (!padding || !dilation) return {};
  if (!padding->is(DatumKind::String)) return padding->ints();
  const Dims steps = dilation->ints();
  Dims sides(weight.dim() - 2, 0);
  for (int64_t i = 0; padding->text() == "same" && i < sides.size(); ++i) {
    if (steps.size() != 1 && steps.size() != sides.size()) return {};
    const int64_t both = (weight.size(2 + i) - 1) * steps[steps.size() == 1 ? 0 : i];
    if (both % 2 != 0) return {};
    sides[i] = both / 2;
  }
  return sides;
}

std::optional<QuantizableLayer> as_quantizable(Node* node) {
  if (node->is("aten::embedding")) {
    const Datum* table = node->input()->constant();
    if (!table || table->tensor().layers() != 0 || table->tensor().dim() != 2) return {};
    return QuantizableLayer{node, {}, "embedding", table->tensor()};
  }
  const std::optional<WeightedNode> layer = WeightedNode::of(node);
  if (!layer || layer->kind == WeightedNode::Kind::Transposed || node->is("aten::_convolution") ||
      layer->weight.numel() / layer->channels() > kMostProducts) {
    return {};
  }
  const bool is_linear = layer->kind == WeightedNode::Kind::Linear;
  if (!is_linear && !even_padding(*node, layer->weight)) return {};
  return QuantizableLayer{node, {}, is_linear ? "linear" : "convolution", layer->weight};
}

// Every spelling of a linear layer becomes aten::linear, and all padding numbers.
void normalize(QuantizableLayer& layer) {
  Node* old = layer.node;
  Graph& graph = old->graph();
  const InsertBefore point(old);
  if (layer.kind == "convolution") {
    const Dims padding = even_padding(*old, layer.weight).value_or(Dims());
    old->replace_input(4, graph.insert_constant(Datum::ints(padding), Type::list(TypeKind::Int)));
    old->resolved = nullptr;
  } else if (const auto weighted = WeightedNode::of(old); weighted && !old->is("aten::linear")) {
    layer.node = insert_call(graph, "aten::linear",
                             {weighted->input(), graph.insert_constant(weighted->weight),
                              graph.insert_constant(weighted->bias)});
    layer.node->output()->type = old->output()->type;
    replace_node(old, layer.node->output());
  }
  layer.node->scope = layer.name;
}

Node* observe(Value* value, Node* before, const std::string& layer, const std::string& what) {
  const InsertBefore point(before);
  Node* observer = before->graph().insert("prim::PythonOp", value, value->type);
  return observer->set("name", "observe")->set("layer", layer)->set("observes", what);
}

// A skip connection reads the same integers as the convolution beside it, so that the layer before
// them need not write floats as well.
void share_with_residuals(Value* image, Node* observer) {
  if (image->node()->is("prim::Param")) return;
  for (const Use& use : std::vector<Use>(image->uses())) {
    const bool only_reads = use.index == 1 || !works_in_place(*use.user);
    if (functional_name(*use.user) == "add" && only_reads) {
      use.user->replace_input(use.index, observer->output());
    }
  }
}

Value* insert_round_trip(const Node& observer) {
  Graph& graph = observer.graph();
  Value* value = observer.input();
  Node* integers = nullptr;
  if (observer.get("observes").text() == "dynamic") {
    if (observer.find("by_rows")) return insert_call(graph, "aten::_round_rows", value)->output();
    integers = insert_call(graph, "aten::quantize_per_tensor_dynamic",
                           {value, graph.insert_constant(0), graph.insert_constant(false)});
  } else if (const Tensor& scale = observer.get("scale").tensor(),
             &zero = observer.get("zero_point").tensor();
             observer.get("axis").integer() < 0) {
    integers = insert_call(graph, "aten::quantize_per_tensor",
                           {value, graph.insert_constant(item(scale).to<double>()),
                            graph.insert_constant(item(zero).to<int64_t>()),
                            graph.insert_constant(observer.get("dtype"))});
  } else {
    integers = insert_call(graph, "aten::quantize_per_channel",
                           {value, graph.insert_constant(scale), graph.insert_constant(zero),
                            graph.insert_constant(observer.get("axis")),
                            graph.insert_constant(observer.get("dtype"))});
  }
  return insert_call(graph, "aten::dequantize", integers->output())->output();
}

// The float value that went into a round trip, or else the value itself.
const Value* before_rounding(const Value* value) {
  if (const Node* rounding = made_by(value, "aten::_round_rows")) return rounding->input();
  const Node* back = made_by(value, "aten::dequantize");
  const bool is_trip = back && back->input()->node()->kind().starts_with("aten::quantize_per_");
  return is_trip ? back->input()->node()->input() : value;
}

// A use of a submodule is a call, or where calls were inlined, one read of each of its tensors.
void separate_calls(Object& module, Graph& graph) {
  const std::vector<Node*> nodes = graph.block().all_nodes();
  const bool sets_attributes =
      std::any_of(nodes.begin(), nodes.end(), [](Node* node) { return node->is("prim::SetAttr"); });
  std::unordered_map<std::string, size_t> counts;
  std::unordered_map<std::string, std::vector<std::string>> copies;
  for (Node* use : nodes) {
    const bool reads = use->is("prim::GetAttr") && use->output()->type.is_tensor();
    if (!use->is("prim::CallMethod") && (!reads || sets_attributes)) continue;
    const Node* read = made_by(use->input(), "prim::GetAttr");
    if (!read || read->input() != graph.inputs().at(0)) continue;
    const std::string& name = read->get("name").text();
    std::optional<Object::Attribute> child = module.find(name);
    const size_t earlier = counts[name + "." + use->get("name").text()]++;
    if (!child || child->role != Object::Role::Module || earlier == 0) continue;
    if (copies[name].size() < earlier) {
      for (size_t i = earlier; module.find(child->name); ++i) {
        child->name = format_text("{}_{}", name, i);
      }
      copies[name].push_back(child->name);
      child->value = child->value.object().copy(false);
      module.add(std::move(*child));
    }
    const InsertBefore point(use);
    Node* own = graph.insert("prim::GetAttr", read->input(), read->output()->type);
    use->replace_input(0, own->set("name", copies[name][earlier - 1])->output());
  }
}

void separate(Object& module, std::unordered_set<const Object*>& seen, int depth) {
  check(depth < kMaxNesting, "modules nest more than {} deep", kMaxNesting);
  for (const auto& method : module.methods) separate_calls(module, *method.second->graph_to_edit());
  for (const Object::Attribute& attribute : module.attributes()) {
    if (attribute.role != Object::Role::Module || !attribute.value.is(DatumKind::Object)) continue;
    if (!seen.insert(&attribute.value.object()).second) {
      module.set(attribute.name, attribute.value.object().copy(false));
    }
    separate(module.get(attribute.name).object(), seen, depth + 1);
  }
}

}  // namespace

void separate_module_uses(Object& module) {
  std::unordered_set<const Object*> seen;
  separate(module, seen, 0);
  link_calls(module);
}

void name_layers(Graph& graph) {
  inline_calls(graph);
  for (Node* read : graph.block().all_nodes()) {
    if (!read->is("prim::GetAttr") || read->get("name").text() != "weight") continue;
    const std::string path = attribute_path(read->input());
    for (const Use& use : read->output()->uses()) {
      if (!path.empty()) use.user->scope = path;
    }
  }
}

bool is_float_layer(const Node& node) {
  return node.is("aten::linear") || node.is("aten::conv1d") || node.is("aten::conv2d") ||
         node.is("aten::conv3d") ||
         (node.is("aten::convolution") && number_in(constant_named(node, "transposed")) == 0);
}

std::vector<QuantizableLayer> quantizable_layers(Graph& graph) {
  const PlainCalls plain;
  const AliasAnalysis aliases(graph);
  std::vector<QuantizableLayer> layers;
  std::unordered_map<std::string, int> counts;
  for (Node* node : graph.block().all_nodes()) {
    std::optional<QuantizableLayer> layer = as_quantizable(node);
    if (!layer || layer->weight.dtype() != DType::Float32 || !layer->weight.has_data() ||
        reads_written_constant(*node, aliases)) {
      continue;
    }
    const std::string name = node->scope.empty() ? layer->kind : node->scope;
    layer->name = ++counts[name] == 1 ? name : format_text("{}#{}", name, counts[name]);
    layers.push_back(std::move(*layer));
  }
  return layers;
}

std::vector<Node*> insert_observers(Graph& graph, const std::map<std::string, std::string>& modes) {
  const PlainCalls plain;
  std::vector<QuantizableLayer> layers = quantizable_layers(graph);
  std::erase_if(layers, [&](const QuantizableLayer& layer) { return !modes.contains(layer.name); });
  for (QuantizableLayer& layer : layers) normalize(layer);
  std::unordered_set<const Value*> steady;
  const AliasAnalysis aliases(graph);
  for (const QuantizableLayer& layer : layers) {
    const Value* input = layer.node->input();
    if (!aliases.is_written_after(input, *input->node())) steady.insert(input);
  }

  std::vector<Node*> observers;
  std::unordered_map<const Value*, Node*> shared;
  for (const QuantizableLayer& layer : layers) {
    const std::string& mode = modes.at(layer.name);
    check<ErrorKind::Value>(mode == "static" || mode == "dynamic" || mode == "weights",
                            "there is no mode '{}' of quantization", mode);
    Node* node = layer.node;
    const bool is_table = layer.kind == "embedding";
    const int weight = is_table ? 0 : 1;
    observers.push_back(
        observe(node->input(weight), node, layer.name, is_table ? "table" : "weight"));
    node->replace_input(weight, observers.back()->output());
    if (is_table || mode == "weights") continue;

    Value* input = node->input();
    const bool is_shared = mode == "static" && steady.contains(input);
    Node* observer = is_shared ? shared[input] : nullptr;
    if (!observer) {
      observer = observe(input, is_shared ? input->node()->next() : node, layer.name, mode);
      if (layer.kind == "linear") observer->set("by_rows", true);
      if (is_shared) shared[input] = observer;
      observers.push_back(observer);
    }
    node->replace_input(0, observer->output());
    if (is_shared && layer.kind == "convolution") share_with_residuals(input, observer);
  }
  return observers;
}

void insert_quant_dequant(Graph& graph) {
  const PlainCalls plain;
  for (Node* node : graph.block().all_nodes()) {
    if (!node->is("prim::PythonOp") || !node->find("observes")) continue;
    const InsertBefore point(node);
    Value* rounded = insert_round_trip(*node);
    rounded->type = node->output()->type;
    replace_node(node, rounded);
  }
}

std::map<std::string, double> layer_errors(const Graph& graph, Data inputs) {
  const PlainCalls plain;
  std::unordered_map<int, const Node*> layers;
  // The operands of the float layers, by their ids.
  std::unordered_map<int, Datum> operands;
  for (const Node* node : graph.block().all_nodes()) {
    if (!is_float_layer(*node) && !node->is("aten::embedding")) continue;
    const Value* weight = node->input(is_float_layer(*node) ? 1 : 0);
    if (before_rounding(weight) == weight) continue;
    layers[node->output()->id()] = node;
    for (const Value* input : node->inputs()) operands[before_rounding(input)->id()];
  }
  std::map<std::string, double> errors;
  Program(graph).run(std::move(inputs), [&](int id, const Datum& value) {
    if (operands.contains(id)) operands[id] = value;
    if (!layers.contains(id)) return;
    Data exact;
    for (const Value* input : layers[id]->inputs()) {
      const Value* source = before_rounding(input);
      exact.push_back(source->constant() ? *source->constant() : operands[source->id()]);
    }
    const Tensor expected = evaluate(*layers[id], std::move(exact))[0].tensor();
    const auto error = item(linalg_vector_norm(value.tensor() - expected)).to<double>();
    errors[layers[id]->scope] =
        error == 0 ? 0 : error / item(linalg_vector_norm(expected)).to<double>();
  });
  return errors;
}

}  // namespace rushlight::graph
