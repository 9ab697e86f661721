// Finds each layer with constant weights, the residual and the activation after it, and makes one
// node of them that runs on packed weights.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/passes/fast_path.h"
#include "graph/passes/inference.h"
#include "graph/passes/weighted.h"
#include "graph/program.h"
#include "graph/subgraph.h"
#include "ops/define.h"
#include "ops/packed.h"
#include "ops/walk.h"

namespace rushlight::graph {
namespace {

using kernels::Activation;

constexpr std::pair<std::string_view, kernels::PointwiseLoop*> kCurves[] = {
    {"tanh", kernels::tanh},           {"sigmoid", kernels::sigmoid},
    {"silu", kernels::silu},           {"mish", kernels::mish},
    {"hardswish", kernels::hardswish}, {"hardsigmoid", kernels::hardsigmoid}};

// A constant number that float32 can hold, or `if_none` for None and for an absent argument.
std::optional<float> setting(const Node& node, std::string_view name, float if_none) {
  const Value* value = input_named(node, name);
  if (!value) return if_none;
  const Datum* datum = value->constant();
  if (datum && datum->is_none()) return if_none;
  const std::optional<double> number =
      datum && datum->is_number() ? number_in(datum) : std::nullopt;
  if (!number || !(std::abs(*number) <= std::numeric_limits<float>::max())) return {};
  return static_cast<float>(*number);
}

std::optional<Activation> bounded(const Node& node, std::string_view min, std::string_view max) {
  const std::optional<float> low = setting(node, min, -Activation::kUnbounded);
  const std::optional<float> high = setting(node, max, Activation::kUnbounded);
  if (!low || !high || *low > *high) return {};
  const Activation activation{nullptr, 1, *low, *high};
  return activation.bounds() ? std::optional(activation) : std::nullopt;
}

std::optional<Activation> activation_of(const Node& node) {
  const std::string_view name = functional_name(node);
  for (const auto& [known, curve] : kCurves) {
    if (name == known) return Activation{curve};
  }
  if (name == "relu") return Activation{nullptr, 1, 0};
  if (name == "relu6") return Activation{nullptr, 1, 0, 6};
  if (name == "hardtanh") return bounded(node, "min_val", "max_val");
  if (name == "clamp" || name == "clamp_min" || name == "clamp_max") {
    return bounded(node, "min", "max");
  }
  if (name == "leaky_relu") {
    if (const auto slope = setting(node, "negative_slope", 1)) return Activation{nullptr, *slope};
  }
  if (const Datum* form = name == "gelu" ? constant_named(node, "approximate") : nullptr) {
    if (form->text() == "none") return Activation{kernels::gelu};
    if (form->text() == "tanh") return Activation{kernels::gelu_tanh};
  }
  return {};
}

// Empty unless it is a constant.
Dims per_axis(const Node& node, std::string_view name, int64_t axes) {
  const Datum* datum = constant_named(node, name);
  if (!datum || !datum->is(DatumKind::List)) return {};
  const Dims values = datum->ints();
  return values.size() == 1 ? Dims(axes, values[0]) : values;
}

ConvolutionWindows windows_of(const WeightedNode& layer) {
  const Node& node = *layer.node;
  const int64_t axes = layer.weight.dim() - 2;
  const Dims padding = per_axis(node, "padding", axes);
  ConvolutionWindows windows{per_axis(node, "stride", axes), padding, padding,
                             per_axis(node, "dilation", axes), layer.groups};
  const Datum* name = constant_named(node, "padding");
  if (!name || !name->is(DatumKind::String)) return windows;
  const bool is_same = name->text() == "same" && windows.stride == Dims(axes, 1);
  if (!is_same && name->text() != "valid") return windows;
  for (int64_t i = 0; i < std::min(axes, windows.dilation.size()); ++i) {
    const int64_t total =
        is_same ? checked_mul(layer.weight.size(2 + i) - 1, windows.dilation[i]) : 0;
    windows.padding_before.push_back(total / 2);
    windows.padding_after.push_back(total - total / 2);
  }
  return windows;
}

bool gains_from_packing(const WeightedNode& layer) {
  if (layer.bias.defined() && !layer.bias.is_contiguous()) return false;
  if (layer.kind == WeightedNode::Kind::Linear) return PackedLinear::suits(layer.weight);
  return layer.kind == WeightedNode::Kind::Convolution &&
         PackedConvolution::suits(layer.weight, windows_of(layer));
}

// A layer's node, then perhaps an addition, then perhaps an activation.
struct Chain {
  WeightedNode layer;
  std::vector<Node*> nodes;
  // Which input of the addition is the residual; -1 without one.
  int residual_side = -1;
  Activation activation = {};

