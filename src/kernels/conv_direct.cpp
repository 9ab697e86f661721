// Convolution as a matrix product whose left operand is gathered from a padded copy of the input.
#include <algorithm>
#include <utility>

#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/conv_methods.h"
#include "kernels/gemm.h"

namespace rushlight::kernels {
namespace {

// The batch, cut into chunks of samples, and the tables that gather a chunk's windows.
template <class T>
struct Chunks {
  Chunks(const ConvShape& shape, bool taps_innermost, bool whole_input = false)
      : patch(shape, pitch_for<T>(shape.in_channels), whole_input),
        pixels(shape.count(&Axis::output)),
        samples(std::min(shape.batch, ceil_div(kPixelsPerChunk, pixels))),
        count(ceil_div(shape.batch, samples)),
        depth(shape.in_channels * shape.count(&Axis::kernel)),
        windows(patch.window_offsets(samples)),
        terms(patch.term_offsets(taps_innermost)) {}

  int64_t size_of(int64_t chunk) const {
    return std::min(samples, patch.shape.batch - chunk * samples);
  }

  Patch patch;
  int64_t pixels;
  int64_t samples;
  int64_t count;
  int64_t depth;
  std::vector<int64_t> windows;
  std::vector<int64_t> terms;
};

// One thread's padded copy of a chunk of the input, and its view of that chunk of the output.
template <class T>
class ChunkSpace {
 public:
  // An output whose pixels form a matrix is used where it lies.
  ChunkSpace(const Chunks<T>& chunks, Images<const T> output)
      : chunks_(chunks),
        shape_(chunks.patch.shape),
        step_(flat_step(shape_.sizes(&Axis::output), output.step)),
        in_place_(step_ && (chunks.samples == 1 || output.sample == *step_ * chunks.pixels)),
        patches_(checked_mul(chunks.samples, chunks.patch.values)),
        rows_(in_place_ ? 0 : chunks.samples * chunks.pixels * shape_.out_channels) {}

  Matrix<const T> stage_input(Images<const T> input, int64_t chunk, int64_t group) const {
    for (int64_t i = 0; i < chunks_.size_of(chunk); ++i) {
      Staging<T>::fill_patch(input.from(chunk * chunks_.samples + i, group * shape_.in_channels),
                             shape_.in_channels, chunks_.patch,
                             &patches_[i * chunks_.patch.values]);
    }
    return {patches_.data(), 0, 0};
  }

  T* patches() const { return patches_.data(); }

  // `output` starts at the chunk and group.
  template <class Value>
  Matrix<Value> rows_of(Images<Value> output) const {
    if (in_place_) return {output.data, *step_, output.channel};
    return {rows_.data(), shape_.out_channels, 1};
  }

  void read_rows(Images<const T> output, int64_t chunk) const {
    for (int64_t i = 0; !in_place_ && i < chunks_.size_of(chunk); ++i) {
      Staging<T>::copy(output.from(i, 0), shape_.sizes(&Axis::output), shape_.out_channels,
                       staged_rows(i));
    }
  }

  void write_rows(Images<T> output, int64_t chunk) const {
    for (int64_t i = 0; !in_place_ && i < chunks_.size_of(chunk); ++i) {
      Staging<T>::copy(staged_rows(i), shape_.sizes(&Axis::output), shape_.out_channels,
                       output.from(i, 0));
    }
  }

 private:
  Images<T> staged_rows(int64_t sample) const {
    return channels_last(rows_.data(), shape_.sizes(&Axis::output), shape_.out_channels)
        .from(sample, 0);
  }

  const Chunks<T>& chunks_;
  const ConvShape& shape_;
  std::optional<int64_t> step_;
  bool in_place_;
  Zeros<T> patches_;
  Scratch<T> rows_;
};

// Each group's filters as a matrix with a row for each tap and input channel, in that order.
template <class T>
Filters<T> tap_major(T* data, const ConvShape& shape) {
  const int64_t tap = shape.in_channels * shape.out_channels;
  const Images<T> taps = channels_last(data, shape.sizes(&Axis::kernel), tap);
  return {data, taps.sample, 1, shape.out_channels, taps.step};
}

template <class T>
void copy_filters(const ConvShape& shape, Filters<const T> from, Filters<T> to) {
  const int64_t grain = grain_for(shape.out_channels * shape.count(&Axis::kernel));
  parallel_for(shape.groups * shape.in_channels, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t group = i / shape.in_channels;
      const int64_t channel = i % shape.in_channels;
      Staging<T>::copy(from.of_group(group).from(channel, 0), shape.sizes(&Axis::kernel),
                       shape.out_channels, to.of_group(group).from(channel, 0));
    }
  });
}

