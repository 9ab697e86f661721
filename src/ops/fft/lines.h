// Transforms every line of a tensor along one dimension.
#pragma once

#include <cstdint>

#include "core/tensor.h"
#include "ops/fft/plan.h"

namespace rushlight::fourier {

// The values of `normalization`.
inline constexpr int64_t kUnscaled = 0;
inline constexpr int64_t kOverRootOfLength = 1;
inline constexpr int64_t kOverLength = 2;

// The output may be the input.
void transform_lines(Kind kind, const Tensor& input, const Tensor& output, int64_t dim,
                     int64_t normalization);

}  // namespace rushlight::fourier
