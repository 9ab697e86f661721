#include "kernels/layers/channel_norm.h"

#include <algorithm>

#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/channel_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/layers/parts-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

// Without a gradient, the deviation takes its place, which gives the sums of the first two powers.
HWY_INLINE void accumulate(Part part, const float* x, const float* grad, int64_t offset,
                           Floats center, Floats& total, Floats& product) {
  const Floats deviation = part.trim(part.read(x + offset) - center);
  const Floats factor = grad ? part.read(grad + offset) : deviation;
  total += factor;
  product = hn::MulAdd(factor, deviation, product);
}

// Adds the sums over `rows` runs of one series.
void sum_runs(const ChannelLayout layout, int64_t rows, const float* x, const float* grad,
              float center, double& totals, double& products) {
  const int64_t n = layout.inner, stride = layout.channels * n;
  const int64_t step = n >= 16 * kLanes ? 1 : 16;
  for (int64_t first = 0; first < rows; first += step) {
    TwoTotals sums;
    if (step == 1) {
      sums = two_totals(n, [&](Part part, Floats& total, Floats& product) RUSHLIGHT_INLINE_LAMBDA {
        accumulate(part, x, grad, first * stride, splat(center), total, product);
      });
    } else {
      Floats total = zeros(), product = zeros();
      for (int64_t row = first; row < std::min(rows, first + step); ++row) {
        for_each_part(0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
          accumulate(part, x, grad, row * stride, splat(center), total, product);
        });
      }
      sums = {lane_total(total), lane_total(product)};
    }
    totals += sums.first;
    products += sums.second;
  }
}

// Adds the sums over `rows` rows that hold one element of each channel.
void sum_columns(int64_t channels, int64_t rows, const float* x, const float* grad,
                 const float* center, double* totals, double* products) {
  constexpr int64_t kRows = 16;
  for (int64_t first = 0; first < rows; first += kRows) {
    for_each_part(0, channels, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
      const Floats centers = part.read(center);
      Floats total = zeros(), product = zeros();
      for (int64_t row = first; row < std::min(rows, first + kRows); ++row) {
        accumulate(part, x, grad, row * channels, centers, total, product);
      }
      float lanes[2][kLanes];
      store(lanes[0], total);
      store(lanes[1], product);
      for (int64_t i = 0; i < part.count; ++i) totals[part.start + i] += lanes[0][i];
      for (int64_t i = 0; i < part.count; ++i) products[part.start + i] += lanes[1][i];
    });
  }
}

void map_runs(const ChannelLayout layout, const ChannelAffine affine, const float* x,
              const float* grad, float* out, int64_t begin, int64_t end) {
  const int64_t channels = layout.channels, n = layout.inner;
  for (int64_t run = begin; run < end;) {
    const int64_t row = run / channels, stop = std::min(end, (row + 1) * channels);
    for (int64_t s = row / layout.outer * channels + run % channels; run < stop; ++run, ++s) {
      const Floats center = splat(affine.center[s]), scale = splat(affine.scale[s]);
      const Floats shift = splat(affine.shift[s]);
      const Floats grad_scale = splat(grad ? affine.grad_scale[s] : 0);
      for_each_overlapping_part(run * n, (run + 1) * n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
        const Floats y = hn::MulAdd(part.read(x) - center, scale, shift);
        part.write(out, grad ? hn::MulAdd(part.read(grad), grad_scale, y) : y);
      });
    }
  }
}

void map_rows(const ChannelLayout layout, const ChannelAffine affine, const float* x,
              const float* grad, float* out, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end;) {
    const int64_t sample = row / layout.outer, s = sample * layout.channels;
    for (; row < std::min(end, (sample + 1) * layout.outer); ++row) {
      const int64_t at = row * layout.channels;
      for_each_overlapping_part(0, layout.channels, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
        Floats y = hn::MulAdd(part.read(x + at) - part.read(affine.center + s),
                              part.read(affine.scale + s), part.read(affine.shift + s));
        if (grad) y = hn::MulAdd(part.read(grad + at), part.read(affine.grad_scale + s), y);
        part.write(out + at, y);
      });
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

// The mean of a few elements from all over each series.
void guess_centers(const ChannelLayout& layout, const float* x, float* centers) {
  constexpr int64_t kMostProbes = 8;
  const int64_t probes = std::min(kMostProbes, layout.length());
  const int64_t row_size = layout.channels * layout.inner;
  int64_t offsets[kMostProbes];
  for (int64_t i = 0; i < probes; ++i) {
    const int64_t position = (layout.length() / probes * i + i * i) % layout.length();
    offsets[i] = position / layout.inner * row_size + position % layout.inner;
  }
  parallel_for(layout.series(), grain_for(16 * probes), [&](int64_t begin, int64_t end) {
    for (int64_t s = begin; s < end; ++s) {
      const float* first =
          x + s / layout.channels * layout.outer * row_size + s % layout.channels * layout.inner;
      double total = 0;
      for (int64_t i = 0; i < probes; ++i) total += first[offsets[i]];
      centers[s] = static_cast<float>(total / static_cast<double>(probes));
    }
  });
}

}  // namespace

