// Loops for arithmetic, rounding, comparison and selection.
#include "kernels/pointwise.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pointwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels {

RUSHLIGHT_LOOP(add, Floats a, Floats b, Floats alpha) { return hn::MulAdd(alpha, b, a); }
RUSHLIGHT_LOOP(sub, Floats a, Floats b, Floats alpha) { return hn::NegMulAdd(alpha, b, a); }
RUSHLIGHT_LOOP(mul, Floats a, Floats b) { return a * b; }
RUSHLIGHT_LOOP(div, Floats a, Floats b) { return a / b; }
RUSHLIGHT_LOOP(neg, Floats x) { return hn::Neg(x); }

RUSHLIGHT_LOOP(where, Floats condition, Floats a, Floats b) {
  return hn::IfThenElse(hn::Eq(condition, zeros()), b, a);
}
RUSHLIGHT_LOOP(masked_fill, Floats x, Floats mask, Floats value) { return where(mask, value, x); }

RUSHLIGHT_PREDICATE(eq, Floats a, Floats b) { return hn::Eq(a, b); }
RUSHLIGHT_PREDICATE(ne, Floats a, Floats b) { return not_equal(a, b); }
RUSHLIGHT_PREDICATE(lt, Floats a, Floats b) { return hn::Lt(a, b); }
RUSHLIGHT_PREDICATE(le, Floats a, Floats b) { return hn::Le(a, b); }
RUSHLIGHT_PREDICATE(gt, Floats a, Floats b) { return hn::Gt(a, b); }
RUSHLIGHT_PREDICATE(ge, Floats a, Floats b) { return hn::Ge(a, b); }
RUSHLIGHT_PREDICATE(isnan, Floats x) { return is_nan(x); }
RUSHLIGHT_PREDICATE(isinf, Floats x) { return hn::Eq(simd::abs(x), splat(kInfinity)); }
RUSHLIGHT_PREDICATE(isfinite, Floats x) { return hn::Lt(simd::abs(x), splat(kInfinity)); }
RUSHLIGHT_PREDICATE(signbit, Floats x) { return hn::Lt(simd::copysign(splat(1), x), zeros()); }
RUSHLIGHT_PREDICATE(isclose, Floats a, Floats b, Floats rtol, Floats atol, Floats equal_nan) {
  const Mask near = hn::And(isfinite(a - b), hn::Le(simd::abs(a - b), atol + rtol * simd::abs(b)));
  const Mask both_nan = hn::And(hn::And(is_nan(a), is_nan(b)), hn::Gt(equal_nan, zeros()));
  return hn::Or(hn::Or(hn::Eq(a, b), near), both_nan);
}

RUSHLIGHT_LOOP(abs, Floats x) { return simd::abs(x); }
RUSHLIGHT_LOOP(copysign, Floats x, Floats sign) { return simd::copysign(x, sign); }
RUSHLIGHT_LOOP(sign, Floats x) {
  return hn::IfThenElseZero(hn::Gt(abs(x), zeros()), copysign(splat(1), x));
}
RUSHLIGHT_LOOP(reciprocal, Floats x) { return splat(1) / x; }
RUSHLIGHT_LOOP(sqrt, Floats x) { return hn::Sqrt(x); }
RUSHLIGHT_LOOP(rsqrt, Floats x) { return splat(1) / hn::Sqrt(x); }
RUSHLIGHT_LOOP(square, Floats x) { return x * x; }
RUSHLIGHT_LOOP(cube, Floats x) { return x * x * x; }
RUSHLIGHT_LOOP(fourth_power, Floats x) { return square(square(x)); }
RUSHLIGHT_LOOP(inverse_square, Floats x) { return reciprocal(square(x)); }

// Highway's portable rounding loses the sign of zero, and its Round errs just below one half.
RUSHLIGHT_LOOP(floor, Floats x) { return hn::Or(hn::Floor(x), sign_bit(x)); }
RUSHLIGHT_LOOP(ceil, Floats x) { return hn::Neg(floor(hn::Neg(x))); }
RUSHLIGHT_LOOP(trunc, Floats x) { return hn::Or(hn::Floor(abs(x)), sign_bit(x)); }
RUSHLIGHT_LOOP(round, Floats x) {
  const Floats whole = splat(0x1p23F);
  return hn::IfThenElse(hn::Lt(abs(x), whole), hn::Or(abs(x) + whole - whole, sign_bit(x)), x);
}
RUSHLIGHT_LOOP(frac, Floats x) { return x - trunc(x); }

