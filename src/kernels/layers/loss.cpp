#include "kernels/layers/loss.h"

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/loss.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/layers/parts-inl.h"
#include "kernels/map-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels {
namespace HWY_NAMESPACE {
namespace {

using namespace simd;

// A NaN may be missed as the peak, but it reaches the total.
SoftmaxScale softmax_scale(const float* x, int64_t n) {
  Floats peaks = splat(-kInfinity);
  for_each_part(0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
    peaks =
        hn::Max(peaks, part.count == kLanes ? part.read(x)
                                            : load_partial(x + part.start, part.count, -kInfinity));
  });
  const Floats peak = hn::MaxOfLanes(FloatTag(), peaks);
  const auto step = [&](Part part, Floats& total, Floats& /*unused*/) RUSHLIGHT_INLINE_LAMBDA {
    total += part.trim(exp_nonpositive(part.trim(part.read(x) - peak)));
  };
  return {hn::GetLane(peak), static_cast<float>(two_totals(n, step).first)};
}

void scaled_softmax(const float* x, int64_t n, SoftmaxScale scale, float factor, float* out) {
  const Floats peak = splat(scale.peak), multiplier = splat(factor / scale.total);
  for_each_overlapping_part(0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
    part.write(out, exp_nonpositive(part.trim(part.read(x) - peak)) * multiplier);
  });
}

}  // namespace
}  // namespace HWY_NAMESPACE

RUSHLIGHT_LOOP(huber, Floats a, Floats b, Floats limit, Floats scale) {
  const Floats gap = abs(a - b), half = splat(0.5F);
  return hn::IfThenElse(hn::Gt(gap, limit), scale * limit * (gap - half * limit),
                        half * scale * gap * gap);
}

RUSHLIGHT_LOOP(huber_slope, Floats grad, Floats a, Floats b, Floats limit, Floats scale) {
  return at_most(at_least(a - b, hn::Neg(limit)), limit) * scale * grad;
}

}  // namespace rushlight::kernels
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

SoftmaxScale softmax_scale(const float* x, int64_t n) {
  return RUSHLIGHT_DISPATCH(softmax_scale)(x, n);
}

void scaled_softmax(const float* x, int64_t n, SoftmaxScale scale, float factor, float* out) {
  RUSHLIGHT_DISPATCH(scaled_softmax)(x, n, scale, factor, out);
}

}  // namespace rushlight::kernels
#endif
