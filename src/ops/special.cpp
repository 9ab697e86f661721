// The error function, the gamma function and their relatives.
#include "kernels/special.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "core/threads.h"
#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

namespace special = kernels::special;
using std::numbers::inv_sqrtpi;
using std::numbers::sqrt2;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Tensor gamma_density(const Tensor& a, const Tensor& x) {
  const Tensor shape = cast(a, x.dtype());
  return exp((shape - 1) * log(x) - x - lgamma(shape));
}

}  // namespace

const Op erf_op = pointwise("erf(Tensor self) -> Tensor")
                      .promotes_to_float()
                      .costs(6)
                      .simd<kernels::erf>()
                      .simd<kernels::float64::erf>()
                      .gradient("self", "grad, self",
                                [](const Tensor& grad, const Tensor& x) {
                                  return grad * exp(-x * x) * (2 * inv_sqrtpi);
                                })
                      .alias("special_erf")
                      .with_in_place();

const Op erfc_op = pointwise("erfc(Tensor self) -> Tensor")
                       .promotes_to_float()
                       .costs(6)
                       .simd<kernels::erfc>()
                       .simd<kernels::float64::erfc>()
                       .gradient("self", "grad, self",
                                 [](const Tensor& grad, const Tensor& x) {
                                   return grad * exp(-x * x) * (-2 * inv_sqrtpi);
                                 })
                       .alias("special_erfc")
                       .with_in_place();

const Op erfinv_op = pointwise("erfinv(Tensor self) -> Tensor")
                         .promotes_to_float()
                         .costs(6)
                         .simd<kernels::erfinv>()
                         .loops<double>([](double x) { return special::erfinv(x); })
                         .gradient("self", "grad, result",
                                   [](const Tensor& grad, const Tensor& y) {
                                     return grad * exp(y * y) * (0.5 / inv_sqrtpi);
                                   })
                         .alias("special_erfinv")
                         .with_in_place();

const Op erfcx_op = pointwise("special_erfcx(Tensor self) -> Tensor")
                        .promotes_to_float()
                        .costs(30)
                        .loops<double>([](double x) { return special::erfcx(x); })
                        .gradient("self", "grad, self, result",
                                  [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                                    return grad * (x * y - inv_sqrtpi) * 2;
                                  });

const Op ndtr_op = composite("special_ndtr(Tensor self) -> Tensor", [](const Tensor& x) {
                     return erfc(x / -sqrt2) / 2;
                   }).computes_in_float32();

const Op log_ndtr_op = pointwise("special_log_ndtr(Tensor self) -> Tensor")
                           .promotes_to_float()
                           .costs(30)
                           .loops<double>([](double x) { return special::log_ndtr(x); })
                           .gradient("self", "grad, self", [](const Tensor& grad, const Tensor& x) {
                             return grad * (sqrt2 * inv_sqrtpi) / special_erfcx(x / -sqrt2);
                           });

const Op ndtri_op = pointwise("special_ndtri(Tensor self) -> Tensor")
                        .promotes_to_float()
                        .costs(30)
                        .loops<double>([](double x) { return special::ndtri(x); })
                        .gradient("self", "grad, result", [](const Tensor& grad, const Tensor& y) {
                          return grad * exp(y * y / 2) * (sqrt2 / inv_sqrtpi);
                        });

const Op entr_op = pointwise("special_entr(Tensor self) -> Tensor")
                       .promotes_to_float()
                       .costs(30)
                       .loops<double>([](double x) {
                         return x < 0 ? -kInfinity : x == 0 ? 0 : -x * std::log(x);
                       })
                       .gradient("self", "grad, self", [](const Tensor& grad, const Tensor& x) {
                         return -grad * (log(x) + 1);
                       });

