// The maximum of each window of a three-dimensional grid, on the thread pool.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "core/threads.h"

namespace rushlight::kernels {

// The positions first, first + dilation, ... that one window covers along one axis.
struct Window {
  int64_t first = 0;
  int64_t count = 1;
};

// Windows are evenly spaced unless they are listed.
struct PoolAxis {
  int64_t size = 1;
  int64_t outputs = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  std::vector<Window> listed;

  // Without the part that lies outside the input.
  Window window(int64_t i) const {
    if (!listed.empty()) return listed[i];
    const int64_t start = i * stride - padding, end = start + (kernel - 1) * dilation + 1;
    if (start >= 0 && end <= size) return {start, kernel};
    const int64_t first = start < 0 ? start + round_up(-start, dilation) : start;
    const int64_t span = std::min(end, size) - first;
    return span > 0 ? Window{first, ceil_div(span, dilation)} : Window{size - 1, 0};
  }
};

// A packed array of shape (outer, depth, height, width, inner).
struct PoolGrid {
  int64_t outer = 1;
  std::array<PoolAxis, 3> axes;
  int64_t inner = 1;
};

// NaN wins. Indices count positions in the grid, and may be null. T is float, double or int64_t.
template <class T>
void max_pool(const PoolGrid& grid, const T* in, T* out, int64_t* indices);

}  // namespace rushlight::kernels
