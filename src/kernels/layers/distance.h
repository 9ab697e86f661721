// The p-norm distances from one point to many, and their gradient. T is float or double.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// Coordinate k of point j is others[k * stride + j], so that neighbouring points fill a vector.
template <class T>
void distances_to(const T* point, int64_t dims, const T* others, int64_t stride, int64_t count,
                  double p, T* out);

// The gradient for `point`, given that of each distance. Here `others` holds one point per row.
template <class T>
void distances_backward(const T* point, int64_t dims, const T* others, int64_t count, double p,
                        const T* distances, const T* grad, T* out);

}  // namespace rushlight::kernels