const Op logit_op =
    composite("logit(Tensor self, float? eps=None) -> Tensor",
              [](const Tensor& self, std::optional<double> eps) {
                if (is_complex(self.dtype())) fail_unsupported(self.dtype());
                Tensor p = cast(self, inexact_dtype(self.dtype()));
                if (eps >= 0.0) p = where(p < *eps, *eps, clamp_max(p, 1 - *eps));
                return log(p / (1 - p));
              })
        .computes_in_float32()
        .gradient("self", "grad, self, eps",
                  [](const Tensor& grad, const Tensor& p, std::optional<double> eps) {
                    const bool clamps = eps >= 0.0;
                    const double margin = clamps ? *eps : 0;
                    return where(logical_or(p<margin, p> 1 - margin), clamps ? 0 : kNan,
                                 grad / (p * (1 - p)));
                  })
        .alias("special_logit")
        .with_in_place();

const Op lgamma_op =
    pointwise("lgamma(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(30)
        .loops<double>([](double x) { return special::log_gamma(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * digamma(x); })
        .alias("special_gammaln")
        .with_in_place();

const Op digamma_op =
    pointwise("digamma(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(30)
        .loops<double>([](double x) { return special::digamma(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * polygamma(1, x); })
        .alias("special_digamma")
        .alias("special_psi")
        .with_in_place();

const Op polygamma_op =
    pointwise("polygamma(int n, Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(100)
        .checks([](DType /*common*/, Args args) {
          check(args[0].as<int64_t>() >= 0, "the order cannot be negative, but got {}",
                args[0].as<int64_t>());
        })
        .loops<double>([](double n, double x) { return special::polygamma(n, x); })
        .gradient("self", "grad, n, self",
                  [](const Tensor& grad, int64_t n, const Tensor& x) {
                    return grad * polygamma(checked_add(n, 1), x);
                  })
        .alias("special_polygamma")
        .with_in_place();

const Op mvlgamma_op =
    composite("mvlgamma(Tensor self, int p) -> Tensor",
              [](const Tensor& self, int64_t p) {
                check(p >= 1, "the dimension p must be at least 1, but got {}", p);
                check(self.dtype() != DType::Bool, "expected numbers, but got a bool tensor");
                Tensor total = lgamma(self);
                // One term at a time saves memory, but all at once refuses a hopeless p.
                constexpr int64_t kMostSteps = 256;
                for (int64_t k = 1; k < std::min(p, kMostSteps); ++k) {
                  poll_interrupt();
                  total = total + lgamma(self - static_cast<double>(k) / 2);
                }
                if (p > kMostSteps) {
                  const Tensor halves = arange(kMostSteps, p, 1, total.options()) / 2;
                  total = total + sum(lgamma(unsqueeze(self, -1) - halves), -1);
                }
                const auto size = static_cast<double>(p);
                return total + size * (size - 1) / 4 * std::log(std::numbers::pi);
              })
        .computes_in_float32()
        .alias("special_multigammaln")
        .with_in_place();

const Op igamma_op =
    pointwise("igamma(Tensor self, Tensor other) -> Tensor")
        .costs(100)
        .loops<double>([](double a, double x) { return special::lower_gamma(a, x); })
        .gradient("other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& a, const Tensor& x) {
                    return grad * gamma_density(a, x);
                  })
        .alias("special_gammainc")
        .with_in_place();

const Op igammac_op =
    pointwise("igammac(Tensor self, Tensor other) -> Tensor")
        .costs(100)
        .loops<double>([](double a, double x) { return special::upper_gamma(a, x); })
        .gradient("other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& a, const Tensor& x) {
                    return -grad * gamma_density(a, x);
                  })
        .alias("special_gammaincc")
        .with_in_place();

const Op zeta_op =
    pointwise("special_zeta(Tensor self, Tensor other) -> Tensor")
        .promotes_to_float()
        .checks(refuse_two_numbers)
        .costs(200)
        .loops<double>([](double s, double q) { return special::zeta(s, q); })
        .gradient("other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& s, const Tensor& q) {
                    return -grad * s * special_zeta(as_tensor_of(s, grad.dtype()) + 1, q);
                  })
        .takes_numbers();

}  // namespace rushlight
