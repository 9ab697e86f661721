// Convolution with one group in each SIMD lane, for groups too small to fill a vector themselves.
#include <algorithm>

#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/conv_methods.h"

namespace rushlight::kernels {
namespace {

// Where channels lie side by side, narrow blocks would each pass over all of the input.
template <class T>
int64_t block_width(const ConvShape& shape, Images<const T> input) {
  return round_up(input.channel == 1 ? ceil_div(shape.groups, ceil_div(shape.groups, 256)) : 1,
                  tiles<T>().width);
}

// The groups, cut into blocks of whole tiles, and the tables that gather a block's windows.
// Each input channel of the groups has a patch of its own.
template <class T>
struct Blocks {
  Blocks(const ConvShape& shape, Images<const T> input)
      : shape(shape),
        width(block_width(shape, input)),
        count(ceil_div(shape.groups, width)),
        patch(shape, width),
        pixels(shape.count(&Axis::output)),
        windows(patch.window_offsets(1)),
        terms(patch.tap_offsets(shape.in_channels)) {}

  int64_t depth() const { return static_cast<int64_t>(terms.size()); }
  int64_t size_of(int64_t block) const { return std::min(width, shape.groups - block * width); }
  int64_t grain() const { return grain_for(pixels * depth() * shape.out_channels); }

  // Channel c of each group in the block, where groups have this many channels.
  template <class Value>
  Images<Value> across(Images<Value> images, int64_t sample, int64_t block, int64_t channels,
                       int64_t c) const {
    images = images.from(sample, block * width * channels + c);
    images.channel *= channels;
    return images;
  }

  template <class Value>
  Images<Value> across(Filters<Value> filters, int64_t block, int64_t out, int64_t in) const {
    return {filters.of_group(block * width).from(in, out).data, 0, filters.group, filters.step};
  }

  // Where a block keeps the taps between two channels of its groups.
  Images<T> staged_filter(T* data, int64_t out, int64_t in) const {
    return channels_last(data, shape.sizes(&Axis::kernel), width)
        .from(out * shape.in_channels + in, 0);
  }

  const ConvShape& shape;
  int64_t width;
  int64_t count;
  Patch patch;
  int64_t pixels;
  std::vector<int64_t> windows;
  std::vector<int64_t> terms;
};

// The shape of a strip of output rows whose input stays in the cache from its copy to its use.
template <class T>
ConvShape strip_of(ConvShape shape, Images<const T> input) {
  constexpr int64_t kStripValues = (128 << 10) / sizeof(T);
  const Patch whole(shape, block_width(shape, input));
  if (whole.sizes[0] > 1) return shape;
  Axis& axis = shape.axes[1];
  const int64_t fitting = kStripValues / (whole.values / whole.sizes[1]) / shape.in_channels;
  // Neighbouring strips both copy the rows that their windows share.
  const int64_t most = ceil_div(std::max(fitting, 2 * axis.kernel * axis.dilation), axis.stride);
  axis.output = ceil_div(axis.output, ceil_div(axis.output, most));
  return shape;
}

// The rows above and below the input, which another strip may have filled.
template <class T>
void clear_padding_rows(const Patch& patch, T* values) {
  const Axis& axis = patch.shape.axes[1];
  const int64_t row = patch.sizes[2] * patch.pitch;
  const int64_t top = std::clamp<int64_t>(axis.padding, 0, patch.sizes[1]);
  const int64_t bottom = std::clamp<int64_t>(axis.padding + axis.input, 0, patch.sizes[1]);
  std::fill_n(values, top * row, T(0));
  std::fill_n(values + bottom * row, (patch.sizes[1] - bottom) * row, T(0));
}

// One thread's padded copy of a block of the input, and its rows of the output.
template <class T>
struct BlockSpace {
  explicit BlockSpace(const Blocks<T>& blocks)
      : blocks(blocks),
        patches(checked_mul(blocks.shape.in_channels, blocks.patch.values)),
        rows(blocks.pixels * blocks.width) {
    // Lanes past the last group are computed with, though never used.
    if (blocks.shape.groups % blocks.width != 0)
      std::fill_n(rows.data(), blocks.pixels * blocks.width, T(0));
  }

  // The windows start at this row of the output.
  Matrix<const T> stage_input(Images<const T> input, int64_t sample, int64_t block,
                              int64_t row = 0) const {
    const int64_t channels = blocks.shape.in_channels;
    Patch patch = blocks.patch;
    patch.shape.axes[1].padding -= row * patch.shape.axes[1].stride;
    for (int64_t c = 0; c < channels; ++c) {
      clear_padding_rows(patch, &patches[c * patch.values]);
      Staging<T>::fill_patch(blocks.across(input, sample, block, channels, c),
                             blocks.size_of(block), patch, &patches[c * patch.values]);
    }
    return {patches.data(), 0, 0};
  }

  Images<T> staged_output() const {
    return channels_last(rows.data(), blocks.shape.sizes(&Axis::output), blocks.width);
  }

