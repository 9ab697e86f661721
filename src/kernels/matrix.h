// A strided matrix on a plain pointer: what the product kernels read and write.
#pragma once

#include <cstdint>

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define RUSHLIGHT_UNROLLED _Pragma("GCC unroll 8")

namespace rushlight::kernels {

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row_stride = 0;
  int64_t col_stride = 1;

  T& operator()(int64_t row, int64_t col) const {
    return data[row * row_stride + col * col_stride];
  }
  // The part that starts at (row, col). A matrix with no data stays so.
  Matrix from(int64_t row, int64_t col) const { return moved(row * row_stride + col * col_stride); }
  Matrix moved(int64_t offset) const {
    return {data ? data + offset : nullptr, row_stride, col_stride};
  }
  Matrix transposed() const { return {data, col_stride, row_stride}; }
  operator Matrix<const T>() const { return {data, row_stride, col_stride}; }
};

}  // namespace rushlight::kernels
