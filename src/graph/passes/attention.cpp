// Recognises attention that is written out by hand, and runs it in tiles without storing the
// scores.
#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/codes.h"
#include "graph/passes/fast_path.h"
#include "graph/passes/inference.h"
#include "graph/passes/weighted.h"
#include "graph/subgraph.h"
#include "ops/define.h"
#include "ops/packed.h"

namespace rushlight::graph {
namespace {

// Adding a fill this low to a score hides it as surely as replacing it does.
constexpr double kHighestFill = -1e8;

// One input of one of the nodes. It stays right when another group takes over the value.
struct Slot {
  const Node* node = nullptr;
  int64_t index = 0;

  const Value* value() const { return node ? node->input(index) : nullptr; }
};

struct Match {
  // From one product to the other.
  std::vector<Node*> nodes;
  Slot scale;
  Slot mask;
  Slot dim;
  // The dtypes, or tensors of the dtypes, that the weights are cast to.
  std::vector<Slot> casts;
  bool divides = false;
  // Set for masked_fill.
  std::optional<double> fill;
};

bool is_product(const Node& node) {
  return (node.is("aten::matmul") || node.is("aten::bmm")) && !functional_name(node).empty();
}

// A cast to a dtype, which does nothing to a tensor that has it already.
bool is_plain_cast(const Node& node) {
  if (node.is("aten::type_as")) return true;
  const OpDef* op = node.is("aten::to") ? tensor_op_of(node) : nullptr;
  const Datum* format = op ? constant_named(node, "memory_format") : nullptr;
  return format && format->is_none() && op->schema.overload == "dtype";
}

std::optional<Match> match_from(Node* product) {
  Match match;
  match.nodes = {product};
  Node* next = sole_user(product->output());
  // The index of the input that is not the scores, if the next node is this operator.
  const auto other_side = [&](std::string_view name, bool commutes) -> int64_t {
    if (!next || functional_name(*next) != name) return -1;
    if (next->input(0) == match.nodes.back()->output()) return 1;
    return commutes && !works_in_place(*next) ? 0 : -1;
  };
  const auto take = [&](int64_t index) {
    const Slot slot{next, index};
    match.nodes.push_back(next);
    next = sole_user(next->output());
    return slot;
  };

  if (const int64_t side = other_side("mul", true); side >= 0) {
    match.scale = take(side);
  } else if (other_side("div", false) == 1 && next->inputs().size() == 2) {
    match.scale = take(1);
    match.divides = true;
  }
  if (const int64_t side = other_side("add", true); side >= 0) {
    if (number_in(constant_named(*next, "alpha")) != 1) return {};
    match.mask = take(side);
  } else if (other_side("masked_fill", false) == 1) {
    match.fill = number_in(next->input(2)->constant());
    if (!match.fill || !(*match.fill <= kHighestFill)) return {};
    match.mask = take(1);
  }
  if (other_side("softmax", false) != 1 || next->inputs().size() != 3) return {};
  match.casts.push_back({next, 2});
  match.dim = take(1);
  while (next && is_plain_cast(*next) && next->input() == match.nodes.back()->output()) {
    match.casts.push_back(take(1));
  }
  if (!next || !is_product(*next) || next->input() != match.nodes.back()->output() ||
      !next->output()->is_used()) {
    return {};
  }
  match.nodes.push_back(next);
  return match;
}

// Whether the result is only permuted and then made contiguous, so that its strides cannot show.
bool is_copied_next(const Value* result) {
  const Node* view = sole_user(result);
  if (!view || (!view->is("aten::transpose") && !view->is("aten::permute"))) return false;
  const Node* user = sole_user(view->output());
  if (!user) return false;
  if (!user->is("aten::reshape")) return user->is("aten::contiguous") || user->is("aten::flatten");
  const Value* sizes = user->input(1);
  return sizes->node()->is("prim::ListConstruct") && sizes->node()->inputs().size() < 4;
}

bool names_float32(const Datum& datum) {
  if (datum.is_tensor()) return is_plain_float(datum.tensor());
  return datum.is_none() || datum.integer() == code_of(DType::Float32);
}

struct AttentionPath {
  bool operator()(Call& call) const {
    const Tensor& q = query.in(call).tensor();
    const Tensor& k = transposed_key.in(call).tensor();
    const Tensor& v = value.in(call).tensor();
    const int64_t rank = q.dim();
    if (!is_plain_float(q) || !is_plain_float(k) || !is_plain_float(v) || rank < 3 ||
        rank > most_rank || k.dim() != rank || v.dim() != rank) {
      return false;
    }
    const Ints lead = q.sizes().drop_last(2);
    const int64_t axis = dim.in(call).integer();
    if (k.sizes().drop_last(2) != lead || v.sizes().drop_last(2) != lead ||
        k.size(-2) != q.size(-1) || v.size(-2) != k.size(-1) || (axis != -1 && axis != rank - 1) ||
        !std::all_of(casts.begin(), casts.end(),
                     [&](const GroupInput& cast) { return names_float32(cast.in(call)); })) {
      return false;
    }
    std::optional<double> factor = scale.in(call).is_none() ? 1 : number_in(&scale.in(call));
    if (factor && divides) factor = 1 / *factor;
    const std::optional<Tensor> added =
        additive_mask(call, joined(q.sizes().drop_last(), k.size(-1)));
    if (!factor || !added) return false;

    const auto heads = [&](const Tensor& x) { return rank == 3 ? unsqueeze(x, 0) : x; };
    const auto [result, statistics] =
        _tiled_attention(heads(q), heads(mT(k)), heads(v), *added, false, *factor);
    if (!sees_some_key(statistics)) return false;
    const Tensor shaped = rank == 3 ? squeeze(result, 0) : result;
    call.give(keeps_strides ? contiguous(shaped) : shaped);
    return true;
  }

