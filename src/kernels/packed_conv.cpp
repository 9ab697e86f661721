#include "kernels/packed_conv.h"

#include <algorithm>
#include <atomic>

#include "core/threads.h"
#include "kernels/conv_methods.h"

namespace rushlight::kernels {
namespace {

bool is_dense_channels_last(const ConvShape& shape, Images<const float> input) {
  const int64_t channels = shape.groups * shape.in_channels;
  const int64_t pixels = shape.count(&Axis::input);
  return (channels == 1 || input.channel == 1) &&
         (pixels == 1 || flat_step(shape.sizes(&Axis::input), input.step) == channels) &&
         (shape.batch == 1 || input.sample == pixels * channels);
}

// Zeroes what Staging::fill_patch leaves out.
void clear_margins(const Patch& patch, float* values) {
  const auto inside = [&](int i, int64_t at) {
    const Axis& axis = patch.shape.axes[i];
    return at >= axis.padding && at < axis.padding + axis.input;
  };
  const Axis& cols = patch.shape.axes[2];
  const int64_t length = patch.sizes[2] * patch.pitch;
  const int64_t begin = std::min(cols.padding, patch.sizes[2]) * patch.pitch;
  const int64_t end = std::min(cols.padding + cols.input, patch.sizes[2]) * patch.pitch;
  for (int64_t row = 0; row < patch.sizes[0] * patch.sizes[1]; ++row, values += length) {
    const bool is_filled = inside(0, row / patch.sizes[1]) && inside(1, row % patch.sizes[1]);
    std::fill_n(values, is_filled ? begin : end, 0.0F);
    std::fill(values + end, values + length, 0.0F);
  }
}

// The taps [first, last) of an output's window fall inside the input.
struct Taps {
  Taps(const Axis& axis, int64_t output) : start(output * axis.stride - axis.padding) {
    first = start < 0 ? ceil_div(-start, axis.dilation) : 0;
    last = std::min(axis.kernel, ceil_div(std::max<int64_t>(axis.input - start, 0), axis.dilation));
  }

