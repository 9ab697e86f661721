// The passes that batch, group and instance normalisation are made of, on the thread pool.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// A packed array of shape (samples, outer, channels, inner). Each channel of each sample is one
// "series", and the arrays below that hold statistics have one value per series.
struct ChannelLayout {
  int64_t samples;
  int64_t outer;
  int64_t channels;
  int64_t inner;

  int64_t series() const { return samples * channels; }
  int64_t length() const { return outer * inner; }
};

// The variance is the biased one.
void channel_moments(const ChannelLayout& layout, const float* x, double* mean, double* variance);

// The sums of grad, and of grad * (x - center).
void channel_sums(const ChannelLayout& layout, const float* x, const float* center,
                  const float* grad, double* totals, double* products);

struct ChannelAffine {
  float* center;
  float* scale;
  float* shift;
  float* grad_scale;
};

// out = (x - center) * scale + shift, plus grad * grad_scale unless grad is null.
void channel_affine(const ChannelLayout& layout, const ChannelAffine& affine, const float* x,
                    const float* grad, float* out);

}  // namespace rushlight::kernels
