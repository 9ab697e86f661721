// Loops for powers, logarithms, trigonometry and the error function.
#include <cmath>

#include "kernels/pointwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementary.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels {

namespace HWY_NAMESPACE::simd {
namespace {

constexpr float kPi = 3.14159274F;

// A number held as a sum, for twice the precision.
struct Wide {
  Floats high;
  Floats low;
};

// Exact if |a| >= |b| or a is zero.
HWY_INLINE Wide ordered_sum(Floats a, Floats b) {
  const Floats high = a + b;
  return {high, (a - high) + b};
}

// For positive normal x = 2^e m, from log(m) = 2 atanh(s) with s = (m - 1) / (m + 1).
HWY_INLINE Wide wide_log(Floats x) {
  const Ints exponent = hn::ShiftRight<23>(bits_of(x) - bits_of(splat(0.707106781F)));
  const Floats f = from_bits(bits_of(x) - hn::ShiftLeft<23>(exponent)) - splat(1);
  const Wide divisor = ordered_sum(splat(2), f);
  const Floats inverse = splat(1) / divisor.high;
  const Floats s = f * inverse;
  const Floats s_low = hn::NegMulAdd(s, divisor.low, hn::NegMulAdd(s, divisor.high, f)) * inverse;
  const Floats square = s * s;
  const Floats series = polynomial(square, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11);
  const Floats rest = hn::MulAdd(square, hn::MulAdd(s, series, s_low + s_low), s_low + s_low);
  const Floats e = hn::ConvertTo(FloatTag(), exponent);
  const Wide lead = ordered_sum(e * splat(detail::kLn2High), s + s);
  return ordered_sum(lead.high, lead.low + hn::MulAdd(e, splat(detail::kLn2Low), rest));
}

// For |x| <= 1.
HWY_INLINE Floats atan_near_zero(Floats x) {
  const Floats bend = polynomial(x * x, -0.333331525F, 0.199937686F, -0.142110243F, 0.106658928F,
                                 -0.0755199343F, 0.0432094261F, -0.0163665209F, 0.00292035984F);
  return hn::MulAdd(bend, x * x * x, x);
}

// asin(a) where a <= 1/2, and half of acos(a) where it is larger.
HWY_INLINE Floats folded_asin(Floats a, Mask large) {
  const Floats square = hn::IfThenElse(large, hn::NegMulAdd(a, splat(0.5F), splat(0.5F)), a * a);
  const Floats s = hn::IfThenElse(large, hn::Sqrt(square), a);
  const Floats bend =
      polynomial(square, 0.166667521F, 0.0749531016F, 0.0454690196F, 0.0241855029F, 0.042157013F);
  return hn::MulAdd(bend, square * s, s);
}

}  // namespace
}  // namespace HWY_NAMESPACE::simd

RUSHLIGHT_LOOP(exp, Floats x) { return simd::exp(x); }
RUSHLIGHT_LOOP(exp2, Floats x) {
  return patch_rare(hn::Le(abs(x), splat(125)), detail::exp2_in_range(x), exp2f, x);
}
RUSHLIGHT_LOOP(expm1, Floats x) { return simd::expm1(x); }
RUSHLIGHT_LOOP(log, Floats x) { return simd::log(x); }
RUSHLIGHT_LOOP(log2, Floats x) { return simd::log2(x); }
RUSHLIGHT_LOOP(log1p, Floats x) { return simd::log1p(x); }
RUSHLIGHT_LOOP(log10, Floats x) {
  const detail::LogParts parts = detail::split_log(x);
  const Floats low =
      hn::MulAdd(parts.fraction, splat(0.434294482F), parts.exponent * splat(4.60503898e-6F));
  return hn::MulAdd(parts.exponent, splat(0.301025391F), low);
}

