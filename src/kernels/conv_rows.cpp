// Convolution with neighbouring pixels in the SIMD lanes, for too few output channels to fill them.
#include <algorithm>

#include "core/threads.h"
#include "kernels/conv_methods.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kRunsPerBlock = 32;

// Each row of the output is cut into runs of one tile's width. A patch holds one channel.
Patch patch_of_runs(ConvShape shape, int64_t width) {
  shape.axes[2].output = round_up(shape.axes[2].output, width);
  Patch patch(shape, 1);
  patch.shape.axes[2].output /= width;
  patch.shape.axes[2].stride = width;
  return patch;
}

// Writes each weight and then the bias of one output channel, repeated across the lanes.
template <class T>
void spread_filter(const ConvShape& shape, Images<const T> filter, T bias, int64_t width, T* to) {
  filter.channel = 0;
  const Images<T> taps = channels_last(to, shape.sizes(&Axis::kernel), width);
  for (int64_t c = 0; c < shape.in_channels; ++c) {
    Staging<T>::copy(filter.from(c, 0), shape.sizes(&Axis::kernel), width, taps.from(c, 0));
  }
  std::fill_n(taps.from(shape.in_channels, 0).data, width, bias);
}

}  // namespace

template <class T>
bool RowConv<T>::suits(const ConvShape& shape) {
  const Axis& row = shape.axes[2];
  const double filled =
      static_cast<double>(row.output) / static_cast<double>(round_up(row.output, tiles<T>().width));
  return row.stride == 1 && shape.in_channels * shape.count(&Axis::kernel) >= 4 &&
         static_cast<double>(shape.out_channels) < 0.6 * filled * tiles<T>().lanes;
}

template <class T>
void RowConv<T>::forward(const ConvShape& shape, Images<const T> input, Filters<const T> filters,
                         const T* bias, Images<T> output) {
  const int64_t width = tiles<T>().width;
  const Patch patch = patch_of_runs(shape, width);
  const std::vector<int64_t> runs = patch.window_offsets(1);
  const std::vector<int64_t> terms = patch.tap_offsets(shape.in_channels);
  const int64_t depth = std::ssize(terms);
  const int64_t plane = std::ssize(runs) * width;
  const int64_t row = patch.shape.axes[2].output * width;
  const int64_t filter_size = (depth + 1) * width;
  const int64_t grain = grain_for(kRunsPerBlock * depth * shape.out_channels * 2);

  share_out(shape.groups * shape.batch, [&](int64_t begin, int64_t end) {
    const Zeros<T> patches(checked_mul(shape.in_channels, patch.values));
    const Scratch<T> weights(shape.out_channels * filter_size);
    const Scratch<T> planes(shape.out_channels * plane);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task / shape.batch;
      const int64_t sample = task % shape.batch;
      for (int64_t out = 0; (task == begin || sample == 0) && out < shape.out_channels; ++out) {
        spread_filter(shape, filters.of_group(group).from(0, out),
                      bias ? bias[group * shape.out_channels + out] : T(0), width,
                      &weights[out * filter_size]);
      }
      for (int64_t c = 0; c < shape.in_channels; ++c) {
        Staging<T>::fill_patch(input.from(sample, group * shape.in_channels + c), 1, patch,
                               &patches[c * patch.values]);
      }
      parallel_for(ceil_div(std::ssize(runs), kRunsPerBlock), grain, [&](int64_t from, int64_t to) {
        for (int64_t first = from * kRunsPerBlock; first < to * kRunsPerBlock;
             first += kRunsPerBlock) {
          for (int64_t out = 0; out < shape.out_channels; ++out) {
            const T* filter = &weights[out * filter_size];
            Staging<T>::multiply_by_lanes({std::min(kRunsPerBlock, std::ssize(runs) - first),
                                           width,
                                           depth,
                                           {patches.data(), 0, 0},
                                           {filter, width, 1},
                                           {&planes[out * plane + first * width], width, 1},
                                           {filter + depth * width, 0, 1},
                                           1,
                                           1,
                                           {&runs[first], terms.data()}});
          }
        }
      });
      const Images<T> target = output.from(sample, group * shape.out_channels);
      for (int64_t out = 0; out < shape.out_channels; ++out) {
        Staging<T>::copy({&planes[out * plane], 0, 0, {shape.axes[1].output * row, row, 1}},
                         shape.sizes(&Axis::output), 1, target.from(0, out));
      }
    }
  });
}

template struct RowConv<float>;
template struct RowConv<double>;

}  // namespace rushlight::kernels
