#include "kernels/pointwise64.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pointwise64.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> kTag;
constexpr hn::ScalableTag<int64_t> kIntTag;
constexpr hn::ScalableTag<uint64_t> kBitsTag;
using Doubles = hn::Vec<decltype(kTag)>;
using Longs = hn::Vec<decltype(kIntTag)>;
using Bits = hn::Vec<decltype(kBitsTag)>;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kTag));

// Adding it to a double below 2^51 rounds that to an integer, which lands in the low bits.
constexpr double kRounder = 0x1.8p52;
constexpr double kLn2Rest = 2.3190468138462996e-17;

HWY_INLINE Doubles splat(double x) { return hn::Set(kTag, x); }
HWY_INLINE Bits bits_of(Doubles x) { return hn::BitCast(kBitsTag, x); }
HWY_INLINE Doubles from_bits(Bits bits) { return hn::BitCast(kTag, bits); }
HWY_INLINE Doubles magnitude(Doubles x) { return hn::AndNot(splat(-0.0), x); }
HWY_INLINE Doubles sign_bit(Doubles x) { return hn::And(splat(-0.0), x); }

template <auto kFunction, class T, class... Inputs>
HWY_INLINE void map(T* out, int64_t n, const Inputs*... in) {
  const hn::ScalableTag<T> tag;
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes)
    hn::StoreU(kFunction(hn::LoadU(tag, in + i)...), tag, out + i);
  for (; i < n; ++i) out[i] = hn::GetLane(kFunction(hn::Set(tag, in[i])...));
}

// The `usual` functions give NaN outside the range that they handle. The C library takes those
// lanes, and everything on the portable target, which has no fused multiply-add.
HWY_INLINE Doubles within(Doubles x, double limit, Doubles result) {
  return hn::IfThenElse(hn::Le(magnitude(x), splat(limit)), result,
                        splat(std::numeric_limits<double>::quiet_NaN()));
}

template <auto kExact, class... Inputs>
HWY_NOINLINE Doubles replace_nans(Doubles result, Inputs... x) {
  std::array<double, kLanes> lanes;
  hn::StoreU(result, kTag, lanes.data());
  for (size_t i = 0; i < kLanes; ++i) {
    if (std::isnan(lanes[i])) lanes[i] = kExact(hn::ExtractLane(x, i)...);
  }
  return hn::LoadU(kTag, lanes.data());
}

template <auto kUsual, auto kExact, class... Inputs>
HWY_INLINE Doubles usual_or_exact(Inputs... x) {
  if (kLanes == 1) return splat(kExact(hn::GetLane(x)...));
  const Doubles result = kUsual(x...);
  return hn::AllTrue(kTag, hn::Eq(result, result)) ? result : replace_nans<kExact>(result, x...);
}

template <Doubles (*kUsual)(Doubles), double (*kExact)(double)>
HWY_INLINE Doubles completed(Doubles x) {
  return usual_or_exact<kUsual, kExact>(x);
}

constexpr double inverse_factorial(int n) { return n < 2 ? 1 : inverse_factorial(n - 1) / n; }
constexpr double inverse(int n) { return 1.0 / n; }

// c(kFirst) + c(kFirst + 2) x + ... up to c(kLast).
template <double (*kCoefficient)(int), int kFirst, int kLast>
HWY_INLINE Doubles series(Doubles x) {
  constexpr double kLowest = kCoefficient(kFirst);
  if constexpr (kFirst == kLast) {
    return splat(kLowest);
  } else {
    return hn::MulAdd(series<kCoefficient, kFirst + 2, kLast>(x), x, splat(kLowest));
  }
}

// exp(x) = scale (1 + excess)
struct ExpParts {
  Doubles scale;
  Doubles excess;
};

// (exp(r) - 1 - r) / r^2
HWY_INLINE Doubles exp_curve(Doubles r) {
  return hn::MulAdd(series<inverse_factorial, 3, 13>(r * r), r,
                    series<inverse_factorial, 2, 12>(r * r));
}

