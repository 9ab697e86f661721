// The maximum of each window of a three-dimensional grid, on the thread pool.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace rushlight::kernels {

// The positions first, first + dilation, ... that one window covers along one axis.
struct Window {
  int64_t first = 0;
  int64_t count = 1;
};

struct PoolAxis {
  int64_t size = 1;
  // One per output, clipped to the input.
  std::vector<Window> windows{Window{}};
  int64_t dilation = 1;
  // How evenly spaced windows came about. The stride is 0 for other ones.
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;

  int64_t outputs() const { return static_cast<int64_t>(windows.size()); }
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
