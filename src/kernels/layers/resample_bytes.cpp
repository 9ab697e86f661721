// Resampling of 8-bit images in fixed point.
#include <algorithm>
#include <cmath>
#include <vector>

#include "core/threads.h"
#include "kernels/layers/resample.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/resample_bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The weights are multiples of 2^-bits, and the sums are rounded to the nearest byte.
struct ByteRun {
  const int32_t* weights;
  int64_t count;
  int bits;
  // From one input to the next.
  int64_t step;

  // kCount vectors at once, which lie `in_gap` and `out_gap` bytes apart and share the weights.
  template <int kCount, class Tag>
  HWY_INLINE void mix(Tag tag, const uint8_t* in, int64_t in_gap, uint8_t* out,
                      int64_t out_gap) const {
    const hn::Rebind<uint8_t, Tag> bytes;
    hn::Vec<Tag> totals[kCount];
    for (auto& total : totals) total = hn::Set(tag, (1 << bits) / 2);
    for (int64_t k = 0; k < count; ++k, in += step) {
      const auto weight = hn::Set(tag, weights[k]);
      for (int i = 0; i < kCount; ++i) {
        totals[i] += weight * hn::PromoteTo(tag, hn::LoadU(bytes, in + i * in_gap));
      }
    }
    for (int i = 0; i < kCount; ++i) {
      hn::StoreU(hn::DemoteTo(bytes, hn::ShiftRightSame(totals[i], bits)), bytes,
                 out + i * out_gap);
    }
  }
};

using OneLane = hn::CappedTag<int32_t, 1>;
constexpr int kTogether = 4;

// For long lines. The range numbers the outputs of all outer positions.
void mix_byte_lines(const Band& band, const int32_t* weights, int bits, int64_t n,
                    const uint8_t* in, uint8_t* out, int64_t begin, int64_t end) {
  const hn::ScalableTag<int32_t> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  for (int64_t line = begin; line < end; ++line) {
    const Band::Run& inputs = band.runs[line % band.outputs()];
    const ByteRun run{weights + inputs.weights, inputs.count, bits, n};
    const uint8_t* from = in + (line / band.outputs() * band.inputs + inputs.first) * n;
    uint8_t* to = out + line * n;
    int64_t i = 0;
    for (; i + kTogether * kLanes <= n; i += kTogether * kLanes)
      run.mix<kTogether>(tag, from + i, kLanes, to + i, kLanes);
    for (; i + kLanes <= n; i += kLanes) run.mix<1>(tag, from + i, 0, to + i, 0);
    for (; i < n; ++i) run.mix<1>(OneLane(), from + i, 0, to + i, 0);
  }
}

// For lines of a few bytes: the pixels of a row. The range numbers the rows.
void mix_pixels(const Band& band, const int32_t* weights, int bits, int64_t n, const uint8_t* in,
                uint8_t* out, int64_t begin, int64_t end) {
  const hn::CappedTag<int32_t, 4> tag;
  constexpr int64_t kLanes = hn::MaxLanes(tag);
  const int64_t inputs = band.inputs, outputs = band.outputs();
  for (int64_t row = begin; row < end; row += kTogether) {
    // The last rows are each done several times over, which needs no loop of its own.
    const bool is_whole = row + kTogether <= end;
    const int64_t in_gap = is_whole ? inputs * n : 0, out_gap = is_whole ? outputs * n : 0;
    for (int64_t r = row; r < (is_whole ? row + 1 : end); ++r) {
      for (int64_t o = 0; o < outputs; ++o) {
        const Band::Run source = band.runs[o];
        const ByteRun run{weights + source.weights, source.count, bits, n};
        const uint8_t* from = in + (r * inputs + source.first) * n;
        uint8_t* to = out + (r * outputs + o) * n;
        // A vector may reach into the next pixel, where there is one.
        const int64_t reach = o + 1 < outputs && source.first + source.count < inputs ? 2 * n : n;
        int64_t i = 0;
        for (; i < n && i + kLanes <= reach; i += kLanes)
          run.mix<kTogether>(tag, from + i, in_gap, to + i, out_gap);
        for (; i < n; ++i) run.mix<kTogether>(OneLane(), from + i, in_gap, to + i, out_gap);
      }
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

// The weights get as many bits as PyTorch gives them, so that the bytes come out the same.
void resample(const Band& band, int64_t outer, int64_t inner, const uint8_t* in, uint8_t* out) {
  const double largest = *std::max_element(band.weights.begin(), band.weights.end());
  int bits = 0;
  while (bits < 22 && std::round(std::ldexp(largest, bits + 1)) < 0x1p15) ++bits;
  std::vector<int32_t> weights(band.weights.size());
  const double unit = std::ldexp(1, bits);
  std::transform(band.weights.begin(), band.weights.end(), weights.begin(), [unit](double weight) {
    return static_cast<int32_t>(weight * unit + (weight < 0 ? -0.5 : 0.5));
  });
  const bool are_pixels = inner < 8;
  const int64_t count = are_pixels ? outer : outer * band.outputs();
  const auto mix = are_pixels ? RUSHLIGHT_DISPATCH(mix_pixels) : RUSHLIGHT_DISPATCH(mix_byte_lines);
  parallel_for(count, grain_for(outer * inner * std::ssize(weights) / count),
               [&](int64_t begin, int64_t end) {
                 mix(band, weights.data(), bits, inner, in, out, begin, end);
               });
}

}  // namespace rushlight::kernels
#endif
