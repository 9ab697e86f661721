// Products of float16 and bfloat16 matrices. Few rows widen b in registers as it streams past; more
// rows widen it a panel at a time for the float32 product.
#include <algorithm>
#include <type_traits>

#include "core/allocator.h"
#include "core/interruption.h"
#include "core/threads.h"
#include "kernels/cast.h"
#include "kernels/gemm.h"
#include "kernels/gemm_pairs.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kMostDotRows = 16;
constexpr int64_t kMostSweepRows = 8;
constexpr int64_t kLeastPairRows = 32;
constexpr int64_t kPanelValues = 48 << 10;
constexpr int64_t kMostCellRows = 64 * kTileRows;
constexpr int64_t kMostCellValues = 1 << 18;
// A whole number of register tiles on every target, and of cache lines.
constexpr int64_t kColumnUnit = 64;

template <class T>
Plane plane_of(Matrix<T> matrix) {
  using Value = std::remove_const_t<T>;
  constexpr int64_t kSize = sizeof(T);
  return {reinterpret_cast<char*>(const_cast<Value*>(matrix.data)), dtype_of<Value>(),
          matrix.col_stride * kSize, matrix.row_stride * kSize};
}

// Widens into `space`, whose contiguous lines are the columns if `by_columns`.
template <class Half>
Matrix<float> widen(Matrix<const Half> from, int64_t rows, int64_t cols, float* space,
                    bool by_columns = false) {
  if (by_columns) return widen(from.transposed(), cols, rows, space).transposed();
  const Matrix<float> to{space, cols, 1};
  cast_plane(plane_of(to), plane_of(from), rows, cols);
  return to;
}

// Neither choice looks at the number of columns, so threads may divide those as they like.
template <class P>
bool suits_dots(const P& p) {
  // Each dot ends by adding across lanes, which many rows repay only if they are long.
  return p.b.row_stride == 1 && p.rows <= kMostDotRows && p.depth >= (p.rows <= 4 ? 16 : 256);
}

template <class P>
bool suits_sweeps(const P& p) {
  return p.b.col_stride == 1 && p.rows <= kMostSweepRows;
}

template <class Half>
void multiply_by_panels(const Product<float, Half>& p) {
  // A panel is long in the direction in which b is contiguous.
  const bool by_columns = p.b.row_stride == 1;
  const int64_t width = std::min(p.cols, by_columns ? kColumnUnit : 4 * kColumnUnit);
  const int64_t depth = ceil_div(p.depth, ceil_div(p.depth, kPanelValues / width));
  const Scratch<float> panel(width * depth);
  for (int64_t col = 0; col < p.cols; col += width) {
    const auto block = p.block(0, p.rows, col, std::min(width, p.cols - col));
    for (int64_t k = 0; k < p.depth; k += depth) {
      const auto part = block.slice(k, std::min(depth, p.depth - k));
      gemm_serial<float>({part.rows, part.cols, part.depth, part.a,
                          widen(part.b, part.depth, part.cols, panel.data(), by_columns), part.c,
                          part.addend, part.alpha, part.beta});
    }
  }
}

template <class Half>
void multiply_mixed(const Product<float, Half>& p) {
  if (p.rows == 0 || p.cols == 0) return;
  if (suits_dots(p) && p.a.col_stride == 1) return half_tiles<Half>().multiply_by_dots(p);
  const bool in_rows =
      p.c.col_stride == 1 && (p.addend.col_stride == 0 || p.addend.col_stride == 1);
  if (!suits_sweeps(p) || !in_rows) return multiply_by_panels(p);
  // Long rows of b are each a stream from memory, and prefetchers follow only so many.
  const int64_t depth = p.b.row_stride <= 256 ? 64 : 8;
  for (int64_t k = 0; k < p.depth; k += depth) {
    half_tiles<Half>().multiply_by_sweeps(p.slice(k, std::min(depth, p.depth - k)));
  }
}

