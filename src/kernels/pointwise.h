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

}  // namespace rushlight::kernels
