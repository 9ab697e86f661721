#include "kernels/layers/dropout.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/dropout.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

// These loops are plain integer code, which the compiler vectorises for each target.

// Three rounds of xorshift and multiply, with half of the key entering after the first.
void draw_block(uint64_t key, uint32_t threshold, int32_t n, uint8_t* HWY_RESTRICT keep) {
  const auto low = static_cast<uint32_t>(key), high = static_cast<uint32_t>(key >> 32);
  for (int32_t i = 0; i < n; ++i) {
    uint32_t bits = low + static_cast<uint32_t>(i);
    bits = ((bits ^ bits >> 17) * 0xed5ad4bbU) ^ high;
    bits = (bits ^ bits >> 11) * 0xac4c1b51U;
    bits = (bits ^ bits >> 15) * 0x31848babU;
    keep[i] = bits >= threshold;
  }
}

void mask_block(const float* HWY_RESTRICT x, const uint8_t* HWY_RESTRICT keep, float scale,
                int64_t n, float* HWY_RESTRICT out) {
  for (int64_t i = 0; i < n; ++i) out[i] = x[i] * (static_cast<float>(keep[i]) * scale);
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

constexpr int64_t kBlock = 4096;

// The SplitMix64 sequence.
uint64_t block_key(uint64_t seed, int64_t block) {
  uint64_t bits = seed + static_cast<uint64_t>(block) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

}  // namespace

void dropout(uint64_t seed, double p, float scale, const float* x, int64_t n, bool* keep,
             float* out) {
  const auto threshold = static_cast<uint32_t>(std::min(p * 0x1p32, 0x1p32 - 1));
  parallel_for(ceil_div(n, kBlock), grain_for(kBlock), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t at = block * kBlock;
      const auto count = static_cast<int32_t>(std::min(kBlock, n - at));
      auto* bytes = reinterpret_cast<uint8_t*>(keep + at);
      RUSHLIGHT_DISPATCH(draw_block)(block_key(seed, block), threshold, count, bytes);
      if (p == 1) std::fill_n(bytes, count, 0);
      if (x) RUSHLIGHT_DISPATCH(mask_block)(x + at, bytes, scale, count, out + at);
    }
  });
}

void apply_mask(const float* x, const bool* keep, float scale, int64_t n, float* out) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(keep);
  parallel_for(n, kParallelGrain, [&](int64_t begin, int64_t end) {
    RUSHLIGHT_DISPATCH(mask_block)(x + begin, bytes + begin, scale, end - begin, out + begin);
  });
}

}  // namespace rushlight::kernels
#endif
