// The loops of pointwise.h that are worth having for eight-byte elements too.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

namespace float64 {
using Loop = void(double* out, const double* const* in, int64_t n);
Loop exp, expm1, log, log1p, tanh, sigmoid, sin, cos, erf, erfc, gelu, pow;
Loop sqrt, floor, ceil, trunc, round, relu, maximum, minimum, clamp;
}  // namespace float64

namespace int64 {
using Loop = void(int64_t* out, const int64_t* const* in, int64_t n);
Loop abs, maximum, minimum, clamp, left_shift, right_shift;
}  // namespace int64

}  // namespace rushlight::kernels