RUSHLIGHT_LOOP(logaddexp, Floats a, Floats b) {
  // Equal infinities have no difference.
  const Floats gap = hn::IfThenZeroElse(hn::Eq(a, b), abs(a - b));
  return maximum(a, b) + log1p(exp(hn::Neg(gap)));
}
RUSHLIGHT_LOOP(logaddexp2, Floats a, Floats b) {
  const Floats gap = hn::IfThenZeroElse(hn::Eq(a, b), abs(a - b));
  return hn::MulAdd(log1p(exp(gap * splat(-0.693147181F))), splat(1.44269504F), maximum(a, b));
}
RUSHLIGHT_LOOP(xlogy, Floats x, Floats y) {
  return hn::IfThenZeroElse(hn::AndNot(is_nan(y), hn::Eq(x, zeros())), x * log(y));
}

// exp magnifies the error of its argument, so y log(x) is carried in two floats.
RUSHLIGHT_LOOP(pow, Floats x, Floats y) {
  if (!HWY_NATIVE_FMA) return each_lane(powf, x, y);
  const Wide logarithm = wide_log(abs(x));
  const Floats high = y * logarithm.high;
  const Floats low = hn::MulAdd(y, logarithm.low, hn::MulSub(y, logarithm.high, high));
  const Floats rough = detail::exp_in_range(high);
  const Mask vanishes = hn::And(hn::Eq(x, zeros()), hn::Gt(y, zeros()));
  const Floats magnitude = hn::IfThenZeroElse(vanishes, hn::MulAdd(rough, low, rough));

  const Mask whole = hn::Eq(y, hn::Floor(y));
  const Floats half = y * splat(0.5F);
  const Mask odd = hn::And(whole, not_equal(half, hn::Floor(half)));
  const Floats result = hn::IfThenElse(hn::AndNot(whole, hn::Lt(x, zeros())), splat(kNan),
                                       hn::Or(magnitude, hn::IfThenElseZero(odd, sign_bit(x))));
  const Mask normal = hn::And(hn::Ge(abs(x), splat(0x1p-126F)), hn::Lt(abs(x), splat(kInfinity)));
  const Mask valid = hn::Or(vanishes, hn::And(normal, hn::Le(abs(high), splat(87))));
  return patch_rare(valid, result, powf, x, y);
}

RUSHLIGHT_LOOP(hypot, Floats a, Floats b) {
  const Floats sum = hn::MulAdd(a, a, b * b);
  const Mask in_range = hn::And(hn::Gt(sum, splat(0x1p-100F)), hn::Lt(sum, splat(kInfinity)));
  const Mask valid = hn::Or(in_range, hn::Eq(hn::Or(a, b), zeros()));
  return patch_rare(valid, hn::Sqrt(sum), hypotf, a, b);
}

RUSHLIGHT_LOOP(sin, Floats x) { return simd::sin(x); }
RUSHLIGHT_LOOP(cos, Floats x) { return simd::cos(x); }
RUSHLIGHT_LOOP(tan, Floats x) { return simd::tan(x); }
RUSHLIGHT_LOOP(sinc, Floats x) {
  const Floats angle = x * splat(kPi);
  return hn::IfThenElse(hn::Eq(x, zeros()), splat(1), sin(angle) / angle);
}

RUSHLIGHT_LOOP(asin, Floats x) {
  const Mask large = hn::Gt(abs(x), splat(0.5F));
  const Floats angle = folded_asin(abs(x), large);
  return copysign(hn::IfThenElse(large, splat(kPi / 2) - (angle + angle), angle), x);
}
RUSHLIGHT_LOOP(acos, Floats x) {
  const Mask large = hn::Gt(abs(x), splat(0.5F));
  const Floats angle = copysign(folded_asin(abs(x), large), x);
  const Floats start = hn::IfThenElseZero(hn::Lt(x, zeros()), splat(kPi));
  return hn::IfThenElse(large, start + (angle + angle), splat(kPi / 2) - angle);
}
RUSHLIGHT_LOOP(atan, Floats x) {
  const Mask steep = hn::Gt(abs(x), splat(1));
  const Floats angle = atan_near_zero(hn::IfThenElse(steep, splat(1) / abs(x), abs(x)));
  return copysign(hn::IfThenElse(steep, splat(kPi / 2) - angle, angle), x);
}
RUSHLIGHT_LOOP(atan2, Floats y, Floats x) {
  const Mask steep = hn::Gt(abs(y), abs(x));
  const Floats ratio = abs(hn::IfThenElse(steep, x, y) / hn::IfThenElse(steep, y, x));
  Floats angle = atan_near_zero(ratio);
  angle = hn::IfThenElse(steep, splat(kPi / 2) - angle, angle);
  angle = hn::IfThenElse(hn::Lt(x, zeros()), splat(kPi) - angle, angle);
  return patch_rare(hn::Le(ratio, splat(1)), copysign(angle, y), atan2f, y, x);
}

