// Lowerings of arithmetic, logic, elementary functions and activations.
#include <cmath>

#include "export/stablehlo/lowering.h"

namespace rushlight::stablehlo {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using A = Array;

constexpr double kNormalPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
// The tanh form of GELU is x sigmoid(x (kGeluLinear + kGeluCubic x^2)).
constexpr double kGeluLinear = 4 * kNormalPeak;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;

// By its bits, as a device may read a subnormal number as zero.
A truth(A x) {
  if (!is_floating(x.dtype())) return cast(x, DType::Bool);
  return (bitcast(x, x.dtype() == DType::Float64 ? DType::Int64 : DType::Int32) << 1) != 0;
}
A is_positive(A x) { return truth(x) & ~signbit(x) & ~isnan(x); }

A sigmoid(A x) { return unary("logistic", x); }
A softplus(A x) { return maximum(x, 0) + log1p(exp(-abs(x))); }
A normal_cdf(A x) { return unary("chlo.erfc", x * (-1 / std::numbers::sqrt2)) * 0.5; }
A hard_gate(A x) { return clamp(x + 3, 0, 6) / 6; }
A leak(A x, A slope) { return where(x > 0, x, x * slope); }
A gelu_gate(A x) { return sigmoid(x * (kGeluLinear + kGeluCubic * x * x)); }
A isinf(A x) {
  return is_inexact(x.dtype()) ? (abs(real(x)) == kInfinity) | (abs(imag(x)) == kInfinity) : x != x;
}
A exp2(A x) { return is_complex(x.dtype()) ? exp(x * ln2) : pow(2, x); }
A times_i(A z) { return complex(-imag(z), real(z)); }

// XLA has these only for real numbers.
A sinh(A x) { return is_complex(x.dtype()) ? -times_i(sin(times_i(x))) : unary("chlo.sinh", x); }
A cosh(A x) { return is_complex(x.dtype()) ? cos(times_i(x)) : unary("chlo.cosh", x); }

A gelu(A x, bool uses_tanh) { return x * (uses_tanh ? gelu_gate(x) : normal_cdf(x)); }

A gelu_slope(A x, bool uses_tanh) {
  if (!uses_tanh) return normal_cdf(x) + x * kNormalPeak * exp(x * x * -0.5);
  const A gate = gelu_gate(x);
  return gate * (1 + x * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * x * x));
}

A sign(A x) {
  if (is_complex(x.dtype())) return where(x == 0, 0, x / cast(abs(x), x.element()));
  if (x.dtype() == DType::Bool) return x;
  return cast(is_positive(x), x.element()) - cast(truth(x) & signbit(x) & ~isnan(x), x.element());
}

// A negative power of an integer truncates to zero, unless the base is 1 or -1.
A power(A base, A exponent) {
  if (is_inexact(base.dtype())) return pow(base, exponent);
  const Dims sizes = broadcast_sizes(base.sizes(), exponent.sizes());
  const A whole = cast(exponent, DType::Int64);
  const A factor = expand(cast(base, DType::Int64), sizes);
  const Arrays powers =
      repeat(64, {expand(like(factor, 1), sizes), factor}, [&](A bit, const Arrays& in) {
        return Arrays{where(((whole >> bit) & 1) != 0, in[0] * in[1], in[0]), in[1] * in[1]};
      });
  return where((whole < 0) & (abs(factor) != 1), 0, powers[0]);
}

A power_by_number(const Call& call) {
  const Arrays in = operands_of(call);
  const A x = in[0];
  const Scalar exponent = call.args[1].scalar();
  if (exponent.equals(0)) return like(x, 1);
  if (exponent.equals(1)) return x;
  if (exponent.equals(2)) return x * x;
  if (exponent.equals(3)) return x * x * x;
  if (exponent.equals(0.5)) return sqrt(x);
  if (exponent.equals(-0.5)) return 1 / sqrt(x);
  return power(x, in[1]);
}

// Whether truncation rounded the quotient up.
A opposes(A rest, A divisor) { return (rest != 0) & ((rest < 0) != (divisor < 0)); }

A floored_quotient(A a, A b) {
  const A rest = a % b;
  const A excess = cast(opposes(rest, b), a.element());
  if (!is_floating(a.dtype())) return a / b - excess;
  const A nearly = (a - rest) / b - excess;
  const A below = floor(nearly);
  return where(b == 0, a / b, copysign(where(nearly - below > 0.5, below + 1, below), a / b));
}