// Whether the processor's bfloat16 instructions took the product.
template <class Half>
bool added_by_pairs(const Product<Half>& p, Matrix<float> sums) {
  if constexpr (std::is_same_v<Half, BFloat16>) {
    const PairKernel kernel = p.rows >= kLeastPairRows ? hardware_pair_kernel() : nullptr;
    return kernel && kernel({p.rows, p.cols, p.depth, p.a, p.b, sums, p.alpha});
  }
  return false;
}

// One block of c, summed in float32 over slices of the depth.
template <class Half>
void multiply_cell(const Product<Half>& p) {
  const bool few_rows = p.rows <= kMostDotRows;
  const int64_t slices = ceil_div(p.depth, few_rows ? 4096 : 768);
  const Scratch<float> left(p.rows * ceil_div(p.depth, slices));
  const Scratch<float> space(p.rows * p.cols);
  const Matrix<float> sums{space.data(), p.cols, 1};
  if (p.addend.data) {
    widen(p.addend, p.rows, p.cols, sums.data);
    for (int64_t i = 0; p.beta != 1 && i < p.rows * p.cols; ++i) space[i] *= p.beta;
  } else {
    std::fill_n(sums.data, p.rows * p.cols, 0.0F);
  }
  for (int64_t slice = 0, k = 0; slice < slices; ++slice) {
    const Product<Half> part = p.slice(k, (p.depth - k) / (slices - slice));
    k += part.depth;
    count_work(p.rows * p.cols * part.depth);
    if (added_by_pairs(part, sums)) continue;
    const Matrix<float> a =
        widen(part.a, p.rows, part.depth, left.data(), !few_rows && p.a.row_stride == 1);
    multiply_mixed<Half>({p.rows, p.cols, part.depth, a, part.b, sums, sums, p.alpha});
  }
  cast_plane(plane_of(p.c), plane_of(sums), p.rows, p.cols);
}

// A streamed b is cut into as few pieces as there are threads. Panels are summed in an order that
// depends on their size, so their cells follow from the shape alone.
template <class Half>
int64_t cell_columns(const Product<Half>& p, int64_t items) {
  if (!suits_dots(p) && !suits_sweeps(p)) {
    const int64_t pieces = ceil_div(8, items * ceil_div(p.rows, kMostCellRows));
    return std::min(round_up(ceil_div(p.cols, pieces), kColumnUnit), 8 * kColumnUnit);
  }
  const int64_t pieces =
      round_up(ceil_div(p.rows * p.cols, kMostCellValues), ceil_div(num_threads(), items));
  return round_up(ceil_div(p.cols, pieces), kColumnUnit);
}

template <class Half>
void multiply_halves(const Product<Half>& given, const Batch& batch) {
  if (given.rows == 0 || given.cols == 0) return;
  // The operand that is streamed has to be b.
  const bool transposed = given.cols < given.rows && given.cols <= kMostDotRows;
  const Product<Half> first = transposed ? given.transposed() : given;
  const int64_t rows = ceil_div(first.rows, ceil_div(first.rows, kMostCellRows));
  const int64_t cols = cell_columns(first, batch.count);
  const int64_t across = ceil_div(first.cols, cols);
  const int64_t cells = ceil_div(first.rows, rows) * across;
  const int64_t grain = grain_for(rows * std::min(cols, first.cols) * first.depth / 4);
  parallel_for(batch.count * cells, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const Product<Half> item = item_of(batch, task / cells, given);
      const Product<Half> p = transposed ? item.transposed() : item;
      const int64_t row = task % cells / across * rows;
      const int64_t col = task % across * cols;
      multiply_cell(p.block(row, std::min(rows, p.rows - row), col, std::min(cols, p.cols - col)));
    }
  });
}

}  // namespace

void gemm(const Product<Float16>& product, const Batch& batch) { multiply_halves(product, batch); }
void gemm(const Product<BFloat16>& product, const Batch& batch) { multiply_halves(product, batch); }
void gemm_serial(const Product<float, Float16>& product) { multiply_mixed(product); }
void gemm_serial(const Product<float, BFloat16>& product) { multiply_mixed(product); }

}  // namespace rushlight::kernels
