// How a gamma or beta sample moves with its shape while its quantile stays fixed: the derivative
// of the distribution function by the shape, over minus the density.
#include <cmath>
#include <utility>

#include "kernels/special.h"
#include "ops/pointwise.h"

namespace rushlight {
namespace {

using kernels::special::digamma;

// A shape carries an imaginary part this small, which then carries derivatives to full precision.
constexpr double kNudge = 1e-100;
// The expansions need about the square root of the shape in terms.
constexpr int kMostTerms = 100000;
constexpr double kLeastAsymptoticShape = 1e8;

bool is_negligible(Complex128 change) {
  return !(std::abs(change.real()) > 1e-15 || std::abs(change.imag()) > 1e-15 * kNudge);
}

// 1 / (first + a1 / (b1 + a2 / (b2 + ...))) by Lentz's method, where term(n) is {an, bn}.
template <class Term>
Complex128 inverse_fraction(Complex128 first, const Term& term) {
  Complex128 value = first;
  Complex128 numerators = first;
  Complex128 denominators = 0;
  for (int n = 1; n < kMostTerms; ++n) {
    const std::pair<Complex128, Complex128> next = term(n);
    denominators = 1.0 / (next.second + next.first * denominators);
    numerators = next.second + next.first / numerators;
    value *= numerators * denominators;
    if (is_negligible(numerators * denominators - 1.0)) break;
  }
  return 1.0 / value;
}

// The derivative of factor * expansion over the factor, given that of the factor's logarithm.
double slope_of(Complex128 expansion, double log_factor_slope) {
  return expansion.real() * log_factor_slope + expansion.imag() / kNudge;
}

double gamma_slope(double shape, double x) {
  if (x == 0) return 0;
  if (shape < 0) return std::nan("");
  if (shape >= kLeastAsymptoticShape) {
    const double excess = x / shape - 1;
    return excess == 0 ? 1 : (1 + excess) * std::log1p(excess) / excess;
  }
  const Complex128 a(shape, kNudge);
  const double log_factor_slope = std::log(x) - digamma(shape);
  if (x > shape + 1) {
    const Complex128 upper_tail = inverse_fraction(
        x + 1 - a, [&](double n) { return std::pair(n * (a - n), x + 2 * n + 1 - a); });
    return x * slope_of(upper_tail, log_factor_slope);
  }
  Complex128 term = 1.0 / a;
  Complex128 lower_tail = term;
  for (int n = 1; n < kMostTerms && !is_negligible(term / lower_tail); ++n) {
    term *= x / (a + static_cast<double>(n));
    lower_tail += term;
  }
  return -x * slope_of(lower_tail, log_factor_slope);
}

// The incomplete beta function over x^a (1 - x)^b / B(a, b), for x below about the mean.
Complex128 beta_tail(Complex128 a, Complex128 b, double x) {
  const auto term = [&](int n) {
    const double m = std::floor(n / 2.0);
    const Complex128 numerator = n % 2 == 0 ? m * (b - m) : -(a + m) * (a + b + m);
    return std::pair(numerator * x / ((a + (n - 1.0)) * (a + (n + 0.0))), Complex128(1));
  };
  return inverse_fraction(1, term) / a;
}

// Divided by 1 - x, which suits the Dirichlet distribution's chain rule.
double beta_slope(double x, double alpha, double total) {
  if (x == 0) return 0;
  const Complex128 a(alpha, kNudge);
  const double b = total - alpha;
  const double log_factor_slope = std::log(x) - digamma(alpha) + digamma(total);
  if (x < (alpha + 1) / (total + 2)) return -x * slope_of(beta_tail(a, b, x), log_factor_slope);
  return x * slope_of(beta_tail(b, a, 1 - x), log_factor_slope);
}

}  // namespace

const Op standard_gamma_grad_op =
    pointwise("_standard_gamma_grad(Tensor self, Tensor output) -> Tensor")
        .promotes_to_float()
        .costs(200)
        .loops<double>([](double shape, double x) { return gamma_slope(shape, x); })
        .function_only();

const Op dirichlet_grad_op =
    pointwise("_dirichlet_grad(Tensor x, Tensor alpha, Tensor total) -> Tensor")
        .promotes_to_float()
        .costs(200)
        .loops<double>(
            [](double x, double alpha, double total) { return beta_slope(x, alpha, total); });

}  // namespace rushlight
