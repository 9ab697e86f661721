// Copying a matrix between any two layouts, with vector transposes where they apply.
#if defined(RUSHLIGHT_KERNELS_TRANSPOSE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_KERNELS_TRANSPOSE_INL_H_
#undef RUSHLIGHT_KERNELS_TRANSPOSE_INL_H_
#else
#define RUSHLIGHT_KERNELS_TRANSPOSE_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "kernels/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

#if HWY_TARGET != HWY_SCALAR

// A vector whose 128-bit blocks lie `stride` values apart.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, int64_t stride) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) * sizeof(T) / 16;
  if constexpr (kBlocks == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * stride, stride),
                       load_blocks(half, from, stride));
  }
}

// Transposes as many rows as d has lanes, each 128 bits long. The loads do the part of the work
// that would cross blocks, which shuffles do slowly.
template <class D, class T>
HWY_INLINE void transpose_strip(D d, const T* from, int64_t from_stride, T* to, int64_t to_stride) {
  constexpr int64_t kSide = 16 / sizeof(T);
  const auto row0 = load_blocks(d, from, kSide * from_stride);
  const auto row1 = load_blocks(d, from + from_stride, kSide * from_stride);
  if constexpr (kSide == 2) {
    hn::StoreU(hn::InterleaveLower(d, row0, row1), d, to);
    hn::StoreU(hn::InterleaveUpper(d, row0, row1), d, to + to_stride);
  } else {
    const auto row2 = load_blocks(d, from + 2 * from_stride, kSide * from_stride);
    const auto row3 = load_blocks(d, from + 3 * from_stride, kSide * from_stride);
    const auto even_lower = hn::InterleaveLower(d, row0, row2);
    const auto even_upper = hn::InterleaveUpper(d, row0, row2);
    const auto odd_lower = hn::InterleaveLower(d, row1, row3);
    const auto odd_upper = hn::InterleaveUpper(d, row1, row3);
    hn::StoreU(hn::InterleaveLower(d, even_lower, odd_lower), d, to);
    hn::StoreU(hn::InterleaveUpper(d, even_lower, odd_lower), d, to + to_stride);
    hn::StoreU(hn::InterleaveLower(d, even_upper, odd_upper), d, to + 2 * to_stride);
    hn::StoreU(hn::InterleaveUpper(d, even_upper, odd_upper), d, to + 3 * to_stride);
  }
}

// to[j][i] = from[i][j], or false if the matrix is too small for vectors. The last strip of each
// direction steps back to overlap the one before it.
template <class D, class T>
bool transpose_with(D d, const T* from, int64_t from_stride, int64_t rows, int64_t cols, T* to,
                    int64_t to_stride) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kLine = 64 / sizeof(T);
  if (rows < kLanes || cols < kSide) {
    if constexpr (kLanes == kSide) {
      return false;
    } else {
      return transpose_with(hn::Half<D>(), from, from_stride, rows, cols, to, to_stride);
    }
  }
  // Squares of one cache line a side use up every line they touch, whatever the strides.
  for (int64_t top = 0; top < rows; top += kLine) {
    for (int64_t left = 0; left < cols; left += kLine) {
      for (int64_t row = top; row < std::min(top + kLine, rows); row += kLanes) {
        const int64_t i = std::min(row, rows - kLanes);
        for (int64_t col = left; col < std::min(left + kLine, cols); col += kSide) {
          const int64_t j = std::min(col, cols - kSide);
          transpose_strip(d, from + i * from_stride + j, from_stride, to + j * to_stride + i,
                          to_stride);
        }
      }
    }
  }
  return true;
}

#endif

template <class T>
HWY_INLINE void copy_values(const T* from, int64_t count, T* to) {
  const hn::ScalableTag<T> d;
  constexpr int64_t kLanes = hn::MaxLanes(d);
  if (count < kLanes) {
    for (int64_t i = 0; i < kLanes - 1; ++i) {
      if (i < count) to[i] = from[i];
    }
    return;
  }
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t start = std::min(i, count - kLanes);
    hn::StoreU(hn::LoadU(d, from + start), d, to + start);
  }
}

template <class T>
HWY_NOINLINE void copy_matrix(Matrix<const T> from, int64_t rows, int64_t cols, Matrix<T> to) {
  if (cols == 1 || (to.col_stride != 1 && rows > 1)) {
    from = from.transposed();
    to = to.transposed();
    std::swap(rows, cols);
  }
  if (to.col_stride == 1 && from.col_stride == 1) {
    for (int64_t i = 0; i < rows; ++i) copy_values(&from(i, 0), cols, &to(i, 0));
    return;
  }
#if HWY_TARGET != HWY_SCALAR
  if (to.col_stride == 1 && from.row_stride == 1 &&
      transpose_with(hn::ScalableTag<T>(), from.data, from.col_stride, cols, rows, to.data,
                     to.row_stride)) {
    return;
  }
#endif
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) to(i, j) = from(i, j);
  }
}

}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
