// The smooth activation functions, each with a fused backward operator.
#include <numbers>

#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

using std::numbers::sqrt2;

constexpr double kNormalPeak = std::numbers::inv_sqrtpi / sqrt2;
// The tanh form of GELU is x sigmoid(x (kGeluLinear + kGeluCubic x^2)).
constexpr double kGeluLinear = 4 * kNormalPeak;
constexpr double kGeluCubic = 0.044715 * kGeluLinear;
constexpr double kSeluAlpha = 1.6732632423543772;
constexpr double kSeluScale = 1.0507009873554805;

template <class T>
T conjugate(T x) {
  if constexpr (kIsComplex<T>) {
    return std::conj(x);
  } else {
    return x;
  }
}

double normal_cdf(double x) { return std::erfc(-x / sqrt2) / 2; }
double gelu_gate(double x) { return element::sigmoid(x * (kGeluLinear + kGeluCubic * x * x)); }

bool uses_tanh(std::string_view approximate) {
  check(approximate == "none" || approximate == "tanh",
        "expected approximate to be 'none' or 'tanh', but got '{}'", approximate);
  return approximate == "tanh";
}

Tensor sigmoid_slope(const Tensor& x) { return sigmoid(x) * sigmoid(-x); }

// The second derivative of x sigmoid(u(x)), given u and its first two derivatives.
Tensor gated_curvature(const Tensor& x, const Tensor& u, const Operand& pace, const Operand& bend) {
  return sigmoid_slope(u) * (2 * pace + x * (bend - pace * pace * tanh(u / 2)));
}

Tensor gelu_curvature(const Tensor& x, std::string_view approximate) {
  const Tensor square = x * x;
  if (!uses_tanh(approximate)) return exp(square * -0.5) * (2 - square) * kNormalPeak;
  return gated_curvature(x, x * (kGeluLinear + kGeluCubic * square),
                         kGeluLinear + 3 * kGeluCubic * square, 6 * kGeluCubic * x);
}

}  // namespace

const Op tanh_op =
    pointwise("tanh(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(3)
        .simd<kernels::tanh>()
        .simd<kernels::float64::tanh>()
        .loops<Complex128>([](auto x) { return std::tanh(x); })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return tanh_backward(grad, y); })
        .with_in_place();

const Op tanh_backward_op =
    pointwise("tanh_backward(Tensor grad_output, Tensor output) -> Tensor")
        .simd<kernels::tanh_backward>()
        .loops<double, Complex128>([](auto grad, auto y) { return grad * conjugate(1.0 - y * y); })
        .gradient("grad_output", "grad, output",
                  [](const Tensor& grad, const Tensor& y) { return tanh_backward(grad, conj(y)); })
        .gradient("output", "grad, grad_output, output",
                  [](const Tensor& grad, const Tensor& first, const Tensor& y) {
                    return conj(grad * y) * first * -2;
                  })
        .internal();

const Op sigmoid_op =
    pointwise("sigmoid(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(3)
        .simd<kernels::sigmoid>()
        .simd<kernels::float64::sigmoid>()
        .loops<Complex128>([](auto x) { return element::sigmoid(x); })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return sigmoid_backward(grad, y); })
        .alias("special_expit")
        .with_in_place();

const Op sigmoid_backward_op =
    pointwise("sigmoid_backward(Tensor grad_output, Tensor output) -> Tensor")
        .simd<kernels::sigmoid_backward>()
        .loops<double, Complex128>(
            [](auto grad, auto y) { return grad * conjugate((1.0 - y) * y); })
        .gradient(
            "grad_output", "grad, output",
            [](const Tensor& grad, const Tensor& y) { return sigmoid_backward(grad, conj(y)); })
        .gradient("output", "grad, grad_output, output",
                  [](const Tensor& grad, const Tensor& first, const Tensor& y) {
                    return conj(grad * sub(1, y, 2)) * first;
                  })
        .internal();

const Op gelu_erf_op = pointwise("_gelu_erf(Tensor self) -> Tensor")
                           .costs(4)
                           .simd<kernels::gelu>()
                           .simd<kernels::float64::gelu>()
                           .internal();

const Op gelu_tanh_op = pointwise("_gelu_tanh(Tensor self) -> Tensor")
                            .costs(4)
                            .simd<kernels::gelu_tanh>()
                            .loops<double>([](double x) { return x * gelu_gate(x); })
                            .internal();