A truncated_quotient(A a, A b) { return is_floating(a.dtype()) ? trunc(a / b) : a / b; }
A floored_rest(A a, A b) { return where(opposes(a % b, b), a % b + b, a % b); }

template <A (*kDivide)(A, A)>
A divide(const Call& call) {
  const Arrays in = operands_of(call);
  if (!is_inexact(in[1].dtype())) {
    call.refuse(in[1] == 0, "ZeroDivisionError: an integer was divided by zero");
  }
  return kDivide(in[0], in[1]);
}

A gcd(A a, A b) {
  const Dims sizes = broadcast_sizes(a.sizes(), b.sizes());
  return abs(loop(
      {expand(a, sizes), expand(b, sizes)},
      [](const Arrays& in) { return Arrays{any(in[1] != 0)}; },
      [](const Arrays& in) {
        return Arrays{where(in[1] == 0, in[0], in[1]), where(in[1] == 0, 0, in[0] % in[1])};
      })[0]);
}

A hypot(A a, A b) {
  const A large = maximum(abs(a), abs(b));
  const A ratio = where(large == 0, 0, minimum(abs(a), abs(b)) / large);
  return where(isinf(a) | isinf(b), kInfinity, large * sqrt(1 + ratio * ratio));
}

// In two halves, as the power may overflow where the product does not.
A ldexp(A x, A y) {
  if (is_complex(x.dtype())) return x * exp2(y);
  const A half = trunc(clamp(y, -2046, 2046) / 2);
  const DType wide = DType::Float64;
  return cast(x, wide) * exp2(cast(half, wide)) * exp2(cast(y - half, wide));
}

Arrays frexp(const Call& call) {
  const A x = cast(call[0], DType::Float64);
  const A bits = bitcast(x, DType::Int64);
  const A exponent = ((bits >> 52) & 0x7ff) - 1022;
  const A is_plain = (x != 0) & (abs(x) < kInfinity);
  const A mantissa = bitcast(bits - (exponent << 52), DType::Float64);
  return {where(is_plain, mantissa, x), where(is_plain, exponent, 0)};
}

A elu_backward(const Call& call) {
  const Arrays in = operands_of(call);
  const A peak = in[1] * in[2];
  const A height = call.flag(4) ? in[5] + peak : peak * exp(in[5] * in[3]);
  return in[0] * where(in[5] <= 0, in[3] * height, in[2]);
}

A within_tolerance(const Call& call) {
  const A a = call[0];
  const A b = call[1];
  const A gap = abs(a - b);
  const A limit = cast(call[3], gap.element()) + cast(call[2], gap.element()) * abs(b);
  return (a == b) | ((gap < kInfinity) & (gap <= limit)) | (call[4] & isnan(a) & isnan(b));
}

A scaled(A x, A alpha) {
  return is_complex(x.dtype()) ? where(alpha == 1, x, x * alpha) : x * alpha;
}

