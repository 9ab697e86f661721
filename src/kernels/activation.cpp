// Loops for activation functions and their gradients.
#include "kernels/pointwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/activation.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels {

namespace HWY_NAMESPACE::simd {
namespace {

// The tanh form of GELU is x sigmoid(x (kGeluLinear + kGeluCubic x^2)).
constexpr float kGeluLinear = 1.59576912F;
constexpr float kGeluCubic = 0.044715F * kGeluLinear;

// tanh(softplus(x)), given exp(x).
HWY_INLINE Floats mish_gate(Floats grown) {
  const Floats n = grown * (grown + splat(2));
  return n / (n + splat(2));
}

HWY_INLINE Floats bounded_exp(Floats x) { return exp(at_most(x, splat(30))); }

}  // namespace
}  // namespace HWY_NAMESPACE::simd

RUSHLIGHT_LOOP(tanh, Floats x) { return simd::tanh(x); }
RUSHLIGHT_LOOP(tanh_backward, Floats grad, Floats y) {
  return grad * hn::NegMulAdd(y, y, splat(1));
}

RUSHLIGHT_LOOP(sigmoid, Floats x) { return simd::sigmoid(x); }
RUSHLIGHT_LOOP(sigmoid_backward, Floats grad, Floats y) { return grad * (splat(1) - y) * y; }

RUSHLIGHT_LOOP(relu, Floats x) { return at_least(x, zeros()); }
RUSHLIGHT_LOOP(threshold, Floats x, Floats limit, Floats value) {
  return hn::IfThenElse(hn::Le(x, limit), value, x);
}
RUSHLIGHT_LOOP(threshold_backward, Floats grad, Floats x, Floats limit) {
  return hn::IfThenZeroElse(hn::Le(x, limit), grad);
}
RUSHLIGHT_LOOP(hardtanh_backward, Floats grad, Floats x, Floats low, Floats high) {
  return hn::IfThenZeroElse(hn::Or(hn::Le(x, low), hn::Ge(x, high)), grad);
}

RUSHLIGHT_LOOP(leaky_relu_backward, Floats grad, Floats x, Floats slope) {
  return hn::IfThenElse(hn::Gt(x, zeros()), grad, grad * slope);
}
RUSHLIGHT_LOOP(leaky_relu, Floats x, Floats slope) { return leaky_relu_backward(x, x, slope); }

RUSHLIGHT_LOOP(elu, Floats x, Floats alpha, Floats scale, Floats input_scale) {
  const Floats bent = alpha * expm1(at_most(x, zeros()) * input_scale);
  return scale * hn::IfThenElse(hn::Gt(x, zeros()), x, bent);
}
RUSHLIGHT_LOOP(elu_backward, Floats grad, Floats alpha, Floats scale, Floats input_scale,
               Floats is_result, Floats x) {
  const Floats floor = alpha * scale;
  const Floats height = hn::IfThenElse(hn::Eq(is_result, zeros()),
                                       floor * exp(at_most(x, zeros()) * input_scale), x + floor);
  return grad * hn::IfThenElse(hn::Le(x, zeros()), input_scale * height, scale);
}

RUSHLIGHT_LOOP(gelu, Floats x) { return x * normal_cdf(x); }
RUSHLIGHT_LOOP(gelu_backward, Floats grad, Floats x) {
  // The normal density, as a power of two.
  const Floats exponent = hn::MulAdd(x * x, splat(-0.72134752F), splat(-1.32574806F));
  const Floats density =
      hn::IfThenZeroElse(hn::Lt(exponent, splat(-100)), detail::exp2_in_range(exponent));
  return grad * hn::MulAdd(x, density, normal_cdf(x));
}

RUSHLIGHT_LOOP(gelu_tanh, Floats x) {
  return x / (splat(1) + exp(x * polynomial(x * x, -kGeluLinear, -kGeluCubic)));
}
RUSHLIGHT_LOOP(gelu_tanh_backward, Floats grad, Floats x) {
  const Floats gate = sigmoid(x * polynomial(x * x, kGeluLinear, kGeluCubic));
  const Floats pace = polynomial(x * x, kGeluLinear, 3 * kGeluCubic);
  return grad * hn::MulAdd(x * gate * (splat(1) - gate), pace, gate);
}

RUSHLIGHT_LOOP(silu, Floats x) { return x / (splat(1) + exp(hn::Neg(x))); }
RUSHLIGHT_LOOP(silu_backward, Floats grad, Floats x) {
  const Floats gate = sigmoid(x);
  return grad * gate * hn::MulAdd(x, splat(1) - gate, splat(1));
}

RUSHLIGHT_LOOP(mish, Floats x) { return x * mish_gate(bounded_exp(x)); }
RUSHLIGHT_LOOP(mish_backward, Floats grad, Floats x) {
  const Floats grown = bounded_exp(x);
  const Floats gate = mish_gate(grown);
  const Floats pace = hn::NegMulAdd(gate, gate, splat(1)) * grown / (grown + splat(1));
  return grad * hn::MulAdd(x, pace, gate);
}

RUSHLIGHT_LOOP(log_sigmoid, Floats x) { return at_most(x, zeros()) - log1p(exp(hn::Neg(abs(x)))); }
RUSHLIGHT_LOOP(log_sigmoid_backward, Floats grad, Floats x) { return grad / (splat(1) + exp(x)); }

RUSHLIGHT_LOOP(softplus, Floats x, Floats beta, Floats limit) {
  const Floats scaled = x * beta;
  const Floats soft = at_least(scaled, zeros()) + log1p(exp(hn::Neg(abs(scaled))));
  return hn::IfThenElse(hn::Gt(scaled, limit), x, soft / beta);
}
RUSHLIGHT_LOOP(softplus_backward, Floats grad, Floats x, Floats beta, Floats limit) {
  return hn::IfThenElse(hn::Gt(x * beta, limit), grad, grad * sigmoid(x * beta));
}

RUSHLIGHT_LOOP(hardsigmoid, Floats x) { return at_most(relu(x + splat(3)), splat(6)) / splat(6); }
RUSHLIGHT_LOOP(hardsigmoid_backward, Floats grad, Floats x) {
  return hn::IfThenElseZero(hn::Lt(abs(x), splat(3)), grad * splat(1.0F / 6));
}
RUSHLIGHT_LOOP(hardswish, Floats x) { return x * hardsigmoid(x); }
RUSHLIGHT_LOOP(hardswish_backward, Floats grad, Floats x) {
  const Floats inside = grad * hn::MulAdd(x, splat(1.0F / 3), splat(0.5F));
  return hn::IfThenZeroElse(hn::Le(x, splat(-3)),
                            hn::IfThenElse(hn::Lt(x, splat(3)), inside, grad));
}

RUSHLIGHT_LOOP(shrink_backward, Floats grad, Floats x, Floats lambda) {
  return hn::IfThenZeroElse(hn::Le(abs(x), lambda), grad);
}
RUSHLIGHT_LOOP(hardshrink, Floats x, Floats lambda) { return shrink_backward(x, x, lambda); }
RUSHLIGHT_LOOP(softshrink, Floats x, Floats lambda) {
  return shrink_backward(x - copysign(lambda, x), x, lambda);
}

}  // namespace rushlight::kernels
HWY_AFTER_NAMESPACE();
