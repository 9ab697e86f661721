// Reads images at fractional positions, and the transpose of that, on the thread pool.
#pragma once

#include <array>
#include <cstdint>

namespace rushlight::kernels {

enum class GridFilter : uint8_t { Linear, Nearest, Cubic };
enum class GridPadding : uint8_t { Zeros, Border, Reflection };

// Packed images (batch, channels, space...), a grid (batch, points, axes), and samples (batch,
// channels, points). Axes are in the grid's order, the innermost first. Positions within an image
// are counted in the element type, which must hold them exactly.
struct GridSampling {
  int64_t batch;
  int64_t channels;
  int64_t points;
  int64_t axes;
  std::array<int64_t, 3> sizes;
  // How often the samples are differentiated by each coordinate.
  std::array<int64_t, 3> orders;
  GridFilter filter;
  GridPadding padding;
  bool aligns_corners;
};

// From images to samples. Transposed, it adds samples to images. T is float or double.
template <class T>
void grid_sample(const GridSampling& sampling, const T* grid, bool transposed, const T* in, T* out);

}  // namespace rushlight::kernels
