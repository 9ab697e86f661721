#include "kernels/peak.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/peak.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE::simd {
namespace {

double spin(int64_t rounds) {
  // Enough independent sums to hide each one's latency, and few enough for the registers.
  constexpr int kSums = HWY_TARGET == HWY_AVX2 ? 12 : 16;
  // The compiler can neither foresee this nor drop the work that ends in it.
  volatile float unknown = 0.5F;
  const Floats factor = splat(unknown);
  Floats sums[kSums];
  _Pragma("GCC unroll 16") for (Floats& sum : sums) sum = splat(unknown);
  for (int64_t i = 0; i < rounds; ++i) {
    _Pragma("GCC unroll 16") for (Floats& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
  _Pragma("GCC unroll 16") for (const Floats& sum : sums) unknown = hn::GetLane(sum);
  return 2.0 * kLanes * kSums * static_cast<double>(rounds);
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

double spin_multipliers(int64_t rounds) { return RUSHLIGHT_DISPATCH(simd::spin)(rounds); }

}  // namespace rushlight::kernels
#endif