HWY_INLINE Doubles power_of_two(Doubles rounded) {
  return from_bits(hn::ShiftLeft<52>(bits_of(rounded)) + bits_of(splat(1)));
}

HWY_INLINE ExpParts split_exp(Doubles x) {
  const Doubles rounded = hn::MulAdd(x, splat(std::numbers::log2e), splat(kRounder));
  const Doubles n = rounded - splat(kRounder);
  const Doubles r =
      hn::NegMulAdd(n, splat(kLn2Rest), hn::NegMulAdd(n, splat(std::numbers::ln2), x));
  return {power_of_two(rounded), hn::MulAdd(exp_curve(r), r * r, r)};
}

HWY_INLINE Doubles usual_exp(Doubles x) {
  const ExpParts parts = split_exp(x);
  return within(x, 708, hn::MulAdd(parts.excess, parts.scale, parts.scale));
}

HWY_INLINE Doubles usual_expm1(Doubles x) {
  const ExpParts parts = split_exp(x);
  return within(x, 708,
                hn::Or(hn::MulAdd(parts.excess, parts.scale, parts.scale - splat(1)), sign_bit(x)));
}

HWY_INLINE Doubles usual_tanh(Doubles x) {
  const Doubles grown = usual_expm1(magnitude(x + x));
  return hn::Or(grown / (grown + splat(2)), sign_bit(x));
}

HWY_INLINE Doubles usual_sigmoid(Doubles x) {
  return splat(1) / (splat(1) + usual_exp(hn::Neg(x)));
}
double exact_sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

// x = 2^e (1 + f), and log(1 + f) = 2 atanh(s) with s = f / (2 + f), so that 2 s = f - s f.
struct LogParts {
  Doubles e;
  Doubles f;
  Doubles s;
};

// Zero, denormals, negatives, infinity and NaN all have an exponent beyond this.
constexpr double kLargestExponent = 1021;

HWY_INLINE LogParts split_log(Doubles x) {
  const Bits biased =
      hn::ShiftRight<52>(bits_of(x) + bits_of(splat(1)) - bits_of(splat(std::numbers::sqrt2 / 2)));
  const Doubles e = from_bits(biased + bits_of(splat(kRounder))) - splat(kRounder + 1023);
  const Doubles f =
      from_bits(bits_of(x) + bits_of(splat(1)) - hn::ShiftLeft<52>(biased)) - splat(1);
  return {e, f, f / (f + splat(2))};
}

HWY_INLINE Doubles usual_log(Doubles x) {
  const auto [e, f, s] = split_log(x);
  const Doubles shortfall = hn::NegMulAdd((s + s) * s, series<inverse, 3, 21>(s * s), f);
  const Doubles rest = hn::MulAdd(e, splat(kLn2Rest), hn::NegMulAdd(s, shortfall, f));
  return within(e, kLargestExponent, hn::MulAdd(e, splat(std::numbers::ln2), rest));
}

// high + low, for twice the precision.
struct Pair {
  Doubles high;
  Doubles low;
};

// Exact if `a` is zero or the larger.
HWY_INLINE Pair sum_of(Doubles a, Doubles b) {
  const Doubles sum = a + b;
  return {sum, a - sum + b};
}

HWY_INLINE Pair product_of(Doubles a, Doubles b) {
  const Doubles product = a * b;
  return {product, hn::MulSub(a, b, product)};
}

// Its error is about 2e-18.
HWY_INLINE Pair precise_log(const LogParts& parts) {
  const auto [e, f, s] = parts;
  const Doubles twice = s + s;
  // What the division lost of 2 s, times the slope of atanh.
  const Doubles lost = hn::NegMulAdd(s, f, f - twice) * (splat(1) - s);
  const Doubles slope = hn::MulAdd(s, s, splat(1));
  const Doubles tail = hn::MulAdd(twice * (s * s), series<inverse, 3, 23>(s * s), lost * slope);
  const Pair whole = product_of(e, splat(std::numbers::ln2));
  const Pair head = sum_of(whole.high, twice);
  return sum_of(head.high, tail + (head.low + hn::MulAdd(e, splat(kLn2Rest), whole.low)));
}