// One pass about a guess of the mean is accurate while the guess lies within two deviations of it.
// Otherwise that pass has found the mean, and a second one is made about that.
void channel_moments(const ChannelLayout& layout, const float* x, double* mean, double* variance) {
  const Scratch<float> centers(layout.series());
  guess_centers(layout, x, centers.data());
  const double share = 1.0 / static_cast<double>(layout.length());
  bool cancels = true;
  for (int pass = 0; pass < 2 && cancels; ++pass) {
    channel_sums(layout, x, centers.data(), nullptr, mean, variance);
    cancels = false;
    for (int64_t s = 0; s < layout.series(); ++s) {
      const double error = mean[s] * share;
      mean[s] = centers[s] + error;
      variance[s] = std::max(variance[s] * share - error * error, 0.0);
      if (error * error > 4 * variance[s]) {
        centers[s] = static_cast<float>(mean[s]);
        cancels = true;
      }
    }
  }
}

void channel_sums(const ChannelLayout& layout, const float* x, const float* center,
                  const float* grad, double* totals, double* products) {
  const bool interleaved = layout.inner == 1;
  const int64_t series = layout.series(), channels = layout.channels;
  const int64_t block_rows =
      std::min(layout.outer, interleaved ? 128 : ceil_div(4096, layout.inner));
  const int64_t blocks = ceil_div(layout.outer, block_rows), width = interleaved ? channels : 1;
  const Scratch<double> sums(2 * blocks * series);
  const auto sum_block = [&](int64_t block, int64_t sample, int64_t channel) {
    const int64_t s = sample * channels + channel;
    const int64_t first = block * block_rows, rows = std::min(block_rows, layout.outer - first);
    const int64_t at = ((sample * layout.outer + first) * channels + channel) * layout.inner;
    double *total = sums.data() + 2 * block * series + s, *product = total + series;
    std::fill_n(total, width, 0.0);
    std::fill_n(product, width, 0.0);
    const float* dy = grad ? grad + at : nullptr;
    if (interleaved) {
      RUSHLIGHT_DISPATCH(sum_columns)(channels, rows, x + at, dy, center + s, total, product);
    } else {
      RUSHLIGHT_DISPATCH(sum_runs)(layout, rows, x + at, dy, center[s], *total, *product);
    }
  };
  parallel_for(blocks * series / width, grain_for(block_rows * layout.inner * width),
               [&](int64_t begin, int64_t end) {
                 for (int64_t i = begin * width; i < end * width;) {
                   const int64_t block = i / series, sample = i % series / channels;
                   for (int64_t c = i % channels; c < channels && i < end * width;
                        c += width, i += width) {
                     sum_block(block, sample, c);
                   }
                 }
               });
  std::copy_n(sums.data(), series, totals);
  std::copy_n(sums.data() + series, series, products);
  for (int64_t block = 1; block < blocks; ++block) {
    for (int64_t s = 0; s < series; ++s) totals[s] += sums[2 * block * series + s];
    for (int64_t s = 0; s < series; ++s) products[s] += sums[(2 * block + 1) * series + s];
  }
}

void channel_affine(const ChannelLayout& layout, const ChannelAffine& affine, const float* x,
                    const float* grad, float* out) {
  const bool interleaved = layout.inner == 1;
  const int64_t item = interleaved ? layout.channels : layout.inner;
  const auto map = interleaved ? RUSHLIGHT_DISPATCH(map_rows) : RUSHLIGHT_DISPATCH(map_runs);
  parallel_for(layout.series() * layout.length() / item, grain_for(item),
               [&](int64_t begin, int64_t end) { map(layout, affine, x, grad, out, begin, end); });
}

}  // namespace rushlight::kernels
#endif