  Value* residual() const { return residual_side < 0 ? nullptr : nodes[1]->input(residual_side); }
};

// What the fast path keeps of a chain.
struct Ending {
  Tensor bias;
  Activation activation;
  GroupInput residual = {};
  // For a residual that is broadcast, or is of another kind: the nodes after the layer's own. They
  // take the layer's result and the residual, or those two the other way round.
  std::shared_ptr<const Program> steps = nullptr;
  bool residual_first = false;

  Finish bias_only() const { return {&bias, &kNoTensor}; }
  Datum run_steps(const Call& call, Tensor result) const {
    Data inputs{std::move(result)};
    if (residual.index() >= 0) {
      inputs.insert(residual_first ? inputs.begin() : inputs.end(), residual.in(call));
    }
    return std::move(steps->run(std::move(inputs))[0]);
  }
  bool fits(const Call& call, Ints sizes) const {
    const Datum& given = residual.in(call);
    return given.is_tensor() && is_plain_float(given.tensor()) && given.tensor().sizes() == sizes;
  }
  bool is_spare(const Call& call, const GroupInput& input) const {
    return residual.index() >= 0 && residual.index() != input.index() &&
           call.is_spare(residual.index());
  }
};

struct LinearPath {
  struct Part {
    std::shared_ptr<const PackedLinear> layer;
    Ending ending;
    bool needs_matrix;
  };

  bool operator()(Call& call) const {
    const Tensor& x = input.in(call).tensor();
    SmallVector<PackedLinear::Use, PackedLinear::kMostUses> uses;
    for (const Part& part : parts) {
      if (!part.layer->takes(x) || (part.needs_matrix && x.dim() != 2)) return false;
      const Ending& ending = part.ending;
      Finish finish{&ending.bias, &kNoTensor, false, ending.activation};
      if (ending.steps) {
        if (!ending.fits(call, part.layer->result_sizes(x)) ||
            !ending.residual.in(call).tensor().is_contiguous()) {
          const PackedLinear::Use plain{part.layer.get(), ending.bias_only()};
          call.give(ending.run_steps(call, PackedLinear::apply(x, plain)[0]));
          return true;
        }
        finish.residual = &ending.residual.in(call).tensor();
        finish.is_spare = ending.is_spare(call, input);
      }
      uses.push_back({part.layer.get(), finish});
    }
    auto results = PackedLinear::apply(x, uses);
    for (int64_t i = 0; i < results.size(); ++i) call.give(std::move(results[i]), i);
    return true;
  }

  GroupInput input;
  // Only a lone part has a residual.
  std::vector<Part> parts;
};

Tensor with_strides(const Tensor& tensor, Ints strides) {
  if (tensor.strides() == strides) return tensor;
  Tensor copy = allocate_strided(tensor.sizes(), strides, tensor.options());
  copy_elements(copy, tensor);
  return copy;
}

struct ConvolutionPath {
  bool operator()(Call& call) const {
    const Tensor& x = input.in(call).tensor();
    if (!layer->takes(x)) return false;
    const Dims sizes = layer->result_sizes(x);
    // keep_channels_last adds an input that says whether the result's strides matter.
    const bool is_free = call.size() > input_count && call[input_count].boolean();
    const bool is_last = is_free || x.memory_format() != MemoryFormat::Contiguous ||
                         layer->weight().memory_format() != MemoryFormat::Contiguous;
    const Dims packed_strides = channels_last_strides(sizes);
    const Dims strides = is_last ? packed_strides : contiguous_strides(sizes);
    const auto result = [&](const Finish& finish) {
      return with_strides(layer->apply(x, finish), strides);
    };
    if (!ending.steps) {
      call.give(result({&ending.bias, &kNoTensor, false, ending.activation}));
    } else if (const Datum& given = ending.residual.in(call);
               ending.fits(call, sizes) && (is_free || given.tensor().strides() == Ints(strides))) {
      const bool is_spare = ending.is_spare(call, input);
      const Tensor residual = with_strides(given.tensor(), packed_strides);
      call.give(result({&ending.bias, &residual, is_spare || !residual.is_same(given.tensor()),
                        ending.activation}));
    } else {
      call.give(ending.run_steps(call, result(ending.bias_only())));
    }
    return true;
  }

  GroupInput input;
  int64_t input_count;
  std::shared_ptr<const PackedConvolution> layer;
  Ending ending;
};

class Packer {
 public:
  // It finds all the groups before it edits anything, so that one alias analysis serves.
  void run(Graph& graph) {
    std::vector<WeightedNode> layers;
    for (Node* node : graph.block().all_nodes()) {
      std::optional<WeightedNode> layer = WeightedNode::of(node);
      if (layer && gains_from_packing(*layer) && node->output()->is_used()) {
        layers.push_back(std::move(*layer));
      }
    }
    if (layers.empty()) return;
    const AliasAnalysis aliases(graph);
    for (const WeightedNode& layer : layers) {
      if (!reads_written_constant(*layer.node, aliases)) add(chain_from(layer, aliases), aliases);
    }
    for (const std::vector<Chain>& group : groups_) {
      group[0].layer.kind == WeightedNode::Kind::Linear ? fuse_linear(group)
                                                        : fuse_convolution(group[0]);
    }
  }