const Op gelu_erf_backward_op =
    pointwise("_gelu_erf_backward(Tensor grad_output, Tensor self) -> Tensor")
        .costs(6)
        .simd<kernels::gelu_backward>()
        .loops<double>([](double grad, double x) {
          return grad * (normal_cdf(x) + x * kNormalPeak * std::exp(-x * x / 2));
        })
        .internal();

const Op gelu_tanh_backward_op =
    pointwise("_gelu_tanh_backward(Tensor grad_output, Tensor self) -> Tensor")
        .costs(6)
        .simd<kernels::gelu_tanh_backward>()
        .loops<double>([](double grad, double x) {
          const double gate = gelu_gate(x);
          return grad * gate * (1 + x * (1 - gate) * (kGeluLinear + 3 * kGeluCubic * x * x));
        })
        .internal();

const Op gelu_op =
    primitive("gelu(Tensor self, *, str approximate='none') -> Tensor",
              [](const Tensor& x, std::string_view approximate) {
                return uses_tanh(approximate) ? _gelu_tanh(x) : _gelu_erf(x);
              })
        .gradient("self", "grad, self, approximate",
                  [](const Tensor& grad, const Tensor& x, std::string_view approximate) {
                    return gelu_backward(grad, x, approximate);
                  })
        .in_nn()
        .with_in_place();

const Op gelu_backward_op =
    primitive("gelu_backward(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor",
              [](const Tensor& grad, const Tensor& x, std::string_view approximate) {
                return uses_tanh(approximate) ? _gelu_tanh_backward(grad, x)
                                              : _gelu_erf_backward(grad, x);
              })
        .gradient("grad_output", "grad, self, approximate",
                  [](const Tensor& grad, const Tensor& x, std::string_view approximate) {
                    return gelu_backward(grad, x, approximate);
                  })
        .gradient("self", "grad, grad_output, self, approximate",
                  [](const Tensor& grad, const Tensor& first, const Tensor& x,
                     std::string_view approximate) {
                    return grad * first * gelu_curvature(x, approximate);
                  })
        .internal();

const Op silu_op =
    pointwise("silu(Tensor self) -> Tensor")
        .costs(3)
        .simd<kernels::silu>()
        .loops<double, Complex128>([](auto x) { return x * element::sigmoid(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return silu_backward(grad, x); })
        .in_nn()
        .with_in_place();

const Op silu_backward_op =
    pointwise("silu_backward(Tensor grad_output, Tensor self) -> Tensor")
        .costs(4)
        .simd<kernels::silu_backward>()
        .loops<double, Complex128>([](auto grad, auto x) {
          const auto gate = element::sigmoid(x);
          return grad * conjugate(gate * (1.0 + x * (1.0 - gate)));
        })
        .gradient("grad_output", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return silu_backward(grad, conj(x)); })
        .gradient("self", "grad, grad_output, self",
                  [](const Tensor& grad, const Tensor& first, const Tensor& x) {
                    return conj(grad * gated_curvature(x, x, 1, 0)) * first;
                  })
        .internal();

const Op mish_op =
    pointwise("mish(Tensor self) -> Tensor")
        .costs(4)
        .simd<kernels::mish>()
        .loops<double>([](double x) { return x * std::tanh(element::softplus(x)); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return mish_backward(grad, x); })
        .in_nn()
        .with_in_place();

const Op mish_backward_op =
    pointwise("mish_backward(Tensor grad_output, Tensor self) -> Tensor")
        .costs(5)
        .simd<kernels::mish_backward>()
        .loops<double>([](double grad, double x) {
          const double gate = std::tanh(element::softplus(x));
          return grad * (gate + x * element::sigmoid(x) * (1 - gate * gate));
        })
        .gradient("grad_output", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return mish_backward(grad, x); })
        .gradient("self", "grad, grad_output, self",
                  [](const Tensor& grad, const Tensor& first, const Tensor& x) {
                    const Tensor gate = tanh(-log_sigmoid(-x));
                    const Tensor pace = sigmoid(x);
                    return grad * first * (1 - gate * gate) * pace *
                           (2 + x * (1 - pace - 2 * gate * pace));
                  })
        .internal();

const Op log_sigmoid_op = pointwise("log_sigmoid(Tensor self) -> Tensor")
                              .costs(6)
                              .simd<kernels::log_sigmoid>()
                              .loops<double>([](double x) { return -element::softplus(-x); })
                              .gradient("self", "grad, self",
                                        [](const Tensor& grad, const Tensor& x) {
                                          return _log_sigmoid_backward(grad, x);
                                        })
                              .in_nn();

