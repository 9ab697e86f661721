// The activation functions that are made of straight pieces, and hardswish.
#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

constexpr auto kLeak = [](double x, double slope) { return x > 0 ? x : x * slope; };

void check_not_bool(DType common, Args /*args*/) {
  check(common != DType::Bool, "expected numbers, but got a bool tensor");
}

double hard_gate(double x) { return element::smaller(element::larger(x + 3, 0.0), 6.0) / 6; }

Tensor shrink_gradient(const Tensor& grad, const Tensor& x, Scalar lambda) {
  return hardshrink_backward(grad, x, lambda);
}

Tensor threshold_gradient(const Tensor& grad, const Tensor& x, Scalar limit) {
  return threshold_backward(grad, x, limit);
}

Tensor hardtanh_gradient(const Tensor& grad, const Tensor& x, Scalar low, Scalar high) {
  return hardtanh_backward(grad, x, low, high);
}

Tensor leak_gradient(const Tensor& grad, const Tensor& x, Scalar slope) {
  return leaky_relu_backward(grad, x, slope, false);
}

Tensor hardsigmoid_gradient(const Tensor& grad, const Tensor& x) {
  return hardsigmoid_backward(grad, x);
}

Tensor hardswish_gradient(const Tensor& grad, const Tensor& x) {
  return hardswish_backward(grad, x);
}

}  // namespace

const Op relu_op = pointwise("relu(Tensor self) -> Tensor")
                       .checks(check_not_bool)
                       .simd<kernels::relu>()
                       .simd<kernels::float64::relu>()
                       .loops<int64_t>([](int64_t x) { return x < 0 ? 0 : x; })
                       .gradient("self", "grad, result",
                                 [](const Tensor& grad, const Tensor& y) {
                                   return threshold_backward(grad, y, 0);
                                 })
                       .with_in_place();

const Op threshold_op =
    pointwise("threshold(Tensor self, Scalar threshold, Scalar value) -> Tensor")
        .checks(refuse_bool)
        .simd<kernels::threshold>()
        .loops<double, int64_t>(
            [](auto x, auto limit, auto value) { return x <= limit ? value : x; })
        .gradient("self", "grad, self, threshold", threshold_gradient)
        .function_only()
        .with_in_place();

const Op threshold_backward_op =
    pointwise("threshold_backward(Tensor grad_output, Tensor self, Scalar threshold) -> Tensor")
        .simd<kernels::threshold_backward>()
        .loops<double>([](double grad, double x, double limit) { return x <= limit ? 0 : grad; })
        .gradient("grad_output", "grad, self, threshold", threshold_gradient)
        .gradient("self", "grad", zero_gradient)
        .internal();

const Op hardtanh_op =
    pointwise("hardtanh(Tensor self, Scalar min_val=-1, Scalar max_val=1) -> Tensor")
        .checks([](DType common, Args args) {
          check_not_bool(common, args);
          check(common != DType::UInt8 || args[1].scalar().to<int64_t>() >= 0,
                "{} has no room for the negative bound {}", common, args[1].scalar());
          args[1].scalar().check_fits(common);
          args[2].scalar().check_fits(common);
        })
        .simd<kernels::clamp>()
        .simd<kernels::float64::clamp>()
        .simd<kernels::int64::clamp>()
        .gradient("self", "grad, self, min_val, max_val", hardtanh_gradient)
        .in_nn()
        .with_in_place();

const Op hardtanh_backward_op =
    pointwise(
        "hardtanh_backward(Tensor grad_output, Tensor self, Scalar min_val, Scalar max_val) -> "
        "Tensor")
        .simd<kernels::hardtanh_backward>()
        .loops<double>([](double grad, double x, double low, double high) {
          return x <= low || x >= high ? 0 : grad;
        })
        .gradient("grad_output", "grad, self, min_val, max_val", hardtanh_gradient)
        .gradient("self", "grad", zero_gradient)
        .internal();

const Op relu6_op = composite("relu6(Tensor self) -> Tensor", [](const Tensor& x) {
                      return hardtanh(x, 0, 6);
                    }).in_nn();

const Op relu6_in_place_op =
    composite("relu6_(Tensor(a!) self) -> Tensor(a!)", [](const Tensor& x) {
      hardtanh_(x, 0, 6);
    }).in_nn();

const Op leaky_relu_op = pointwise("leaky_relu(Tensor self, Scalar negative_slope=0.01) -> Tensor")
                             .simd<kernels::leaky_relu>()
                             .loops<double>(kLeak)
                             .gradient("self", "grad, self, negative_slope", leak_gradient)
                             .in_nn()
                             .with_in_place();

