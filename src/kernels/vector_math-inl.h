// Elementary functions on float32 vectors, and loads and stores for the tail of an array.
//
// Include it after <hwy/highway.h>, in a file that foreach_target.h compiles once per target.
// Each function is right on its whole domain to a few ulp, and a lane's bits never depend on the
// other lanes: where a branch skips the handling of rare values, both sides compute ordinary ones
// alike. The polynomials are weighted minimax fits, rounded one coefficient at a time.
#if defined(RUSHLIGHT_VECTOR_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_VECTOR_MATH_INL_H
#undef RUSHLIGHT_VECTOR_MATH_INL_H
#else
#define RUSHLIGHT_VECTOR_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE::simd {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;
using Mask = hn::Mask<FloatTag>;

// None of our targets has vectors of run-time length.
inline constexpr int64_t kLanes = static_cast<int64_t>(hn::MaxLanes(FloatTag()));
inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

HWY_INLINE Floats splat(float x) { return hn::Set(FloatTag(), x); }
HWY_INLINE Ints splat_int(int32_t x) { return hn::Set(IntTag(), x); }
HWY_INLINE Floats zeros() { return hn::Zero(FloatTag()); }
HWY_INLINE Ints bits_of(Floats x) { return hn::BitCast(IntTag(), x); }
HWY_INLINE Floats from_bits(Ints bits) { return hn::BitCast(FloatTag(), bits); }
HWY_INLINE bool all(Mask mask) { return hn::AllTrue(FloatTag(), mask); }
HWY_INLINE Floats load(const float* in) { return hn::LoadU(FloatTag(), in); }
HWY_INLINE void store(float* out, Floats x) { hn::StoreU(x, FloatTag(), out); }

// The first `count` lanes, for a count from 0 to kLanes.
HWY_INLINE Mask first_lanes(int64_t count) {
  return hn::FirstN(FloatTag(), static_cast<size_t>(count));
}

// Reads only in[0, count), for a count from 0 to kLanes. The other lanes are zero.
HWY_INLINE Floats load_partial(const float* in, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::MaskedLoad(first_lanes(count), FloatTag(), in);
#else
  float lanes[kLanes] = {};
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i < count) lanes[i] = in[i];
  }
  return load(lanes);
#endif
}

// The same, with `fill` in the other lanes.
HWY_INLINE Floats load_partial(const float* in, int64_t count, float fill) {
  return hn::IfThenElse(first_lanes(count), load_partial(in, count), splat(fill));
}

// Touches only out[0, count), for a count from 0 to kLanes.
HWY_INLINE void store_partial(float* out, Floats x, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  hn::BlendedStore(x, first_lanes(count), FloatTag(), out);
#else
  float lanes[kLanes];
  store(lanes, x);
  for (int64_t i = 0; i < kLanes; ++i) {
    if (i < count) out[i] = lanes[i];
  }
#endif
}

// Highway's portable Abs keeps the sign of -0, and its Ne is false for NaN on x86.
HWY_INLINE Floats abs(Floats x) { return hn::AndNot(splat(-0.0F), x); }
HWY_INLINE Floats sign_bit(Floats x) { return hn::And(splat(-0.0F), x); }
HWY_INLINE Mask not_equal(Floats a, Floats b) { return hn::Not(hn::Eq(a, b)); }
HWY_INLINE Mask is_nan(Floats x) { return not_equal(x, x); }

HWY_INLINE Floats copysign(Floats x, Floats sign) { return hn::Or(abs(x), sign_bit(sign)); }

// Bounds that let a NaN in `x` through. Highway's Min and Max treat NaN differently by target.
HWY_INLINE Floats at_least(Floats x, Floats low) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Max(low, x);
#else
  return hn::IfThenElse(hn::Gt(low, x), low, x);
#endif
}

HWY_INLINE Floats at_most(Floats x, Floats high) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  return hn::Min(high, x);
#else
  return hn::IfThenElse(hn::Lt(high, x), high, x);
#endif
}