// Within an ulp, and exact where the result is a double, as 10^2 is.
HWY_INLINE Doubles usual_pow(Doubles x, Doubles y) {
  constexpr double kLargestPower = 8;
  const LogParts parts = split_log(x);
  const Pair logarithm = precise_log(parts);
  const Pair power = product_of(logarithm.high, y);
  const Doubles rounded = hn::MulAdd(power.high, splat(std::numbers::log2e), splat(kRounder));
  const Doubles n = rounded - splat(kRounder);
  const Doubles r = hn::NegMulAdd(n, splat(std::numbers::ln2), power.high);
  const Doubles low = hn::NegMulAdd(n, splat(kLn2Rest), hn::MulAdd(logarithm.low, y, power.low));
  const Pair line = sum_of(splat(1), r);
  const Doubles bend = exp_curve(r) * (r * r);
  const Doubles rest = bend + hn::MulAdd(low, line.high + bend, line.low);
  const Doubles result = (line.high + rest) * power_of_two(rounded);
  // The exponent magnifies the logarithm's error, which grows with s.
  const Doubles risk = y * hn::MulAdd(magnitude(parts.s), splat(5), splat(0.01));
  return within(parts.e, kLargestExponent,
                within(risk, kLargestPower, within(power.high, 707, result)));
}

double exact_pow(double x, double y) { return std::pow(x, y); }
HWY_INLINE Doubles raised(Doubles x, Doubles y) {
  return usual_or_exact<usual_pow, exact_pow>(x, y);
}

HWY_INLINE Doubles usual_log1p(Doubles x) {
  const Doubles sum = x + splat(1);
  return hn::Or(usual_log(sum) + (x - (sum - splat(1))) / sum, sign_bit(x));
}

// The sine of x >= 0 plus some quarter turns.
template <int kQuarterTurns>
HWY_INLINE Doubles shifted_sine(Doubles x) {
  const Doubles rounded = hn::MulAdd(x, splat(2 * std::numbers::inv_pi), splat(kRounder));
  const Doubles n = rounded - splat(kRounder);
  Doubles r = hn::NegMulAdd(n, splat(std::numbers::pi / 2), x);
  r = hn::NegMulAdd(n, splat(6.123233995736766e-17), r);
  r = hn::NegMulAdd(n, splat(-1.4973849048591698e-33), r);
  const Doubles t = hn::Neg(r * r);
  const Doubles sine = hn::MulAdd(series<inverse_factorial, 3, 17>(t), t * r, r);
  const Bits turns = bits_of(rounded) + hn::Set(kBitsTag, kQuarterTurns);
  const auto odd = hn::RebindMask(kTag, hn::TestBit(turns, hn::Set(kBitsTag, 1)));
  const Doubles value = hn::IfThenElse(odd, series<inverse_factorial, 0, 16>(t), sine);
  return within(x, 1e8, hn::Xor(value, sign_bit(from_bits(hn::ShiftLeft<62>(turns)))));
}

HWY_INLINE Doubles usual_sin(Doubles x) {
  return hn::Xor(shifted_sine<0>(magnitude(x)), sign_bit(x));
}
HWY_INLINE Doubles usual_cos(Doubles x) { return shifted_sine<1>(magnitude(x)); }

