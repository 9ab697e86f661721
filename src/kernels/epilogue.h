// What happens to the sums of a product or a convolution while they are still in the cache.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/matrix.h"
#include "kernels/pointwise.h"

namespace rushlight::kernels {

// Either a curve, or a line that bends at zero and is then bounded.
struct Activation {
  static constexpr float kUnbounded = std::numeric_limits<float>::infinity();

  PointwiseLoop* curve = nullptr;
  float negative_slope = 1;
  float low = -kUnbounded;
  float high = kUnbounded;

  bool bends() const { return negative_slope != 1; }
  bool bounds() const { return low != -kUnbounded || high != kUnbounded; }
};

// activation(sum + bias + addend). Each part may be absent.
struct Epilogue {
  // A value for each column.
  const float* bias = nullptr;
  // Its rows are contiguous.
  Matrix<const float> addend = {};
  Activation activation = {};

  Epilogue from(int64_t row, int64_t col) const {
    return {bias ? bias + col : nullptr, addend.from(row, col), activation};
  }
};

}  // namespace rushlight::kernels