// NaN if either is.
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(is_nan(b), b, at_least(a, b));
}
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(is_nan(b), b, at_most(a, b));
}

// c0 + c1 x + c2 x^2 + ...
template <class... Higher>
HWY_INLINE Floats polynomial(Floats x, float lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(lowest);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(lowest));
  }
}

template <class Function, class... Vectors>
HWY_NOINLINE Floats each_lane(Function function, Vectors... x) {
  float lanes[kLanes];
  for (size_t i = 0; i < kLanes; ++i) lanes[i] = function(hn::ExtractLane(x, i)...);
  return load(lanes);
}

// `result` where it is valid, and in the other lanes what a scalar function makes of `x`.
template <class Function, class... Vectors>
HWY_INLINE Floats patch_rare(Mask valid, Floats result, Function function, Vectors... x) {
  if (HWY_LIKELY(all(valid))) return result;
  return hn::IfThenElse(valid, result, each_lane(function, x...));
}

namespace detail {

// Adding it to a float below 2^22 rounds that to an integer, which lands in the low bits.
inline constexpr float kRounder = 12582912.0F;
// log(2) in two parts. The first has so few bits that its product with an exponent is exact.
inline constexpr float kLn2High = 0.693359375F;
inline constexpr float kLn2Low = -2.12194440e-4F;

// exp(x) = 2^n (1 + excess), where `rounded` is n + kRounder.
struct ExpParts {
  Floats rounded;
  Floats excess;
};

HWY_INLINE ExpParts split_exp(Floats x) {
  const Floats rounded = hn::MulAdd(x, splat(1.44269504F), splat(kRounder));
  const Floats n = rounded - splat(kRounder);
  const Floats r = hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
  const Floats curve =
      polynomial(r, 0.49999997F, 0.166665465F, 0.0416674353F, 0.00836625881F, 0.00138706458F);
  return {rounded, hn::MulAdd(curve, r * r, r)};
}

// 2^n for n from -126 to 127, given in the low bits.
HWY_INLINE Floats power_of_two(Ints n) {
  return from_bits(hn::ShiftLeft<23>(n) + bits_of(splat(1.0F)));
}

// For x from -87 to 88, or NaN.
HWY_INLINE Floats exp_in_range(Floats x) {
  const ExpParts parts = split_exp(x);
  const Floats scale = power_of_two(bits_of(parts.rounded));
  return (parts.excess + splat(1.0F)) * scale;
}

HWY_INLINE Floats expm1_in_range(Floats x) {
  const ExpParts parts = split_exp(x);
  const Floats scale = power_of_two(bits_of(parts.rounded));
  return hn::MulAdd(parts.excess, scale, scale - splat(1.0F));
}

// For x from -126 to 127, or NaN.
HWY_INLINE Floats exp2_in_range(Floats x) {
  const Floats rounded = x + splat(kRounder);
  const Floats r = x - (rounded - splat(kRounder));
  return polynomial(r, 1.0F, 0.693147004F, 0.240222469F, 0.0555071123F, 0.00967129413F,
                    0.0013269406F) *
         power_of_two(bits_of(rounded));
}

// x = 2^exponent m with m near 1, and `fraction` is log(m).
struct LogParts {
  Floats exponent;
  Floats fraction;
};

HWY_INLINE LogParts split_normal_log(Floats x) {
  const Ints exponent = hn::ShiftRight<23>(bits_of(x) - bits_of(splat(0.707106781F)));
  const Floats f = from_bits(bits_of(x) - hn::ShiftLeft<23>(exponent)) - splat(1.0F);
  const Floats square = f * f;
  const Floats even =
      polynomial(square, -0.499999911F, -0.250017852F, -0.165700272F, -0.143099159F);
  const Floats odd = polynomial(square, 0.333339483F, 0.199621558F, 0.149167836F, 0.0874053612F);
  return {hn::ConvertTo(FloatTag(), exponent), hn::MulAdd(hn::MulAdd(odd, f, even), square, f)};
}

// Zero, negatives, infinity and NaN have their result in `fraction`.
HWY_INLINE LogParts split_log(Floats x) {
  const Mask normal = hn::Ge(x, splat(std::numeric_limits<float>::min()));
  const Mask bounded = hn::Lt(x, splat(kInfinity));
  if (HWY_LIKELY(all(hn::And(normal, bounded)))) return split_normal_log(x);
  const LogParts parts = split_normal_log(hn::IfThenElse(normal, x, x * splat(0x1p23F)));
  Floats edge = hn::IfThenElse(hn::Eq(x, zeros()), splat(-kInfinity), x);
  edge = hn::IfThenElse(hn::Lt(x, zeros()), splat(kNan), edge);
  return {parts.exponent - hn::IfThenZeroElse(normal, splat(23.0F)),
          hn::IfThenElse(hn::And(hn::Gt(x, zeros()), bounded), parts.fraction, edge)};
}

// Three floats of pi/2 reduce an angle accurately up to here, given fused multiply-adds.
inline constexpr float kLargestReducedAngle = HWY_NATIVE_FMA ? 100000.0F : 0.75F;

// The sine and cosine of what remains of an angle after a whole number of quarter turns.
struct Angle {
  Ints quarter_turns;
  Floats sine;
  Floats cosine;
};

HWY_INLINE Angle reduce_angle(Floats x) {
  const Floats rounded = hn::MulAdd(x, splat(0.636619772F), splat(kRounder));
  const Floats n = rounded - splat(kRounder);
  Floats r = hn::NegMulAdd(n, splat(1.57079637F), x);
  r = hn::NegMulAdd(n, splat(-4.37113883e-08F), r);
  r = hn::NegMulAdd(n, splat(-1.71512451e-15F), r);
  const Floats square = r * r;
  const Floats bend = polynomial(square, -0.166666538F, 0.00833209511F, -0.0001950554F);
  return {bits_of(rounded), hn::MulAdd(bend, square * r, r),
          polynomial(square, 1.0F, -0.5F, 0.0416666418F, -0.00138871302F, 2.44120802e-05F)};
}

HWY_INLINE Mask is_odd(Ints n) { return hn::RebindMask(FloatTag(), hn::TestBit(n, splat_int(1))); }

HWY_INLINE Floats sine_after(const Angle& angle, Ints quarter_turns) {
  const Floats value = hn::IfThenElse(is_odd(quarter_turns), angle.cosine, angle.sine);
  return hn::Xor(value, sign_bit(from_bits(hn::ShiftLeft<30>(quarter_turns))));
}

HWY_INLINE Floats unless_huge(Floats x, Floats result, float (*exact)(float)) {
  return patch_rare(hn::Le(abs(x), splat(kLargestReducedAngle)), result, exact, x);
}

}  // namespace detail

