// The window functions of spectral analysis.
#include <cmath>
#include <numbers>

#include "kernels/special.h"
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// `shape` maps [0, 1] to the window, and is symmetric. A periodic window leaves out the point at 1.
Tensor sampled(int64_t length, bool periodic, const Options& asked,
               FunctionRef<double(double)> shape) {
  const Options options = asked.or_else(default_dtype());
  check(is_inexact(*options.dtype), "expected a floating-point dtype, but got {}", *options.dtype);
  check(length >= 0, "the window's length cannot be negative, but it is {}", length);
  const Tensor window = allocate(length, options.with(DType::Float64));
  const int64_t intervals = periodic ? length : length - 1;
  double* points = window.has_data() ? window.data<double>() : nullptr;
  for (int64_t i = 0; points && 2 * i <= intervals; ++i) {
    points[i] = length == 1 ? 1 : shape(static_cast<double>(i) / static_cast<double>(intervals));
    if (intervals - i < length) points[intervals - i] = points[i];
  }
  return packed(window, *options.dtype);
}

double cosine_of_turns(double turns) { return std::cos(2 * std::numbers::pi * turns); }

Tensor raised_cosine(int64_t length, bool periodic, double alpha, double beta,
                     const Options& options) {
  return sampled(length, periodic, options,
                 [&](double x) { return alpha - beta * cosine_of_turns(x); });
}

}  // namespace

const Op hamming_window_op = primitive(
    "hamming_window(int window_length, bool periodic=True, float alpha=0.54, float beta=0.46, *, "
    "Options options) -> Tensor",
    raised_cosine);

const Op hann_window_op =
    primitive("hann_window(int window_length, bool periodic=True, *, Options options) -> Tensor",
              [](int64_t length, bool periodic, const Options& options) {
                return raised_cosine(length, periodic, 0.5, 0.5, options);
              });

const Op blackman_window_op = primitive(
    "blackman_window(int window_length, bool periodic=True, *, Options options) -> Tensor",
    [](int64_t length, bool periodic, const Options& options) {
      return sampled(length, periodic, options, [](double x) {
        return 0.42 - 0.5 * cosine_of_turns(x) + 0.08 * cosine_of_turns(2 * x);
      });
    });

const Op bartlett_window_op = primitive(
    "bartlett_window(int window_length, bool periodic=True, *, Options options) -> Tensor",
    [](int64_t length, bool periodic, const Options& options) {
      return sampled(length, periodic, options, [](double x) { return 1 - std::abs(2 * x - 1); });
    });

const Op kaiser_window_op = primitive(
    "kaiser_window(int window_length, bool periodic=True, float beta=12., *, Options options) -> "
    "Tensor",
    [](int64_t length, bool periodic, double beta, const Options& options) {
      // The scaled Bessel function keeps a large beta from overflowing.
      return sampled(length, periodic, options, [peak = std::abs(beta)](double x) {
        using kernels::special::scaled_i0;
        const double height = 2 * peak * std::sqrt(x * (1 - x));
        return scaled_i0(height) / scaled_i0(peak) * std::exp(height - peak);
      });
    });

}  // namespace rushlight
