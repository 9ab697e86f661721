#include "autograd/anomaly.h"

#include <utility>

#include "ops/ops.h"

namespace rushlight::autograd {
namespace {

std::string origin_of(const Node& node) {
  const NodeExtras* extras = node.extras_if_any();
  if (extras && !extras->origin.empty()) return "Its forward call was made at:\n" + extras->origin;
  return "Run the forward pass in anomaly mode too, to see where its forward call was made.";
}

// Batched gradients cannot be asked for one answer.
bool has_nan(const Tensor& grad) {
  return grad.defined() && grad.has_data() && !grad.impl()->payload && is_nonzero(any(isnan(grad)));
}

}  // namespace

Grads apply_watched(Node& node, Grads grads, Span<bool> needed) {
  Grads results;
  try {
    results = node.apply(std::move(grads), needed);
  } catch (const std::exception&) {
    warn(format_text("Error detected in {}. {}", node, origin_of(node)));
    throw;
  }
  for (int64_t i = 0; anomaly_mode.checks_nan && i < results.size(); ++i) {
    if (needed[i] && has_nan(results[i])) {
      fail("Function '{}' returned nan values in its output {}. {}", node, i, origin_of(node));
    }
  }
  return results;
}

}  // namespace rushlight::autograd
