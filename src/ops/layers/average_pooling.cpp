// Average pooling with even and adaptive windows.
#include <cmath>

#include "ops/layers/bands.h"

namespace rushlight {
namespace {

using Divisor = std::optional<int64_t>;

// window_of(i, divisor) gives each window, and may change its divisor from the window's size.
template <class WindowOf>
kernels::Band averaging_band(int64_t inputs, int64_t outputs, const WindowOf& window_of) {
  kernels::Band band{inputs, {}, {}, 0};
  band.runs.resize(outputs);
  band.weights.resize(outputs);
  for (int64_t i = 0; i < outputs; ++i) {
    Divisor divisor;
    const kernels::Window window = window_of(i, divisor);
    band.runs[i] = {window.first, window.count, i};
    band.weights[i] = 1.0 / static_cast<double>(divisor.value_or(window.count));
  }
  return band;
}

Tensor average_evenly(const Tensor& self, Ints input_size, Ints kernel, Ints stride, Ints padding,
                      bool ceil_mode, bool counts_padding, Divisor chosen, bool transposed) {
  const int64_t axes = input_size.size();
  const Windows windows(axes, kernel, stride, padding, 1, ceil_mode);
  if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
  check(chosen != 0, "divisor_override must not be zero");
  check_images(self, axes);
  const Dims output_size = windows.output_sizes(input_size);
  check(self.sizes().last(axes) == (transposed ? Ints(output_size) : input_size),
        "shape {} does not suit pooling from {} to {}", self.sizes(), input_size,
        Ints(output_size));
  return resampled(self, transposed ? input_size : Ints(output_size), transposed,
                   [&](int64_t axis) {
                     return even_average_band(windows, axis, input_size[axis], output_size[axis],
                                              counts_padding, chosen);
                   });
}

// Sums first, as the quotient is truncated.
Tensor average_integers(const Tensor& self, const Windows& windows, bool counts_padding,
                        Divisor chosen) {
  const int64_t axes = windows.kernel.size();
  const Ints input_size = self.sizes().last(axes);
  const auto pool = [&](const Tensor& x, Divisor divisor) {
    return _avg_pool(x, input_size, windows.kernel, windows.stride, windows.padding,
                     windows.rounds_up, counts_padding, divisor, false);
  };
  const auto summed = [&](const Tensor& x) { return pool(cast(x, DType::Float64), 1); };
  const Tensor unit = ones(joined(1, input_size), self.options(DType::Float64));
  const Tensor divisors = round(summed(unit) / pool(unit, chosen));
  // Summing the halves apart keeps each sum exact in float64.
  constexpr int64_t kHalf = int64_t{1} << 32;
  const Tensor high = div(self, kHalf, "trunc");
  const Tensor totals =
      cast(summed(high), DType::Int64) * kHalf + cast(summed(self - high * kHalf), DType::Int64);
  return div(totals, cast(divisors, DType::Int64), "trunc");
}

template <int kAxes>
Tensor average(const Tensor& self, Ints kernel, OptionalInts stride, Ints padding, bool ceil_mode,
               bool counts_padding, Divisor chosen) {
  check_images(self, kAxes);
  if (self.dtype() == DType::Int64) {
    return average_integers(self, Windows(kAxes, kernel, *stride, padding, 1, ceil_mode),
                            counts_padding, chosen);
  }
  return _avg_pool(kAxes == 3 ? contiguous(self) : self, self.sizes().last(kAxes), kernel, *stride,
                   padding, ceil_mode, counts_padding, chosen, false);
}

Tensor average_adaptively(const Tensor& self, Ints input_size, Ints output_size, bool transposed) {
  const int64_t axes = input_size.size();
  check(axes == output_size.size() && axes < self.dim() &&
            self.sizes().last(axes) == (transposed ? output_size : input_size),
        "shape {} does not suit pooling from {} to {}", self.sizes(), input_size, output_size);
  if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
  return resampled(self, transposed ? input_size : output_size, transposed, [&](int64_t axis) {
    return adaptive_average_band(input_size[axis], output_size[axis]);
  });
}

template <int kAxes>
Tensor adaptive_average(const Tensor& self, Ints output_size) {
  check_adaptive(self, output_size, kAxes);
  if (output_size == Ints(Dims(kAxes, 1)))
    return mean(self, Ints(all_dims(self.dim())).last(kAxes), true);
  check(self.dim() <= kAxes + 2, "expected at most {} dimensions, but got shape {}", kAxes + 2,
        self.sizes());
  return _adaptive_avg_pool(kAxes == 3 ? contiguous(self) : self, self.sizes().last(kAxes),
                            output_size, false);
}

}  // namespace

kernels::Band even_average_band(const Windows& windows, int64_t axis, int64_t inputs,
                                int64_t outputs, bool counts_padding, Divisor divisor_override) {
  const kernels::PoolAxis line = windows.along(axis, inputs, outputs);
  return averaging_band(inputs, outputs, [&](int64_t i, Divisor& divisor) {
    if (counts_padding)
      divisor = std::min(line.kernel, inputs + 2 * line.padding - i * line.stride);
    if (divisor_override) divisor = axis == 0 ? *divisor_override : 1;
    return line.window(i);
  });
}

kernels::Band adaptive_average_band(int64_t inputs, int64_t outputs) {
  return averaging_band(inputs, outputs, [&](int64_t i, Divisor& /*divisor*/) {
    return adaptive_window(inputs, outputs, i);
  });
}

// These two are linear maps from `input_size`, and each one's gradient is its own transpose.
const Op avg_pool_op =
    primitive(
        "_avg_pool(Tensor self, int[] input_size, int[] kernel_size, int[] stride, int[] padding, "
        "bool ceil_mode, bool count_include_pad, int? divisor_override, bool transposed) -> Tensor",
        average_evenly)
        .gradient("self",
                  "grad, input_size, kernel_size, stride, padding, ceil_mode, count_include_pad, "
                  "divisor_override, transposed",
                  [](const Tensor& grad, Ints input_size, Ints kernel, Ints stride, Ints padding,
                     bool ceil_mode, bool counts_padding, Divisor chosen, bool transposed) {
                    return _avg_pool(grad, input_size, kernel, stride, padding, ceil_mode,
                                     counts_padding, chosen, !transposed);
                  })
        .internal();

const Op adaptive_avg_pool_op =
    primitive(
        "_adaptive_avg_pool(Tensor self, int[] input_size, int[] output_size, bool transposed) -> "
        "Tensor",
        average_adaptively)
        .gradient("self", "grad, input_size, output_size, transposed",
                  [](const Tensor& grad, Ints input_size, Ints output_size, bool transposed) {
                    return _adaptive_avg_pool(grad, input_size, output_size, !transposed);
                  })
        .internal();

const Op avg_pool1d_op =
    composite(
        "avg_pool1d(Tensor self, int[1] kernel_size, int[1]? stride=None, int[1] padding=0, bool "
        "ceil_mode=False, bool count_include_pad=True) -> Tensor",
        [](const Tensor& self, Ints kernel, OptionalInts stride, Ints padding, bool ceil_mode,
           bool counts_padding) {
          return average<1>(self, kernel, stride, padding, ceil_mode, counts_padding, {});
        })
        .function_only()
        .also_in_nn();

const Op avg_pool2d_op =
    composite(
        "avg_pool2d(Tensor self, int[2] kernel_size, int[2]? stride=None, int[2] padding=0, bool "
        "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
        average<2>)
        .in_nn();

const Op avg_pool3d_op =
    composite(
        "avg_pool3d(Tensor self, int[3] kernel_size, int[3]? stride=None, int[3] padding=0, bool "
        "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
        average<3>)
        .in_nn();

const Op adaptive_avg_pool1d_op =
    composite("adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor", adaptive_average<1>)
        .function_only()
        .also_in_nn();

const Op adaptive_avg_pool2d_op =
    composite("adaptive_avg_pool2d(Tensor self, int[2] output_size) -> Tensor", adaptive_average<2>)
        .internal();

const Op adaptive_avg_pool3d_op =
    composite("adaptive_avg_pool3d(Tensor self, int[3] output_size) -> Tensor", adaptive_average<3>)
        .internal();

}  // namespace rushlight