HWY_INLINE Floats exp(Floats x) {
  if (HWY_LIKELY(all(hn::Le(abs(x), splat(87.0F))))) return detail::exp_in_range(x);
  // Lanes that vanish stay out of the arithmetic, as underflow is slow on some processors.
  const Mask vanishes = hn::Lt(x, splat(-104.0F));
  const detail::ExpParts parts =
      detail::split_exp(hn::IfThenZeroElse(vanishes, at_most(x, splat(89.0F))));
  const Ints n = bits_of(parts.rounded) - bits_of(splat(detail::kRounder));
  const Ints half = hn::ShiftRight<1>(n);
  const Floats scaled = (parts.excess + splat(1.0F)) * detail::power_of_two(half);
  return hn::IfThenZeroElse(vanishes, scaled * detail::power_of_two(n - half));
}

// exp for x <= 0 or NaN, without a branch, as softmax needs it. Results below 1.7e-38 become 0.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  const Floats low = splat(-87.0F);
  return hn::IfThenZeroElse(hn::Lt(x, low), detail::exp_in_range(at_least(x, low)));
}

HWY_INLINE Floats expm1(Floats x) {
  // The result has the sign of x, also for -0.
  const Floats result = hn::Or(detail::expm1_in_range(at_least(x, splat(-20.0F))), sign_bit(x));
  const Mask moderate = hn::Le(x, splat(87.0F));
  if (HWY_LIKELY(all(moderate))) return result;
  return hn::IfThenElse(moderate, result, exp(x));
}

