// Distributions that are drawn by rejection, with a parameter for each element.
#include <cmath>
#include <limits>

#include "kernels/special.h"
#include "ops/random/draws.h"

namespace rushlight {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
// Below this mean, counting events one by one is faster than rejection.
constexpr double kLeastRejectedMean = 10;

double log_factorial(double k) { return kernels::special::log_gamma(k + 1); }

// Hörmann's transformed rejection: "PTRS" for Poisson and "BTRS" for binomial numbers.
struct Hat {
  double a;
  double b;
  double centre;
  // A point this low, and not far out, is accepted without a look at the density.
  double squeeze;
  double scale;
  double largest;

  template <class LogDensity>
  double draw(Twister& twister, const LogDensity& log_density) const {
    while (true) {
      const double u = next_unit(twister) - 0.5;
      const double v = next_unit(twister);
      const double margin = 0.5 - std::abs(u);
      const double k = std::floor((2 * a / margin + b) * u + centre);
      if (k < 0 || k > largest) continue;
      if (margin >= 0.07 && v <= squeeze) return k;
      if (std::log(v * scale / (a / (margin * margin) + b)) <= log_density(k)) return k;
    }
  }
};

double next_poisson(Twister& twister, double rate) {
  check(rate >= 0, "a rate cannot be negative, but one is {}", rate);
  if (rate == 0 || std::isinf(rate)) return rate;
  if (rate < kLeastRejectedMean) {
    const double limit = std::exp(-rate);
    int events = 0;
    for (double product = next_unit(twister); product > limit; product *= next_unit(twister))
      ++events;
    return events;
  }
  const double b = 0.931 + 2.53 * std::sqrt(rate);
  const Hat hat{-0.059 + 0.02483 * b,
                b,
                rate + 0.43,
                0.9277 - 3.6224 / (b - 2),
                1.1239 + 1.1328 / (b - 3.4),
                std::numeric_limits<double>::max()};
  return hat.draw(twister, [&](double k) { return k * std::log(rate) - rate - log_factorial(k); });
}

double next_binomial(Twister& twister, double n, double p) {
  if (n <= 0 || p <= 0) return 0;
  if (p >= 1) return n;
  if (!std::isfinite(n * p)) return n * p;
  if (p > 0.5) return n - next_binomial(twister, n, 1 - p);
  if (n * p < kLeastRejectedMean) {
    // The gaps between successes are geometric.
    int successes = -1;
    for (double trials = 0; trials <= n; ++successes) {
      trials += std::ceil(std::log(next_unit(twister)) / std::log1p(-p));
    }
    return successes;
  }
  const double deviation = std::sqrt(n * p * (1 - p));
  const double b = 1.15 + 2.53 * deviation;
  const Hat hat{-0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5, 0.92 - 4.2 / b,
                (2.83 + 5.1 / b) * deviation,    n};
  const double mode = std::floor((n + 1) * p);
  return hat.draw(twister, [&](double k) {
    return log_factorial(mode) + log_factorial(n - mode) - log_factorial(k) - log_factorial(n - k) +
           (k - mode) * std::log(p / (1 - p));
  });
}

// Marsaglia and Tsang's method.
double next_gamma(Twister& twister, double shape) {
  if (!(shape >= 0)) return kNan;
  if (shape == 0 || std::isinf(shape)) return shape;
  if (shape < 1) {
    const double shrink = std::pow(1 - next_unit(twister), 1 / shape);
    return shrink * next_gamma(twister, shape + 1);
  }
  const double d = shape - 1.0 / 3;
  const double c = 1 / std::sqrt(9 * d);
  while (true) {
    const double x = next_normal(twister);
    const double root = 1 + c * x;
    if (root <= 0) continue;
    const double cube = root * root * root;
    const double u = 1 - next_unit(twister);
    if (u < 1 - 0.0331 * x * x * x * x ||
        std::log(u) < x * x / 2 + d * (1 - cube + std::log(cube))) {
      return d * cube;
    }
  }
}

// Element i of the result is draw(twister, parameters[i]).
template <class Draw>
Tensor drawn_for(const Tensor& parameters, DType dtype, Generator* generator, const Draw& draw) {
  check_floating(parameters);
  const Tensor wide = packed(parameters, DType::Float64);
  Tensor out = allocate(parameters.sizes(), parameters.options(dtype));
  draw_each(out, generator,
            [&](Twister& twister, int64_t i) { return draw(twister, wide.data<double>()[i]); });
  return out;
}

// Samples stay above zero, where their logarithms are finite.
double least_positive(DType dtype) {
  if (dtype == DType::Float64) return std::numeric_limits<double>::min();
  return dtype == DType::Float16 ? 0x1p-14 : std::numeric_limits<float>::min();
}

Tensor positive_gammas(const Tensor& shapes, DType dtype, Generator* generator) {
  return drawn_for(shapes, dtype, generator,
                   [least = least_positive(dtype)](Twister& twister, double shape) {
                     return std::max(next_gamma(twister, shape), least);
                   });
}

Tensor binomial_kernel(const Tensor& count, const Tensor& prob, Generator* generator) {
  check<ErrorKind::Value>(is_floating(count.dtype()) && is_floating(prob.dtype()),
                          "expected floating-point tensors, but got {} and {}", count.dtype(),
                          prob.dtype());
  check(count.dtype() == prob.dtype(), "expected one dtype, but got {} and {}", count.dtype(),
        prob.dtype());
  const Dims sizes = broadcast_sizes(count.sizes(), prob.sizes());
  const Tensor chances = packed(expand(prob, sizes), DType::Float64);
  int64_t next = 0;
  return drawn_for(expand(count, sizes), count.dtype(), generator, [&](Twister& twister, double n) {
    return next_binomial(twister, n, chances.data<double>()[next++]);
  });
}

Tensor dirichlet_kernel(const Tensor& self, Generator* generator) {
  const Tensor gammas = positive_gammas(self, DType::Float64, generator);
  const double below_one = self.dtype() == DType::Float64 ? 1 - 0x1p-53 : 1 - 0x1p-24;
  const Tensor shares = gammas / sum(gammas, -1, true);
  for_each_element<double>(shares, [&, least = least_positive(self.dtype())](double& share) {
    share = std::clamp(share, least, below_one);
  });
  return cast(shares, self.dtype());
}

}  // namespace

const Op poisson_op = primitive("poisson(Tensor self, Generator? generator=None) -> Tensor",
                                [](const Tensor& self, Generator* generator) {
                                  return drawn_for(self, self.dtype(), generator, next_poisson);
                                })
                          .gradient("self", "grad", zero_gradient)
                          .function_only();

const Op binomial_op =
    primitive("binomial(Tensor count, Tensor prob, Generator? generator=None) -> Tensor",
              binomial_kernel)
        .gradient("count", "grad", zero_gradient)
        .gradient("prob", "grad", zero_gradient);

const Op standard_gamma_op =
    primitive("_standard_gamma(Tensor self, Generator? generator=None) -> Tensor",
              [](const Tensor& self, Generator* generator) {
                return positive_gammas(self, self.dtype(), generator);
              })
        .gradient("self", "grad, self, result",
                  [](const Tensor& grad, const Tensor& self, const Tensor& result) {
                    return grad * _standard_gamma_grad(self, result);
                  })
        .function_only();

const Op sample_dirichlet_op =
    primitive("_sample_dirichlet(Tensor self, Generator? generator=None) -> Tensor",
              dirichlet_kernel)
        .function_only();

}  // namespace rushlight
