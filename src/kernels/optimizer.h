// One optimiser update of n contiguous float32 weights, in a single pass on the calling thread.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

struct SgdStep {
  float lr;
  float momentum;
  float undamped;  // 1 - dampening
  float weight_decay;
  bool nesterov;
  bool maximize;
  bool is_first;  // The velocity is uninitialised, and becomes the gradient.
};

// `velocity` is null without momentum.
void sgd_step(const SgdStep& step, float* weights, const float* grad, float* velocity, int64_t n);

struct AdamStep {
  float shrink;        // What decoupled weight decay multiplies the weights by.
  float weight_decay;  // The kind that is added to the gradient.
  float mean_rate;     // 1 - beta1
  float beta2;
  float square_rate;  // 1 - beta2
  float step_size;    // lr / (1 - beta1^t)
  float root_scale;   // 1 / sqrt(1 - beta2^t)
  float eps;
  bool maximize;
};

// `mean` and `square` are the gradient's running moments. `max_square` is null unless AMSGrad.
void adam_step(const AdamStep& step, float* weights, const float* grad, float* mean, float* square,
               float* max_square, int64_t n);

}  // namespace rushlight::kernels
