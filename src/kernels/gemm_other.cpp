// Products of integers and of complex numbers, through the real product where that is exact.
#include <algorithm>
#include <array>
#include <cmath>

#include "core/allocator.h"
#include "core/interruption.h"
#include "core/threads.h"
#include "kernels/gemm.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kIntegerColumns = 64;
constexpr int64_t kMostPlainTerms = 128;

// Unsigned arithmetic wraps, as the result must.
void store_integer(const Product<int64_t>& p, int64_t i, int64_t j, uint64_t sum) {
  const uint64_t addend = p.addend.data ? p.addend(i, j) : 0;
  p.c(i, j) = static_cast<int64_t>(sum * p.alpha + addend * p.beta);
}

void multiply_integer_row(const Product<int64_t>& p) {
  std::array<uint64_t, kIntegerColumns> sums{};
  for (int64_t k = 0; k < p.depth; ++k) {
    const auto left = static_cast<uint64_t>(p.a(0, k));
    for (int64_t j = 0; j < p.cols; ++j) sums[j] += left * p.b(k, j);
  }
  for (int64_t j = 0; j < p.cols; ++j) store_integer(p, 0, j, sums[j]);
  count_work(p.depth * p.cols);
}

template <class To, class From>
Matrix<To> copy_to_rows(Matrix<From> from, int64_t rows, int64_t cols, To* to) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) to[i * cols + j] = static_cast<To>(from(i, j));
  }
  return {to, cols, 1};
}

// Integers whose sums stay below 2^53 are multiplied exactly, and much faster, as doubles.
bool try_as_doubles(const Product<int64_t>& p) {
  const Scratch<double> left(checked_mul(p.rows, p.depth));
  const Scratch<double> right(checked_mul(p.depth, p.cols));
  const Matrix<double> a = copy_to_rows(p.a, p.rows, p.depth, left.data());
  const Matrix<double> b = copy_to_rows(p.b, p.depth, p.cols, right.data());
  const auto largest = [](const double* values, int64_t count) {
    double most = 0;
    for (int64_t i = 0; i < count; ++i) most = std::max(most, std::abs(values[i]));
    return most;
  };
  const double term = largest(a.data, p.rows * p.depth) * largest(b.data, p.depth * p.cols);
  if (term * static_cast<double>(p.depth) >= 0x1p52) return false;
  const Scratch<double> sums(p.rows * p.cols);
  gemm<double>({p.rows, p.cols, p.depth, a, b, {sums.data(), p.cols, 1}});
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.cols; ++j) {
      store_integer(p, i, j, static_cast<int64_t>(sums[i * p.cols + j]));
    }
  }
  return true;
}

void multiply_integers(const Product<int64_t>& p) {
  if (std::min({p.rows, p.cols, p.depth}) >= 12 && try_as_doubles(p)) return;
  const int64_t grain = grain_for(p.depth * std::min(p.cols, kIntegerColumns));
  parallel_for(ceil_div(p.cols, kIntegerColumns) * p.rows, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t col = task / p.rows * kIntegerColumns;
      multiply_integer_row(p.block(task % p.rows, 1, col, std::min(kIntegerColumns, p.cols - col)));
    }
  });
}

template <class T, class Sum>
void store_complex(const Product<std::complex<T>>& p, const Sum& sum_at) {
  using Complex = std::complex<T>;
  // Multiplying by a complex 1 would turn an infinity into NaN.
  const auto scaled = [](Complex factor, Complex x) { return factor == T(1) ? x : factor * x; };
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.cols; ++j) {
      const Complex sum = scaled(p.alpha, sum_at(i, j));
      p.c(i, j) = p.addend.data ? sum + scaled(p.beta, p.addend(i, j)) : sum;
    }
  }
}

template <class T>
const T* as_reals(const std::complex<T>* values) {
  return reinterpret_cast<const T*>(values);
}

