// Operators that keep values within bounds, or blend them.
#include <limits>

#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

using OptionalScalar = std::optional<Scalar>;

constexpr auto kLarger = [](auto a, auto b) { return element::larger(a, b); };
constexpr auto kSmaller = [](auto a, auto b) { return element::smaller(a, b); };

// Ties share the gradient equally.
Tensor unless_beaten(const Tensor& grad, const Tensor& tied, const Tensor& beaten) {
  return where(beaten, 0, where(tied, grad / 2, grad));
}

std::tuple<Tensor, Tensor> split_by(const Tensor& grad, const Tensor& to_first) {
  return {where(to_first, grad, 0), where(to_first, 0, grad)};
}

void check_bounds_fit(DType common, Args args) {
  refuse_number_first(common, args);
  for (int64_t i = 1; i < args.size(); ++i) {
    const Tensor& bound = args[i].tensor();
    if (bound.impl()->is_number) Scalar::load(bound.bytes(), bound.dtype()).check_fits(common);
  }
}

Tensor bound_of(const OptionalScalar& bound) { return bound ? number(*bound) : Tensor(); }

void check_has_bound(const Tensor& low, const Tensor& high) {
  check(low.defined() || high.defined(), "at least one of 'min' and 'max' must not be None");
}

double largest_of(DType dtype) {
  if (dtype == DType::Float16) return 65504;
  if (dtype == DType::BFloat16) return 0x1.FEp127;
  return dtype == DType::Float32 ? std::numeric_limits<float>::max()
                                 : std::numeric_limits<double>::max();
}

Tensor scaled_by(const Tensor& grad, const Scalar& value) {
  return value.equals(1) ? grad : grad * value.conjugate();
}

}  // namespace

const Op maximum_op = pointwise("maximum(Tensor self, Tensor other) -> Tensor")
                          .checks(refuse_complex)
                          .simd<kernels::maximum>()
                          .simd<kernels::float64::maximum>()
                          .simd<kernels::int64::maximum>()
                          .loops<int32_t>(kLarger)
                          .gradient("self", "grad, self, other",
                                    [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                                      return unless_beaten(grad, a == b, a < b);
                                    })
                          .gradient("other", "grad, self, other",
                                    [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                                      return unless_beaten(grad, a == b, a > b);
                                    });

const Op minimum_op = pointwise("minimum(Tensor self, Tensor other) -> Tensor")
                          .checks(refuse_complex)
                          .simd<kernels::minimum>()
                          .simd<kernels::float64::minimum>()
                          .simd<kernels::int64::minimum>()
                          .loops<int32_t>(kSmaller)
                          .gradient("self", "grad, self, other",
                                    [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                                      return unless_beaten(grad, a == b, a > b);
                                    })
                          .gradient("other", "grad, self, other",
                                    [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                                      return unless_beaten(grad, a == b, a < b);
                                    });

const Op fmax_op =
    pointwise("fmax(Tensor self, Tensor other) -> Tensor")
        .checks(refuse_complex)
        .simd<kernels::fmax>()
        .loops<double, int64_t>([](auto a, auto b) { return a < b || std::isnan(a) ? b : a; })
        .gradient("self, other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                    return split_by(grad, logical_or(a >= b, isnan(b)));
                  });

const Op fmin_op =
    pointwise("fmin(Tensor self, Tensor other) -> Tensor")
        .checks(refuse_complex)
        .simd<kernels::fmin>()
        .loops<double, int64_t>([](auto a, auto b) { return b < a || std::isnan(a) ? b : a; })
        .gradient("self, other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                    return split_by(grad, logical_or(a <= b, isnan(b)));
                  });

const Op clamp_min_op = pointwise("clamp_min.Tensor(Tensor self, Tensor min) -> Tensor")
                            .checks(check_bounds_fit)
                            .simd<kernels::maximum>()
                            .simd<kernels::float64::maximum>()
                            .simd<kernels::int64::maximum>()
                            .loops<int32_t>(kLarger)
                            .gradient("self", "grad, self, min",
                                      [](const Tensor& grad, const Tensor& x, const Tensor& low) {
                                        return where(x >= low, grad, 0);
                                      })
                            .gradient("min", "grad, self, min",
                                      [](const Tensor& grad, const Tensor& x, const Tensor& low) {
                                        return where(x < low, grad, 0);
                                      })
                            .takes_numbers()
                            .with_in_place();

