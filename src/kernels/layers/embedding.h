// Adds chosen rows of one packed matrix to chosen rows of another, on the thread pool.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// out[to[i]] += scales[i] * source[from[i]], in the order of i, starting from zeros. Null `from`
// stands for i, and null scales for 1. A move with a negative row is skipped.
template <class T>
struct RowMoves {
  int64_t count;
  const int64_t* from;
  const int64_t* to;
  const T* scales;
  int64_t width;
  const T* source;
  int64_t out_rows;
  T* out;
};

void add_rows(const RowMoves<float>& moves);
void add_rows(const RowMoves<double>& moves);

}  // namespace rushlight::kernels
