#include "graph/passes/weighted.h"

#include <algorithm>

#include "graph/passes/edit.h"
#include "ops/define.h"

namespace rushlight::graph {
namespace {

// Dense, on the CPU, and with no need of a gradient.
bool is_plain_constant(const Tensor& tensor) {
  return tensor.layers() == 0 && is_floating(tensor.dtype()) && tensor.has_data();
}

bool is_one(const Datum* datum) { return number_in(datum) == 1; }

// The names of the weight and the bias.
struct Spelling {
  WeightedNode::Kind kind;
  std::string_view weight;
  std::string_view bias;
};

std::optional<Spelling> spelling_of(const Node& node) {
  using Kind = WeightedNode::Kind;
  if (node.is("aten::linear")) return Spelling{Kind::Linear, "weight", "bias"};
  if (node.is("aten::matmul")) return Spelling{Kind::Linear, "other", ""};
  if (node.is("aten::mm")) return Spelling{Kind::Linear, "mat2", ""};
  if (node.is("aten::addmm")) {
    if (!is_one(constant_named(node, "alpha")) || !is_one(constant_named(node, "beta"))) return {};
    return Spelling{Kind::Linear, "mat2", "self"};
  }
  if (node.is("aten::conv1d") || node.is("aten::conv2d") || node.is("aten::conv3d")) {
    return Spelling{Kind::Convolution, "weight", "bias"};
  }
  if (node.kind().starts_with("aten::conv_transpose")) {
    return Spelling{Kind::Transposed, "weight", "bias"};
  }
  if (!node.is("aten::convolution") && !node.is("aten::_convolution")) return {};
  const std::optional<double> transposed = number_in(constant_named(node, "transposed"));
  if (!transposed) return {};
  return Spelling{*transposed != 0 ? Kind::Transposed : Kind::Convolution, "weight", "bias"};
}

// The rank of the weight that conv2d and its kin expect; zero if any will do.
int64_t rank_in_name(std::string_view kind) {
  return kind.ends_with('d') ? kind[kind.size() - 2] - '0' + 2 : 0;
}

void ask_input_for_rank(const WeightedNode& layer) {
  std::vector<Node*> askers;
  const Node* other = nullptr;
  for (const Use& use : layer.node->output()->uses()) {
    if (use.user->is("aten::dim")) {
      askers.push_back(use.user);
    } else if (std::exchange(other, use.user)) {
      return;
    }
  }
  // The other user could change the rank in place.
  const auto is_early = [&](const Node* asker) { return other && asker->is_before(*other); };
  if (askers.empty() || !std::all_of(askers.begin(), askers.end(), is_early)) return;
  const InsertBefore point(layer.node);
  Value* rank = insert_call(layer.node->graph(), "aten::dim", layer.input())->output();
  for (Node* asker : askers) replace_node(asker, rank);
}

}  // namespace

const Datum* constant_named(const Node& node, std::string_view argument) {
  const Value* value = input_named(node, argument);
  return value ? value->constant() : nullptr;
}

std::optional<double> number_in(const Datum* datum) {
  if (!datum || datum->is(DatumKind::Complex)) return {};
  if (datum->is_number()) return datum->real();
  if (!datum->is_tensor()) return {};
  const Tensor& tensor = datum->tensor();
  if (tensor.dim() != 0 || tensor.layers() != 0 || is_complex(tensor.dtype())) return {};
  return *cast(tensor, DType::Float64).data<double>();
}

std::string_view functional_name(const Node& node) {
  const OpDef* op = tensor_op_of(node);
  if (!op || op->form == Form::Out) return {};
  std::string_view name = op->schema.name;
  if (works_in_place(node) && name.ends_with('_')) name.remove_suffix(1);
  return name;
}

bool works_in_place(const Node& node) {
  const OpDef* op = tensor_op_of(node);
  return op && op->written_arguments == 1 && op->returns_written && node.outputs().size() == 1;
}

Node* sole_user(const Value* value) {
  if (value->uses().size() != 1) return nullptr;
  Node* user = value->uses()[0].user;
  return user->block() == value->node()->block() ? user : nullptr;
}

void straighten_chains(Graph& graph) {
  // Each change looks through all the uses, so this keeps the pass linear.
  constexpr size_t kMostUses = 8;
  for (Node* node : graph.block().all_nodes()) {
    if (!works_in_place(*node)) continue;
    Value* self = node->input();
    if (self->node()->block() == node->block() && !self->constant() &&
        self->uses().size() <= kMostUses && self->type.is_tensor()) {
      self->replace_uses_after(*node, node->output());
    }
  }
  for (Node* node : graph.block().all_nodes()) {
    if (node->is_destroyed()) continue;
    if (const std::optional<WeightedNode> layer = WeightedNode::of(node))
      ask_input_for_rank(*layer);
  }
}

bool reads_written_constant(const Node& node, const AliasAnalysis& aliases) {
  return std::any_of(node.inputs().begin(), node.inputs().end(), [&](const Value* input) {
    return input->constant() && input->type.is_tensor() && aliases.is_written(input);
  });
}

std::optional<WeightedNode> WeightedNode::of(Node* node) {
  const std::optional<Spelling> spelling = spelling_of(*node);
  if (!spelling || functional_name(*node).empty()) return {};
  const Datum* weight = constant_named(*node, spelling->weight);
  if (!weight || !weight->is_tensor() || !is_plain_constant(weight->tensor())) return {};
  WeightedNode layer{node, spelling->kind, weight->tensor(), weight->identity(), {}};
  if (layer.kind == Kind::Linear) {
    if (layer.weight.dim() != 2) return {};
    if (!node->is("aten::linear")) layer.weight = t(layer.weight);
  } else {
    const Datum* groups = constant_named(*node, "groups");
    const int64_t rank = rank_in_name(node->kind());
    if (!groups || layer.weight.dim() < 3 || (rank != 0 && rank != layer.weight.dim())) return {};
    layer.groups = groups->integer();
    if (layer.groups < 1 || layer.weight.size(0) % layer.groups != 0) return {};
  }
  if (spelling->bias.empty()) return layer;
  const Datum* bias = constant_named(*node, spelling->bias);
  if (!bias || (!bias->is_none() && !bias->is_tensor())) return {};
  layer.bias = bias->optional_tensor();
  if (layer.bias.defined() &&
      (!is_plain_constant(layer.bias) || layer.bias.dtype() != layer.weight.dtype() ||
       layer.bias.sizes() != Ints(layer.channels()))) {
    return {};
  }
  return layer;
}

std::optional<Affine> affine_of_batch_norm(const Node& node, const WeightedNode& layer) {
  if (!node.is("aten::batch_norm") || number_in(constant_named(node, "training")) != 0) return {};
  bool fits = true;
  const auto wide = [&](std::string_view name) {
    const Datum* datum = constant_named(node, name);
    if (datum && datum->is_none()) return Tensor();
    fits = fits && datum && datum->is_tensor() && is_plain_constant(datum->tensor()) &&
           datum->tensor().sizes() == Ints(layer.channels()) &&
           (datum->tensor().dtype() == layer.weight.dtype() || is_half(layer.weight.dtype()));
    return fits ? cast(datum->tensor(), DType::Float64) : Tensor();
  };
  const Tensor weight = wide("weight");
  const Tensor bias = wide("bias");
  const Tensor mean = wide("running_mean");
  const Tensor variance = wide("running_var");
  const std::optional<double> eps = number_in(constant_named(node, "eps"));
  if (!fits || !eps || !mean.defined() || !variance.defined()) return {};
  const Tensor inverse = rsqrt(variance + *eps);
  const Tensor scale = weight.defined() ? weight * inverse : inverse;
  // Infinite weights of both signs would sum to NaN.
  if (!*all(isfinite(scale)).data<bool>()) return {};
  return Affine{scale, bias.defined() ? bias - mean * scale : -(mean * scale)};
}

void apply_affine(WeightedNode& layer, const Affine& affine) {
  const DType dtype = layer.weight.dtype();
  Tensor bias = cast(layer.bias, DType::Float64);
  if (affine.scale.defined()) {
    const bool is_transposed = layer.kind == WeightedNode::Kind::Transposed;
    Tensor scale = cast(affine.scale, is_half(dtype) ? DType::Float32 : dtype);
    if (is_transposed) {
      const int64_t inputs = layer.weight.size(0) / layer.groups;
      scale = flatten(expand(reshape(scale, {layer.groups, 1, -1}), {-1, inputs, -1}), 0, 1);
    }
    scale = reshape(scale, joined(scale.sizes(), Dims(layer.weight.dim() - scale.dim(), 1)));
    layer.weight = cast(layer.weight * scale, dtype);
    if (bias.defined()) bias = bias * affine.scale;
  }
  if (affine.shift.defined()) bias = bias.defined() ? bias + affine.shift : clone(affine.shift);
  layer.bias = cast(bias, dtype);
}

}  // namespace rushlight::graph
