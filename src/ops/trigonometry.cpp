// Trigonometric and hyperbolic functions and their inverses. tanh is among the activations.
#include <numbers>

#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

using std::numbers::pi;

Tensor real_times(const Tensor& self, double factor) {
  refuse_complex(self.dtype(), {});
  return self * factor;
}

// The quotient cancels near zero, where the series takes over.
Tensor sinc_gradient(const Tensor& grad, const Tensor& x, const Tensor& y) {
  const Tensor near = abs(x) < 0.03;
  const Tensor t = square(where(near, x, 0) * pi);
  const Tensor series = x * (-pi * pi / 3) * (1 - t / 10 * (1 - t / 28 * (1 - t / 54)));
  return grad * conj(where(near, series, (cos(x * pi) - y) / where(near, 1, x)));
}

}  // namespace

const Op sin_op =
    pointwise("sin(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::sin>()
        .simd<kernels::float64::sin>()
        .loops<Complex128>([](auto x) { return std::sin(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * conj(cos(x)); })
        .with_in_place();

const Op cos_op =
    pointwise("cos(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::cos>()
        .simd<kernels::float64::cos>()
        .loops<Complex128>([](auto x) { return std::cos(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return -grad * conj(sin(x)); })
        .with_in_place();

const Op tan_op =
    pointwise("tan(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::tan>()
        .loops<double, Complex128>([](auto x) { return std::tan(x); })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return grad * conj(1 + y * y); })
        .with_in_place();

const Op asin_op =
    pointwise("asin(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::asin>()
        .loops<double, Complex128>([](auto x) { return std::asin(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * conj(rsqrt(1 - x * x)); })
        .alias("arcsin")
        .with_in_place();

const Op acos_op = pointwise("acos(Tensor self) -> Tensor")
                       .promotes_to_float()
                       .costs(4)
                       .simd<kernels::acos>()
                       .loops<double, Complex128>([](auto x) { return std::acos(x); })
                       .gradient("self", "grad, self",
                                 [](const Tensor& grad, const Tensor& x) {
                                   return -grad * conj(rsqrt(1 - x * x));
                                 })
                       .alias("arccos")
                       .with_in_place();

const Op atan_op =
    pointwise("atan(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::atan>()
        .loops<double, Complex128>([](auto x) { return std::atan(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad / conj(1 + x * x); })
        .alias("arctan")
        .with_in_place();

const Op sinh_op =
    pointwise("sinh(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::sinh>()
        .loops<double, Complex128>([](auto x) { return std::sinh(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * conj(cosh(x)); })
        .with_in_place();

const Op cosh_op =
    pointwise("cosh(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::cosh>()
        .loops<double, Complex128>([](auto x) { return std::cosh(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * conj(sinh(x)); })
        .with_in_place();

const Op asinh_op =
    pointwise("asinh(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::asinh>()
        .loops<double, Complex128>([](auto x) { return std::asinh(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad * conj(rsqrt(1 + x * x)); })
        .alias("arcsinh")
        .with_in_place();

const Op acosh_op =
    pointwise("acosh(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::acosh>()
        .loops<double, Complex128>([](auto x) { return std::acosh(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) {
                    // Two roots, so that the branch cut is that of acosh.
                    return grad * (is_complex(x.dtype()) ? conj(rsqrt(x - 1) * rsqrt(x + 1))
                                                         : rsqrt(x * x - 1));
                  })
        .alias("arccosh")
        .with_in_place();

const Op atanh_op =
    pointwise("atanh(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .simd<kernels::atanh>()
        .loops<double, Complex128>([](auto x) { return std::atanh(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad / conj(1 - x * x); })
        .alias("arctanh")
        .with_in_place();

const Op atan2_op = pointwise("atan2(Tensor self, Tensor other) -> Tensor")
                        .promotes_to_float()
                        .costs(4)
                        .simd<kernels::atan2>()
                        .loops<double>([](double y, double x) { return std::atan2(y, x); })
                        .gradient("self, other", "grad, self, other",
                                  [](const Tensor& grad, const Tensor& y, const Tensor& x) {
                                    const Tensor norm = x * x + y * y;
                                    const Tensor scaled =
                                        grad * where(norm == 0, 0, reciprocal(norm));
                                    return std::tuple(scaled * x, -scaled * y);
                                  })
                        .alias("arctan2")
                        .with_in_place();

const Op sinc_op = pointwise("sinc(Tensor self) -> Tensor")
                       .promotes_to_float()
                       .costs(4)
                       .simd<kernels::sinc>()
                       .loops<double, Complex128>(
                           [](auto x) { return x == 0.0 ? 1.0 : std::sin(pi * x) / (pi * x); })
                       .gradient("self", "grad, self, result", sinc_gradient)
                       .alias("special_sinc")
                       .with_in_place();

const Op deg2rad_op = composite("deg2rad(Tensor self) -> Tensor", [](const Tensor& self) {
                        return real_times(self, pi / 180);
                      }).with_in_place();

const Op rad2deg_op = composite("rad2deg(Tensor self) -> Tensor", [](const Tensor& self) {
                        return real_times(self, 180 / pi);
                      }).with_in_place();

}  // namespace rushlight
