// The single-threaded SIMD loops for float32 weights that were packed in advance.
#pragma once

#include <cstdint>

#include "kernels/epilogue.h"
#include "kernels/tiles.h"

namespace rushlight::kernels {

// c = epilogue(a b). The rows of a and c are contiguous, and b is in the panels of Tiles::pack.
struct PanelProduct {
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  Matrix<const float> a;
  // Unlike a Product's, it may list the rows alone.
  Gather gather = {};
  const float* b = nullptr;
  int64_t panel_stride = 0;
  Matrix<float> c;
  // Its addend may be c.
  Epilogue epilogue = {};
  // Each panel is fetched from memory during the one before it, and this during the last.
  const float* next_panel = nullptr;
};

// `count` small products, each of one panel, in scratch space: c = a b, or c += a b. The rows of b
// and c are a panel wide.
struct PanelBatch {
  int64_t count;
  int64_t rows;
  // More may be written.
  int64_t cols;
  int64_t depth;
  const float* a;
  int64_t a_pitch;
  const float* b;
  float* c;
  // From one product's matrices to the next one's.
  int64_t a_stride;
  int64_t b_stride;
  int64_t c_stride;
  bool adds;
  // These bytes are fetched from memory meanwhile.
  const void* ahead;
  int64_t ahead_size;
};

inline constexpr int64_t kLargestLaneGroup = 8;

// Pixels that meet the same taps, in a depthwise convolution or another whose groups fit in a
// vector. Channels are contiguous throughout.
struct PixelRun {
  int64_t pixels;
  int64_t channels;
  // The inputs of each group, and its outputs: a power of two.
  int64_t group;
  const float* input;
  // From one pixel's window to the next.
  int64_t step;
  // For each vector of channels, `depth` vectors: for each tap and each mask below `group`, the
  // weight from each channel i to channel i ^ mask.
  const float* weights;
  int64_t depth;
  int64_t taps;
  // For each tap, its offset in a window and then its place in the depth.
  const int64_t* offsets;
  // May be null.
  const float* bias;
  // The bounds of the output.
  float low;
  float high;
  float* output;
};

struct PackedTiles {
  // Each sum runs in the order of its terms, whatever the tile that holds it.
  void (*multiply)(const PanelProduct& product);
  void (*multiply_batch)(const PanelBatch& batch);
  void (*multiply_in_lanes)(const PixelRun& run);
  // to = epilogue(sums), on contiguous rows. It may overwrite the sums, and they may be `to`.
  void (*finish)(Matrix<float> sums, int64_t rows, int64_t cols, const Epilogue& epilogue,
                 Matrix<float> to);
};

const PackedTiles& packed_tiles();

}  // namespace rushlight::kernels
