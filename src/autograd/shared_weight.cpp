#include "autograd/shared_weight.h"

#include <string_view>
#include <typeinfo>
#include <utility>

#include "autograd/anomaly.h"
#include "autograd/op_node.h"
#include "ops/ops.h"

namespace rushlight::autograd {
namespace {

constexpr int64_t kMostStepRows = 96;
// A product of this depth runs at full speed, so holding more rows would only cost memory.
constexpr int64_t kRowsPerProduct = 320;

// Empty for a node of another kind, or one with hooks.
std::string_view operator_of(const Node& node) {
  if (typeid(node) != typeid(OpNode) || node.extras_if_any()) return {};
  return static_cast<const OpNode&>(node).op().schema.name;
}

bool is_plain(const Tensor& tensor) { return (tensor.layers() & ~bit(Layer::Autograd)) == 0; }

// A hook or a custom backward may change the original in place before the product is made.
Tensor copied_rows(const Tensor& tensor) {
  const Tensor copy = clone(tensor, MemoryFormat::Contiguous);
  return copy.dim() == 2 ? copy : view(copy, {-1, copy.size(-1)});
}

}  // namespace

bool can_put_off_weight(const Node& node, const Tensor& grad) {
  constexpr LayerSet kHarmless = bit(Layer::Observers) | bit(Layer::Lazy);
  const std::string_view name = operator_of(node);
  if ((name != "linear" && name != "mm") || !grad.defined() || !is_plain(grad) ||
      !is_floating(grad.dtype()) || is_grad_enabled() || anomaly_mode.enabled ||
      (thread_layers.included & ~thread_layers.excluded & ~kHarmless) != 0) {
    return false;
  }
  const Edge& edge = node.edges()[kWeightEdge];
  const Ints weight = edge.node->outputs()[edge.index].sizes;
  if (weight.size() != 2 || grad.numel() == 0) return false;
  const int64_t rows = grad.numel() / grad.size(-1);
  // Copying the rows must cost less than writing the gradient.
  return rows <= kMostStepRows && rows * (weight[0] + weight[1]) <= weight[0] * weight[1];
}

bool is_unwatched_transpose(const Node& node) { return operator_of(node) == "t"; }

WeightTerm weight_term(Node& node, const Tensor& grad) {
  if (operator_of(node) == "mm") return {node.saved_as("self")[0].unpack(node), grad};
  return {grad, node.saved_as("input")[0].unpack(node)};
}

Tensor WeightTerms::add(const WeightTerm& term) {
  if (!is_plain(term.left) || !is_plain(term.right)) {
    const auto as_rows = [](const Tensor& x) {
      return x.dim() == 2 ? x : reshape(x, {-1, x.size(-1)});
    };
    return mm(t(as_rows(term.left)), as_rows(term.right));
  }
  left_.push_back(copied_rows(term.left));
  right_.push_back(copied_rows(term.right));
  rows_ += left_.back().size(0);
  return rows_ >= kRowsPerProduct ? take_sum() : Tensor();
}

Tensor WeightTerms::take_sum() {
  if (std::exchange(rows_, 0) == 0) return {};
  const Tensor left = cat(std::exchange(left_, {}));
  return mm(t(left), cat(std::exchange(right_, {})));
}

}  // namespace rushlight::autograd