const Op log_sigmoid_backward_op =
    pointwise("_log_sigmoid_backward(Tensor grad_output, Tensor self) -> Tensor")
        .costs(3)
        .simd<kernels::log_sigmoid_backward>()
        .loops<double>([](double grad, double x) { return grad * element::sigmoid(-x); })
        .gradient(
            "grad_output", "grad, self",
            [](const Tensor& grad, const Tensor& x) { return _log_sigmoid_backward(grad, x); })
        .gradient("self", "grad, grad_output, self",
                  [](const Tensor& grad, const Tensor& first, const Tensor& x) {
                    return -grad * first * sigmoid_slope(x);
                  })
        .internal();

const Op softplus_op =
    pointwise("softplus(Tensor self, Scalar beta=1, Scalar threshold=20) -> Tensor")
        .costs(6)
        .simd<kernels::softplus>()
        .loops<double>([](double x, double beta, double limit) {
          return x * beta > limit ? x : element::softplus(x * beta) / beta;
        })
        .gradient("self", "grad, self, beta, threshold",
                  [](const Tensor& grad, const Tensor& x, Scalar beta, Scalar limit) {
                    return softplus_backward(grad, x, beta, limit);
                  })
        .in_nn();

const Op softplus_backward_op =
    pointwise(
        "softplus_backward(Tensor grad_output, Tensor self, Scalar beta, Scalar threshold) -> "
        "Tensor")
        .costs(3)
        .simd<kernels::softplus_backward>()
        .loops<double>([](double grad, double x, double beta, double limit) {
          return x * beta > limit ? grad : grad * element::sigmoid(x * beta);
        })
        .gradient("grad_output", "grad, self, beta, threshold",
                  [](const Tensor& grad, const Tensor& x, Scalar beta, Scalar limit) {
                    return softplus_backward(grad, x, beta, limit);
                  })
        .gradient("self", "grad, grad_output, self, beta, threshold",
                  [](const Tensor& grad, const Tensor& first, const Tensor& x, Scalar beta,
                     Scalar limit) {
                    return where(x * beta < limit, grad * first * sigmoid_slope(x * beta) * beta,
                                 0);
                  })
        .internal();

const Op elu_op =
    pointwise("elu(Tensor self, Scalar alpha=1, Scalar scale=1, Scalar input_scale=1) -> Tensor")
        .costs(3)
        .simd<kernels::elu>()
        .loops<double>([](double x, double alpha, double scale, double input_scale) {
          return scale * (x > 0 ? x : alpha * std::expm1(x * input_scale));
        })
        .gradient("self", "grad, self, alpha, scale, input_scale",
                  [](const Tensor& grad, const Tensor& x, Scalar alpha, Scalar scale,
                     Scalar input_scale) {
                    return elu_backward(grad, alpha, scale, input_scale, false, x);
                  })
        .in_nn()
        .with_in_place();

const Op elu_backward_op =
    pointwise(
        "elu_backward(Tensor grad_output, Scalar alpha, Scalar scale, Scalar input_scale, bool "
        "is_result, Tensor self_or_result) -> Tensor")
        .costs(3)
        .simd<kernels::elu_backward>()
        .loops<double>([](double grad, double alpha, double scale, double input_scale,
                          double is_result, double x) {
          const double height =
              is_result != 0 ? x + alpha * scale : alpha * scale * std::exp(x * input_scale);
          return grad * (x <= 0 ? input_scale * height : scale);
        })
        .gradient("grad_output, self_or_result",
                  "grad, grad_output, alpha, scale, input_scale, is_result, self_or_result",
                  [](const Tensor& grad, const Tensor& first, Scalar alpha, Scalar scale,
                     Scalar input_scale, bool is_result, const Tensor& x) {
                    const Tensor sloped =
                        elu_backward(grad, alpha, scale, input_scale, is_result, x);
                    return std::tuple(
                        sloped, where(x < 0, (is_result ? grad : sloped) * first * input_scale, 0));
                  })
        .internal();

const Op selu_op = composite("selu(Tensor self) -> Tensor",
                             [](const Tensor& x) { return elu(x, kSeluAlpha, kSeluScale); })
                       .function_only()
                       .with_in_place();

const Op celu_op = composite("celu(Tensor self, Scalar alpha=1.0) -> Tensor",
                             [](const Tensor& x, Scalar alpha) {
                               check(!alpha.equals(0), "ZeroDivisionError: alpha cannot be 0");
                               return elu(x, alpha, 1, 1 / alpha.to<double>());
                             })
                       .function_only()
                       .with_in_place();

}  // namespace rushlight