  int64_t start;
  int64_t first;
  int64_t last;
};

// Outputs along the last axis that meet the same taps.
struct Stretch {
  int64_t first;
  int64_t count;
  Taps taps;
};

std::vector<Stretch> stretches_of(const Axis& axis) {
  std::vector<Stretch> stretches;
  for (int64_t x = 0; x < axis.output; ++x) {
    const Taps taps(axis, x);
    if (x == 0 || stretches.back().taps.first != taps.first ||
        stretches.back().taps.last != taps.last) {
      stretches.push_back({x, 0, taps});
    }
    ++stretches.back().count;
  }
  return stretches;
}

bool fits_in_lanes(const ConvShape& shape) {
  const int64_t size = shape.in_channels;
  const int64_t lanes = tiles<float>().lanes;
  return size == shape.out_channels && size <= kLargestLaneGroup && lanes % size == 0 &&
         shape.groups > 1 && 2 * shape.groups * size > lanes;
}

// The input's channels are contiguous.
void convolve_in_lanes(const ConvShape& shape, Images<const float> input, const float* weights,
                       const Epilogue& epilogue, Matrix<float> output) {
  constexpr int64_t kValuesAtOnce = 4096;
  const PackedTiles& loops = packed_tiles();
  const std::array<Axis, 3>& axes = shape.axes;
  const int64_t channels = output.row_stride;
  const int64_t group = shape.in_channels;
  const int64_t length = axes[2].output;
  const int64_t taps = shape.count(&Axis::kernel);
  const int64_t most = round_up(ceil_div(kValuesAtOnce, channels), 4);
  const int64_t step = axes[2].stride * input.step[2];
  const std::vector<Stretch> stretches = stretches_of(axes[2]);
  const Epilogue rest{nullptr, epilogue.addend, epilogue.activation};
  const bool only_bounds = !rest.addend.data && !rest.activation.curve && !rest.activation.bends();
  const Activation bounds = only_bounds ? rest.activation : Activation{};
  const int64_t lines = shape.batch * axes[0].output * axes[1].output;
  parallel_for(
      lines, grain_for(length * channels * group * taps / 4), [&](int64_t begin, int64_t end) {
        const Scratch<int64_t> offsets(2 * taps);
        for (int64_t line = begin; line < end; ++line) {
          const int64_t plane = line / axes[1].output;
          const Taps deep(axes[0], plane % axes[0].output);
          const Taps down(axes[1], line % axes[1].output);
          for (const Stretch& stretch : stretches) {
            int64_t count = 0;
            for (int64_t z = deep.first; z < deep.last; ++z) {
              for (int64_t y = down.first; y < down.last; ++y) {
                const int64_t row = (deep.start + z * axes[0].dilation) * input.step[0] +
                                    (down.start + y * axes[1].dilation) * input.step[1];
                for (int64_t x = stretch.taps.first; x < stretch.taps.last; ++x) {
                  offsets[count++] =
                      row + (stretch.taps.start + x * axes[2].dilation) * input.step[2];
                  offsets[count++] = ((z * axes[1].kernel + y) * axes[2].kernel + x) * group;
                }
              }
            }
            const float* const sample = input.from(plane / axes[0].output, 0).data;
            for (int64_t x = 0; x < stretch.count; x += most) {
              const int64_t pixel = line * length + stretch.first + x;
              const int64_t pixels = std::min(most, stretch.count - x);
              const Matrix<float> sums = output.from(pixel, 0);
              loops.multiply_in_lanes({pixels, channels, group, sample + x * step, step, weights,
                                       taps * group, count / 2, offsets.data(), epilogue.bias,
                                       bounds.low, bounds.high, sums.data});
              if (!only_bounds) loops.finish(sums, pixels, channels, rest.from(pixel, 0), sums);
            }
          }
        }
      });
}

// For shapes that would leave most of a panel's lanes empty.
void convolve_unpacked(const ConvShape& shape, Images<const float> input, const float* weights,
                       const Epilogue& epilogue, Matrix<float> output) {
  const int64_t channels = output.row_stride;
  const Images<const float> taps = channels_last(weights, shape.sizes(&Axis::kernel), 1);
  const int64_t depth = shape.in_channels * taps.sample;
  convolve<float>(shape, input,
                  {weights, shape.out_channels * depth, depth, taps.sample, taps.step}, nullptr,
                  channels_last(output.data, shape.sizes(&Axis::output), channels));
  const int64_t pixels = shape.batch * shape.count(&Axis::output);
  parallel_for(pixels, grain_for(channels), [&](int64_t begin, int64_t end) {
    const Matrix<float> sums = output.from(begin, 0);
    packed_tiles().finish(sums, end - begin, channels, epilogue.from(begin, 0), sums);
  });
}

}  // namespace

PackedFilters::PackedFilters(const ConvShape& shape, const float* filters) : filters_(filters) {
  const int64_t taps = shape.count(&Axis::kernel);
  const int64_t depth = shape.in_channels * taps;

  if (fits_in_lanes(shape)) {
    const int64_t size = shape.in_channels;
    const int64_t channels = shape.groups * size;
    const int64_t lanes = tiles<float>().lanes;
    taps_ = std::make_unique<Scratch<float>>(depth * round_up(channels, lanes));
    for (int64_t c = 0; c < round_up(channels, lanes); ++c) {
      for (int64_t k = 0; k < depth; ++k) {
        const int64_t source = (c ^ (k % size)) * depth + c % size * taps + k / size;
        (*taps_)[(c / lanes * depth + k) * lanes + c % lanes] = c < channels ? filters[source] : 0;
      }
    }
    return;
  }
  if (DepthwiseConv<float>::suits(shape)) return;
  for (int64_t group = 0; group < shape.groups; ++group) {
    const Matrix<const float> matrix{filters + group * shape.out_channels * depth, 1, depth};
    panels_.push_back(std::make_unique<PackedMatrix>(matrix, depth, shape.out_channels));
  }
}

void PackedFilters::convolve(const ConvShape& shape, Images<const float> input,
                             const Epilogue& epilogue, float* output) const {
  const Matrix<float> pixels{output, shape.groups * shape.out_channels, 1};
  if (taps_) {
    if (input.channel == 1) {
      return convolve_in_lanes(shape, input, taps_->data(), epilogue, pixels);
    }
    const Triple sizes = shape.sizes(&Axis::input);
    const int64_t channels = pixels.row_stride;
    const Scratch<float> copied(shape.count(&Axis::input) * channels);
    const Images<float> staged = channels_last(copied.data(), sizes, channels);
    ConvShape one = shape;
    one.batch = 1;
    for (int64_t sample = 0; sample < shape.batch; ++sample) {
      const int64_t first = sample * shape.count(&Axis::output);
      Staging<float>::copy(input.from(sample, 0), sizes, channels, staged);
      convolve_in_lanes(one, staged, taps_->data(), epilogue.from(first, 0), pixels.from(first, 0));
    }
    return;
  }
  if (panels_.empty() || (input.step[2] == 1 && RowConv<float>::suits(shape))) {
    return convolve_unpacked(shape, input, filters_, epilogue, pixels);
  }

  const Images<float> images = channels_last(output, shape.sizes(&Axis::output), pixels.row_stride);
  std::atomic<bool> is_done = true;
  share_out(shape.groups, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; is_done && group < end; ++group) {
      const int64_t first = group * shape.out_channels;
      if (!WinogradConv::forward(shape, input.from(0, group * shape.in_channels), *panels_[group],
                                 epilogue.from(0, first), images.from(0, first))) {
        is_done = false;
      }
    }
  });
  if (!is_done) convolve_directly(shape, input, epilogue, pixels);
}

