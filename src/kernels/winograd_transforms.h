// The SIMD transforms of Winograd's F(4x4, 3x3), between squares of pixels and squares of 6x6.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// A run of squares, each value of which is a contiguous row of channels.
struct Squares {
  float* data;
  int64_t row;
  int64_t col;
  int64_t next;
};

// Each transforms `count` squares. Channels are read and written in whole vectors.
struct WinogradTransforms {
  using Spread = void (*)(Squares from, Squares to, int64_t count, int64_t channels);
  // Adds the bias, and returns whether all the results are finite.
  using Collect = bool (*)(Squares from, Squares to, int64_t count, int64_t channels,
                           const float* bias);

  Spread input;             // from 6x6
  Spread filter;            // from 3x3
  Spread output_gradient;   // from 4x4
  Collect output;           // to 4x4
  Collect filter_gradient;  // to 3x3
  // One row of what `filter` gives, for when the whole would not stay in the cache.
  void (*filter_row)(int64_t row, Squares from, Squares to, int64_t count, int64_t channels);
};

const WinogradTransforms& winograd_transforms();

}  // namespace rushlight::kernels
