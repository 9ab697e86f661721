// The float32 loops of loss functions. They run on the calling thread.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// The softmax of a row is exp(x - peak) / total.
struct SoftmaxScale {
  float peak;
  float total;
};

SoftmaxScale softmax_scale(const float* x, int64_t n);
// out = factor * softmax(x).
void scaled_softmax(const float* x, int64_t n, SoftmaxScale scale, float factor, float* out);

// Loops for the pointwise family, over (a, b, limit, scale) and (grad, a, b, limit, scale).
void huber(float* out, const float* const* in, int64_t n);
void huber_slope(float* out, const float* const* in, int64_t n);

}  // namespace rushlight::kernels
