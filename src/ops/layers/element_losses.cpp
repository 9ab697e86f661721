// Losses that compare a prediction with its target element by element.
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/layers/loss.h"
#include "ops/layers/losses.h"
#include "ops/pointwise.h"

namespace rushlight {
namespace {

using Pair = std::tuple<Tensor, Tensor>;

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

void check_floating(DType common, Args /*args*/) {
  if (!is_floating(common)) fail_unsupported(common);
}

// For a function of a - b.
Pair opposite_gradients(const Tensor& slope, Needed needed) {
  return {needed[0] ? slope : Tensor(), needed[1] ? -slope : Tensor()};
}

Tensor binary_entropy(const Tensor& self, const Tensor& target) {
  check(self.dtype() == target.dtype(), "expected a target of {}, but got {}", self.dtype(),
        target.dtype());
  if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
  for (const Tensor* values : {&self, &target}) {
    if (!values->has_data()) continue;
    const auto [low, high] = aminmax(*values);
    check(item(low).to<double>() >= 0 && item(high).to<double>() <= 1,
          "expected probabilities from 0 to 1, but the {} has values from {} to {}",
          values == &self ? "input" : "target", item(low), item(high));
  }
  // The bound keeps the loss finite at 0 and 1.
  return (target - 1) * clamp_min(log1p(-self), -100) - target * clamp_min(log(self), -100);
}

Tensor poisson_loss(const Tensor& input, const Tensor& target, bool log_input, bool full,
                    double eps, int64_t reduction) {
  Tensor loss = log_input ? exp(input) - target * input : input - target * log(input + eps);
  if (full) {
    // Stirling's approximation of log(target!). Small targets stay out of it and its gradient.
    const Tensor small = target <= 1, n = masked_fill(target, small, 1);
    loss = loss + masked_fill(n * log(n) - n + 0.5 * log(2 * std::numbers::pi * n), small, 0);
  }
  return reduced_loss(loss, reduction);
}

}  // namespace

const Op reduce_loss_op =
    composite("_reduce_loss(Tensor(a) loss, int reduction) -> Tensor(a)", reduced_loss).internal();

// scale * (a - b)^2 / 2 while |a - b| is within the limit, and its tangent beyond.
const Op huber_op =
    pointwise("_huber(Tensor a, Tensor b, float limit, float scale) -> Tensor")
        .checks(check_floating)
        .simd<kernels::huber>()
        .loops<double>([](auto a, auto b, auto limit, auto scale) {
          const auto gap = std::abs(a - b);
          return gap > limit ? scale * limit * (gap - limit / 2) : scale / 2 * gap * gap;
        })
        .gradient("a, b", "grad, a, b, limit, scale, needed",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b, double limit,
                     double scale, Needed needed) {
                    return opposite_gradients(_huber_slope(grad, a, b, limit, scale), needed);
                  })
        .internal();

const Op huber_slope_op =
    pointwise("_huber_slope(Tensor factor, Tensor a, Tensor b, float limit, float scale) -> Tensor")
        .simd<kernels::huber_slope>()
        .loops<double>([](auto factor, auto a, auto b, auto limit, auto scale) {
          return std::min(std::max(a - b, -limit), limit) * scale * factor;
        })
        .gradient("factor", "grad, a, b, limit, scale",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b, double limit,
                     double scale) { return _huber_slope(grad, a, b, limit, scale); })
        .gradient("a, b", "grad, factor, a, b, limit, scale, needed",
                  [](const Tensor& grad, const Tensor& factor, const Tensor& a, const Tensor& b,
                     double limit, double scale, Needed needed) {
                    return opposite_gradients(where(abs(a - b) < limit, grad * factor * scale, 0),
                                              needed);
                  })
        .internal();

const Op mse_loss_op =
    promoting_composite("mse_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
                        [](const Tensor& self, const Tensor& target, int64_t reduction) {
                          return reduced_loss(_huber(self, target, kUnlimited, 2), reduction);
                        })
        .internal();

const Op l1_loss_op =
    promoting_composite("l1_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
                        [](const Tensor& self, const Tensor& target, int64_t reduction) {
                          return reduced_loss(abs(self - target), reduction);
                        })
        .internal();