// For a >= 0. (1 + 2a) exp(a^2) erfc(a) is smooth in t = (a - 4) / (a + 4): this is its Chebyshev
// fit up to a = 27, highest power first.
HWY_INLINE Doubles upper_tail(Doubles a) {
  constexpr std::array kFit = {
      -1.9456064972434173e-09, -1.4078643475972477e-08, -7.837865916306315e-09,
      1.1624772096494892e-07,  6.351906535547641e-08,   -8.359072083251654e-07,
      3.0027247744395825e-07,  5.7181323323262435e-06,  -1.1224076731817858e-05,
      -2.4403149482077205e-05, 0.00015062197006674788,  -0.0001992555488219761,
      -0.000757773277416026,   0.005031969769427061,    -0.016197734068137334,
      0.03716751556039361,     -0.06633036581080073,    0.09373283499695562,
      -0.10103906603638212,    0.06809705425473195,     0.015379652102621225,
      -0.13962111684056283,    1.2329951186255526};
  const Doubles t = (a - splat(4)) / (a + splat(4));
  Doubles fit = splat(0);
#pragma GCC unroll 23
  for (const double coefficient : kFit) fit = hn::MulAdd(fit, t, splat(coefficient));
  const Doubles scaled = fit / hn::MulAdd(a, splat(2), splat(1));
  // The exponential would magnify the rounding of the square.
  const Doubles square = a * a;
  return hn::NegMulAdd(scaled, hn::MulSub(a, a, square), scaled) * usual_exp(hn::Neg(square));
}

// Beyond this, erf rounds to 1.
constexpr double kErfReach = 6;

// Unlike Min, it keeps NaN.
HWY_INLINE Doubles capped(Doubles x, double limit) {
  return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x);
}

HWY_INLINE Doubles usual_erfc(Doubles x) {
  const Doubles tail = upper_tail(magnitude(capped(hn::Neg(x), kErfReach)));
  return hn::IfThenElse(hn::Le(x, splat(0)), splat(2) - tail, tail);
}

constexpr double erf_coefficient(int n) {
  return 2 * std::numbers::inv_sqrtpi * inverse_factorial(n / 2) / n;
}

HWY_INLINE Doubles usual_erf(Doubles x) {
  const Doubles a = capped(magnitude(x), kErfReach);
  const Doubles near = a * series<erf_coefficient, 1, 25>(hn::Neg(a * a));
  return hn::Or(hn::IfThenElse(hn::Lt(a, splat(0.5)), near, splat(1) - upper_tail(a)), sign_bit(x));
}

HWY_INLINE Doubles usual_gelu(Doubles x) {
  return x * (usual_erfc(x * splat(-std::numbers::sqrt2 / 2)) * splat(0.5));
}
double exact_gelu(double x) { return x * (std::erfc(x * (-std::numbers::sqrt2 / 2)) / 2); }

HWY_INLINE Doubles root(Doubles x) { return hn::Sqrt(x); }
HWY_INLINE Doubles below(Doubles x) { return hn::Floor(x); }
HWY_INLINE Doubles above(Doubles x) { return hn::Ceil(x); }
HWY_INLINE Doubles inward(Doubles x) { return hn::Trunc(x); }
HWY_INLINE Doubles nearest(Doubles x) { return hn::Round(x); }
HWY_INLINE Doubles rectified(Doubles x) { return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x); }

// NaN if either is.
template <class V>
HWY_INLINE V larger(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::Not(hn::Eq(b, b))), b, a);
}

template <class V>
HWY_INLINE V smaller(V a, V b) {
  return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::Not(hn::Eq(b, b))), b, a);
}

template <class V>
HWY_INLINE V between(V x, V low, V high) {
  return smaller(larger(x, low), high);
}

HWY_INLINE Longs distance_from_zero(Longs x) { return larger(x, hn::Zero(kIntTag) - x); }

// A negative count, like one beyond the width, shifts every bit out.
HWY_INLINE auto keeps_bits(Longs count) {
  return hn::Eq(hn::AndNot(hn::Set(kIntTag, 63), count), hn::Zero(kIntTag));
}

HWY_INLINE Longs shifted_left(Longs x, Longs count) {
  return hn::IfThenElseZero(keeps_bits(count), x << hn::And(count, hn::Set(kIntTag, 63)));
}