// With very little depth, copying the windows out costs less than transposing the output would.
template <class T>
void multiply_copied_windows(Product<T> p) {
  constexpr int64_t kPixels = 1024;
  parallel_for(ceil_div(p.rows, kPixels), 1, [&](int64_t begin, int64_t end) {
    const Scratch<T> windows(p.depth * kPixels);
    for (int64_t first = begin * kPixels; first < end * kPixels; first += kPixels) {
      Product<T> part = p.block(first, std::min(kPixels, p.rows - first), 0, p.cols);
      for (int64_t k = 0; k < p.depth; ++k) {
        const T* term = p.a.data + p.gather.depth[k];
        for (int64_t i = 0; i < part.rows; ++i)
          windows[k * part.rows + i] = term[part.gather.rows[i]];
      }
      part.a = {windows.data(), 1, part.rows};
      part.gather = {};
      gemm(part);
    }
  });
}

// Adds each row of `terms` to its window. They are in runs that lie side by side in both.
template <class T>
void add_to_windows(const Chunks<T>& chunks, const T* terms, int64_t first, int64_t count,
                    T* patches) {
  const ConvShape& shape = chunks.patch.shape;
  const bool joins = shape.axes[2].dilation == 1 && chunks.patch.pitch == shape.in_channels;
  const int64_t run = shape.in_channels * (joins ? shape.axes[2].kernel : 1);
  for (int64_t pixel = first; pixel < first + count; ++pixel) {
    for (int64_t k = 0; k < chunks.depth; k += run, terms += run) {
      T* __restrict const to = patches + chunks.windows[pixel] + chunks.terms[k];
      for (int64_t i = 0; i < run; ++i) to[i] += terms[i];
    }
  }
}

// A filter of one tap, unpadded, multiplies the input where it lies.
template <class T>
bool try_pointwise(const ConvShape& shape, Images<const T> input, Filters<const T> filters,
                   const T* bias, Images<T> output) {
  for (const Axis& axis : shape.axes) {
    if (axis.kernel != 1 || axis.stride != 1 || axis.padding != 0 || axis.output > axis.input) {
      return false;
    }
  }
  const auto in_step = flat_step(shape.sizes(&Axis::output), input.step);
  const auto out_step = flat_step(shape.sizes(&Axis::output), output.step);
  if (!in_step || !out_step) return false;
  int64_t pixels = shape.count(&Axis::output);
  Batch batch{shape.batch, input.sample, 0, output.sample, 0};
  if (input.sample == pixels * *in_step && output.sample == pixels * *out_step) {
    pixels *= std::exchange(batch.count, 1);
  }
  if (batch.count > 1 && pixels < 32) return false;
  for (int64_t group = 0; group < shape.groups; ++group) {
    const int64_t first = group * shape.out_channels;
    gemm<T>({pixels,
             shape.out_channels,
             shape.in_channels,
             {input.from(0, group * shape.in_channels).data, *in_step, input.channel},
             {filters.of_group(group).data, filters.in, filters.out},
             {output.from(0, first).data, *out_step, output.channel},
             Matrix<const T>{bias, 0, 1}.from(0, first)},
            batch);
  }
  return true;
}

}  // namespace

template <class T>
void DirectConv<T>::forward(const ConvShape& shape, Images<const T> input, Filters<const T> filters,
                            const T* bias, Images<T> output) {
  if (try_pointwise(shape, input, filters, bias, output)) return;

  // Filters in either usual layout already form a matrix; any others are copied into one.
  const int64_t taps = shape.count(&Axis::kernel);
  const auto tap_step =
      taps == 1 ? filters.in : flat_step(shape.sizes(&Axis::kernel), filters.step);
  const bool taps_innermost =
      tap_step && (shape.in_channels == 1 || filters.in == *tap_step * taps);
  const bool in_place = taps_innermost || tap_step == filters.in * shape.in_channels;
  const Chunks<T> chunks(shape, taps_innermost);
  const Scratch<T> copied(in_place ? 0 : shape.groups * chunks.depth * shape.out_channels);
  if (!in_place) {
    copy_filters(shape, filters, tap_major(copied.data(), shape));
    filters = tap_major<const T>(copied.data(), shape);
  }
  const Matrix<const T> weights{filters.data, taps_innermost ? *tap_step : filters.in, filters.out};

  share_out(chunks.count * shape.groups, [&](int64_t begin, int64_t end) {
    const ChunkSpace<T> space(chunks, output);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t chunk = task / shape.groups;
      const int64_t group = task % shape.groups;
      const Images<T> part = output.from(chunk * chunks.samples, group * shape.out_channels);
      const Product<T> product{chunks.size_of(chunk) * chunks.pixels,
                               shape.out_channels,
                               chunks.depth,
                               space.stage_input(input, chunk, group),
                               weights.moved(group * filters.group),
                               space.rows_of(part),
                               Matrix<const T>{bias, 0, 1}.from(0, group * shape.out_channels),
                               1,
                               1,
                               Gather{chunks.windows.data(), chunks.terms.data()}};
      if (product.c.col_stride != 1 && 2 * product.depth <= product.cols) {
        multiply_copied_windows(product);
      } else {
        gemm(product);
      }
      space.write_rows(part, chunk);
    }
  });
}

