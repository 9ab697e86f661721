// The ways to compute a convolution, and the staging of images that they share.
//
// All of them copy what they read into zero-padded scratch space, laid out for their SIMD lanes.
// That leaves the inner loops with no layouts and no edges to know about.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "core/allocator.h"
#include "core/function_ref.h"
#include "kernels/convolution.h"
#include "kernels/packed_gemm.h"
#include "kernels/tiles.h"

namespace rushlight::kernels {

// Dense channels-last images whose pixels lie `pitch` values apart.
template <class T>
Images<T> channels_last(T* data, const Triple& sizes, int64_t pitch) {
  const int64_t row = sizes[2] * pitch;
  return {data, sizes[0] * sizes[1] * row, 1, {sizes[1] * row, row, pitch}};
}

// Enough to repay reading the filters, so small images are taken several at a time.
inline constexpr int64_t kPixelsPerChunk = 384;

// An odd number of cache lines, so that neighbouring pixels do not compete for one set.
template <class T>
int64_t pitch_for(int64_t channels) {
  constexpr int64_t kLine = kAlignment / sizeof(T);
  return channels % (4 * kLine) == 0 ? channels + kLine : channels;
}

// The one stride that walks over all the pixels of a sample in order, if there is one.
std::optional<int64_t> flat_step(const Triple& sizes, const Triple& step);

// The part of the padded input that the windows cover, and where the windows lie in it.
struct Patch {
  Patch(const ConvShape& shape, int64_t pitch, bool whole_input = false);

  // The offset of each output pixel's window, for this many samples.
  std::vector<int64_t> window_offsets(int64_t samples) const;
  // The offset of each tap in a window, for this many patches in a row.
  std::vector<int64_t> tap_offsets(int64_t patches) const;
  // The offset of each tap of each of a group's channels.
  std::vector<int64_t> term_offsets(bool taps_innermost) const;

  ConvShape shape;
  Triple sizes;
  int64_t pitch;
  int64_t values;
};

template <class T>
struct Zeros : Scratch<T> {
  explicit Zeros(int64_t count) : Scratch<T>(count) { std::fill_n(this->data(), count, T(0)); }
};

template <class T>
struct Staging {
  // Copies the pixels and channels of one sample.
  static void copy(Images<const T> from, Triple sizes, int64_t channels, Images<T> to);
  // Copies one sample into a patch, whose padding the caller has zeroed.
  static void fill_patch(Images<const T> input, int64_t channels, const Patch& patch, T* to);
  // Tiles::multiply_by_lanes, for any depth.
  static void multiply_by_lanes(const Product<T>& product);
  // Adds `count` partial sums of `size` values into the first.
  static void add_up(T* partials, int64_t count, int64_t size);
};

// Runs body(begin, end) over `count` items whose work can itself be threaded. The items go to the
// threads if they share out evenly; if not, each in turn has all the threads.
void share_out(int64_t count, FunctionRef<void(int64_t, int64_t)> body);

// A gradient of `size` values, summed over `items`, is split into this many partial sums.
int64_t partial_sums(int64_t items, int64_t size);

// As a gathered matrix product. It serves every shape.
template <class T>
struct DirectConv {
  static void forward(const ConvShape& shape, Images<const T> input, Filters<const T> filters,
                      const T* bias, Images<T> output);
  // Spreads each output pixel over its window, and so needs no pass for each phase of a stride.
  // The padding must not be negative.
  static void input_gradient(const ConvShape& shape, Images<const T> output,
                             Filters<const T> filters, const T* bias, Images<T> input);
  static void filter_gradient(const ConvShape& shape, Images<const T> input, Images<const T> output,
                              Filters<T> filters);
};

// With a group in each lane: for many groups of very few channels.
template <class T>
struct DepthwiseConv {
  static bool suits(const ConvShape& shape);
  static void forward(const ConvShape& shape, Images<const T> input, Filters<const T> filters,
                      const T* bias, Images<T> output);
  static void filter_gradient(const ConvShape& shape, Images<const T> input, Images<const T> output,
                              Filters<T> filters);
};

// With a pixel in each lane: for very few output channels.
template <class T>
struct RowConv {
  static bool suits(const ConvShape& shape);
  static void forward(const ConvShape& shape, Images<const T> input, Filters<const T> filters,
                      const T* bias, Images<T> output);
};

// Winograd's minimal filtering, for 3x3 filters at stride 1: a quarter of the multiplications. It
// would spread an infinity or NaN to its neighbours, so these return false on meeting one, as they
// do for a shape that would gain nothing, and another method must then write the result.
struct WinogradConv {
  // For one group, whose filters have a row for each input channel and tap, in that order. The
  // output is channels-last, and the addend has a row for each of its pixels and is not it.
  static bool forward(const ConvShape& shape, Images<const float> input,
                      const PackedMatrix& filters, const Epilogue& epilogue, Images<float> output);
  static bool forward(const ConvShape& shape, Images<const float> input,
                      Filters<const float> filters, const float* bias, Images<float> output);
  static bool filter_gradient(const ConvShape& shape, Images<const float> input,
                              Images<const float> output, Filters<float> filters);
};

}  // namespace rushlight::kernels
