// Choosing a method for a convolution, and the input gradient as convolutions.
#include "kernels/convolution.h"

#include <algorithm>
#include <numeric>
#include <type_traits>

#include "core/threads.h"
#include "kernels/conv_methods.h"

namespace rushlight::kernels {
namespace {

// A filter of one tap skips the inputs between its strides, so they need not be staged.
template <class T>
void drop_unread_inputs(ConvShape& shape, Images<T>& input) {
  for (int i = 0; i < 3; ++i) {
    Axis& axis = shape.axes[i];
    if (axis.output == 1) axis.stride = 1;
    if (axis.kernel == 1) axis.dilation = 1;
    if (axis.kernel != 1 || axis.padding != 0) continue;
    input.step[i] *= axis.stride;
    axis.input = ceil_div(axis.input, axis.stride);
    axis.stride = 1;
  }
}

// The inputs first, first + stride, ... of an axis all meet the same taps, and their gradient is a
// convolution of the output's gradient, at stride 1, with those taps in reverse.
struct Phase {
  Axis axis;
  int64_t last_tap = 0;
  int64_t tap_step = 0;
};

Phase phase_of(const Axis& forward, int64_t first) {
  Phase phase{{forward.output, (forward.input - first - 1) / forward.stride + 1, 0}};
  const auto reach = [&](int64_t tap) { return first + forward.padding - tap * forward.dilation; };
  for (int64_t tap = 0; tap < forward.kernel; ++tap) {
    if (reach(tap) % forward.stride != 0) continue;
    phase.tap_step = phase.axis.kernel++ == 0 ? 0 : tap - phase.last_tap;
    phase.last_tap = tap;
  }
  phase.axis.padding = -reach(phase.last_tap) / forward.stride;
  phase.axis.dilation = forward.dilation / std::gcd(forward.stride, forward.dilation);
  return phase;
}

template <class T>
void fill_with_bias(const ConvShape& shape, const T* bias, Images<T> output) {
  const T zero = 0;
  const Images<const T> source{bias ? bias : &zero, 0, bias ? 1 : 0, {}};
  for (int64_t sample = 0; sample < shape.batch; ++sample) {
    Staging<T>::copy(source, shape.sizes(&Axis::output), shape.groups * shape.out_channels,
                     output.from(sample, 0));
  }
}

template <class T>
void convolve_phase(const ConvShape& forward, const Triple& first, Images<const T> output,
                    Filters<const T> filters, const T* bias, Images<T> input) {
  ConvShape shape{forward.batch, forward.groups, forward.out_channels, forward.in_channels, {}};
  std::swap(filters.in, filters.out);
  input = input.from(0, 0, first);
  for (int i = 0; i < 3; ++i) {
    const Phase phase = phase_of(forward.axes[i], first[i]);
    shape.axes[i] = phase.axis;
    filters.data += phase.last_tap * filters.step[i];
    filters.step[i] *= -phase.tap_step;
    if (phase.axis.output > 1) input.step[i] *= forward.axes[i].stride;
  }
  if (shape.count(&Axis::kernel) == 0) return fill_with_bias(shape, bias, input);
  convolve(shape, output, filters, bias, input);
}

}  // namespace

template <class T>
void convolve(const ConvShape& given, Images<const T> input, Filters<const T> filters,
              const T* bias, Images<T> output) {
  ConvShape shape = given;
  drop_unread_inputs(shape, input);
  const bool by_rows = RowConv<T>::suits(shape);
  if (DepthwiseConv<T>::suits(shape) && (!by_rows || 2 * shape.groups >= tiles<T>().width)) {
    return DepthwiseConv<T>::forward(shape, input, filters, bias, output);
  }
  if (by_rows) return RowConv<T>::forward(shape, input, filters, bias, output);
  if constexpr (std::is_same_v<T, float>) {
    if (WinogradConv::forward(shape, input, filters, bias, output)) return;
  }
  DirectConv<T>::forward(shape, input, filters, bias, output);
}

template <class T>
void convolve_input_gradient(const ConvShape& shape, Images<const T> output,
                             Filters<const T> filters, const T* bias, Images<T> input) {
  // Spreading costs an addition for every product that is summed over the output's channels.
  const bool is_narrow = shape.in_channels < 16 && shape.count(&Axis::kernel) > 1;
  if (shape.out_channels >= 16 && (is_narrow || shape.sizes(&Axis::stride) != Triple{1, 1, 1})) {
    return DirectConv<T>::input_gradient(shape, output, filters, bias, input);
  }
  const auto phases = [&](int i) { return std::min(shape.axes[i].stride, shape.axes[i].input); };
  for (int64_t z = 0; z < phases(0); ++z) {
    for (int64_t y = 0; y < phases(1); ++y) {
      for (int64_t x = 0; x < phases(2); ++x) {
        convolve_phase(shape, {z, y, x}, output, filters, bias, input);
      }
    }
  }
}

template <class T>
void convolve_filter_gradient(const ConvShape& given, Images<const T> input, Images<const T> output,
                              Filters<T> filters) {
  ConvShape shape = given;
  drop_unread_inputs(shape, input);
  if (DepthwiseConv<T>::suits(shape)) {
    return DepthwiseConv<T>::filter_gradient(shape, input, output, filters);
  }
  if constexpr (std::is_same_v<T, float>) {
    if (WinogradConv::filter_gradient(shape, input, output, filters)) return;
  }
  DirectConv<T>::filter_gradient(shape, input, output, filters);
}

#define RUSHLIGHT_INSTANTIATE(T)                                                             \
  template void convolve(const ConvShape&, Images<const T>, Filters<const T>, const T*,      \
                         Images<T>);                                                         \
  template void convolve_input_gradient(const ConvShape&, Images<const T>, Filters<const T>, \
                                        const T*, Images<T>);                                \
  template void convolve_filter_gradient(const ConvShape&, Images<const T>, Images<const T>, \
                                         Filters<T>);
RUSHLIGHT_INSTANTIATE(float)
RUSHLIGHT_INSTANTIATE(double)

}  // namespace rushlight::kernels
