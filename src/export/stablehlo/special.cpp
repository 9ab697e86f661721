// Lowerings of the special functions. Those that XLA lacks are computed in float64.
#include <cmath>

#include "export/stablehlo/lowering.h"

namespace rushlight::stablehlo {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;
using A = Array;

A wide(A x) { return cast(x, DType::Float64); }
A erfc(A x) { return unary("chlo.erfc", x); }
A lgamma(A x) { return unary("chlo.lgamma", x); }

// The polynomial whose term k is the one before it times ratio(k) x. The first is 1.
A series(A x, int terms, FunctionRef<double(double)> ratio) {
  std::vector<double> coefficients{1};
  for (int k = 1; k < terms; ++k) coefficients.push_back(coefficients.back() * ratio(k));
  return polynomial(x, coefficients);
}

// The integral of exp(-t^2) f(x, t) over t > 0, by the trapezoid rule. The nodes lie along a new
// last dimension.
A gaussian_integral(A x, FunctionRef<A(A, A)> f) {
  constexpr double kStep = 0.25;
  const A t = x.builder().iota(27, 0, DType::Float64) * kStep;
  const A values = f(unsqueeze(x, -1), t);
  const A weights = exp(-t * t) * where(t == 0, like(t, kStep / 2), kStep);
  return reshape(sum(values * cast(weights, values.element()), -1), x.sizes());
}

// A Bessel function's power series, J's for a sign of -1 and I's for 1.
A first_kind_by_series(A x, int order, double sign, int terms) {
  const A total = series(x * x, terms, [&](double k) { return sign / (4 * k * (k + order)); });
  return order == 0 ? total : total * x / 2;
}

// The same terms, each times log(x / 2) less a mean of digammas, as Y and K have them.
A second_kind_by_series(A x, int order, double sign) {
  constexpr int kTerms = 15;
  std::vector<double> coefficients;
  double term = 1;
  double weight = std::numbers::egamma - order / 2.0;
  for (int k = 1; k <= kTerms; ++k) {
    coefficients.push_back(term * weight);
    term *= sign / (4 * k * (k + order));
    weight -= 0.5 / k + 0.5 / (k + order);
  }
  const A rest = polynomial(x * x, coefficients);
  return log(x / 2) * first_kind_by_series(x, order, sign, kTerms) +
         (order == 0 ? rest : rest * x / 2);
}

// K(x) exp(x) sqrt(x / 2) for a rate of 1 / 2x. An imaginary rate gives Hankel's function.
A hankel_integral(A rate, int order) {
  return gaussian_integral(rate, [&](A each, A t) {
    const A square = cast(t * t, each.element());
    const A root = sqrt(1 + square * each);
    return order == 0 ? 1 / root : 2 * square * root;
  });
}

template <int kOrder, bool kScaled>
A bessel_i(A given) {
  const A x = abs(wide(given));
  const A small = first_kind_by_series(x, kOrder, 1, 42);
  const A large =
      series(1 / x, 30,
             [](double k) { return ((2 * k - 1) * (2 * k - 1) - 4 * kOrder) / (8 * k); }) /
      sqrt(2 * kPi * x);
  // exp(x) overflows a little before the result does.
  const A root = exp(x / 2);
  const A value = kScaled ? where(x < 20, small * exp(-x), large)
                          : where(x < 20, small, where(x == kInfinity, x, root * large * root));
  return kOrder == 0 ? value : copysign(value, given);
}

template <int kOrder, bool kScaled>
A bessel_k(A given) {
  const A x = wide(given);
  const A total = second_kind_by_series(x, kOrder, 1);
  const A small = where(x == 0, kInfinity, kOrder == 0 ? -total : 1 / x + total);
  const A large = sqrt(2 / x) * hankel_integral(0.5 / x, kOrder);
  return kScaled ? where(x <= 2, small * exp(x), large) : where(x <= 2, small, large * exp(-x));
}

// J + iY, for x above 2.
A hankel(A x, int order) {
  const A turn = complex(cos(x) + sin(x), sin(x) - cos(x));
  const A value =
      hankel_integral(complex(0, 0.5 / x), order) * turn * complex(2 / kPi / sqrt(x), 0);
  return where(x == kInfinity, 0, order == 0 ? value : complex(imag(value), -real(value)));
}

template <int kOrder>
A bessel_j(A given) {
  const A x = abs(wide(given));
  const A value = where(x <= 2, first_kind_by_series(x, kOrder, -1, 15), real(hankel(x, kOrder)));
  return kOrder == 0 ? value : where(signbit(given), -value, value);
}

template <int kOrder>
A bessel_y(A given) {
  const A x = wide(given);
  const A total = second_kind_by_series(x, kOrder, -1);
  const A small = (kOrder == 0 ? total : total - 1 / x) * (2 / kPi);
  return where(x == 0, -kInfinity, where(x <= 2, small, imag(hankel(x, kOrder))));
}

A airy_ai(A given) {
  const A x = wide(given);
  const A cube = x * x * x;
  const A middle =
      0.355028053887817239 * series(cube, 32, [](double k) { return 1 / (3 * k * (3 * k - 1)); }) -
      0.258819403792806798 * x *
          series(cube, 32, [](double k) { return 1 / (3 * k * (3 * k + 1)); });
  const A zeta = 2 * abs(x) * sqrt(abs(x)) / 3;
  const A fourth_root = sqrt(sqrt(abs(x)));
  const A waves = series(complex(0, -1 / zeta), 24,
                         [](double k) { return (6 * k - 5) * (6 * k - 1) / (72 * k); });
  const A left = real(waves * complex(cos(zeta - kPi / 4), sin(zeta - kPi / 4))) * inv_sqrtpi;
  const A right = exp(-zeta) / kPi * gaussian_integral(fourth_root / (3 * x), [](A rate, A t) {
                    return cos(rate * t * t * t);
                  });
  return where((x >= -7) & (x < 3), middle, where(x < 0, left, right) / fourth_root);
}

// next(k, x, P(k), P(k - 1)) gives P(k + 1), and P(0) is 1.
A recur(A x, A degree, A first, A (*next)(A, A, A, A)) {
  const Dims sizes = broadcast_sizes(x.sizes(), degree.sizes());
  const A n = where(abs(wide(degree)) < 0x1p31, wide(degree), kNan);
  const Arrays last = loop(
      {like(x, 1), expand(first, sizes), expand(like(x, 1), sizes)},
      [&](const Arrays& in) { return Arrays{any(in[0] + 1 <= n)}; },
      [&](const Arrays& in) {
        return Arrays{in[0] + 1, where(in[0] + 1 <= n, next(in[0], x, in[1], in[2]), in[1]), in[1]};
      });
  return where(isnan(n), n, where(n < 1, cast(n > -1, DType::Float64), last[1]));
}

// The four kinds differ only in P(1), which is kSlope x + kShift.
template <int kSlope, int kShift, bool kOnUnitInterval>
A chebyshev(A given, A degree) {
  const A x = kOnUnitInterval ? 2 * wide(given) - 1 : wide(given);
  return recur(x, degree, kSlope * x + kShift,
               [](A /*k*/, A at, A p, A before) { return 2 * at * p - before; });
}

A erfcx(A given) {
  const A x = wide(given);
  const A large = series(1 / (x * x), 9, [](double k) { return 0.5 - k; }) * inv_sqrtpi / x;
  return where(x < -27, kInfinity, where(x < 25, exp(x * x) * erfc(x), large));
}

A log_ndtr(A given) {
  const A x = wide(given);
  return where(x > -1, log1p(-erfc(x / sqrt2) / 2), log(erfcx(-x / sqrt2) / 2) - x * x / 2);
}

// 2p - 1 loses the tails, which Newton's method on the logarithm then restores.
A ndtri(A given) {
  const A p = wide(given);
  const A tail = minimum(p, 1 - p);
  const A guess =
      where(tail < 1e-12, -sqrt(-2 * log(tail)), sqrt2 * unary("chlo.erf_inv", 2 * tail - 1));
  const A x = repeat(5, {guess}, [&](A /*round*/, const Arrays& in) {
    const A ratio = erfcx(-in[0] / sqrt2) / 2;
    const A excess = log(ratio) - in[0] * in[0] / 2 - log(tail);
    return Arrays{in[0] - excess * ratio * std::sqrt(2 * kPi)};
  })[0];
  const A lower = where(tail == 0, -kInfinity, where(tail > 0.01, guess, x));
  return where(p > 0.5, -lower, lower);
}

// The power series where it converges quickly, and Legendre's continued fraction elsewhere.
template <bool kUpper>
A incomplete_gamma(A given_a, A given_x) {
  const Dims sizes = broadcast_sizes(given_a.sizes(), given_x.sizes());
  const A a = expand(wide(given_a), sizes);
  const A x = expand(wide(given_x), sizes);
  const A is_plain = (a > 0) & (a < kInfinity) & (x > 0) & (x < kInfinity);
  const A by_fraction = x >= a + 1;
  const A start = 1 / where(by_fraction, x + 1 - a, a);
  enum : uint8_t { kStep, kGoesOn, kValue, kTerm, kAbove };
  const Arrays last = loop(
      {like(a, 1), is_plain, start, start, a + kInfinity},
      [](const Arrays& in) { return Arrays{any(in[kGoesOn])}; },
      [&](const Arrays& in) {
        const A k = in[kStep];
        const A numerator = k * (a - k);
        const A denominator = x + 1 - a + 2 * k;
        const A above = denominator + numerator / in[kAbove];
        const A term =
            where(by_fraction, 1 / (denominator + numerator * in[kTerm]), in[kTerm] * x / (a + k));
        const A value = where(by_fraction, in[kValue] * above * term, in[kValue] + term);
        return Arrays{k + 1, in[kGoesOn] & (abs(value - in[kValue]) > value * 1e-15),
                      where(in[kGoesOn], value, in[kValue]), term, above};
      });
  const A tail = exp(a * log(x) - x - lgamma(a)) * last[kValue];
  const A is_full = (a == 0) | (x == kInfinity);
  const A edge = where((a >= 0) & (x >= 0) & (a != x), wide(kUpper ? ~is_full : is_full), kNan);
  return where(is_plain, where(kUpper ? by_fraction : ~by_fraction, tail, 1 - tail), edge);
}

A digamma(A x) {
  return where(x == 0, copysign(like(wide(x), kInfinity), -x), unary("chlo.digamma", wide(x)));
}

A polygamma(const Call& call) {
  const A x = wide(call[1]);
  const int64_t order = call.integer(0);
  if (order == 0) return digamma(x);
  const double factor = (order % 2 == 0 ? -1 : 1) * std::tgamma(static_cast<double>(order + 1));
  return factor *
         where((x <= 0) & (x == floor(x)), kInfinity, binary("chlo.zeta", like(x, order + 1), x));
}

}  // namespace

