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

// As many rows as d has lanes. The last strip steps back to overlap the one before it.
template <class D, class T>
HWY_NOINLINE void transpose_band(const T* from, int64_t from_stride, int64_t cols, T* to,
                                 int64_t to_stride) {
  constexpr int64_t kSide = 16 / sizeof(T);
  for (; cols >= kSide; cols -= kSide, from += kSide, to += kSide * to_stride) {
    transpose_strip(D(), from, from_stride, to, to_stride);
  }
  if (cols == 0) return;
  transpose_strip(D(), from + cols - kSide, from_stride, to + (cols - kSide) * to_stride,
                  to_stride);
}

template <class T>
HWY_NOINLINE void prefetch_rows(const T* from, int64_t stride, int64_t rows, int64_t cols) {
  for (; rows > 0; --rows, from += stride) {
    for (int64_t j = 0; j < cols; j += 64 / sizeof(T)) __builtin_prefetch(from + j);
  }
}

// to[j][i] = from[i][j], for at least 128 bits each way. Pieces that are a cache line high and a
// few wide use up every line they touch, whatever the strides.
template <class D, class T>
HWY_NOINLINE void transpose_with(const T* from, int64_t from_stride, int64_t rows, int64_t cols,
                                 T* to, int64_t to_stride) {
  constexpr int64_t kLanes = hn::MaxLanes(D());
  constexpr int64_t kLine = 64 / sizeof(T);
  if constexpr (kLanes * sizeof(T) > 16) {
    if (rows < kLanes) {
      return transpose_with<hn::Half<D>>(from, from_stride, rows, cols, to, to_stride);
    }
  }
  const int64_t piece = to_stride <= 4 * kLine ? 4 * kLine : kLine;
  for (int64_t top = 0; top < rows; top += kLine) {
    const int64_t bottom = std::min(top + kLine, rows);
    for (int64_t left = 0, width = 0; left < cols; left += width) {
      width = cols - left < piece + kLine / 4 ? cols - left : piece;
      if (bottom < rows && from_stride > 4 * kLine) {
        prefetch_rows(from + bottom * from_stride + left, from_stride,
                      std::min(kLine, rows - bottom), width);
      }
      for (int64_t row = top; row < bottom; row += kLanes) {
        const int64_t i = std::min(row, rows - kLanes);
        transpose_band<D>(from + i * from_stride + left, from_stride, width,
                          to + left * to_stride + i, to_stride);
      }
    }
  }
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
HWY_NOINLINE void copy_rows(const T* from, int64_t from_stride, int64_t rows, int64_t cols, T* to,
                            int64_t to_stride) {
  for (; rows > 0; --rows, from += from_stride, to += to_stride) copy_values(from, cols, to);
}

template <class T>
HWY_NOINLINE void copy_singly(const T* from, int64_t from_row, int64_t from_col, int64_t rows,
                              int64_t cols, T* to, int64_t to_row, int64_t to_col) {
  // The longer side is the inner loop, in pieces that stay in the cache.
  constexpr int64_t kPiece = 128;
  if (cols < rows) {
    std::swap(rows, cols);
    std::swap(from_row, from_col);
    std::swap(to_row, to_col);
  }
  for (int64_t left = 0; left < cols; left += kPiece) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = left; j < std::min(left + kPiece, cols); ++j) {
        to[i * to_row + j * to_col] = from[i * from_row + j * from_col];
      }
    }
  }
}

template <class T>
HWY_INLINE void copy_strided(const T* from, int64_t from_row, int64_t from_col, int64_t rows,
                             int64_t cols, T* to, int64_t to_row, int64_t to_col) {
  if (to_col == 1 && from_col == 1) return copy_rows(from, from_row, rows, cols, to, to_row);
#if HWY_TARGET != HWY_SCALAR
  if (to_col == 1 && from_row == 1 && std::min(rows, cols) * sizeof(T) >= 16) {
    return transpose_with<hn::ScalableTag<T>>(from, from_col, cols, rows, to, to_row);
  }
#endif
  copy_singly(from, from_row, from_col, rows, cols, to, to_row, to_col);
}

template <class T>
HWY_INLINE void copy_matrix(const Matrix<const T>& from, int64_t rows, int64_t cols,
                            const Matrix<T>& to) {
  if (cols == 1 || (to.col_stride != 1 && rows > 1)) {
    copy_strided(from.data, from.col_stride, from.row_stride, cols, rows, to.data, to.col_stride,
                 to.row_stride);
  } else {
    copy_strided(from.data, from.row_stride, from.col_stride, rows, cols, to.data, to.row_stride,
                 to.col_stride);
  }
}

}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
