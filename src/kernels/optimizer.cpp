#include "kernels/optimizer.h"

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/optimizer.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

// The elements that one pass of a loop works on: a whole vector, or the tail.
struct Span {
  int64_t start;
  int64_t count;

  HWY_INLINE Floats read(const float* array) const {
    return count == kLanes ? load(array + start) : load_partial(array + start, count);
  }

  HWY_INLINE void write(float* array, Floats x) const {
    count == kLanes ? store(array + start, x) : store_partial(array + start, x, count);
  }
};

template <class Step>
HWY_INLINE Floats decayed_gradient(const Step& step, Floats grad, Floats weights) {
  const Floats signed_grad = hn::Xor(grad, splat(step.maximize ? -0.0F : 0.0F));
  if (step.weight_decay == 0) return signed_grad;
  return hn::MulAdd(splat(step.weight_decay), weights, signed_grad);
}

HWY_INLINE void sgd_span(Span span, const SgdStep& step, float* weights, const float* grad,
                         float* velocity) {
  const Floats w = span.read(weights);
  Floats direction = decayed_gradient(step, span.read(grad), w);
  if (velocity != nullptr) {
    const Floats momentum = splat(step.momentum);
    const Floats v =
        step.is_first ? direction
                      : hn::MulAdd(splat(step.undamped), direction, momentum * span.read(velocity));
    span.write(velocity, v);
    direction = step.nesterov ? hn::MulAdd(momentum, v, direction) : v;
  }
  span.write(weights, hn::NegMulAdd(splat(step.lr), direction, w));
}

HWY_INLINE void adam_span(Span span, const AdamStep& step, float* weights, const float* grad,
                          float* mean, float* square, float* max_square) {
  const Floats w = span.read(weights) * splat(step.shrink);
  const Floats g = decayed_gradient(step, span.read(grad), w);
  Floats m = span.read(mean);
  m = hn::MulAdd(splat(step.mean_rate), g - m, m);
  span.write(mean, m);
  Floats v = hn::MulAdd(splat(step.square_rate) * g, g, splat(step.beta2) * span.read(square));
  span.write(square, v);
  if (max_square != nullptr) {
    v = maximum(v, span.read(max_square));
    span.write(max_square, v);
  }
  const Floats scale = hn::MulAdd(hn::Sqrt(v), splat(step.root_scale), splat(step.eps));
  span.write(weights, w - splat(step.step_size) * m / scale);
}

// The step is a copy, so that the compiler knows that no store changes it.
template <auto kUpdate, class Step, class... Arrays>
HWY_INLINE void update(int64_t n, const Step step, Arrays... arrays) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) kUpdate(Span{i, kLanes}, step, arrays...);
  if (i < n) kUpdate(Span{i, n - i}, step, arrays...);
}

void sgd_step(const SgdStep& step, float* weights, const float* grad, float* velocity, int64_t n) {
  update<sgd_span>(n, step, weights, grad, velocity);
}

void adam_step(const AdamStep& step, float* weights, const float* grad, float* mean, float* square,
               float* max_square, int64_t n) {
  update<adam_span>(n, step, weights, grad, mean, square, max_square);
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void sgd_step(const SgdStep& step, float* weights, const float* grad, float* velocity, int64_t n) {
  RUSHLIGHT_DISPATCH(sgd_step)(step, weights, grad, velocity, n);
}

void adam_step(const AdamStep& step, float* weights, const float* grad, float* mean, float* square,
               float* max_square, int64_t n) {
  RUSHLIGHT_DISPATCH(adam_step)(step, weights, grad, mean, square, max_square, n);
}

}  // namespace rushlight::kernels
#endif