HWY_INLINE Longs shifted_right(Longs x, Longs count) {
  return x >> hn::IfThenElse(keeps_bits(count), count, hn::Set(kIntTag, 63));
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE

// The last of this file's compilations also defines the functions that choose among the targets.
#undef RUSHLIGHT_CHOOSER
#if HWY_ONCE
#define RUSHLIGHT_CHOOSER(space, T, name)                   \
  void space::name(T* out, const T* const* in, int64_t n) { \
    RUSHLIGHT_DISPATCH(space##_##name)(out, in, n);         \
  }
#else
#define RUSHLIGHT_CHOOSER(space, T, name)
#endif

#define RUSHLIGHT_LOOP64(space, T, name, function, ...)               \
  namespace HWY_NAMESPACE {                                           \
  static void space##_##name(T* out, const T* const* in, int64_t n) { \
    map<function>(out, n, __VA_ARGS__);                               \
  }                                                                   \
  }                                                                   \
  RUSHLIGHT_CHOOSER(space, T, name)

namespace rushlight::kernels {

RUSHLIGHT_LOOP64(float64, double, exp, (completed<usual_exp, std::exp>), in[0])
RUSHLIGHT_LOOP64(float64, double, expm1, (completed<usual_expm1, std::expm1>), in[0])
RUSHLIGHT_LOOP64(float64, double, log, (completed<usual_log, std::log>), in[0])
RUSHLIGHT_LOOP64(float64, double, log1p, (completed<usual_log1p, std::log1p>), in[0])
RUSHLIGHT_LOOP64(float64, double, tanh, (completed<usual_tanh, std::tanh>), in[0])
RUSHLIGHT_LOOP64(float64, double, sigmoid, (completed<usual_sigmoid, exact_sigmoid>), in[0])
RUSHLIGHT_LOOP64(float64, double, sin, (completed<usual_sin, std::sin>), in[0])
RUSHLIGHT_LOOP64(float64, double, cos, (completed<usual_cos, std::cos>), in[0])
RUSHLIGHT_LOOP64(float64, double, erf, (completed<usual_erf, std::erf>), in[0])
RUSHLIGHT_LOOP64(float64, double, erfc, (completed<usual_erfc, std::erfc>), in[0])
RUSHLIGHT_LOOP64(float64, double, gelu, (completed<usual_gelu, exact_gelu>), in[0])
RUSHLIGHT_LOOP64(float64, double, floor, (completed<below, std::floor>), in[0])
RUSHLIGHT_LOOP64(float64, double, ceil, (completed<above, std::ceil>), in[0])
RUSHLIGHT_LOOP64(float64, double, trunc, (completed<inward, std::trunc>), in[0])
RUSHLIGHT_LOOP64(float64, double, round, (completed<nearest, std::rint>), in[0])
RUSHLIGHT_LOOP64(float64, double, pow, raised, in[0], in[1])
RUSHLIGHT_LOOP64(float64, double, sqrt, root, in[0])
RUSHLIGHT_LOOP64(float64, double, relu, rectified, in[0])
RUSHLIGHT_LOOP64(float64, double, maximum, larger<Doubles>, in[0], in[1])
RUSHLIGHT_LOOP64(float64, double, minimum, smaller<Doubles>, in[0], in[1])
RUSHLIGHT_LOOP64(float64, double, clamp, between<Doubles>, in[0], in[1], in[2])
RUSHLIGHT_LOOP64(int64, int64_t, maximum, larger<Longs>, in[0], in[1])
RUSHLIGHT_LOOP64(int64, int64_t, minimum, smaller<Longs>, in[0], in[1])
RUSHLIGHT_LOOP64(int64, int64_t, clamp, between<Longs>, in[0], in[1], in[2])
RUSHLIGHT_LOOP64(int64, int64_t, abs, distance_from_zero, in[0])
RUSHLIGHT_LOOP64(int64, int64_t, left_shift, shifted_left, in[0], in[1])
RUSHLIGHT_LOOP64(int64, int64_t, right_shift, shifted_right, in[0], in[1])

}  // namespace rushlight::kernels
HWY_AFTER_NAMESPACE();
