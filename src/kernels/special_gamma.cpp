// The gamma function's relatives, and those of the error function.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/special.h"

namespace rushlight::kernels::special {
namespace {

using std::numbers::inv_sqrtpi;
using std::numbers::pi;
using std::numbers::sqrt2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kEpsilon = 0x1p-53;

// B2, B4, ..., B16. With them the asymptotic series reach full precision from kAsymptotic up.
constexpr std::array kBernoulli = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                   5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
constexpr double kAsymptotic = 10;

bool is_whole(double x) { return x == std::floor(x); }

// The sum of B(2k) weight(2k) / x^2k.
template <class Weight>
double bernoulli_series(double x, Weight weight) {
  const double step = 1 / (x * x);
  double sum = 0;
  for (size_t k = kBernoulli.size(); k > 0; --k) {
    sum = (sum + kBernoulli[k - 1] * weight(2.0 * static_cast<double>(k))) * step;
  }
  return sum;
}

// For q > 0: the first terms one by one, and the rest by the Euler-Maclaurin formula.
double zeta_of_positive(double s, double q) {
  double sum = 0;
  while (q < 2 * kAsymptotic + s) {
    const double term = std::pow(q, -s);
    sum += term;
    if (!(term > sum * kEpsilon) || std::isinf(s)) return sum;
    q += 1;
  }
  double tail = 0.5;
  double factor = s / (2 * q);
  double k = 2;
  for (const double bernoulli : kBernoulli) {
    tail += bernoulli * factor;
    factor *= (s + k - 1) / q * (s + k) / q / ((k + 1) * (k + 2));
    k += 2;
  }
  return sum + std::pow(q, 1 - s) / (s - 1) + std::pow(q, -s) * tail;
}

// (x - a) / a - log(x / a), without cancellation where x is near a.
double divergence(double a, double x) {
  const double mu = (x - a) / a;
  if (std::abs(mu) > 0.25) return mu - std::log(x / a);
  double series = 0;
  for (int k = 30; k >= 2; --k) series = 1.0 / k - mu * series;
  return mu * mu * series;
}

// x^a exp(-x) / gamma(a)
double gamma_weight(double a, double x) {
  if (a < kAsymptotic) return std::exp(a * std::log(x) - x - log_gamma(a));
  const double stirling = a * bernoulli_series(a, [](double n) { return 1 / (n * (n - 1)); });
  return std::sqrt(a / (2 * pi)) * std::exp(-a * divergence(a, x) - stirling);
}

struct GammaTails {
  double lower;
  double upper;
};

GammaTails by_power_series(double a, double x) {
  double term = 1 / a;
  double sum = term;
  for (int k = 1; term > sum * kEpsilon; ++k) {
    term *= x / (a + k);
    sum += term;
  }
  const double lower = gamma_weight(a, x) * sum;
  return {lower, 1 - lower};
}

// For small a the lower tail is near 1, so the upper one needs a series of its own.
GammaTails by_alternating_series(double a, double x) {
  double power = 1;
  double sum = 0;
  for (int k = 1; std::abs(power) > kEpsilon; ++k) {
    power *= -x / k;
    sum += a * power / (a + k);
  }
  const double log_lower = a * std::log(x) - log_gamma(a + 1) + std::log1p(sum);
  return {std::exp(log_lower), -std::expm1(log_lower)};
}

// Legendre's continued fraction, evaluated from the front by the ratios of its convergents.
GammaTails by_continued_fraction(double a, double x) {
  double denominator = x + 1 - a;
  double above = kInfinity;
  double below = 1 / denominator;
  double value = below;
  double change = 0;
  for (int k = 1; std::abs(change - 1) > 8 * kEpsilon; ++k) {
    const double numerator = k * (a - k);
    denominator += 2;
    above = denominator + numerator / above;
    below = 1 / (denominator + numerator * below);
    change = above * below;
    value *= change;
  }
  const double upper = gamma_weight(a, x) * value;
  return {1 - upper, upper};
}

// Two terms of Temme's expansion for large a, where the other methods take sqrt(a) steps.
GammaTails by_uniform_expansion(double a, double x) {
  const double mu = (x - a) / a;
  const double eta = std::copysign(std::sqrt(2 * divergence(a, x)), mu);
  const bool central = std::abs(eta) < 0.01;
  const double first =
      central ? -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta / 864)) : 1 / mu - 1 / eta;
  const double second = central ? -1.0 / 540 - eta / 288
                                : 1 / (eta * eta * eta) - (1.0 / 12 + (1 + 1 / mu) / mu) / mu;
  const double z = eta * std::sqrt(a / 2);
  const double skew = std::exp(-z * z) / std::sqrt(2 * pi * a) * (first + second / a);
  return {std::erfc(-z) / 2 - skew, std::erfc(z) / 2 + skew};
}