RUSHLIGHT_LOOP(sinh, Floats x) {
  const Floats grown = detail::expm1_in_range(abs(x));
  const Floats result = splat(0.5F) * (grown + grown / (grown + splat(1)));
  return patch_rare(hn::Le(abs(x), splat(87)), copysign(result, x), sinhf, x);
}
RUSHLIGHT_LOOP(cosh, Floats x) {
  const Floats grown = detail::exp_in_range(abs(x));
  const Floats result = splat(0.5F) * (grown + splat(1) / grown);
  return patch_rare(hn::Le(abs(x), splat(87)), result, coshf, x);
}
RUSHLIGHT_LOOP(asinh, Floats x) {
  const Floats square = x * x;
  const Floats result = log1p(abs(x) + square / (splat(1) + hn::Sqrt(square + splat(1))));
  return patch_rare(hn::Lt(square, splat(kInfinity)), copysign(result, x), asinhf, x);
}
RUSHLIGHT_LOOP(acosh, Floats x) {
  const Floats excess = hn::IfThenElse(hn::Lt(x, splat(1)), splat(kNan), x - splat(1));
  const Floats result = log1p(excess + hn::Sqrt(excess * (x + splat(1))));
  return patch_rare(hn::Lt(x, splat(0x1p60F)), result, acoshf, x);
}
RUSHLIGHT_LOOP(atanh, Floats x) {
  const Floats a = hn::IfThenElse(hn::Gt(abs(x), splat(1)), splat(kNan), abs(x));
  return copysign(splat(0.5F) * log1p((a + a) / (splat(1) - a)), x);
}

RUSHLIGHT_LOOP(erf, Floats x) { return simd::erf(x); }

// exp(a^2) erfc(a) / t is smooth in t = 2 / (2 + a).
RUSHLIGHT_LOOP(erfc, Floats x) {
  if (!HWY_NATIVE_FMA) return each_lane(erfcf, x);
  const Floats a = at_most(abs(x), splat(10.2F));
  const Floats t = splat(2) / (a + splat(2));
  const Floats scaled = t * polynomial(t - splat(0.5F), 0.510791361F, 0.68716085F, 0.558942735F,
                                       0.145747066F, -0.172015652F, -0.103013687F, 0.0973151177F,
                                       0.0467830226F, -0.0675645322F, 0.0113474112F);
  const Floats square = a * a;
  const Floats tail =
      exp(hn::Neg(square)) * hn::MulAdd(scaled, hn::NegMulAdd(a, a, square), scaled);
  return hn::IfThenElse(hn::Lt(x, zeros()), splat(2) - tail, tail);
}

// erfinv(x) / x is smooth in w = -log(1 - x^2) near the middle, and in its root further out.
RUSHLIGHT_LOOP(erfinv, Floats x) {
  const Floats w = hn::Neg(log((splat(1) - x) * (splat(1) + x)));
  const Floats middle = polynomial(w - splat(2.5F), 1.50140941F, 0.246640712F, -0.00417769421F,
                                   -0.00125369383F, 0.000218597081F, -4.40056647e-06F,
                                   -3.52815209e-06F, 3.44043087e-07F, 2.85042212e-08F);
  const Floats outer = polynomial(hn::Sqrt(w) - splat(3), 2.83297706F, 1.00167549F, 0.00943782087F,
                                  -0.00763337314F, 0.00574820023F, -0.00364531251F, 0.00132207479F,
                                  7.72880521e-05F, -0.000175136025F);
  return x * hn::IfThenElse(hn::Lt(w, splat(5)), middle, abs(outer));
}

}  // namespace rushlight::kernels
HWY_AFTER_NAMESPACE();