  const Blocks<T>& blocks;
  Zeros<T> patches;
  Scratch<T> rows;
};

}  // namespace

template <class T>
bool DepthwiseConv<T>::suits(const ConvShape& shape) {
  return shape.in_channels <= 4 && shape.out_channels <= 4 &&
         shape.groups >= 3 * shape.out_channels;
}

template <class T>
void DepthwiseConv<T>::forward(const ConvShape& shape, Images<const T> input,
                               Filters<const T> filters, const T* bias, Images<T> output) {
  const ConvShape strip = strip_of(shape, input);
  const Blocks<T> blocks(strip, input);
  const int64_t width = blocks.width;
  const int64_t height = strip.axes[1].output;
  const int64_t strips = ceil_div(shape.axes[1].output, height);
  const int64_t pieces = shape.batch * strips;
  parallel_for(blocks.count * pieces, blocks.grain(), [&](int64_t begin, int64_t end) {
    const BlockSpace<T> space(blocks);
    const Zeros<T> weights(shape.out_channels * blocks.depth() * width);
    const Zeros<T> biases(width);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t block = task / pieces;
      const int64_t sample = task % pieces / strips;
      const int64_t row = task % strips * height;
      Triple sizes = shape.sizes(&Axis::output);
      sizes[1] = std::min(height, sizes[1] - row);
      const int64_t groups = blocks.size_of(block);
      const Matrix<const T> patches = space.stage_input(input, sample, block, row);
      for (int64_t out = 0; out < shape.out_channels; ++out) {
        for (int64_t in = 0; (task == begin || task % pieces == 0) && in < shape.in_channels;
             ++in) {
          Staging<T>::copy(blocks.across(filters, block, out, in), shape.sizes(&Axis::kernel),
                           groups, blocks.staged_filter(weights.data(), out, in));
        }
        for (int64_t i = 0; bias && i < groups; ++i) {
          biases[i] = bias[(block * width + i) * shape.out_channels + out];
        }
        const Images<T> target =
            blocks.across(output, sample, block, shape.out_channels, out).from(0, 0, {0, row, 0});
        const auto step = flat_step(sizes, target.step);
        const bool in_place = step && target.channel == 1 && groups == width;
        Staging<T>::multiply_by_lanes(
            {sizes[0] * sizes[1] * sizes[2],
             width,
             blocks.depth(),
             patches,
             {&weights[out * blocks.depth() * width], width, 1},
             {in_place ? target.data : space.rows.data(), in_place ? *step : width, 1},
             {biases.data(), 0, 1},
             1,
             1,
             {blocks.windows.data(), blocks.terms.data()}});
        if (!in_place) Staging<T>::copy(space.staged_output(), sizes, groups, target);
      }
    }
  });
}

template <class T>
void DepthwiseConv<T>::filter_gradient(const ConvShape& shape, Images<const T> input,
                                       Images<const T> output, Filters<T> filters) {
  const Blocks<T> blocks(shape, input);
  const int64_t width = blocks.width;
  const int64_t block_size = shape.out_channels * blocks.depth() * width;
  const int64_t parts = partial_sums(shape.batch, blocks.count * block_size);
  const Zeros<T> sums(parts * blocks.count * block_size);
  parallel_for(parts * blocks.count, blocks.grain(), [&](int64_t begin, int64_t end) {
    const BlockSpace<T> space(blocks);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t block = task % blocks.count;
      for (int64_t sample = task / blocks.count; sample < shape.batch; sample += parts) {
        const Matrix<const T> patches = space.stage_input(input, sample, block);
        for (int64_t out = 0; out < shape.out_channels; ++out) {
          Staging<T>::copy(blocks.across(output, sample, block, shape.out_channels, out),
                           shape.sizes(&Axis::output), blocks.size_of(block),
                           space.staged_output());
          const Matrix<T> sum{&sums[task * block_size + out * blocks.depth() * width], width, 1};
          Staging<T>::multiply_by_lanes({blocks.depth(),
                                         width,
                                         blocks.pixels,
                                         patches,
                                         {space.rows.data(), width, 1},
                                         sum,
                                         sum,
                                         1,
                                         1,
                                         {blocks.terms.data(), blocks.windows.data()}});
        }
      }
    }
  });
  Staging<T>::add_up(sums.data(), parts, blocks.count * block_size);
  for (int64_t block = 0; block < blocks.count; ++block) {
    for (int64_t out = 0; out < shape.out_channels; ++out) {
      for (int64_t in = 0; in < shape.in_channels; ++in) {
        Staging<T>::copy(blocks.staged_filter(&sums[block * block_size], out, in),
                         shape.sizes(&Axis::kernel), blocks.size_of(block),
                         blocks.across(filters, block, out, in));
      }
    }
  }
}

template struct DepthwiseConv<float>;
template struct DepthwiseConv<double>;

}  // namespace rushlight::kernels
