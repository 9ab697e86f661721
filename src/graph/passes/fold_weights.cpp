// Folds what follows a layer with constant weights into those weights, and drops idle dropout.
#include <unordered_map>
#include <unordered_set>

#include "graph/alias.h"
#include "graph/passes/edit.h"
#include "graph/passes/inference.h"
#include "graph/passes/passes.h"
#include "graph/passes/weighted.h"
#include "ops/define.h"

namespace rushlight::graph {
namespace {

// Each use of a weight that takes a scale gets a copy, which an unrolled loop would multiply.
constexpr int kMostCopies = 4;

bool is_pair(const Value* list) {
  if (const Datum* constant = list->constant()) {
    return constant->is(DatumKind::List) && constant->items().size() == 2;
  }
  return list->node()->is("prim::ListConstruct") && list->node()->inputs().size() == 2;
}

// Whether the value has two dimensions in every run, as far as a short look back can tell.
bool is_matrix(const Value* value) {
  for (int steps = 0; steps < 8; ++steps) {
    const Node& node = *value->node();
    const std::string_view name = functional_name(node);
    if (name.empty()) return false;
    if (name == "mm" || name == "addmm") return true;
    if (name == "view" || name == "reshape") return is_pair(node.input(1));
    if (name == "flatten") {
      return number_in(constant_named(node, "start_dim")) == 1 &&
             number_in(constant_named(node, "end_dim")) == -1;
    }
    const OpDef& op = *tensor_op_of(node);
    const bool is_unary =
        op.tensor_arguments == 1 && (op.functional ? op.functional : &op)->pointwise;
    if (!is_unary && name != "linear" && name != "batch_norm" && name != "layer_norm") return false;
    if (name == "linear" && !WeightedNode::of(value->node())) return false;
    value = node.input();
  }
  return false;
}

// A constant that varies along the layer's channels at most, as a value for each. Undefined if it
// is not one, or would change the result's dtype.
Tensor per_channel(const Datum* datum, const WeightedNode& layer) {
  const Options wide = layer.weight.options(DType::Float64);
  if (const std::optional<double> value = number_in(datum)) {
    return full({layer.channels()}, *value, wide);
  }
  if (!datum || !datum->is_tensor()) return {};
  const Tensor& tensor = datum->tensor();
  const bool is_linear = layer.kind == WeightedNode::Kind::Linear;
  const int64_t from_end = is_linear ? 1 : layer.weight.dim() - 1;
  const int64_t rank = !is_linear ? layer.weight.dim() : is_matrix(layer.node->output()) ? 2 : 1;
  if (tensor.layers() != 0 || tensor.dtype() != layer.weight.dtype() || tensor.dim() > rank) {
    return {};
  }
  const bool has_channels = tensor.dim() >= from_end && tensor.size(-from_end) == layer.channels();
  if (tensor.numel() != (has_channels ? layer.channels() : 1)) return {};
  return expand(reshape(cast(tensor, DType::Float64), {-1}), {layer.channels()});
}

std::optional<Affine> affine_of_arithmetic(const Node& node, const WeightedNode& layer) {
  const std::string_view name = functional_name(node);
  if (name != "add" && name != "sub" && name != "mul" && name != "div") return {};
  const bool is_first = node.input(0) == layer.node->output();
  if (!is_first && (works_in_place(node) || name == "sub" || name == "div")) return {};
  const Tensor other = per_channel(node.input(is_first ? 1 : 0)->constant(), layer);
  if (!other.defined()) return {};
  if (name == "mul" || name == "div") {
    if (node.inputs().size() != 2) return {};
    const Tensor scale = name == "mul" ? other : reciprocal(other);
    if (!*all(isfinite(cast(scale, layer.weight.dtype()))).data<bool>()) return {};
    return Affine{scale, {}};
  }
  const std::optional<double> alpha = number_in(constant_named(node, "alpha"));
  if (!alpha || (!is_first && *alpha != 1)) return {};
  return Affine{{}, other * (name == "add" ? *alpha : -*alpha)};
}

// Gives the node the layer's weight and bias, or replaces it with one that can take them.
void rewrite(WeightedNode& layer, bool as_matrix_product) {
  Node* old = layer.node;
  Graph& graph = old->graph();
  const InsertBefore point(old);
  Value* bias = graph.insert_constant(layer.bias);
  if (layer.kind != WeightedNode::Kind::Linear || (old->is("aten::linear") && !as_matrix_product)) {
    old->replace_input(1, graph.insert_constant(layer.weight));
    return old->replace_input(2, bias);
  }
  if (!as_matrix_product) {
    Value* weight = graph.insert_constant(layer.weight);
    layer.node = insert_call(graph, "aten::linear", {layer.input(), weight, bias});
  } else if (Value* weight = graph.insert_constant(t(layer.weight)); layer.bias.defined()) {
    layer.node = insert_call(graph, "aten::addmm", {bias, layer.input(), weight});
  } else {
    layer.node = insert_call(graph, "aten::mm", {layer.input(), weight});
  }
  layer.node->output()->type = old->output()->type;
  replace_node(old, layer.node->output());
}

bool was_matrix(const Value* value) {
  const std::optional<Dims>& sizes = value->type.facts().sizes;
  return sizes && sizes->size() == 2;
}

void fold_followers(WeightedNode layer, bool may_scale,
                    const std::unordered_set<const Node*>& excluded) {
  Value* const result = layer.node->output();
  bool as_matrix_product = layer.needs_matrix();
  bool is_changed = false;
  while (Node* next = sole_user(result)) {
    if (excluded.contains(next)) break;
    std::optional<Affine> affine = affine_of_arithmetic(*next, layer);
    if (!affine && may_scale && next->input() == result) {
      // Batch norm works along the second dimension, which is a linear layer's only in a matrix.
      // If just the example says so, addmm refuses the inputs for which the fold would be wrong.
      const bool is_certain = layer.kind != WeightedNode::Kind::Linear || is_matrix(result);
      if (is_certain || was_matrix(result)) affine = affine_of_batch_norm(*next, layer);
      as_matrix_product |= affine && !is_certain;
    }
    if (!affine || (affine->scale.defined() && !may_scale)) break;
    apply_affine(layer, *affine);
    replace_node(next, result);
    is_changed = true;
  }
  if (is_changed) rewrite(layer, as_matrix_product);
}

void fold_into_weights(Graph& graph) {
  const PlainCalls plain;
  straighten_chains(graph);
  std::vector<WeightedNode> layers;
  std::unordered_map<const void*, int> uses;
  std::unordered_set<const Node*> excluded;
  const AliasAnalysis aliases(graph);
  for (Node* node : graph.block().all_nodes()) {
    if (reads_written_constant(*node, aliases)) {
      excluded.insert(node);
    } else if (std::optional<WeightedNode> layer = WeightedNode::of(node)) {
      ++uses[layer->identity];
      layers.push_back(std::move(*layer));
    }
  }
  for (const WeightedNode& layer : layers)
    fold_followers(layer, uses[layer.identity] <= kMostCopies, excluded);
}

}  // namespace

void remove_dropout(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (node->kind().find("dropout") == std::string::npos) continue;
    const std::string_view name = functional_name(*node);
    if (!name.ends_with("dropout") || name == "native_dropout") continue;
    const std::optional<double> chance = number_in(constant_named(*node, "p"));
    if (!chance || *chance < 0 || *chance > 1) continue;
    if (*chance != 0 && number_in(constant_named(*node, "train")) != 0) continue;
    replace_node(node, node->input());
  }
}

void optimize_frozen(Graph& graph, bool changes_rounding) {
  remove_dropout(graph);
  if (changes_rounding) fold_into_weights(graph);
  pool_constants(graph);
  eliminate_dead_code(graph);
}

}  // namespace rushlight::graph
