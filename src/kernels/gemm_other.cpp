// Products of integers, by plain loops, and of complex numbers, through the real product.
#include <algorithm>
#include <array>

#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/gemm.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kIntegerColumns = 64;

// Unsigned arithmetic wraps, as the result must.
void multiply_integer_row(const Product<int64_t>& p) {
  std::array<uint64_t, kIntegerColumns> sums{};
  for (int64_t k = 0; k < p.depth; ++k) {
    const auto left = static_cast<uint64_t>(p.a(0, k));
    for (int64_t j = 0; j < p.cols; ++j) sums[j] += left * p.b(k, j);
  }
  for (int64_t j = 0; j < p.cols; ++j) {
    const uint64_t addend = p.addend.data ? p.addend(0, j) : 0;
    p.c(0, j) = static_cast<int64_t>(sums[j] * p.alpha + addend * p.beta);
  }
}

// A row of a, read as real numbers, times b with each value x + iy spread to [[x, y], [-y, x]] is
// a row of c, read as real numbers.
template <class T>
void multiply_complex(const Product<std::complex<T>>& p) {
  using Complex = std::complex<T>;
  const Scratch<Complex> spread(checked_mul(2 * p.depth, p.cols));
  for (int64_t k = 0; k < p.depth; ++k) {
    for (int64_t j = 0; j < p.cols; ++j) {
      const Complex value = p.b(k, j);
      spread[2 * k * p.cols + j] = value;
      spread[(2 * k + 1) * p.cols + j] = {-value.imag(), value.real()};
    }
  }
  Matrix<const Complex> a = p.a;
  const Scratch<Complex> rows(a.col_stride == 1 ? 0 : checked_mul(p.rows, p.depth));
  if (a.col_stride != 1) {
    a = {rows.data(), p.depth, 1};
    for (int64_t i = 0; i < p.rows; ++i) {
      for (int64_t k = 0; k < p.depth; ++k) rows[i * p.depth + k] = p.a(i, k);
    }
  }
  const Scratch<Complex> sums(p.rows * p.cols);
  gemm<T>({p.rows,
           2 * p.cols,
           2 * p.depth,
           {reinterpret_cast<const T*>(a.data), 2 * a.row_stride, 1},
           {reinterpret_cast<const T*>(spread.data()), 2 * p.cols, 1},
           {reinterpret_cast<T*>(sums.data()), 2 * p.cols, 1},
           {}});
  // Multiplying by a complex 1 would turn an infinity into NaN.
  const auto scaled = [](Complex factor, Complex x) { return factor == T(1) ? x : factor * x; };
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.cols; ++j) {
      const Complex sum = scaled(p.alpha, sums[i * p.cols + j]);
      p.c(i, j) = p.addend.data ? sum + scaled(p.beta, p.addend(i, j)) : sum;
    }
  }
}

template <class T>
void complex_gemm(const Product<std::complex<T>>& first, const Batch& batch) {
  if (first.rows == 0 || first.cols == 0) return;
  parallel_for(batch.count, num_threads(), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const auto p = item_of(batch, i, first);
      multiply_complex(p.cols <= p.rows ? p : p.transposed());
    }
  });
}

}  // namespace

void gemm(const Product<int64_t>& product, const Batch& batch) {
  const int64_t strips = ceil_div(product.cols, kIntegerColumns);
  const int64_t grain = grain_for(product.depth * std::min(product.cols, kIntegerColumns));
  parallel_for(batch.count * strips * product.rows, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t strip = task / product.rows;
      const int64_t col = strip % strips * kIntegerColumns;
      const int64_t cols = std::min(kIntegerColumns, product.cols - col);
      multiply_integer_row(
          item_of(batch, strip / strips, product).block(task % product.rows, 1, col, cols));
    }
  });
}

void gemm(const Product<std::complex<float>>& product, const Batch& batch) {
  complex_gemm(product, batch);
}

void gemm(const Product<std::complex<double>>& product, const Batch& batch) {
  complex_gemm(product, batch);
}

}  // namespace rushlight::kernels
