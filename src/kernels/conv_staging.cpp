// What the methods of convolution share: patches, copies between layouts, and division of work.
#include <algorithm>
#include <bit>

#include "core/error.h"
#include "core/threads.h"
#include "kernels/conv_methods.h"

namespace rushlight::kernels {
namespace {

std::vector<int64_t> grid_offsets(const Patch& patch, int64_t samples, int64_t Axis::*count,
                                  int64_t Axis::*spacing) {
  const Triple sizes = patch.shape.sizes(count);
  Triple step = channels_last<float>(nullptr, patch.sizes, patch.pitch).step;
  for (int i = 0; i < 3; ++i) step[i] *= sizes[i] > 1 ? patch.shape.axes[i].*spacing : 0;
  std::vector<int64_t> offsets(samples * patch.shape.count(count));
  int64_t* next = offsets.data();
  for (int64_t plane = 0; plane < samples * sizes[0]; ++plane) {
    const int64_t start = plane / sizes[0] * patch.values + plane % sizes[0] * step[0];
    for (int64_t y = 0; y < sizes[1]; ++y) {
      for (int64_t x = 0; x < sizes[2]; ++x) *next++ = start + y * step[1] + x * step[2];
    }
  }
  return offsets;
}

}  // namespace

std::optional<int64_t> flat_step(const Triple& sizes, const Triple& step) {
  int64_t flat = 1;
  int64_t pixels = 1;
  for (int i = 2; i >= 0; --i) {
    if (sizes[i] == 1) continue;
    if (pixels == 1) flat = step[i];
    if (step[i] != flat * pixels) return std::nullopt;
    pixels *= sizes[i];
  }
  return flat;
}

Patch::Patch(const ConvShape& shape, int64_t pitch, bool whole_input)
    : shape(shape), pitch(pitch), values(pitch) {
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = shape.axes[i];
    sizes[i] = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    if (whole_input) sizes[i] = std::max(sizes[i], axis.padding + axis.input);
    values = checked_mul(values, sizes[i]);
  }
}

std::vector<int64_t> Patch::window_offsets(int64_t samples) const {
  return grid_offsets(*this, samples, &Axis::output, &Axis::stride);
}

std::vector<int64_t> Patch::tap_offsets(int64_t patches) const {
  return grid_offsets(*this, patches, &Axis::kernel, &Axis::dilation);
}

std::vector<int64_t> Patch::term_offsets(bool taps_innermost) const {
  const std::vector<int64_t> taps = tap_offsets(1);
  const int64_t tap_count = std::ssize(taps);
  std::vector<int64_t> terms(tap_count * shape.in_channels);
  for (int64_t tap = 0; tap < tap_count; ++tap) {
    for (int64_t c = 0; c < shape.in_channels; ++c) {
      terms[taps_innermost ? c * tap_count + tap : tap * shape.in_channels + c] = taps[tap] + c;
    }
  }
  return terms;
}

template <class T>
void Staging<T>::copy(Images<const T> from, Triple sizes, int64_t channels, Images<T> to) {
  constexpr int64_t kRun = 256;
  const auto from_flat = flat_step(sizes, from.step);
  const auto to_flat = flat_step(sizes, to.step);
  if (from_flat && to_flat) {
    sizes = {1, 1, sizes[0] * sizes[1] * sizes[2]};
    from.step[2] = *from_flat;
    to.step[2] = *to_flat;
  }
  const auto copy_matrix = tiles<T>().copy;
  const int64_t runs = ceil_div(sizes[2], kRun);
  const int64_t grain = grain_for(std::min(sizes[2], kRun) * channels / 2);
  parallel_for(sizes[0] * sizes[1] * runs, grain, [&](int64_t begin, int64_t end) {
    Triple at{begin / runs / sizes[1], begin / runs % sizes[1], begin % runs * kRun};
    for (int64_t run = begin; run < end; ++run) {
      copy_matrix({from.from(0, 0, at).data, from.step[2], from.channel},
                  std::min(kRun, sizes[2] - at[2]), channels,
                  {to.from(0, 0, at).data, to.step[2], to.channel});
      at[2] += kRun;
      if (at[2] >= sizes[2]) at = {at[0], at[1] + 1, 0};
      if (at[1] == sizes[1]) at = {at[0] + 1, 0, 0};
    }
  });
}

template <class T>
void Staging<T>::fill_patch(Images<const T> input, int64_t channels, const Patch& patch, T* to) {
  Triple source;
  Triple target;
  Triple sizes;
  for (int i = 0; i < 3; ++i) {
    const Axis& axis = patch.shape.axes[i];
    source[i] = std::max<int64_t>(-axis.padding, 0);
    target[i] = std::max<int64_t>(axis.padding, 0);
    sizes[i] = std::min(axis.input - source[i], patch.sizes[i] - target[i]);
    if (sizes[i] <= 0) return;
  }
  copy(input.from(0, 0, source), sizes, channels,
       channels_last(to, patch.sizes, patch.pitch).from(0, 0, target));
}

template <class T>
void Staging<T>::multiply_by_lanes(const Product<T>& product) {
  // Keeps the rounding error of a long sum down, and its terms in the cache.
  constexpr int64_t kSlice = 256;
  const auto multiply = tiles<T>().multiply_by_lanes;
  const int64_t grain = grain_for(product.depth * product.cols / 2);
  parallel_for(ceil_div(product.rows, 4), grain, [&](int64_t begin, int64_t end) {
    const auto part =
        product.block(4 * begin, std::min(4 * end, product.rows) - 4 * begin, 0, product.cols);
    for (int64_t k = 0; k < part.depth; k += kSlice) {
      multiply(part.slice(k, std::min(kSlice, part.depth - k)));
    }
  });
}

template <class T>
void Staging<T>::add_up(T* partials, int64_t count, int64_t size) {
  parallel_for(size, grain_for(count / 4), [&](int64_t begin, int64_t end) {
    for (int64_t part = 1; part < count; ++part) {
      for (int64_t i = begin; i < end; ++i) partials[i] += partials[part * size + i];
    }
  });
}

template struct Staging<float>;
template struct Staging<double>;

void share_out(int64_t count, FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t threads = num_threads();
  if (count % threads == 0 || count >= 6 * threads) return run_ranges(count, 1, body);
  body(0, count);
}

int64_t partial_sums(int64_t items, int64_t size) {
  constexpr int64_t kMostValues = 1 << 20;
  const int64_t most = std::clamp<int64_t>(std::min(items, kMostValues / size), 1, 64);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(most)));
}

}  // namespace rushlight::kernels