void PackedFilters::convolve_directly(const ConvShape& shape, Images<const float> input,
                                      const Epilogue& epilogue, Matrix<float> output) const {
  const int64_t channels = shape.groups * shape.in_channels;
  const int64_t pixels = shape.count(&Axis::output);
  const int64_t taps = shape.count(&Axis::kernel);
  const auto multiply = [&](const Rows& rows, int64_t first_pixel) {
    share_out(shape.groups, [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        const int64_t first = group * shape.out_channels;
        multiply_packed({rows.count, rows.values.moved(group * shape.in_channels), rows.gather},
                        PackedProduct{panels_[group].get(), output.from(first_pixel, first),
                                      epilogue.from(first_pixel, first)});
      }
    });
  };

  const Patch whole(shape, channels, true);
  const bool in_place = shape.sizes(&Axis::padding) == Triple{} &&
                        whole.sizes == shape.sizes(&Axis::input) &&
                        is_dense_channels_last(shape, input);
  if (in_place && taps == 1 && shape.sizes(&Axis::output) == whole.sizes) {
    return multiply({shape.batch * pixels, {input.data, channels, 1}}, 0);
  }

  const Patch patch = in_place ? whole : Patch(shape, pitch_for<float>(channels));
  const int64_t samples = std::min(shape.batch, ceil_div(kPixelsPerChunk, pixels));
  const std::vector<int64_t> windows = patch.window_offsets(samples);
  const std::vector<int64_t> terms = taps > 1 ? patch.term_offsets(true) : std::vector<int64_t>();
  const Gather gather{windows.data(), taps > 1 ? terms.data() : nullptr};
  share_out(ceil_div(shape.batch, samples), [&](int64_t begin, int64_t end) {
    const Scratch<float> staged(in_place ? 0 : checked_mul(samples, patch.values));
    for (int64_t i = 0; !in_place && i < samples; ++i) {
      clear_margins(patch, &staged[i * patch.values]);
    }
    for (int64_t first = begin * samples; first < end * samples; first += samples) {
      const int64_t count = std::min(samples, shape.batch - first);
      for (int64_t i = 0; !in_place && i < count; ++i) {
        Staging<float>::fill_patch(input.from(first + i, 0), channels, patch,
                                   &staged[i * patch.values]);
      }
      const float* const values = in_place ? input.from(first, 0).data : staged.data();
      multiply({count * pixels, {values, 0, 1}, gather}, first * pixels);
    }
  });
}

}  // namespace rushlight::kernels