HWY_INLINE Floats log(Floats x) {
  const detail::LogParts parts = detail::split_log(x);
  return hn::MulAdd(parts.exponent, splat(detail::kLn2High),
                    hn::MulAdd(parts.exponent, splat(detail::kLn2Low), parts.fraction));
}

HWY_INLINE Floats log2(Floats x) {
  const detail::LogParts parts = detail::split_log(x);
  return hn::MulAdd(parts.fraction, splat(1.44269504F), parts.exponent);
}

HWY_INLINE Floats log1p(Floats x) {
  const Floats sum = x + splat(1.0F);
  // What rounding took from the sum, to first order. It is NaN where the sum is 0 or infinite.
  const Floats lost = (x - (sum - splat(1.0F))) / sum;
  const Floats result = log(sum) + hn::IfThenZeroElse(is_nan(lost), lost);
  return hn::Or(result, sign_bit(x));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats bounded = at_most(abs(x), splat(10.0F));
  const Floats grown = detail::expm1_in_range(bounded + bounded);
  return hn::Or(grown / (grown + splat(2.0F)), sign_bit(x));
}

HWY_INLINE Floats sigmoid(Floats x) { return splat(1.0F) / (splat(1.0F) + exp(hn::Neg(x))); }

HWY_INLINE Floats erf(Floats x) {
  const Floats a = at_most(abs(x), splat(4.0F));
  const Floats near = hn::MulAdd(polynomial(a * a, 0.128379121F, -0.37612325F, 0.112801753F,
                                            -0.0267112274F, 0.00491748378F, -0.000563121634F),
                                 a, a);
  const Floats log2_of_erfc = polynomial(a - splat(1.0F), -2.66841674F, -3.80721498F, -1.2165029F,
                                         -0.0592265725F, 0.0130583653F, -0.00167140074F);
  const Floats far = splat(1.0F) - detail::exp2_in_range(log2_of_erfc);
  return hn::Or(hn::IfThenElse(hn::Lt(a, splat(1.0F)), near, far), sign_bit(x));
}

// The standard normal distribution function. Its absolute error is about 1e-7; the relative error
// grows in the lower tail, though far more slowly than that of (1 + erf) / 2.
HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats limit = splat(9.0F);
  const Floats log2_of_tail = polynomial(at_most(abs(x), limit), -1.0F, -1.1511097F, -0.459158063F,
                                         -0.0526754744F, 0.00735282479F, -0.000376086944F,
                                         -8.17484615e-05F, 1.65767178e-05F, -8.84996666e-07F);
  const Floats tail =
      hn::IfThenZeroElse(hn::Gt(abs(x), limit), detail::exp2_in_range(log2_of_tail));
  return hn::IfThenElse(hn::Lt(x, zeros()), tail, splat(1.0F) - tail);
}

HWY_INLINE Floats sin(Floats x) {
  const detail::Angle angle = detail::reduce_angle(abs(x));
  const Floats result = hn::Xor(detail::sine_after(angle, angle.quarter_turns), sign_bit(x));
  return detail::unless_huge(x, result, sinf);
}

HWY_INLINE Floats cos(Floats x) {
  const detail::Angle angle = detail::reduce_angle(x);
  const Floats result = detail::sine_after(angle, angle.quarter_turns + splat_int(1));
  return detail::unless_huge(x, result, cosf);
}

HWY_INLINE Floats tan(Floats x) {
  const detail::Angle angle = detail::reduce_angle(abs(x));
  const Mask odd = detail::is_odd(angle.quarter_turns);
  const Floats result = hn::IfThenElse(odd, hn::Neg(angle.cosine), angle.sine) /
                        hn::IfThenElse(odd, angle.sine, angle.cosine);
  return detail::unless_huge(x, hn::Xor(result, sign_bit(x)), tanf);
}

}  // namespace rushlight::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