// A result has the signs of its input, so the last operand changes nothing.
const Op leaky_relu_backward_op =
    pointwise(
        "leaky_relu_backward(Tensor grad_output, Tensor self, Scalar negative_slope, bool "
        "self_is_result) -> Tensor")
        .checks([](DType /*common*/, Args args) {
          check(!args[3].as<bool>() || args[2].scalar().to<double>() >= 0,
                "with the slope {}, the result does not tell the input's sign", args[2].scalar());
        })
        .simd<kernels::leaky_relu_backward>()
        .loops<double>([](double grad, double x, double slope, double /*self_is_result*/) {
          return x > 0 ? grad : grad * slope;
        })
        .gradient("grad_output", "grad, self, negative_slope", leak_gradient)
        .gradient("self", "grad", zero_gradient)
        .internal();

const Op prelu_kernel_op =
    pointwise("_prelu_kernel(Tensor self, Tensor weight) -> Tensor")
        .simd<kernels::leaky_relu>()
        .loops<double>(kLeak)
        .gradient("self", "grad, self, weight",
                  [](const Tensor& grad, const Tensor& x, const Tensor& slope) {
                    return where(x > 0, grad, grad * slope);
                  })
        .gradient("weight", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return where(x > 0, 0, grad * x); })
        .internal();

const Op prelu_op = composite(
    "prelu(Tensor self, Tensor weight) -> Tensor", [](const Tensor& self, const Tensor& weight) {
      check_same_dtype(self, weight);
      check(weight.dim() <= 1, "expected a weight of at most 1 dimension, but got shape {}",
            weight.sizes());
      const int64_t channels = self.dim() > 1 ? self.size(1) : 1;
      check(weight.numel() == 1 || weight.numel() == channels,
            "an input of shape {} has {} channels, but there are {} weights", self.sizes(),
            channels, weight.numel());
      Dims sizes(self.dim(), 1);
      if (self.dim() > 1) sizes[1] = weight.numel();
      return _prelu_kernel(self, reshape(weight, sizes));
    });

const Op hardsigmoid_op = pointwise("hardsigmoid(Tensor self) -> Tensor")
                              .simd<kernels::hardsigmoid>()
                              .loops<double>([](double x) { return hard_gate(x); })
                              .gradient("self", "grad, self", hardsigmoid_gradient)
                              .in_nn()
                              .with_in_place();

const Op hardsigmoid_backward_op =
    pointwise("hardsigmoid_backward(Tensor grad_output, Tensor self) -> Tensor")
        .simd<kernels::hardsigmoid_backward>()
        .loops<double>([](double grad, double x) { return std::abs(x) < 3 ? grad / 6 : 0; })
        .gradient("grad_output", "grad, self", hardsigmoid_gradient)
        .gradient("self", "grad", zero_gradient)
        .internal();

const Op hardswish_op = pointwise("hardswish(Tensor self) -> Tensor")
                            .simd<kernels::hardswish>()
                            .loops<double>([](double x) { return x * hard_gate(x); })
                            .gradient("self", "grad, self", hardswish_gradient)
                            .in_nn()
                            .with_in_place();

const Op hardswish_backward_op =
    pointwise("hardswish_backward(Tensor grad_output, Tensor self) -> Tensor")
        .simd<kernels::hardswish_backward>()
        .loops<double>([](double grad, double x) {
          return x <= -3 ? 0 : x < 3 ? grad * (x / 3 + 0.5) : grad;
        })
        .gradient("grad_output", "grad, self", hardswish_gradient)
        .gradient("self", "grad, grad_output, self",
                  [](const Tensor& grad, const Tensor& first, const Tensor& x) {
                    return where(abs(x) < 3, grad * first / 3, 0);
                  })
        .internal();

const Op hardshrink_op =
    pointwise("hardshrink(Tensor self, Scalar lambd=0.5) -> Tensor")
        .simd<kernels::hardshrink>()
        .loops<double>([](double x, double lambda) { return std::abs(x) <= lambda ? 0 : x; })
        .gradient("self", "grad, self, lambd", shrink_gradient);

const Op softshrink_op =
    pointwise("softshrink(Tensor self, Scalar lambd=0.5) -> Tensor")
        .checks([](DType common, Args args) {
          const Scalar lambda = args[1].scalar();
          check(lambda.to<double>() >= 0, "lambd cannot be negative, but got {}", lambda);
          lambda.check_fits(common);
        })
        .simd<kernels::softshrink>()
        .loops<double>([](double x, double lambda) {
          return std::abs(x) <= lambda ? 0 : x - std::copysign(lambda, x);
        })
        .gradient("self", "grad, self, lambd", shrink_gradient)
        .in_nn();

const Op hardshrink_backward_op =
    pointwise("hardshrink_backward(Tensor grad_out, Tensor self, Scalar lambd) -> Tensor")
        .simd<kernels::shrink_backward>()
        .loops<double>(
            [](double grad, double x, double lambda) { return std::abs(x) <= lambda ? 0 : grad; })
        .gradient("grad_out", "grad, self, lambd", shrink_gradient)
        .gradient("self", "grad", zero_gradient)
        .alias("softshrink_backward")
        .internal();

}  // namespace rushlight