Array scaled_bessel_i0(Array x) { return bessel_i<0, true>(x); }

Lowerings special_lowerings() {
  return {
      {"erf", [](A x) { return unary("chlo.erf", x); }},
      {"erfc", erfc},
      {"erfinv", [](A x) { return unary("chlo.erf_inv", x); }},
      {"special_erfcx", erfcx},
      {"special_log_ndtr", log_ndtr},
      {"special_ndtri", ndtri},
      {"special_entr", [](A x) { return where(x < 0, -kInfinity, where(x == 0, 0, -x * log(x))); }},
      {"lgamma", [](A x) { return lgamma(wide(x)); }},
      {"digamma", digamma},
      {"polygamma", polygamma},
      {"igamma", incomplete_gamma<false>},
      {"igammac", incomplete_gamma<true>},
      {"special_zeta",
       [](A s, A q) { return where(s >= 1, binary("chlo.zeta", wide(s), wide(q)), kNan); }},
      {"i0 special_modified_bessel_i0", bessel_i<0, false>},
      {"special_i1 special_modified_bessel_i1", bessel_i<1, false>},
      {"special_i0e", bessel_i<0, true>},
      {"special_i1e", bessel_i<1, true>},
      {"special_modified_bessel_k0", bessel_k<0, false>},
      {"special_modified_bessel_k1", bessel_k<1, false>},
      {"special_scaled_modified_bessel_k0", bessel_k<0, true>},
      {"special_scaled_modified_bessel_k1", bessel_k<1, true>},
      {"special_bessel_j0", bessel_j<0>},
      {"special_bessel_j1", bessel_j<1>},
      {"special_bessel_y0", bessel_y<0>},
      {"special_bessel_y1", bessel_y<1>},
      {"special_spherical_bessel_j0",
       [](A x) { return where(abs(x) == kInfinity, 0, where(x == 0, 1, sin(x) / x)); }},
      {"special_airy_ai", airy_ai},
      {"special_chebyshev_polynomial_t", chebyshev<1, 0, false>},
      {"special_chebyshev_polynomial_u", chebyshev<2, 0, false>},
      {"special_chebyshev_polynomial_v", chebyshev<2, -1, false>},
      {"special_chebyshev_polynomial_w", chebyshev<2, 1, false>},
      {"special_shifted_chebyshev_polynomial_t", chebyshev<1, 0, true>},
      {"special_shifted_chebyshev_polynomial_u", chebyshev<2, 0, true>},
      {"special_shifted_chebyshev_polynomial_v", chebyshev<2, -1, true>},
      {"special_shifted_chebyshev_polynomial_w", chebyshev<2, 1, true>},
      {"special_hermite_polynomial_h",
       [](A x, A n) {
         return recur(wide(x), n, 2 * wide(x),
                      [](A k, A at, A p, A before) { return 2 * (at * p - k * before); });
       }},
      {"special_hermite_polynomial_he",
       [](A x, A n) {
         return recur(wide(x), n, wide(x),
                      [](A k, A at, A p, A before) { return at * p - k * before; });
       }},
      {"special_laguerre_polynomial_l",
       [](A x, A n) {
         return recur(wide(x), n, 1 - wide(x), [](A k, A at, A p, A before) {
           return ((2 * k + 1 - at) * p - k * before) / (k + 1);
         });
       }},
      {"special_legendre_polynomial_p",
       [](A x, A n) {
         return recur(wide(x), n, wide(x), [](A k, A at, A p, A before) {
           return ((2 * k + 1) * at * p - k * before) / (k + 1);
         });
       }},
  };
}

}  // namespace rushlight::stablehlo