const Op clamp_max_op = pointwise("clamp_max.Tensor(Tensor self, Tensor max) -> Tensor")
                            .checks(check_bounds_fit)
                            .simd<kernels::minimum>()
                            .simd<kernels::float64::minimum>()
                            .simd<kernels::int64::minimum>()
                            .loops<int32_t>(kSmaller)
                            .gradient("self", "grad, self, max",
                                      [](const Tensor& grad, const Tensor& x, const Tensor& high) {
                                        return where(x <= high, grad, 0);
                                      })
                            .gradient("max", "grad, self, max",
                                      [](const Tensor& grad, const Tensor& x, const Tensor& high) {
                                        return where(x > high, grad, 0);
                                      })
                            .takes_numbers()
                            .with_in_place();

// Where the bounds cross, the upper one wins.
const Op clamp_between_op =
    pointwise("_clamp_between(Tensor self, Tensor min, Tensor max) -> Tensor")
        .checks(check_bounds_fit)
        .simd<kernels::clamp>()
        .simd<kernels::float64::clamp>()
        .simd<kernels::int64::clamp>()
        .gradient("self", "grad, self, min, max",
                  [](const Tensor& grad, const Tensor& x, const Tensor& low, const Tensor& high) {
                    return where(logical_and(x >= low, x <= high), grad, 0);
                  })
        .gradient("min", "grad, self, min, max",
                  [](const Tensor& grad, const Tensor& x, const Tensor& low, const Tensor& high) {
                    return where(logical_and(x < low, low < high), grad, 0);
                  })
        .gradient("max", "grad, self, min, max",
                  [](const Tensor& grad, const Tensor& x, const Tensor& low, const Tensor& high) {
                    return where(logical_or(x > high, high < low), grad, 0);
                  })
        .internal()
        .with_in_place();

const Op clamp_tensor_op =
    composite("clamp.Tensor(Tensor self, Tensor? min=None, Tensor? max=None) -> Tensor",
              [](const Tensor& self, const Tensor& low, const Tensor& high) {
                check_has_bound(low, high);
                if (!high.defined()) return clamp_min(self, low);
                return low.defined() ? _clamp_between(self, low, high) : clamp_max(self, high);
              })
        .alias("clip");

const Op clamp_op = composite("clamp(Tensor self, Scalar? min=None, Scalar? max=None) -> Tensor",
                              [](const Tensor& self, OptionalScalar low, OptionalScalar high) {
                                return clamp(self, bound_of(low), bound_of(high));
                              })
                        .alias("clip");

const Op clamp_tensor_in_place_op =
    composite("clamp_.Tensor(Tensor(a!) self, Tensor? min=None, Tensor? max=None) -> Tensor(a!)",
              [](const Tensor& self, const Tensor& low, const Tensor& high) {
                check_has_bound(low, high);
                if (low.defined() && high.defined()) {
                  _clamp_between_(self, low, high);
                } else {
                  low.defined() ? clamp_min_(self, low) : clamp_max_(self, high);
                }
              })
        .alias("clip_");

const Op clamp_in_place_op =
    composite("clamp_(Tensor(a!) self, Scalar? min=None, Scalar? max=None) -> Tensor(a!)",
              [](const Tensor& self, OptionalScalar low, OptionalScalar high) {
                clamp_(self, bound_of(low), bound_of(high));
              })
        .alias("clip_");

const Op replace_nonfinite_op =
    pointwise("_replace_nonfinite(Tensor self, float nan, float posinf, float neginf) -> Tensor")
        .simd<kernels::nan_to_num>()
        .loops<double>([](double x, double nan, double posinf, double neginf) {
          if (std::isfinite(x)) return x;
          return std::isnan(x) ? nan : x > 0 ? posinf : neginf;
        })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * isfinite(x); })
        .internal();