template <class T>
void DirectConv<T>::input_gradient(const ConvShape& shape, Images<const T> output,
                                   Filters<const T> filters, const T* bias, Images<T> input) {
  constexpr int64_t kPixelsAtOnce = 256;
  const Chunks<T> chunks(shape, false, true);
  const Patch& patch = chunks.patch;
  const int64_t group_size = chunks.depth * shape.out_channels;
  const Scratch<T> weights(shape.groups * group_size);
  copy_filters(shape, filters, tap_major(weights.data(), shape));
  share_out(chunks.count * shape.groups, [&](int64_t begin, int64_t end) {
    const ChunkSpace<T> space(chunks, output);
    const Scratch<T> terms(std::min(kPixelsAtOnce, chunks.samples * chunks.pixels) * chunks.depth);
    const Images<T> patches = channels_last(space.patches(), patch.sizes, patch.pitch);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t chunk = task / shape.groups;
      const int64_t group = task % shape.groups;
      const int64_t samples = chunks.size_of(chunk);
      if (bias) {
        tiles<T>().copy({bias + group * shape.in_channels, 0, 1},
                        samples * patch.values / patch.pitch, shape.in_channels,
                        {patches.data, patch.pitch, 1});
      } else if (task > begin) {
        std::fill_n(patches.data, samples * patch.values, T(0));
      }
      const auto part = output.from(chunk * chunks.samples, group * shape.out_channels);
      space.read_rows(part, chunk);
      const int64_t pixels = samples * chunks.pixels;
      const int64_t block = ceil_div(pixels, ceil_div(pixels, kPixelsAtOnce));
      for (int64_t first = 0; first < pixels; first += block) {
        const int64_t count = std::min(block, pixels - first);
        gemm<T>({count,
                 chunks.depth,
                 shape.out_channels,
                 space.rows_of(part).from(first, 0),
                 {&weights[group * group_size], 1, shape.out_channels},
                 {terms.data(), chunks.depth, 1}});
        add_to_windows(chunks, terms.data(), first, count, patches.data);
      }
      for (int64_t i = 0; i < samples; ++i) {
        Staging<T>::copy(patches.from(i, 0, shape.sizes(&Axis::padding)), shape.sizes(&Axis::input),
                         shape.in_channels,
                         input.from(chunk * chunks.samples + i, group * shape.in_channels));
      }
    }
  });
}

template <class T>
void DirectConv<T>::filter_gradient(const ConvShape& shape, Images<const T> input,
                                    Images<const T> output, Filters<T> filters) {
  const Chunks<T> chunks(shape, false);
  const int64_t group_size = chunks.depth * shape.out_channels;
  const int64_t parts = partial_sums(chunks.count, shape.groups * group_size);
  const Scratch<T> sums(parts * shape.groups * group_size);
  share_out(parts * shape.groups, [&](int64_t begin, int64_t end) {
    const ChunkSpace<T> space(chunks, output);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t group = task % shape.groups;
      const int64_t first = task / shape.groups * chunks.count / parts;
      const int64_t last = (task / shape.groups + 1) * chunks.count / parts;
      const Matrix<T> sum{&sums[task * group_size], shape.out_channels, 1};
      for (int64_t chunk = first; chunk < last; ++chunk) {
        const auto part = output.from(chunk * chunks.samples, group * shape.out_channels);
        space.read_rows(part, chunk);
        gemm<T>({chunks.depth, shape.out_channels, chunks.size_of(chunk) * chunks.pixels,
                 space.stage_input(input, chunk, group), space.rows_of(part), sum,
                 chunk == first ? Matrix<T>{} : sum, 1, 1,
                 Gather{chunks.terms.data(), chunks.windows.data()}});
      }
    }
  });
  Staging<T>::add_up(sums.data(), parts, shape.groups * group_size);
  copy_filters(shape, tap_major<const T>(sums.data(), shape), filters);
}

template struct DirectConv<float>;
template struct DirectConv<double>;

}  // namespace rushlight::kernels
