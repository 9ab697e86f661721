// From round trips around float layers to int8 operators on packed constants.
#include <algorithm>
#include <unordered_map>

#include "graph/operation.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"
#include "graph/passes/quantize.h"
#include "graph/passes/weighted.h"
#include "ops/define.h"

namespace rushlight::graph {
namespace {

// Null unless the value was just dequantized.
Value* integers_behind(const Value* value) {
  const Node* node = made_by(value, "aten::dequantize");
  return node ? node->input() : nullptr;
}

bool has_constant_inputs(const Node& node, int64_t first = 0) {
  return std::all_of(node.inputs().begin() + first, node.inputs().end(),
                     [](const Value* input) { return input->constant() != nullptr; });
}

Tensor result_of(const Node& node) {
  Data inputs;
  for (const Value* input : node.inputs()) inputs.push_back(*input->constant());
  return evaluate(node, std::move(inputs))[0].tensor();
}

void replace_with_constant(Node* node, const Tensor& value) {
  const InsertBefore point(node);
  replace_node(node, node->graph().insert_constant(value));
}

// The groups and the last dilation of a float or an int8 layer, which decide its packing.
std::optional<std::pair<int64_t, int64_t>> packing_of(const Node& layer) {
  if (!input_named(layer, "groups")) return std::pair(1, 1);
  const Datum* groups = constant_named(layer, "groups");
  const Datum* dilation = constant_named(layer, "dilation");
  if (!groups || !dilation || dilation->items().empty()) return {};
  return std::pair(groups->integer(), dilation->items().back().integer());
}

bool is_int8_layer(const Node& node) {
  return node.is("aten::_quantized_linear") || node.is("aten::_quantized_convolution");
}

// Empty unless an int8 layer can apply it.
std::string activation_name(const Node& node) {
  const std::string_view name = functional_name(node);
  if (name == "hardtanh") {
    const bool is_six = number_in(constant_named(node, "min_val")) == 0 &&
                        number_in(constant_named(node, "max_val")) == 6;
    return is_six ? "relu6" : "";
  }
  if (name == "gelu") {
    const Datum* how = constant_named(node, "approximate");
    return !how ? "" : how->text() == "tanh" ? "gelu_tanh" : "gelu";
  }
  const bool is_known = name == "relu" || name == "relu6" || name == "silu" ||
                        name == "hardswish" || name == "sigmoid" || name == "tanh";
  return std::string(is_known ? name : "");
}

// The tensor that the node adds to the value, or null.
Value* addend_of(const Node& node, const Value* value) {
  if (functional_name(node) != "add" || number_in(constant_named(node, "alpha")) != 1)
    return nullptr;
  if (works_in_place(node) && node.input() != value) return nullptr;
  Value* other = node.input(node.input() == value ? 1 : 0);
  return other->type.is_tensor() ? other : nullptr;
}

// Whether a float that `first` reads is still the same at `last`, as far as a short look can tell.
bool is_calm_between(const Node* first, const Node* last) {
  for (int steps = 0; steps < 64; ++steps) {
    first = first->next();
    if (first == last) return true;
    if (is_writer(*first) || has_side_effects(*first)) return false;
  }
  return false;
}

// Returns the new node, or null.
Node* fuse_layer(Node* layer) {
  const bool is_linear = layer->is("aten::linear");
  // A graph's text may leave out the arguments that have defaults.
  if (!input_named(*layer, is_linear ? "bias" : "groups")) return nullptr;
  Value* weight = integers_behind(layer->input(1));
  const Node* rounding = is_linear ? made_by(layer->input(), "aten::_round_rows") : nullptr;
  Value* input = rounding ? rounding->input() : integers_behind(layer->input());
  if (!weight || !input) return nullptr;
  if (const Node* unpack = made_by(weight, "aten::_unpack_quantized_weight"))
    weight = unpack->input();

  Graph& graph = layer->graph();
  std::vector<Node*> chain{layer};
  std::vector<Keyword> options;
  const auto follower = [&]() -> Node* {
    Node* next = sole_user(chain.back()->output());
    return next && (!rounding || is_calm_between(chain.back(), next)) ? next : nullptr;
  };
  if (Node* next = follower()) {
    if (Value* addend = addend_of(*next, layer->output())) {
      options.push_back({"residual", integers_behind(addend) ? integers_behind(addend) : addend});
      chain.push_back(next);
    }
  }
  // The residual is read where it was, and so before the activation's place.
  const InsertBefore point(chain.back());
  if (Node* next = follower(); next && !activation_name(*next).empty()) {
    options.push_back({"activation", graph.insert_constant(activation_name(*next))});
    chain.push_back(next);
  }
  std::vector<Value*> operands{input, weight, layer->input(2)};
  for (const char* name : {"stride", "padding", "dilation", "groups"}) {
    if (Value* given = input_named(*layer, name)) operands.push_back(given);
  }
  Node* fused =
      insert_call(graph, is_linear ? "aten::_quantized_linear" : "aten::_quantized_convolution",
                  operands, options);
  fused->scope = layer->scope;
  fused->place = layer->place;
  chain.back()->output()->replace_uses_with(fused->output());
  for (auto node = chain.rbegin(); node != chain.rend(); ++node) (*node)->destroy();
  return fused;
}

// The code of the dtype in which an int8 layer with this input would give its result.
std::optional<int64_t> result_dtype(const Node& layer) {
  const Node& source = *layer.input()->node();
  const Value* dtype = input_named(source, "dtype");
  if (!dtype || !source.kind().starts_with("aten::quantize_per_tensor")) return {};
  return constant_integer(dtype);
}

// Whether `user` alone reads the elements.
bool is_only_read_by(const Value* value, const Node* user) {
  return value->node()->block() == user->block() &&
         std::all_of(value->uses().begin(), value->uses().end(), [&](const Use& use) {
           return use.user == user || use.user->is("aten::size") || use.user->is("aten::dim");
         });
}

// Rounding before or after it gives the same result.
bool commutes_with_rounding(const Node& node) {
  const std::string_view name = functional_name(node);
  return name == "max_pool2d" || name == "flatten" || name == "relu" || name == "reshape" ||
         (name == "view" && input_named(node, "size"));
}

void fuse_addition(Node* quantize) {
  Node* sum = quantize->input()->node();
  const bool rectifies = sum->is("aten::relu");
  if (rectifies) sum = sum->input()->node();
  if (!sum->is("aten::add") || !addend_of(*sum, sum->input())) return;
  Value *a = integers_behind(sum->input(0)), *b = integers_behind(sum->input(1));
  if (!a || !b || !a->node()->is("aten::quantize_per_tensor") ||
      constant_integer(a->node()->input(3)) != constant_integer(quantize->input(3))) {
    return;
  }
  Graph& graph = quantize->graph();
  const InsertBefore point(quantize);
  replace_node(quantize, insert_call(graph, "aten::_quantized_add",
                                     {a, b, quantize->input(1), quantize->input(2),
                                      graph.insert_constant(rectifies)})
                             ->output());
}

// Has the layer that the value comes from write the integers itself.
void fuse_quantize(Node* quantize, const std::unordered_map<const Node*, int64_t>& dtypes) {
  std::vector<Value*> path;
  for (const Node* user = quantize; path.empty() || commutes_with_rounding(*user);
       user = path.back()->node()) {
    if (!is_only_read_by(user->input(), user)) return;
    path.push_back(user->input());
  }
  Node* layer = path.back()->node();
  const auto dtype = dtypes.find(layer);
  if (dtype == dtypes.end() || dtype->second != constant_integer(quantize->input(3))) return;
  const InsertBefore point(layer);
  const int64_t scale = std::ssize(layer->inputs()) - 2;
  for (int i = 0; i < 2; ++i) {
    layer->replace_input(scale + i,
                         layer->graph().insert_constant(*quantize->input(1 + i)->constant()));
  }
  for (Value* value : path) value->type = TypeKind::Tensor;
  replace_node(quantize, quantize->input());
}

// A view of what is now channels-last may need a copy.
void loosen_views(Graph& graph) {
  std::vector<Node*> views;
  const AliasAnalysis aliases(graph);
  for (Node* node : graph.block().all_nodes()) {
    if (node->is("aten::view") && input_named(*node, "size") &&
        (!aliases.is_written_after(node->output(), *node) ||
         is_only_read_by(node->input(), node))) {
      views.push_back(node);
    }
  }
  for (Node* view : views) {
    const InsertBefore point(view);
    Value* reshaped = insert_call(graph, "aten::reshape", view->inputs())->output();
    reshaped->type = view->output()->type;
    replace_node(view, reshaped);
  }
}

}  // namespace

void fold_quantize(Graph& graph) {
  const PlainCalls plain;
  // Layers that share a weight go on sharing it, if they quantize it alike.
  std::unordered_map<const Storage*, Tensor> earlier;
  for (Node* node : graph.block().all_nodes()) {
    if (!node->kind().starts_with("aten::quantize_per_") || !has_constant_inputs(*node)) continue;
    const Tensor integers = result_of(*node);
    Tensor& kept = earlier[node->input()->constant()->tensor().storage().get()];
    if (!kept.defined() || kept.dtype() != integers.dtype() ||
        _qscheme(kept) != _qscheme(integers) || !equal(kept, integers)) {
      kept = integers;
    }
    replace_with_constant(node, kept);
  }
  eliminate_dead_code(graph);
}

void insert_prepack_unpack(Graph& graph) {
  for (Node* layer : graph.block().all_nodes()) {
    if (!is_float_layer(*layer)) continue;
    Value* weight = integers_behind(layer->input(1));
    const auto packing = packing_of(*layer);
    const bool is_rounded =
        integers_behind(layer->input()) || made_by(layer->input(), "aten::_round_rows");
    if (!weight || !packing || !is_rounded || made_by(weight, "aten::_unpack_quantized_weight")) {
      continue;
    }
    const InsertBefore point(layer);
    weight = insert_call(graph, "aten::_pack_quantized_weight",
                         {weight, graph.insert_constant(packing->first),
                          graph.insert_constant(packing->second)})
                 ->output();
    weight = insert_call(graph, "aten::_unpack_quantized_weight", weight)->output();
    layer->replace_input(1, insert_call(graph, "aten::dequantize", weight)->output());
  }
  eliminate_dead_code(graph);
}

void fuse_quantized(Graph& graph) {
  const PlainCalls plain;
  std::unordered_map<const Node*, int64_t> dtypes;
  bool has_images = false;
  for (Node* node : graph.block().all_nodes()) {
    if (node->is_destroyed()) continue;
    if (node->is("aten::embedding") && integers_behind(node->input())) {
      node->replace_input(0, integers_behind(node->input()));
    }
    const Node* fused = is_float_layer(*node) ? fuse_layer(node) : nullptr;
    if (!fused) continue;
    has_images |= fused->is("aten::_quantized_convolution");
    if (const std::optional<int64_t> dtype = result_dtype(*fused)) dtypes[fused] = *dtype;
  }
  eliminate_dead_code(graph);
  std::vector<Node*> roundings = graph.block().all_nodes();
  std::erase_if(roundings, [](const Node* node) {
    return !node->is("aten::quantize_per_tensor") || node->input(1)->type.is_tensor() ||
           !has_constant_inputs(*node, 1);
  });
  for (auto node = roundings.rbegin(); node != roundings.rend(); ++node) {
    fuse_quantize(*node, dtypes);
    if (!(*node)->is_destroyed()) fuse_addition(*node);
  }
  if (has_images) loosen_views(graph);
  eliminate_dead_code(graph);
}

void fold_prepack(Graph& graph) {
  const PlainCalls plain;
  for (Node* node : graph.block().all_nodes()) {
    if (node->is("aten::_pack_quantized_weight") && has_constant_inputs(*node)) {
      result_of(*node);
      replace_node(node, node->input());
    }
  }
  pool_constants(graph);
  eliminate_dead_code(graph);
}

void fold_quantized_edges(Graph& graph) {
  for (Value* input : graph.inputs()) {
    Node* user = sole_user(input);
    if (!user || !user->is("aten::quantize_per_tensor") || user->input() != input) continue;
    input->type = TypeKind::Tensor;
    replace_node(user, input);
  }
  Node* end = graph.block().return_node();
  if (end->inputs().size() == 1 && end->input()->node()->is("prim::TupleConstruct") &&
      sole_user(end->input())) {
    end = end->input()->node();
  }
  for (int64_t i = 0; i < std::ssize(end->inputs()); ++i) {
    if (Value* integers = integers_behind(end->input(i))) end->replace_input(i, integers);
  }
  eliminate_dead_code(graph);
}

void prepare_quantized_weights(Graph& graph) {
  const PlainCalls plain;
  for (Node* node : graph.block().all_nodes()) {
    if (is_int8_layer(*node)) {
      const Datum* weight = node->input(1)->constant();
      const auto packing = packing_of(*node);
      if (weight && packing) {
        _pack_quantized_weight(weight->tensor(), packing->first, packing->second);
      }
    } else if (node->is("aten::dequantize") && has_constant_inputs(*node)) {
      const std::vector<Use>& uses = node->output()->uses();
      if (std::all_of(uses.begin(), uses.end(),
                      [](const Use& use) { return is_float_layer(*use.user); })) {
        replace_with_constant(node, result_of(*node));
      }
    }
  }
}

}  // namespace rushlight::graph