Lowerings arithmetic() {
  return {
      {"add.Tensor", [](A a, A b, A alpha) { return a + scaled(b, alpha); }},
      {"sub.Tensor", [](A a, A b, A alpha) { return a - scaled(b, alpha); }},
      {"mul.Tensor", [](A a, A b) { return a * b; }},
      {"div.Tensor", [](A a, A b) { return a / b; }},
      {"neg", [](A x) { return -x; }},
      {"conj_physical", conj},
      {"eq.Tensor", [](A a, A b) { return a == b; }},
      {"ne.Tensor", [](A a, A b) { return a != b; }},
      {"lt.Tensor", [](A a, A b) { return a < b; }},
      {"le.Tensor", [](A a, A b) { return a <= b; }},
      {"gt.Tensor", [](A a, A b) { return a > b; }},
      {"ge.Tensor", [](A a, A b) { return a >= b; }},
      {"where.self",
       [](const Call& c) { return where(c[0], operands_of(c)[1], operands_of(c)[2]); }},
      {"masked_fill.Scalar", [](const Call& c) { return where(c[1], c.as_result(2), c[0]); }},
      {"maximum clamp_min.Tensor", maximum},
      {"minimum clamp_max.Tensor", minimum},
      {"_clamp_between hardtanh", clamp},
      {"fmax", [](A a, A b) { return where((a < b) | isnan(a), b, a); }},
      {"fmin", [](A a, A b) { return where((b < a) | isnan(a), b, a); }},
      {"_replace_nonfinite",
       [](A x, A nan, A high, A low) {
         return where(isnan(x), nan, where(isinf(x), where(x > 0, high, low), x));
       }},
      {"lerp.Tensor",
       [](A start, A end, A weight) {
         const A gap = end - start;
         return where(abs(weight) < 0.5, start + weight * gap, end - (1 - weight) * gap);
       }},
      {"addcmul", [](A x, A a, A b, A value) { return x + value * a * b; }},
      {"addcdiv", [](A x, A a, A b, A value) { return x + value * a / b; }},
      {"floor", floor},
      {"ceil", ceil},
      {"trunc", trunc},
      {"round", round},
      {"frac", [](A x) { return x - trunc(x); }},
      {"floor_divide", divide<floored_quotient>},
      {"_trunc_divide", divide<truncated_quotient>},
      {"remainder.Tensor", divide<floored_rest>},
      {"fmod.Tensor", divide<(operator%)>},
      {"gcd", gcd},
      {"lcm", [](A a, A b) { return where(a == 0, 0, abs(a) / gcd(a, b) * abs(b)); }},
      {"abs", abs},
      {"sign sgn", sign},
      {"signbit", signbit},
      {"copysign.Tensor", copysign},
      {"heaviside",
       [](A x, A at_zero) { return where(truth(x), cast(is_positive(x), x.element()), at_zero); }},
      {"angle",
       [](A x) {
         if (is_complex(x.dtype())) return binary("atan2", imag(x), real(x));
         return where(isnan(x), x, where(x < 0, like(x, kPi), 0));
       }},
      {"complex", [](const Call& c) { return complex(c[0], c[1]); }},
      {"frexp.Tensor", frexp},
      {"nextafter",
       [](const Call& c) {
         const Element element = c.results[0].element;
         return binary("chlo.next_after", cast(c[0], element), cast(c[1], element));
       },
       kMoves},
  };
}

Lowerings logic() {
  return {
      {"logical_and", [](A a, A b) { return truth(a) & truth(b); }},
      {"logical_or", [](A a, A b) { return truth(a) | truth(b); }},
      {"logical_xor", [](A a, A b) { return truth(a) ^ truth(b); }},
      {"logical_not", [](A x) { return ~truth(x); }},
      {"bitwise_and.Tensor", [](A a, A b) { return a & b; }},
      {"bitwise_or.Tensor", [](A a, A b) { return a | b; }},
      {"bitwise_xor.Tensor", [](A a, A b) { return a ^ b; }},
      {"bitwise_not", [](A x) { return ~x; }},
      {"bitwise_left_shift.Tensor", [](A a, A b) { return a << b; }},
      {"bitwise_right_shift.Tensor", [](A a, A b) { return a >> b; }},
      {"isnan", isnan},
      {"isinf", isinf},
      {"isfinite", [](A x) { return ~(isinf(x) | isnan(x)); }},
      {"_within_tolerance", within_tolerance},
  };
}

Lowerings elementary() {
  return {
      {"exp", exp},
      {"exp2", exp2},
      {"expm1", expm1},
      {"log", log},
      {"log2", [](A x) { return log(x) / ln2; }},
      {"log10", [](A x) { return log(x) / ln10; }},
      {"log1p", log1p},
      {"sqrt", sqrt},
      {"rsqrt", [](A x) { return unary("rsqrt", x); }},
      {"reciprocal", [](A x) { return 1 / x; }},
      {"pow.Tensor_Tensor", power},
      {"pow.Tensor_Scalar", power_by_number, kFixedNumbers},
      {"ldexp.Tensor", ldexp},
      {"hypot", hypot},
      {"logaddexp", logaddexp},
      {"logaddexp2", [](A a, A b) { return logaddexp(a * ln2, b * ln2) / ln2; }},
      {"xlogy.Tensor", [](A x, A y) { return where((x == 0) & ~isnan(y), 0, x * log(y)); }},
      {"special_xlog1py", [](A x, A y) { return where((x == 0) & ~isnan(y), 0, x * log1p(y)); }},
      {"sin", sin},
      {"cos", cos},
      {"tan", [](A x) { return unary("tan", x); }},
      {"asin", [](A x) { return unary("chlo.asin", x); }},
      {"acos", [](A x) { return unary("chlo.acos", x); }},
      {"atan", [](A x) { return unary("chlo.atan", x); }},
      {"sinh", sinh},
      {"cosh", cosh},
      {"tanh", tanh},
      {"asinh", [](A x) { return unary("chlo.asinh", x); }},
      {"acosh", [](A x) { return unary("chlo.acosh", x); }},
      {"atanh", [](A x) { return unary("chlo.atanh", x); }},
      {"atan2", [](A y, A x) { return binary("atan2", y, x); }},
      {"sinc", [](A x) { return where(x == 0, 1, sin(kPi * x) / (kPi * x)); }},
  };
}

