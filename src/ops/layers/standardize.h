// Standardising over some dimensions, and its derivative, written in operators: the decomposition
// of every normalisation layer.
#pragma once

#include <tuple>

#include "ops/define.h"

namespace rushlight {

using ThreeTensors = std::tuple<Tensor, Tensor, Tensor>;

// Statistics keep the reduced dimensions. An uncentred one has no mean.
struct Standardized {
  Tensor unit;
  Tensor average;
  Tensor variance;
  Tensor inverse_deviation;
};

Standardized standardize(const Tensor& x, Ints dims, double eps, bool centered = true);

// The same from the forward pass's result, which holds eps but has no history. The statistics are
// functions of x again, as second derivatives need.
Standardized standardize_again(const Tensor& x, Ints dims, const Tensor& inverse_deviation,
                               bool centered = true);

// The gradient of x, given that of `unit`.
Tensor standardize_backward(const Tensor& grad, const Standardized& forward, Ints dims);

// Either may be undefined.
Tensor scaled_and_shifted(const Tensor& x, const Tensor& weight, const Tensor& bias);

// Raises unless the input is floating and the parameter, if defined, has its dtype. Half inputs may
// have float32 parameters.
void check_norm_dtypes(const Tensor& input, const Tensor& parameter);

inline bool has_float32_data(const Tensor& x) {
  return x.dtype() == DType::Float32 && x.has_data();
}

}  // namespace rushlight
