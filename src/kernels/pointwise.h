// Single-threaded float32 loops over contiguous elements, for the pointwise operators.
//
// in[k] is the k-th operand, with n elements; `out` may equal any of them. Conditions and masks
// arrive as 0 or 1. The comment beside a loop lists its operands where they are not evident.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

using PointwiseLoop = void(float* out, const float* const* in, int64_t n);
using PredicateLoop = void(bool* out, const float* const* in, int64_t n);

PointwiseLoop add;  // a, b, alpha
PointwiseLoop sub;  // a, b, alpha
PointwiseLoop mul, div, neg;
PointwiseLoop where;        // condition, a, b
PointwiseLoop masked_fill;  // self, mask, value
PredicateLoop eq, ne, lt, le, gt, ge;
PredicateLoop isnan, isinf, isfinite, signbit;
PredicateLoop isclose;  // a, b, rtol, atol, equal_nan
PointwiseLoop abs, sign, copysign, reciprocal, sqrt, rsqrt;
PointwiseLoop square, cube, fourth_power, inverse_square;
PointwiseLoop floor, ceil, trunc, round, frac;
PointwiseLoop fmod, remainder, floor_divide, trunc_divide;
PointwiseLoop maximum, minimum, fmax, fmin;
PointwiseLoop clamp;             // x, low, high
PointwiseLoop nan_to_num;        // x, nan, posinf, neginf
PointwiseLoop lerp;              // start, end, weight
PointwiseLoop addcmul, addcdiv;  // self, a, b, value

PointwiseLoop exp, exp2, expm1, log, log2, log10, log1p, logaddexp, logaddexp2, xlogy, pow, hypot;
PointwiseLoop sin, cos, tan, sinc, asin, acos, atan, atan2, sinh, cosh, asinh, acosh, atanh;
PointwiseLoop erf, erfc, erfinv;

// A backward loop takes the gradient, then the forward loop's operands unless it says otherwise.
PointwiseLoop tanh, sigmoid, relu, gelu, gelu_tanh, silu, mish, log_sigmoid, hardsigmoid, hardswish;
PointwiseLoop tanh_backward, sigmoid_backward;  // gradient, result
PointwiseLoop gelu_backward, gelu_tanh_backward, silu_backward, mish_backward;
PointwiseLoop log_sigmoid_backward, hardsigmoid_backward, hardswish_backward;
PointwiseLoop threshold;                        // x, threshold, value
PointwiseLoop threshold_backward;               // gradient, x, threshold
PointwiseLoop hardtanh_backward;                // gradient, x, low, high
PointwiseLoop leaky_relu, leaky_relu_backward;  // x, slope
PointwiseLoop softplus, softplus_backward;      // x, beta, threshold
PointwiseLoop hardshrink, softshrink;           // x, lambda
PointwiseLoop shrink_backward;                  // gradient, x, lambda
PointwiseLoop elu;                              // x, alpha, scale, input scale
PointwiseLoop elu_backward;  // gradient, alpha, scale, input scale, whether x is the result, x

}  // namespace rushlight::kernels