// A row of a, read as real numbers, times b with each value x + iy spread to [[x, y], [-y, x]] is
// a row of c, read as real numbers.
template <class T>
void multiply_complex_rows(const Product<std::complex<T>>& p) {
  using Complex = std::complex<T>;
  const Scratch<Complex> spread(checked_mul(2 * p.depth, p.cols));
  for (int64_t k = 0; k < p.depth; ++k) {
    for (int64_t j = 0; j < p.cols; ++j) {
      const Complex value = p.b(k, j);
      spread[2 * k * p.cols + j] = value;
      spread[(2 * k + 1) * p.cols + j] = {-value.imag(), value.real()};
    }
  }
  const Scratch<Complex> rows(p.a.col_stride == 1 ? 0 : checked_mul(p.rows, p.depth));
  const Matrix<const Complex> a =
      p.a.col_stride == 1 ? p.a : copy_to_rows(p.a, p.rows, p.depth, rows.data());
  const Scratch<Complex> sums(p.rows * p.cols);
  gemm<T>({p.rows,
           2 * p.cols,
           2 * p.depth,
           {as_reals(a.data), 2 * a.row_stride, 1},
           {as_reals(spread.data()), 2 * p.cols, 1},
           {reinterpret_cast<T*>(sums.data()), 2 * p.cols, 1}});
  store_complex(p, [&](int64_t i, int64_t j) { return sums[i * p.cols + j]; });
}

// The columns of a times the rows of b, both read as real numbers, give each value's four products.
template <class T>
void multiply_complex_columns(const Product<std::complex<T>>& p) {
  const Scratch<std::complex<T>> rows(checked_mul(p.depth, p.cols));
  copy_to_rows(p.b, p.depth, p.cols, rows.data());
  const Scratch<T> values(4 * p.rows * p.cols);
  const Matrix<T> parts{values.data(), 1, 2 * p.rows};
  gemm<T>({2 * p.rows,
           2 * p.cols,
           p.depth,
           {as_reals(p.a.data), 1, 2 * p.a.col_stride},
           {as_reals(rows.data()), 2 * p.cols, 1},
           parts});
  store_complex(p, [&](int64_t i, int64_t j) {
    const Matrix<T> four = parts.from(2 * i, 2 * j);
    return std::complex<T>(four(0, 0) - four(1, 1), four(0, 1) + four(1, 0));
  });
}

// The larger operand is read where it lies.
template <class T>
void multiply_complex(const Product<std::complex<T>>& p) {
  if (p.cols > p.rows) return multiply_complex(p.transposed());
  if (p.rows * p.cols > kMostPlainTerms || p.rows * p.cols * p.depth > kMostPlainTerms) {
    const bool by_columns = p.a.col_stride != 1 && p.a.row_stride == 1 && p.cols <= p.depth;
    return by_columns ? multiply_complex_columns(p) : multiply_complex_rows(p);
  }
  store_complex(p, [&](int64_t i, int64_t j) {
    T real = 0;
    T imaginary = 0;
    for (int64_t k = 0; k < p.depth; ++k) {
      real += p.a(i, k).real() * p.b(k, j).real() - p.a(i, k).imag() * p.b(k, j).imag();
      imaginary += p.a(i, k).real() * p.b(k, j).imag() + p.a(i, k).imag() * p.b(k, j).real();
    }
    return std::complex<T>(real, imaginary);
  });
}

template <class T>
void for_each_item(const Product<T>& first, const Batch& batch,
                   void (*multiply)(const Product<T>&)) {
  if (first.rows == 0 || first.cols == 0) return;
  // A few large items are better served by threads of their own.
  const int64_t grain = grain_for(first.rows * first.cols * (first.depth + 1));
  parallel_for(batch.count, std::max<int64_t>(grain, 2), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) multiply(item_of(batch, i, first));
  });
}

}  // namespace

void gemm(const Product<int64_t>& product, const Batch& batch) {
  for_each_item(product, batch, multiply_integers);
}

void gemm(const Product<std::complex<float>>& product, const Batch& batch) {
  for_each_item(product, batch, multiply_complex<float>);
}

void gemm(const Product<std::complex<double>>& product, const Batch& batch) {
  for_each_item(product, batch, multiply_complex<double>);
}

}  // namespace rushlight::kernels
