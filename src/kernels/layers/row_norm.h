// Layer and RMS normalisation of the rows of a packed matrix, on the thread pool.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

struct RowNorm {
  int64_t rows;
  int64_t columns;
  const float* input;
  // Null stands for ones.
  const float* weight;
  // One value per row, written forward and read backward. RMS normalisation has a null mean.
  float* mean;
  float* inverse_deviation;
};

// The bias may be null.
void row_norm(const RowNorm& norm, const float* bias, double eps, float* out);

// Null gradients are skipped.
void row_norm_backward(const RowNorm& norm, const float* grad, float* grad_input,
                       float* grad_weight, float* grad_bias);

}  // namespace rushlight::kernels