// The fused step is exact. A quotient that was rounded up to an integer leaves it negative.
RUSHLIGHT_LOOP(fmod, Floats a, Floats b) {
  const Floats quotient = hn::Floor(abs(a) / abs(b));
  const Floats rest = hn::NegMulAdd(quotient, abs(b), abs(a));
  const Floats result = rest + hn::IfThenElseZero(hn::Lt(rest, zeros()), abs(b));
  const Mask exact = hn::And(hn::Lt(quotient, splat(HWY_NATIVE_FMA ? 0x1p23F : 1)), isfinite(b));
  return patch_rare(exact, copysign(result, a), fmodf, a, b);
}
RUSHLIGHT_LOOP(remainder, Floats a, Floats b) {
  const Floats rest = fmod(a, b);
  return hn::IfThenElse(hn::Lt(hn::Xor(rest, sign_bit(b)), zeros()), rest + b, rest);
}
// Not floor(a / b), which disagrees with the remainder when the quotient rounds up.
RUSHLIGHT_LOOP(floor_divide, Floats a, Floats b) {
  const Floats rest = fmod(a, b);
  const Mask opposed = hn::Lt(hn::Xor(rest, sign_bit(b)), zeros());
  const Floats nearly = (a - rest) / b - hn::IfThenElseZero(opposed, splat(1));
  const Floats below = floor(nearly);
  const Floats whole = below + hn::IfThenElseZero(hn::Gt(nearly - below, splat(0.5F)), splat(1));
  return hn::IfThenElse(hn::Eq(b, zeros()), a / b, copysign(whole, hn::Xor(a, b)));
}
RUSHLIGHT_LOOP(trunc_divide, Floats a, Floats b) { return trunc(a / b); }

RUSHLIGHT_LOOP(maximum, Floats a, Floats b) { return simd::maximum(a, b); }
RUSHLIGHT_LOOP(minimum, Floats a, Floats b) { return simd::minimum(a, b); }
RUSHLIGHT_LOOP(fmax, Floats a, Floats b) { return hn::IfThenElse(is_nan(a), b, at_least(a, b)); }
RUSHLIGHT_LOOP(fmin, Floats a, Floats b) { return hn::IfThenElse(is_nan(a), b, at_most(a, b)); }
RUSHLIGHT_LOOP(clamp, Floats x, Floats low, Floats high) {
  // A mask of all ones is a NaN.
  const Floats undefined = hn::VecFromMask(hn::DFromV<Floats>(), hn::Or(is_nan(low), is_nan(high)));
  return hn::Or(at_most(at_least(x, low), high), undefined);
}
RUSHLIGHT_LOOP(nan_to_num, Floats x, Floats nan, Floats posinf, Floats neginf) {
  const Floats infinite = hn::IfThenElse(hn::Gt(x, zeros()), posinf, neginf);
  return hn::IfThenElse(is_nan(x), nan, hn::IfThenElse(isinf(x), infinite, x));
}

// Measured from the nearer end, so that weights of 0 and 1 are both exact.
RUSHLIGHT_LOOP(lerp, Floats start, Floats end, Floats weight) {
  const Mask early = hn::Lt(abs(weight), splat(0.5F));
  return hn::MulAdd(hn::IfThenElse(early, weight, weight - splat(1)), end - start,
                    hn::IfThenElse(early, start, end));
}
RUSHLIGHT_LOOP(addcmul, Floats x, Floats a, Floats b, Floats value) {
  return hn::MulAdd(value * a, b, x);
}
RUSHLIGHT_LOOP(addcdiv, Floats x, Floats a, Floats b, Floats value) { return x + value * a / b; }

}  // namespace rushlight::kernels
HWY_AFTER_NAMESPACE();
