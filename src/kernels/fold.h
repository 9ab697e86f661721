// Single-threaded loops that reduce each row, or each column, of a tile to one value.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace rushlight::kernels {

enum class Fold : uint8_t {
  Sum,
  // Skips NaN.
  SumOfNumbers,
  // The sums of x - center and of its square. No center stands for zero.
  Deviations,
  Squares,
  // These are kept in float64.
  WideSum,
  WideSquares,
  Product,
  // NaN if any element is.
  Max,
  Min,
  // The position of the first element that equals the center or is NaN.
  Find,
};

// The longest lines whose sums these loops keep accurate. Longer ones are folded in pieces.
inline constexpr int64_t kLongestRow = 16384;
inline constexpr int64_t kLongestColumn = 512;

// `count` lines of `length` elements, each of which gives one element of `out`.
struct FoldTile {
  void* out = nullptr;
  const void* in = nullptr;
  int64_t count = 0;
  int64_t length = 0;
  // From one row to the next, in elements. The elements of a row are adjacent.
  int64_t stride = 0;
  // One for each line, or with a step of 0 one for all.
  const void* center = nullptr;
  int64_t center_step = 0;
  // The position of the lines' first elements.
  int64_t start = 0;
};

struct FoldLoops {
  DType in;
  DType out;
  DType center;
  // What combines the results for the pieces of a line.
  Fold merge;
  void (*rows)(const FoldTile&);
  void (*columns)(const FoldTile&);
};

// The loops that serve `dtype`, which may have to be converted for them.
FoldLoops fold_loops(Fold fold, DType dtype);

}  // namespace rushlight::kernels
