// Products of a matrix in compressed rows with dense matrices and vectors, and sampled products.
//
// T is float, double, uint64_t (for all integers, which wrap) or std::complex<double>, and Index
// is int32_t or int64_t. All functions use the thread pool.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

template <class T, class Index>
struct SparseRows {
  using Value = T;

  // rows + 1 of them, of which the first is 0 and the last is `count`.
  const Index* offsets;
  const Index* columns;
  const T* values;
  int64_t rows;
  int64_t depth;
  int64_t count;
};

// out (rows, width) = matrix (rows, depth) * dense (depth, width), both packed. Each offset and
// column is checked as it is read, which costs less than a pass of its own: the result is false,
// and `out` unfinished, if one is out of bounds. Columns may repeat, and be in any order.
template <class T, class Index>
bool multiply_sparse_rows(const SparseRows<T, Index>& matrix, const T* dense, int64_t width,
                          T* out);

// The same product with the largest term in place of the sum, for float and double, and for a
// `sign` of -1 the least. `chosen` receives that term's entry, unless it is null. An empty row
// gives zeros and the number of entries. The indices must be in bounds, and no row as long as 2^31.
template <class T>
void find_extreme_terms(const SparseRows<T, int64_t>& matrix, const T* dense, int64_t width, T sign,
                        T* out, int64_t* chosen);

// The rows of two packed matrices of the same width, paired by indices that are in bounds.
template <class T>
struct RowPairs {
  using Value = T;

  const T* left;
  const T* right;
  int64_t width;
  const int64_t* left_rows;
  const int64_t* right_rows;
  int64_t count;
};

// The dot product of each pair, without conjugation.
template <class T>
void dot_row_pairs(const RowPairs<T>& pairs, T* out);

}  // namespace rushlight::kernels