const Op smooth_l1_loss_op =
    promoting_composite(
        "smooth_l1_loss(Tensor self, Tensor target, int reduction=1, float beta=1.0) -> Tensor",
        [](const Tensor& self, const Tensor& target, int64_t reduction, double beta) {
          check(beta >= 0, "beta must not be negative, but got {}", beta);
          if (beta < std::numeric_limits<float>::min()) return l1_loss(self, target, reduction);
          return reduced_loss(_huber(self, target, beta, 1 / beta), reduction);
        })
        .internal();

const Op huber_loss_op =
    promoting_composite(
        "huber_loss(Tensor self, Tensor target, int reduction=1, float delta=1.0) -> Tensor",
        [](const Tensor& self, const Tensor& target, int64_t reduction, double delta) {
          check(delta > 0, "delta must be positive, but got {}", delta);
          return reduced_loss(_huber(self, target, delta, 1), reduction);
        })
        .internal();

const Op binary_entropy_op =
    composite("_binary_entropy(Tensor self, Tensor target) -> Tensor", binary_entropy)
        .gradient("self", "grad, self, target",
                  [](const Tensor& grad, const Tensor& self, const Tensor& target) {
                    return grad * (self - target) / clamp_min(self * (1 - self), 1e-12);
                  })
        .gradient("target", "grad, self",
                  [](const Tensor& grad, const Tensor& self) {
                    return grad * (clamp_min(log1p(-self), -100) - clamp_min(log(self), -100));
                  })
        .internal();

const Op binary_cross_entropy_op =
    composite(
        "binary_cross_entropy(Tensor self, Tensor target, Tensor? weight=None, int reduction=1) -> "
        "Tensor",
        [](const Tensor& self, const Tensor& target, const Tensor& weight, int64_t reduction) {
          const Tensor loss = _binary_entropy(self, target);
          return reduced_loss(
              weighted(loss, weight.defined() ? expand(weight, loss.sizes()) : weight), reduction);
        })
        .computes_in_float32()
        .internal();

const Op binary_cross_entropy_with_logits_op =
    promoting_composite(
        "binary_cross_entropy_with_logits(Tensor self, Tensor target, Tensor? weight=None, Tensor? "
        "pos_weight=None, int reduction=1) -> Tensor",
        [](const Tensor& self, const Tensor& target, const Tensor& weight, const Tensor& pos_weight,
           int64_t reduction) {
          check(is_floating(target.dtype()), "expected a floating-point target, but got {}",
                target.dtype());
          Tensor log_positive = log_sigmoid(self);
          if (pos_weight.defined()) log_positive = log_positive * ((pos_weight - 1) * target + 1);
          const Tensor loss = weighted((1 - target) * self - log_positive, weight);
          check(loss.sizes() == self.sizes(),
                "the target and weights do not broadcast to the input's shape {}", self.sizes());
          return reduced_loss(cast(loss, target.dtype()), reduction);
        })
        .function_only();

const Op kl_div_op =
    promoting_composite(
        "kl_div(Tensor self, Tensor target, int reduction=1, *, bool log_target=False) -> Tensor",
        [](const Tensor& self, const Tensor& target, int64_t reduction, bool log_target) {
          check(is_floating(self.dtype()) && is_floating(target.dtype()),
                "expected floating-point tensors, but got {} and {}", self.dtype(), target.dtype());
          return reduced_loss(
              log_target ? exp(target) * (target - self) : xlogy(target, target) - target * self,
              reduction);
        })
        .function_only();

const Op poisson_nll_loss_op = promoting_composite(
    "poisson_nll_loss(Tensor input, Tensor target, bool log_input, "
    "bool full, float eps, int reduction) -> Tensor",
    poisson_loss);

const Op soft_margin_loss_op =
    composite("soft_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
              [](const Tensor& self, const Tensor& target, int64_t reduction) {
                return reduced_loss(
                    -log_sigmoid(self * expand(cast(target, self.dtype()), self.sizes())),
                    reduction);
              })
        .computes_in_float32()
        .internal();

}  // namespace rushlight
