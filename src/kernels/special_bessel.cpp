// Modified Bessel functions and Airy's, from their series and from integrals.
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "kernels/special.h"

namespace rushlight::kernels::special {
namespace {

using std::numbers::egamma;
using std::numbers::inv_sqrtpi;
using std::numbers::pi;

constexpr double kEpsilon = 0x1p-53;
// From here on the asymptotic series of I has a term below kEpsilon.
constexpr double kLargeForI = 20;
// Up to here K's series cancels little; from here its integrand is smooth enough.
constexpr double kLargeForK = 2;

double i_by_series(int order, double x) {
  double term = order == 0 ? 1 : x / 2;
  double sum = term;
  for (int k = 1; term > sum * kEpsilon; ++k) {
    term *= x * x / (4 * k * (k + order));
    sum += term;
  }
  return sum;
}

double scaled_i(int order, double x) {
  if (x < kLargeForI) return std::exp(-x) * i_by_series(order, x);
  double term = 1;
  double sum = 1;
  for (int k = 1; std::abs(term) > kEpsilon; ++k) {
    term *= ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * x);
    sum += term;
  }
  return sum / std::sqrt(2 * pi * x);
}

double unscaled_i(int order, double x) {
  if (x < kLargeForI) return i_by_series(order, x);
  if (std::isinf(x)) return x;
  // exp(x) overflows a little before the result does.
  const double root = std::exp(x / 2);
  return root * scaled_i(order, x) * root;
}

// The integral of exp(-t^2) f(t) over t > 0. For even, analytic f the trapezoid rule converges
// geometrically.
template <class Function>
double gaussian_integral(Function f) {
  constexpr double kStep = 0.25;
  static const auto weights = [] {
    std::array<double, 27> values{kStep / 2};
    for (size_t k = 1; k < values.size(); ++k) {
      values[k] = kStep * std::exp(-kStep * kStep * static_cast<double>(k * k));
    }
    return values;
  }();
  double sum = 0;
  for (size_t k = 0; k < weights.size(); ++k) sum += weights[k] * f(kStep * static_cast<double>(k));
  return sum;
}

double k_by_series(int order, double x) {
  if (x == 0) return std::numeric_limits<double>::infinity();
  if (x < 0) return std::numeric_limits<double>::quiet_NaN();
  // weight is log(x / 2) less the mean of digamma(k + 1) and digamma(k + order + 1).
  double weight = std::log(x) - std::numbers::ln2 + egamma - order / 2.0;
  double term = order == 0 ? 1 : x / 2;
  double sum = term * weight;
  for (int k = 1; term > kEpsilon; ++k) {
    term *= x * x / (4 * k * (k + order));
    weight -= 0.5 / k + 0.5 / (k + order);
    sum += term * weight;
  }
  return order == 0 ? -sum : 1 / x + sum;
}

double scaled_k(int order, double x) {
  if (x <= kLargeForK) return std::exp(x) * k_by_series(order, x);
  const double rate = 0.5 / x;
  return std::sqrt(2 / x) * gaussian_integral([&](double t) {
           const double root = std::sqrt(1 + t * t * rate);
           return order == 0 ? 1 / root : 2 * t * t * root;
         });
}

double unscaled_k(int order, double x) {
  return x <= kLargeForK ? k_by_series(order, x) : std::exp(-x) * scaled_k(order, x);
}

// The Maclaurin series, from y'' = x y. It cancels for negative x, hence the wider type.
double airy_by_series(long double x) {
  long double even = 0.355028053887817239260L;
  long double odd = -0.258819403792806798405L * x;
  long double sum = even + odd;
  for (int k = 3; std::abs(even) + std::abs(odd) > 1e-20L; k += 3) {
    even *= x * x * x / (k * (k - 1));
    odd *= x * x * x / (k * (k + 1));
    sum += even + odd;
  }
  return static_cast<double>(sum);
}

// Ai(-x) for large x: an asymptotic series in which each term is a quarter turn on from the last.
double airy_oscillation(double x) {
  const double zeta = 2 * x * std::sqrt(x) / 3;
  double cosine = std::cos(zeta - pi / 4);
  double sine = std::sin(zeta - pi / 4);
  double term = 1;
  double sum = 0;
  for (int k = 1; k < 2 * zeta && term > kEpsilon; ++k) {
    sum += term * cosine;
    term *= (6 * k - 5) * (6 * k - 1) / (72 * k * zeta);
    const double turned = -cosine;
    cosine = sine;
    sine = turned;
  }
  return sum * inv_sqrtpi / std::sqrt(std::sqrt(x));
}

}  // namespace

double i0(double x) { return unscaled_i(0, std::abs(x)); }
double i1(double x) { return std::copysign(unscaled_i(1, std::abs(x)), x); }
double scaled_i0(double x) { return scaled_i(0, std::abs(x)); }
double scaled_i1(double x) { return std::copysign(scaled_i(1, std::abs(x)), x); }
double k0(double x) { return unscaled_k(0, x); }
double k1(double x) { return unscaled_k(1, x); }
double scaled_k0(double x) { return scaled_k(0, x); }
double scaled_k1(double x) { return scaled_k(1, x); }

double airy_ai(double x) {
  if (!std::isfinite(x)) return std::numeric_limits<double>::quiet_NaN();
  if (x < -8) return airy_oscillation(-x);
  if (x < 3) return airy_by_series(x);
  const double fourth_root = std::sqrt(std::sqrt(x));
  const double rate = fourth_root / (3 * x);
  const double integral = gaussian_integral([&](double t) { return std::cos(rate * t * t * t); });
  return std::exp(-2 * x * std::sqrt(x) / 3) * integral / (pi * fourth_root);
}

}  // namespace rushlight::kernels::special