  // Nothing if the tiles cannot take the mask.
  std::optional<Tensor> additive_mask(const Call& call, Ints scores) const {
    const Datum& given = mask.in(call);
    if (given.is_none()) return Tensor();
    if (!given.is_tensor() || !broadcasts_to(given.tensor().sizes(), scores)) return {};
    Tensor tensor = given.tensor();
    if (fill) {
      if (tensor.dtype() != DType::Bool || tensor.layers() != 0) return {};
      tensor = masked_fill(zeros(tensor.sizes(), tensor.options(DType::Float32)), tensor, *fill);
    }
    return is_plain_float(tensor) ? std::optional(tensor) : std::nullopt;
  }

  // The tiles give zeros for a query that sees no key, where softmax gives NaN or, after a finite
  // fill, equal weights. They also let a NaN through that the fill would have covered.
  bool sees_some_key(const Tensor& statistics) const {
    const float least =
        fill ? static_cast<float>(kHighestFill / 2) : -std::numeric_limits<float>::infinity();
    const float* pair = statistics.data<float>();
    for (const float* end = pair + statistics.numel(); pair != end; pair += 2) {
      if (!(pair[0] > least && pair[1] > 0)) return false;
    }
    return true;
  }

  GroupInput query;
  GroupInput transposed_key;
  GroupInput value;
  GroupInput scale;
  GroupInput mask;
  GroupInput dim;
  std::vector<GroupInput> casts;
  bool divides;
  std::optional<double> fill;
  int64_t most_rank;
  bool keeps_strides;
};

void fuse(const Match& match) {
  const Node& first = *match.nodes.front();
  const Node& last = *match.nodes.back();
  std::vector<const Value*> values{first.input(0),      first.input(1),     last.input(1),
                                   match.scale.value(), match.mask.value(), match.dim.value()};
  for (const Slot& cast : match.casts) values.push_back(cast.value());
  const int64_t most_rank = first.is("aten::bmm") || last.is("aten::bmm") ? 3 : 4;
  const bool keeps_strides = !is_copied_next(last.output());

  Node* group = group_nodes(match.nodes, "prim::Attention");
  std::vector<GroupInput> inputs;
  inputs.reserve(values.size());
  for (const Value* value : values) inputs.emplace_back(*group, value);
  set_fast_path(group, AttentionPath{inputs[0], inputs[1], inputs[2], inputs[3], inputs[4],
                                     inputs[5], std::vector(inputs.begin() + 6, inputs.end()),
                                     match.divides, match.fill, most_rank, keeps_strides});
}

}  // namespace

void fuse_attention(Graph& graph) {
  std::vector<Match> matches;
  std::optional<AliasAnalysis> aliases;
  for (Node* node : graph.block().all_nodes()) {
    std::optional<Match> match = is_product(*node) ? match_from(node) : std::nullopt;
    if (!match) continue;
    if (!aliases) aliases.emplace(graph);
    if (can_run_at_last(match->nodes, *aliases)) matches.push_back(std::move(*match));
  }
  for (const Match& match : matches) {
    // Two matches may share a node, as when one's mask is the other's scores.
    if (std::none_of(match.nodes.begin(), match.nodes.end(),
                     [](const Node* node) { return node->is_destroyed(); })) {
      fuse(match);
    }
  }
}

}  // namespace rushlight::graph
