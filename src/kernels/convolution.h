// Convolution and its two gradients, for float and double, on any strides.
//
// Every convolution has three spatial axes here; those it lacks keep the defaults of Axis. Results
// do not depend on the thread count, and scratch space does not grow with the batch.
#pragma once

#include <array>
#include <cstdint>

namespace rushlight::kernels {

using Triple = std::array<int64_t, 3>;

// Output o reads the inputs o * stride - padding + k * dilation, and zero outside [0, input).
// Padding may be negative, and `output` alone decides how far the other end is padded.
struct Axis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// The channels are those of one group. No size is zero.
struct ConvShape {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  std::array<Axis, 3> axes;

  Triple sizes(int64_t Axis::*which) const {
    return {axes[0].*which, axes[1].*which, axes[2].*which};
  }
  int64_t count(int64_t Axis::*which) const {
    return axes[0].*which * axes[1].*which * axes[2].*which;
  }
};

// A pointer and the strides of samples, channels and the three axes.
template <class T>
struct Images {
  T* data = nullptr;
  int64_t sample = 0;
  int64_t channel = 0;
  Triple step = {};

  Images from(int64_t first_sample, int64_t first_channel, const Triple& at = {}) const {
    const int64_t pixel = at[0] * step[0] + at[1] * step[1] + at[2] * step[2];
    return {data + first_sample * sample + first_channel * channel + pixel, sample, channel, step};
  }
  operator Images<const T>() const { return {data, sample, channel, step}; }
};

// A pointer and the strides of groups, output channels, input channels and the three axes.
template <class T>
struct Filters {
  T* data = nullptr;
  int64_t group = 0;
  int64_t out = 0;
  int64_t in = 0;
  Triple step = {};

  // One group's filters, with output channels as the channels and input channels as the samples.
  Images<T> of_group(int64_t index) const { return {data + index * group, in, out, step}; }
};

// `bias` is contiguous, with a value for each channel of the result, or null.
template <class T>
void convolve(const ConvShape& shape, Images<const T> input, Filters<const T> filters,
              const T* bias, Images<T> output);

// This is also the transposed convolution, hence the bias.
template <class T>
void convolve_input_gradient(const ConvShape& shape, Images<const T> output,
                             Filters<const T> filters, const T* bias, Images<T> input);

void convolve(const ConvShape& shape, Images<const int64_t> input, Filters<const int64_t> filters,
              const int64_t* bias, Images<int64_t> output);
void convolve_input_gradient(const ConvShape& shape, Images<const int64_t> output,
                             Filters<const int64_t> filters, const int64_t* bias,
                             Images<int64_t> input);

template <class T>
void convolve_filter_gradient(const ConvShape& shape, Images<const T> input, Images<const T> output,
                              Filters<T> filters);

}  // namespace rushlight::kernels
