// Orthogonal polynomials, from their three-term recurrences.
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/error.h"
#include "kernels/special.h"

namespace rushlight::kernels::special {
namespace {

// next(k, P(k), P(k-1)) gives P(k+1), and P(0) is 1.
template <class Next>
double recur(double degree, double first, Next next) {
  if (!std::isfinite(degree)) return std::numeric_limits<double>::quiet_NaN();
  check(degree <= 0x1p24, "the degree {} is too high for a recurrence to reach", degree);
  if (degree < 1) return degree > -1 ? 1 : 0;
  double previous = 1;
  double current = first;
  for (int64_t k = 1; static_cast<double>(k + 1) <= degree && !std::isnan(current); ++k) {
    const double following = next(static_cast<double>(k), current, previous);
    previous = current;
    current = following;
  }
  return current;
}

// The four kinds differ only in P(1). Each is T(n) + (P(1) - x) U(n-1), which has a closed form.
double chebyshev(double x, double degree, double first) {
  constexpr double kLongestRecurrence = 256;
  if (degree <= kLongestRecurrence || !std::isfinite(degree)) {
    return recur(degree, first,
                 [&](double, double p, double before) { return 2 * x * p - before; });
  }
  const double n = std::trunc(degree);
  const double a = std::abs(x);
  const double share = x < 0 ? x - first : first - x;
  double value = 1 + share * n;
  if (a < 1) {
    const double angle = std::acos(a);
    value = std::cos(n * angle) + share * std::sin(n * angle) / std::sin(angle);
  } else if (a != 1) {
    const double angle = std::acosh(a);
    value = std::cosh(n * angle) * (1 + share * std::tanh(n * angle) / std::sinh(angle));
  }
  return x < 0 && std::fmod(n, 2) == 1 ? -value : value;
}

}  // namespace

double chebyshev_t(double x, double degree) { return chebyshev(x, degree, x); }
double chebyshev_u(double x, double degree) { return chebyshev(x, degree, 2 * x); }
double chebyshev_v(double x, double degree) { return chebyshev(x, degree, 2 * x - 1); }
double chebyshev_w(double x, double degree) { return chebyshev(x, degree, 2 * x + 1); }

double hermite_h(double x, double degree) {
  return recur(degree, 2 * x,
               [&](double k, double p, double before) { return 2 * (x * p - k * before); });
}

double hermite_he(double x, double degree) {
  return recur(degree, x, [&](double k, double p, double before) { return x * p - k * before; });
}

double laguerre(double x, double degree) {
  return recur(degree, 1 - x, [&](double k, double p, double before) {
    return ((2 * k + 1 - x) * p - k * before) / (k + 1);
  });
}

double legendre(double x, double degree) {
  return recur(degree, x, [&](double k, double p, double before) {
    return ((2 * k + 1) * x * p - k * before) / (k + 1);
  });
}

}  // namespace rushlight::kernels::special
