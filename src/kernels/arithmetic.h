// The cheapest operations on float32 tiles, where an operand may have one value for a whole row.
// They round as the loops of pointwise.h do.
#pragma once

#include <cstdint>

#include "kernels/cast.h"

namespace rushlight::kernels {

enum class Arithmetic : uint8_t { Add, Subtract, Multiply, Divide };

// `out` is packed. The planes' column steps are one element, or zero for at most one of them. Add
// and Subtract scale `b` by `alpha`. Runs on the calling thread.
void arithmetic(Arithmetic operation, float* out, const Plane& a, const Plane& b, float alpha,
                int64_t rows, int64_t columns);

// Neither bound is NaN.
void clamp_to_numbers(float* out, const float* in, float low, float high, int64_t count);

}  // namespace rushlight::kernels
