// The single-threaded SIMD loops under every product: register tiles, dot products and packing.
//
// Blocking and threading are left to callers (gemm.h, convolution.h), which are compiled once
// rather than once for each target.
#pragma once

#include <cstdint>
#include <type_traits>

#include "core/half.h"
#include "kernels/matrix.h"

namespace rushlight::kernels {

inline constexpr int kTileRows = 6;

// Reads a(i, k) at a.data[rows[i] + depth[k]], which makes a convolution a product with no copy of
// each window. The strides of a are then zero.
struct Gather {
  const int64_t* rows = nullptr;
  const int64_t* depth = nullptr;

  Gather from(int64_t row, int64_t k) const {
    return rows ? Gather{rows + row, depth + k} : Gather{};
  }
};

// c = alpha * a b + beta * addend. The addend may be absent, broadcast by zero strides, or c.
// b alone may be of a half type B, whose values are widened as they are read.
template <class T, class B = T>
struct Product {
  using Factor = std::conditional_t<sizeof(T) < sizeof(float), float, T>;

  int64_t rows = 0;
  int64_t cols = 0;
  int64_t depth = 0;
  Matrix<const T> a;
  Matrix<const B> b;
  Matrix<T> c;
  Matrix<const T> addend = {};
  Factor alpha = 1;
  Factor beta = 1;
  Gather gather = {};

  // Not for a gathered product.
  Product transposed() const {
    return {cols,  rows, depth, b.transposed(), a.transposed(), c.transposed(), addend.transposed(),
            alpha, beta};
  }

  // The product that gives one block of c.
  Product block(int64_t row, int64_t row_count, int64_t col, int64_t col_count) const {
    return {row_count,
            col_count,
            depth,
            a.from(row, 0),
            b.from(0, col),
            c.from(row, col),
            addend.from(row, col),
            alpha,
            beta,
            gather.from(row, 0)};
  }

  // The terms from `first` on. All slices but the first add to what c holds.
  Product slice(int64_t first, int64_t count) const {
    const Matrix<const T> earlier = first == 0 ? addend : c;
    return {rows,
            cols,
            count,
            a.from(0, first),
            b.from(first, 0),
            c,
            earlier,
            alpha,
            first == 0 ? beta : Factor(1),
            gather.from(0, first)};
  }
};

template <class T>
struct Tiles {
  int64_t lanes;
  // The columns of a register tile, and so of a panel of b.
  int64_t width;

  // Values of a are broadcast from where they lie. Panel j of b starts at b.data + j * panel_stride
  // and is read in whole vectors. The column strides of b and c are 1, the addend's 0 or 1.
  void (*multiply)(const Product<T>& product, int64_t panel_stride);
  // One gathered product for each column, of a multiple of `width`: column j reads a at j past
  // the usual place.
  // Rows are contiguous, and alpha and beta are 1.
  void (*multiply_by_lanes)(const Product<T>& product);
  // For few rows: a's rows and b's columns are contiguous, and at least one vector long.
  void (*multiply_by_dots)(const Product<T>& product);
  // The same for one row and one column, in another order.
  void (*multiply_one_dot)(const Product<T>& product);
  // For few rows or little depth: the rows of b and c are contiguous, and are read from end to end.
  void (*multiply_by_sweeps)(const Product<T>& product);
  // Writes panels of `depth` rows of `width` values, the last one padded with zeros.
  void (*pack)(Matrix<const T> b, int64_t depth, int64_t cols, T* panels);
  void (*copy)(const Matrix<const T>& from, int64_t rows, int64_t cols, const Matrix<T>& to);
};

// The active target's loops, for float and double.
template <class T>
const Tiles<T>& tiles();

// The loops of the same names that widen a Float16 or BFloat16 b in registers.
template <class Half>
struct HalfTiles {
  void (*multiply_by_dots)(const Product<float, Half>& product);
  void (*multiply_by_sweeps)(const Product<float, Half>& product);
};

template <class Half>
const HalfTiles<Half>& half_tiles();

}  // namespace rushlight::kernels
