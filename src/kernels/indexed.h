// Single-threaded loops that read or write elements at places given by an index.
#pragma once

#include <cstdint>

#include "kernels/cast.h"

namespace rushlight::kernels {

// How a value is merged with the element that is in its place.
enum class Merge : uint8_t { Assign, Add, Multiply, Max, Min };

// The place of values[r, c] lies index[r, c] * step bytes past base[r, c].
struct IndexedBlock {
  Plane values;
  Plane base;
  Plane index;
  int64_t step;
  int64_t rows;
  int64_t columns;
};

// Skips the indices that are not in [0, bound), and tells whether there were none.
bool read_indexed(const IndexedBlock& block, int64_t bound);

// The dtype in which elements of `dtype` are merged.
DType merging_dtype(DType dtype, Merge merge);
// Goes row by row, and skips the indices that are not in [low, high).
void write_indexed(const IndexedBlock& block, Merge merge, int64_t low, int64_t high);

// Whether all the indices are in [0, bound).
bool all_below(const int64_t* indices, int64_t count, int64_t bound);

int64_t count_true(const uint8_t* mask, int64_t count);
// Writes the positions in [begin, end) where the mask is set, of which there are `count`.
void list_true(const uint8_t* mask, int64_t begin, int64_t end, int64_t* out, int64_t count);

}  // namespace rushlight::kernels
