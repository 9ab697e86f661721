#include "kernels/layers/distance.h"

#include <algorithm>
#include <cmath>

#include "core/allocator.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/distance.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

// Plain loops, which the compiler vectorises for each target. Totals are kept in float64.

template <class T>
void add_coordinate(T x, const T* others, int64_t n, double p, double* HWY_RESTRICT totals) {
  if (p == 2) {
    for (int64_t j = 0; j < n; ++j) {
      const double gap = x - others[j];
      totals[j] += gap * gap;
    }
  } else if (p == 1) {
    for (int64_t j = 0; j < n; ++j) totals[j] += std::abs(x - others[j]);
  } else if (std::isinf(p)) {
    for (int64_t j = 0; j < n; ++j) {
      const double gap = std::abs(x - others[j]);
      totals[j] = ((gap > totals[j]) | std::isnan(gap)) ? gap : totals[j];
    }
  } else {
    for (int64_t j = 0; j < n; ++j) {
      const T gap = std::abs(x - others[j]);
      totals[j] += p == 0 ? std::min<T>(std::ceil(gap), 1) : std::pow(gap, static_cast<T>(p));
    }
  }
}

constexpr int64_t kFastCoordinates = 8;

// Several squares at once, in T. False, with nothing added, if they overflow or all but vanish.
template <class T>
bool add_squares(const T* point, const T* others, int64_t stride, int64_t n, T* HWY_RESTRICT sums,
                 double* HWY_RESTRICT totals) {
  int unsafe = 0;
  for (int64_t j = 0; j < n; ++j) {
    T sum = 0;
    for (int64_t k = 0; k < kFastCoordinates; ++k) {
      const T gap = point[k] - others[k * stride + j];
      sum += gap * gap;
    }
    sums[j] = sum;
    unsafe |= static_cast<int>(sum > T(1e37)) | static_cast<int>(sum < T(1e-30));
  }
  for (int64_t j = 0; j < n && !unsafe; ++j) totals[j] += sums[j];
  return !unsafe;
}

template <class T>
void distances_to(const T* point, int64_t dims, const T* others, int64_t stride, int64_t count,
                  double p, T* out) {
  constexpr int64_t kTile = 256;
  const bool takes_root = p != 0 && p != 1 && !std::isinf(p);
  for (int64_t first = 0; first < count; first += kTile) {
    const int64_t n = std::min(kTile, count - first);
    double totals[kTile];
    std::fill_n(totals, n, 0.0);
    int64_t k = 0;
    while (p == 2 && k + kFastCoordinates <= dims &&
           add_squares(point + k, others + k * stride + first, stride, n, out + first, totals)) {
      k += kFastCoordinates;
    }
    for (; k < dims; ++k) add_coordinate(point[k], others + k * stride + first, n, p, totals);
    if (p == 2) {
      for (int64_t j = 0; j < n; ++j) totals[j] = std::sqrt(totals[j]);
    } else if (takes_root) {
      for (int64_t j = 0; j < n; ++j) totals[j] = std::pow(totals[j], 1 / p);
    }
    std::copy_n(totals, n, out + first);
  }
}

template <class T>
void add_slope(const T* point, const T* other, int64_t dims, double p, T distance, T grad,
               T* HWY_RESTRICT totals) {
  if (p == 2) {
    const T factor = grad / distance;
    for (int64_t k = 0; k < dims; ++k) totals[k] += (point[k] - other[k]) * factor;
  } else if (p == 1 || std::isinf(p)) {
    // Every coordinate that differs counts in a sum, and only the farthest in a maximum.
    const T least = p == 1 ? 0 : std::nextafter(distance, T{0});
    for (int64_t k = 0; k < dims; ++k) {
      const T gap = point[k] - other[k];
      totals[k] +=
          grad * static_cast<T>(static_cast<int>(gap > least) - static_cast<int>(gap < -least));
    }
  } else {
    for (int64_t k = 0; k < dims; ++k) {
      const T gap = (point[k] - other[k]) / distance;
      if (gap != 0)
        totals[k] += grad * std::copysign(std::pow(std::abs(gap), static_cast<T>(p - 1)), gap);
    }
  }
}

template <class T>
void distances_backward(const T* point, int64_t dims, const T* others, int64_t count, double p,
                        const T* distances, const T* grad, T* out) {
  const Scratch<double> totals(dims);
  std::fill_n(totals.data(), dims, 0.0);
  constexpr int64_t kBlock = 128;
  for (int64_t first = 0; first < count && p != 0; first += kBlock) {
    std::fill_n(out, dims, T{0});
    for (int64_t j = first; j < std::min(count, first + kBlock); ++j) {
      if (distances[j] != 0)
        add_slope(point, others + j * dims, dims, p, distances[j], grad[j], out);
    }
    for (int64_t k = 0; k < dims; ++k) totals[k] += out[k];
  }
  std::copy_n(totals.data(), dims, out);
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

template <class T>
void distances_to(const T* point, int64_t dims, const T* others, int64_t stride, int64_t count,
                  double p, T* out) {
  RUSHLIGHT_DISPATCH(distances_to<T>)(point, dims, others, stride, count, p, out);
}

template <class T>
void distances_backward(const T* point, int64_t dims, const T* others, int64_t count, double p,
                        const T* distances, const T* grad, T* out) {
  RUSHLIGHT_DISPATCH(distances_backward<T>)(point, dims, others, count, p, distances, grad, out);
}

template void distances_to(const float*, int64_t, const float*, int64_t, int64_t, double, float*);
template void distances_to(const double*, int64_t, const double*, int64_t, int64_t, double,
                           double*);
template void distances_backward(const float*, int64_t, const float*, int64_t, double, const float*,
                                 const float*, float*);
template void distances_backward(const double*, int64_t, const double*, int64_t, double,
                                 const double*, const double*, double*);

}  // namespace rushlight::kernels
#endif