 private:
  Chain chain_from(const WeightedNode& layer, const AliasAnalysis& aliases) {
    Chain chain{layer, {layer.node}};
    const auto extend = [&](Node* next) {
      chain.nodes.push_back(next);
      if (next->output()->is_used() && can_run_at_last(chain.nodes, aliases)) return true;
      chain.nodes.pop_back();
      return false;
    };
    Node* next = sole_user(layer.node->output());
    if (next && functional_name(*next) == "add" && !additions_.contains(next) &&
        number_in(constant_named(*next, "alpha")) == 1) {
      const int side = next->input(0) == layer.node->output() ? 1 : 0;
      if (next->input(side)->type.is_tensor() && (side == 1 || !works_in_place(*next)) &&
          extend(next)) {
        additions_.insert(next);
        chain.residual_side = side;
        next = sole_user(next->output());
      }
    }
    if (const std::optional<Activation> activation = next ? activation_of(*next) : std::nullopt) {
      if (extend(next)) chain.activation = *activation;
    }
    return chain;
  }

  // A linear layer joins an earlier one of the same input, and moves up to it.
  void add(const Chain& chain, const AliasAnalysis& aliases) {
    const WeightedNode& layer = chain.layer;
    if (layer.kind == WeightedNode::Kind::Linear && !chain.residual()) {
      const auto [entry, is_first] = sharing_.try_emplace(layer.input(), groups_.size());
      if (!is_first) {
        std::vector<Chain>& group = groups_[entry->second];
        const Node& first = *group[0].layer.node;
        const Node& last = *chain.nodes.back();
        if (std::ssize(group) < PackedLinear::kMostUses && first.block() == last.block() &&
            aliases.is_unchanged(layer.input(), first, last) &&
            !aliases.modes_may_differ(first, last)) {
          return group.push_back(chain);
        }
        entry->second = groups_.size();
      }
    }
    groups_.push_back({chain});
  }

  static Ending ending_of(const Chain& chain) {
    Ending ending{chain.layer.bias, chain.activation};
    if (chain.residual()) {
      ending.steps =
          std::make_shared<Program>(*extract(Span<Node*>(chain.nodes).drop_first()).graph);
      ending.residual_first = chain.residual_side == 0;
    }
    return ending;
  }

  void fuse_linear(const std::vector<Chain>& chains) {
    LinearPath path;
    std::vector<Node*> nodes;
    for (const Chain& chain : chains) {
      const WeightedNode& layer = chain.layer;
      // A node that takes the weight the other way round needs a copy of its own.
      auto& packed = linears_[layer.node->is("aten::linear")][layer.identity];
      if (!packed) packed = std::make_shared<PackedLinear>(layer.weight);
      path.parts.push_back({packed, ending_of(chain), layer.needs_matrix()});
      for (Node* node : chain.nodes) {
        if (chains.size() > 1 && !nodes.empty()) node->move_after(nodes.back());
        nodes.push_back(node);
      }
    }
    const Value* input = chains[0].layer.input();
    const Value* residual = chains[0].residual();
    Node* group = group_nodes(nodes, "prim::PackedLinear");
    path.input = {*group, input};
    path.parts[0].ending.residual = {*group, residual};
    set_fast_path(group, std::move(path));
  }

  void fuse_convolution(const Chain& chain) {
    const WeightedNode& layer = chain.layer;
    const ConvolutionWindows windows = windows_of(layer);
    auto& packed = convolutions_[layer.identity];
    if (!packed || packed->windows() != windows) {
      packed = std::make_shared<PackedConvolution>(layer.weight, windows);
    }
    Ending ending = ending_of(chain);
    const Value* input = layer.input();
    const Value* residual = chain.residual();
    Node* group = group_nodes(chain.nodes, "prim::PackedConvolution");
    ending.residual = {*group, residual};
    // The operators give a row-major result for a row-major input only if these are row-major too.
    const Datum* constant = residual ? residual->constant() : nullptr;
    group->set("row_major", layer.weight.memory_format() == MemoryFormat::Contiguous &&
                                !input->constant() &&
                                (!constant || is_row_major(constant->tensor())));
    set_fast_path(
        group,
        ConvolutionPath{{*group, input}, std::ssize(group->inputs()), packed, std::move(ending)});
  }

  std::vector<std::vector<Chain>> groups_;
  std::unordered_set<const Node*> additions_;
  // The latest group of linear layers for each input.
  std::unordered_map<const Value*, size_t> sharing_;
  std::unordered_map<const void*, std::shared_ptr<const PackedLinear>> linears_[2];
  std::unordered_map<const void*, std::shared_ptr<const PackedConvolution>> convolutions_;
};

}  // namespace

void pack_weights(Graph& graph) { Packer().run(graph); }

}  // namespace rushlight::graph