const Op nan_to_num_op =
    composite(
        "nan_to_num(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> "
        "Tensor",
        [](const Tensor& self, std::optional<double> nan, std::optional<double> posinf,
           std::optional<double> neginf) {
          if (!is_inexact(self.dtype())) return clone(self);
          const double largest = largest_of(real_dtype(self.dtype()));
          const auto replace = [&](const Tensor& part) {
            return _replace_nonfinite(part, nan.value_or(0), posinf.value_or(largest),
                                      neginf.value_or(-largest));
          };
          return is_complex(self.dtype()) ? complex(replace(real(self)), replace(imag(self)))
                                          : replace(self);
        })
        .with_in_place();

const Op lerp_op = pointwise("lerp.Tensor(Tensor self, Tensor end, Tensor weight) -> Tensor")
                       .checks([](DType common, Args args) {
                         refuse_number_first(common, args);
                         check_same_dtype(args[0].tensor(), args[1].tensor());
                         if (args[2].tensor().dim() > 0)
                           check_same_dtype(args[0].tensor(), args[2].tensor());
                       })
                       .simd<kernels::lerp>()
                       .loops<double, Complex128>([](auto start, auto end, auto weight) {
                         return std::abs(weight) < 0.5 ? start + weight * (end - start)
                                                       : end - (1.0 - weight) * (end - start);
                       })
                       .gradient("self", "grad, weight",
                                 [](const Tensor& grad, const Tensor& weight) {
                                   return grad * conj(1 - as_tensor_of(weight, grad.dtype()));
                                 })
                       .gradient("end", "grad, weight",
                                 [](const Tensor& grad, const Tensor& weight) {
                                   return grad * conj(as_tensor_of(weight, grad.dtype()));
                                 })
                       .gradient("weight", "grad, self, end",
                                 [](const Tensor& grad, const Tensor& start, const Tensor& end) {
                                   return grad * conj(end - start);
                                 })
                       .takes_numbers()
                       .with_in_place();

const Op addcmul_op =
    pointwise("addcmul(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor")
        .checks([](DType common, Args args) {
          refuse_bool(common, args);
          args[3].scalar().check_fits(is_half(common) ? DType::Float32 : common);
        })
        .simd<kernels::addcmul>()
        .loops<double, Complex128>(
            [](auto x, auto a, auto b, auto value) { return x + value * a * b; })
        .loops<int64_t>(
            [](uint64_t x, uint64_t a, uint64_t b, uint64_t value) { return x + value * a * b; })
        .gradient("self", "grad", same_gradient)
        .gradient("tensor1", "grad, tensor2, value",
                  [](const Tensor& grad, const Tensor& b, const Scalar& value) {
                    return scaled_by(grad, value) * conj(b);
                  })
        .gradient("tensor2", "grad, tensor1, value",
                  [](const Tensor& grad, const Tensor& a, const Scalar& value) {
                    return scaled_by(grad, value) * conj(a);
                  })
        .with_in_place();

const Op addcdiv_op =
    pointwise("addcdiv(Tensor self, Tensor tensor1, Tensor tensor2, *, Scalar value=1) -> Tensor")
        .checks([](DType common, Args args) {
          check(is_inexact(args[1].tensor().dtype()) || is_inexact(args[2].tensor().dtype()),
                "dividing integers is ambiguous here: use div with a rounding_mode, or floats");
          args[3].scalar().check_fits(is_half(common) ? DType::Float32 : common);
        })
        .simd<kernels::addcdiv>()
        .loops<double, Complex128>(
            [](auto x, auto a, auto b, auto value) { return x + value * a / b; })
        .gradient("self", "grad", same_gradient)
        .gradient("tensor1", "grad, tensor2, value",
                  [](const Tensor& grad, const Tensor& b, const Scalar& value) {
                    return scaled_by(grad, value) / conj(b);
                  })
        .gradient("tensor2", "grad, tensor1, tensor2, value",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b, const Scalar& value) {
                    return -scaled_by(grad, value) * conj(a / b / b);
                  })
        .with_in_place();

}  // namespace rushlight