Lowerings activations() {
  return {
      {"tanh_backward", [](A grad, A y) { return grad * conj(1 - y * y); }},
      {"sigmoid", sigmoid},
      {"sigmoid_backward", [](A grad, A y) { return grad * conj((1 - y) * y); }},
      {"gelu", [](const Call& c) { return gelu(c[0], c.text(1) == "tanh"); }},
      {"gelu_backward",
       [](const Call& c) {
         return c.as_result(0) * gelu_slope(c.as_result(1), c.text(2) == "tanh");
       }},
      {"_gelu_erf", [](A x) { return gelu(x, false); }},
      {"_gelu_tanh", [](A x) { return gelu(x, true); }},
      {"_gelu_erf_backward", [](A grad, A x) { return grad * gelu_slope(x, false); }},
      {"_gelu_tanh_backward", [](A grad, A x) { return grad * gelu_slope(x, true); }},
      {"silu", [](A x) { return x * sigmoid(x); }},
      {"silu_backward",
       [](A grad, A x) { return grad * conj(sigmoid(x) * (1 + x * (1 - sigmoid(x)))); }},
      {"mish", [](A x) { return x * tanh(softplus(x)); }},
      {"mish_backward",
       [](A grad, A x) {
         const A gate = tanh(softplus(x));
         return grad * (gate + x * sigmoid(x) * (1 - gate * gate));
       }},
      {"log_sigmoid", [](A x) { return -softplus(-x); }},
      {"_log_sigmoid_backward", [](A grad, A x) { return grad * sigmoid(-x); }},
      {"softplus",
       [](A x, A beta, A limit) { return where(x * beta > limit, x, softplus(x * beta) / beta); }},
      {"softplus_backward",
       [](A grad, A x, A beta, A limit) {
         return where(x * beta > limit, grad, grad * sigmoid(x * beta));
       }},
      {"elu", [](A x, A alpha, A scale,
                 A pace) { return scale * where(x > 0, x, alpha * expm1(x * pace)); }},
      {"elu_backward", elu_backward},
      {"relu", [](A x) { return maximum(x, 0); }},
      {"threshold", [](A x, A limit, A value) { return where(x <= limit, value, x); }},
      {"threshold_backward", [](A grad, A x, A limit) { return where(x <= limit, 0, grad); }},
      {"hardtanh_backward",
       [](A grad, A x, A low, A high) { return where((x <= low) | (x >= high), 0, grad); }},
      {"leaky_relu _prelu_kernel", leak},
      {"leaky_relu_backward",
       [](A grad, A x, A slope) { return where(x > 0, grad, grad * slope); }},
      {"hardsigmoid", hard_gate},
      {"hardsigmoid_backward", [](A grad, A x) { return where(abs(x) < 3, grad / 6, 0); }},
      {"hardswish", [](A x) { return x * hard_gate(x); }},
      {"hardswish_backward",
       [](A grad, A x) { return where(x <= -3, 0, where(x < 3, grad * (x / 3 + 0.5), grad)); }},
      {"hardshrink", [](A x, A lambda) { return where(abs(x) <= lambda, 0, x); }},
      {"softshrink",
       [](A x, A lambda) { return where(abs(x) <= lambda, 0, x - copysign(lambda, x)); }},
      {"hardshrink_backward",
       [](A grad, A x, A lambda) { return where(abs(x) <= lambda, 0, grad); }},
      {"_huber",
       [](A a, A b, A limit, A scale) {
         const A gap = abs(a - b);
         return where(gap > limit, scale * limit * (gap - limit / 2), scale / 2 * gap * gap);
       }},
      {"_huber_slope",
       [](const Call& c) {
         const Arrays in = operands_of(c);
         return clamp(in[1] - in[2], -in[3], in[3]) * in[4] * in[0];
       }},
  };
}

}  // namespace

Lowerings pointwise_lowerings() {
  Lowerings all;
  for (const auto part : {arithmetic, logic, elementary, activations}) {
    for (Lowering& lowering : part()) all.push_back(std::move(lowering));
  }
  return all;
}

}  // namespace rushlight::stablehlo