GammaTails gamma_tails(double a, double x) {
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || std::isinf(a)))) return {kNan, kNan};
  if (a == 0 || std::isinf(x)) return {1, 0};
  if (x == 0 || std::isinf(a)) return {0, 1};
  if (a > 1e5) return by_uniform_expansion(a, x);
  if (x >= a + 1) return by_continued_fraction(a, x);
  return a < 1 ? by_alternating_series(a, x) : by_power_series(a, x);
}

// The x >= 0 whose erf is p and whose erfc is q. The smaller of the two carries the precision.
double invert_erf(double p, double q) {
  if (!(q > 0)) return q == 0 ? kInfinity : kNan;
  // Winitzki's approximation gives about three digits, and each of Halley's steps triples them.
  const double w = -std::log(q * (1 + p));
  const double middle = 2 / (pi * 0.147) - w / 2;
  double x =
      p < 0.01 ? p / (2 * inv_sqrtpi) : std::sqrt(std::sqrt(middle * middle + w / 0.147) - middle);
  for (int i = 0; i < (q < 1e-3 ? 5 : 2); ++i) {
    const double excess =
        p < q ? (std::erf(x) - p) * std::exp(x * x) : std::exp(x * x + std::log(q)) - erfcx(x);
    const double step = excess / (2 * inv_sqrtpi);
    x -= step / (1 + x * step);
  }
  return x;
}

}  // namespace

double log_gamma(double x) {
  // std::lgamma writes the sign to a global, which threads would race for.
  int sign = 0;
  return lgamma_r(x, &sign);
}

double digamma(double x) {
  if (x == 0) return std::copysign(kInfinity, -x);
  if (x < 0) return is_whole(x) ? kNan : digamma(1 - x) - pi / std::tan(pi * (x - std::round(x)));
  double skipped = 0;
  while (x < kAsymptotic) {
    skipped += 1 / x;
    x += 1;
  }
  return std::log(x) - 0.5 / x - bernoulli_series(x, [](double n) { return 1 / n; }) - skipped;
}

double polygamma(double order, double x) {
  if (order == 0) return digamma(x);
  if (order == 1 && x > 0) {
    double skipped = 0;
    while (x < kAsymptotic) {
      skipped += 1 / (x * x);
      x += 1;
    }
    return skipped + (1 + 0.5 / x + bernoulli_series(x, [](double) { return 1.0; })) / x;
  }
  return (is_whole(order / 2) ? -1 : 1) * std::tgamma(order + 1) * zeta(order + 1, x);
}

double zeta(double s, double q) {
  if (s == 1) return kInfinity;
  if (!(s > 1) || std::isnan(q)) return kNan;
  if (q > 0) return zeta_of_positive(s, q);
  if (is_whole(q)) return kInfinity;
  if (!is_whole(s)) return kNan;
  // The terms left of zero, mirrored, are the difference of two more such sums.
  const double left = zeta_of_positive(s, std::ceil(q) - q) - zeta_of_positive(s, 1 - q);
  return zeta_of_positive(s, q - std::floor(q)) + (is_whole(s / 2) ? left : -left);
}

double lower_gamma(double a, double x) { return gamma_tails(a, x).lower; }
double upper_gamma(double a, double x) { return gamma_tails(a, x).upper; }

double erfinv(double x) { return std::copysign(invert_erf(std::abs(x), 1 - std::abs(x)), x); }

double erfcx(double x) {
  if (x < -27) return kInfinity;
  if (x < 25) {
    const double square = x * x;
    return std::exp(square) * std::erfc(x) * (1 + std::fma(x, x, -square));
  }
  double series = 1;
  for (int k = 15; k > 0; k -= 2) series = 1 - series * k / (2 * x * x);
  return series * inv_sqrtpi / x;
}

double ndtr(double x) { return std::erfc(-x / sqrt2) / 2; }

double log_ndtr(double x) {
  return x > -1 ? std::log1p(-ndtr(-x)) : std::log(erfcx(-x / sqrt2) / 2) - x * x / 2;
}

double ndtri(double p) {
  const double tails = 2 * std::min(p, 1 - p);
  return std::copysign(sqrt2 * invert_erf(1 - tails, tails), p - 0.5);
}

}  // namespace rushlight::kernels::special
