// Real products: choosing the loop, blocking for the caches, and dividing among threads.
#include "kernels/gemm.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "core/allocator.h"
#include "core/interruption.h"
#include "core/threads.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kL1Bytes = 32 << 10;
// A packed block of b stays in the L2 cache while the rows of a stream past it.
constexpr int64_t kBlockBytes = 256 << 10;
constexpr int64_t kDepthBlock = 384;
// Where b is read in place, its rows are the streams, and prefetchers follow only so many.
constexpr int64_t kInPlaceDepthBlock = 32;
constexpr int64_t kSweepDepthBlock = 8;
constexpr int64_t kDotDepthBlock = 4096;
constexpr int64_t kCopiedRows = 16 * kTileRows;
constexpr int64_t kMostCopiedValues = 2 << 20;
constexpr int64_t kMostDotRows = 4;
constexpr int64_t kMostSweepRows = 4;
constexpr int64_t kMostInPlaceRows = 3 * kTileRows;
constexpr int64_t kMostScalarTerms = 64;
constexpr double kCyclesPerThread = 12000;

// Each thread keeps its own, so that the pages stay in its cache from one product to the next.
template <class T>
struct alignas(kAlignment) Workspace {
  static constexpr int64_t kBlock = kBlockBytes / sizeof(T);
  T a[kCopiedRows * kDepthBlock];
  T b[kBlock];
  T c[kBlock];
};

template <class T>
Workspace<T>& workspace() {
  thread_local const auto mine = std::make_unique_for_overwrite<Workspace<T>>();
  return *mine;
}

// The size of the fewest equal blocks, each a multiple of `unit`, that are no larger than `most`.
int64_t even_block(int64_t size, int64_t most, int64_t unit) {
  if (size <= most) return size;
  return round_up(ceil_div(size, ceil_div(size, most / unit * unit)), unit);
}

enum class Method : uint8_t { Scalar, OneDot, Dots, Sweeps, InPlace, Packed };

struct Plan {
  Method method = Method::Scalar;
  // Whether to compute the transpose, c' = b' a'.
  bool transposed = false;
  int64_t depth_block = 0;
  double cycles = 0;
};

// A dimension of size 1 can have any stride, so it gets the one that the loops like best.
template <class T>
void normalize(Matrix<T>& matrix, int64_t rows, int64_t cols) {
  if (rows == 1) matrix.row_stride = 1;
  if (cols == 1) matrix.col_stride = 1;
}

template <class T>
Product<T> normalized(Product<T> p) {
  normalize(p.a, p.rows, p.depth);
  normalize(p.b, p.depth, p.cols);
  normalize(p.c, p.rows, p.cols);
  normalize(p.addend, p.rows, p.cols);
  return p;
}

// Cycles to move one value into rows.
template <class T>
double copy_cost(Matrix<T> matrix) {
  return matrix.col_stride == 1 ? 0.15 : matrix.row_stride == 1 ? 0.35 : 1.5;
}

template <class T>
bool spans_l1(int64_t count, int64_t stride) {
  return count * std::abs(stride) > kL1Bytes / int64_t{sizeof(T)};
}

// Broadcasting down long columns would spend a cache line on each few values.
template <class T>
bool copies_a(const Product<T>& p, int64_t width) {
  return p.a.col_stride != 1 && p.cols > width && spans_l1<T>(p.depth, p.a.col_stride);
}

template <class T>
Plan plan_as_given(const Product<T>& p, const Tiles<T>& loops) {
  const double rows = static_cast<double>(p.rows);
  const double cols = static_cast<double>(p.cols);
  const double depth = static_cast<double>(p.depth);
  const double lanes = static_cast<double>(loops.lanes);
  if (!p.gather.rows && p.rows <= kMostDotRows && p.b.row_stride == 1 && p.depth >= loops.lanes) {
    const double dots = rows * (p.cols == 1 ? 1 : std::max(cols, 4.0));
    return {p.rows * p.cols == 1 ? Method::OneDot : Method::Dots, false, kDotDepthBlock,
            dots * (0.7 * depth / lanes + 3)};
  }
  const bool small_b = !spans_l1<T>(p.depth, p.b.row_stride);
  if (!p.gather.rows && p.b.col_stride == 1 && p.c.col_stride == 1 && p.cols >= 8 * loops.lanes &&
      (p.rows == 1 || p.depth == 1 || (p.rows <= kMostSweepRows && !small_b))) {
    return {Method::Sweeps, false, kSweepDepthBlock, rows * (depth + 1) * cols / lanes};
  }
  const bool in_place = p.b.col_stride == 1 && (small_b || p.rows <= kMostInPlaceRows);
  const bool streams = in_place && !small_b && p.cols > loops.width;
  // Fewer than eight sums leave the multipliers waiting on their own results.
  const double vectors = p.cols <= loops.lanes ? 1.4 : std::ceil(cols / lanes);
  double cycles = (std::max(rows, 4.0) * vectors / 2) * (depth + 4);
  if (!in_place) cycles += copy_cost(p.b) * depth * cols;
  if (p.a.col_stride != 1)
    cycles += (spans_l1<T>(p.depth, p.a.col_stride) ? 0.35 : 0) * rows * depth;
  if (p.c.col_stride != 1) cycles += copy_cost(p.c) * rows * cols;
  if (p.cols < loops.lanes) cycles += 2 * rows * cols;
  return {in_place ? Method::InPlace : Method::Packed, false,
          even_block(p.depth, streams ? kInPlaceDepthBlock : kDepthBlock, 16), cycles};
}

template <class T>
Plan plan_for(const Product<T>& p, const Tiles<T>& loops) {
  if (p.gather.rows && p.depth > 0) return plan_as_given(p, loops);
  const int64_t outputs = p.rows * p.cols;
  if (p.depth == 0 || (outputs <= kMostScalarTerms && outputs * p.depth <= kMostScalarTerms)) {
    return {Method::Scalar, false, 0, static_cast<double>(outputs * (p.depth + 2) + 20)};
  }
  const Plan given = plan_as_given(p, loops);
  Plan other = plan_as_given(p.transposed(), loops);
  other.transposed = true;
  return other.cycles < given.cycles ? other : given;
}

template <class T>
void run_scalar(const Product<T>& p) {
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.cols; ++j) {
      T sum = 0;
      for (int64_t k = 0; k < p.depth; ++k) sum += p.a(i, k) * p.b(k, j);
      if (p.depth > 0) sum *= p.alpha;
      p.c(i, j) = p.addend.data ? sum + p.beta * p.addend(i, j) : sum;
    }
  }
}

template <class T>
void run_dots(const Product<T>& p, const Plan& plan, const Tiles<T>& loops) {
  const int64_t block = even_block(p.depth, plan.depth_block, 1);
  for (int64_t k = 0; k < p.depth;) {
    // No slice may be shorter than a vector, so the last one takes what would be left.
    const int64_t count = p.depth - k < block + loops.lanes ? p.depth - k : block;
    Product<T> slice = p.slice(k, count);
    if (p.a.col_stride != 1) {
      const Matrix<T> rows{workspace<T>().a, count, 1};
      loops.copy(slice.a, p.rows, count, rows);
      slice.a = rows;
    }
    (plan.method == Method::OneDot ? loops.multiply_one_dot : loops.multiply_by_dots)(slice);
    k += count;
  }
}

// One block of b against all the rows of a.
template <class T>
void run_block(Product<T> p, bool in_place, const Tiles<T>& loops) {
  count_work(p.rows * p.cols * p.depth);
  int64_t panel_stride = loops.width;
  if (!in_place) {
    T* const panels = workspace<T>().b;
    loops.pack(p.b, p.depth, p.cols, panels);
    p.b = {panels, loops.width, 1};
    panel_stride *= p.depth;
  }
  if (!copies_a(p, loops.width)) return loops.multiply(p, panel_stride);
  const Matrix<T> rows{workspace<T>().a, p.depth, 1};
  for (int64_t row = 0; row < p.rows; row += kCopiedRows) {
    Product<T> part = p.block(row, std::min(kCopiedRows, p.rows - row), 0, p.cols);
    loops.copy(part.a, part.rows, p.depth, rows);
    part.a = rows;
    loops.multiply(part, panel_stride);
  }
}

// c has contiguous rows here.
template <class T>
void run_blocks(Product<T> p, const Plan& plan, int64_t col_block, const Tiles<T>& loops) {
  if (p.addend.data && p.addend.col_stride != 0 && p.addend.col_stride != 1) {
    loops.copy(p.addend, p.rows, p.cols, p.c);
    p.addend = p.c;
  }
  if (plan.method == Method::Sweeps) {
    for (int64_t k = 0; k < p.depth; k += plan.depth_block) {
      loops.multiply_by_sweeps(p.slice(k, std::min(plan.depth_block, p.depth - k)));
    }
    return;
  }
  for (int64_t col = 0, cols = 0; col < p.cols; col += cols) {
    cols = std::min(col_block, p.cols - col);
    // Vectors may not reach past the end of b, so a ragged last panel is packed by itself.
    const bool ragged = (cols & (loops.lanes - 1)) != 0;
    const bool in_place = plan.method == Method::InPlace && (!ragged || cols > loops.width);
    if (in_place && ragged) cols -= cols % loops.width;
    const Product<T> block = p.block(0, p.rows, col, cols);
    for (int64_t k = 0; k < p.depth; k += plan.depth_block) {
      run_block(block.slice(k, std::min(plan.depth_block, p.depth - k)), in_place, loops);
    }
  }
}

// Copies a into rows once, rather than for each block of columns.
template <class T>
void run_with_copied_a(const Product<T>& p, const Plan& plan, int64_t col_block,
                       const Tiles<T>& loops) {
  const int64_t row_block = even_block(p.rows, kMostCopiedValues / p.depth, kTileRows);
  const Scratch<T> copy(row_block * p.depth);
  const Matrix<T> rows{copy.data(), p.depth, 1};
  for (int64_t row = 0; row < p.rows; row += row_block) {
    Product<T> part = p.block(row, std::min(row_block, p.rows - row), 0, p.cols);
    loops.copy(part.a, part.rows, p.depth, rows);
    part.a = rows;
    run_blocks(part, plan, col_block, loops);
  }
}

// `p` is already transposed if the plan says so.
template <class T>
void run(const Product<T>& p, const Plan& plan, const Tiles<T>& loops) {
  if (plan.method == Method::Scalar) return run_scalar(p);
  if (plan.method == Method::OneDot || plan.method == Method::Dots) return run_dots(p, plan, loops);
  constexpr int64_t kBlock = Workspace<T>::kBlock;
  const int64_t widest = kBlock / std::max<int64_t>(plan.depth_block, 64);
  const int64_t col_block = even_block(p.cols, widest / loops.width * loops.width, loops.width);
  if (p.c.col_stride == 1) {
    const bool copies_once = plan.method == Method::Packed && !p.gather.rows &&
                             copies_a(p, 3 * col_block) &&
                             p.depth * 2 * kCopiedRows <= kMostCopiedValues;
    if (copies_once) return run_with_copied_a(p, plan, col_block, loops);
    return run_blocks(p, plan, col_block, loops);
  }

  const int64_t row_block = even_block(p.rows, kBlock / col_block, kTileRows);
  for (int64_t col = 0; col < p.cols; col += col_block) {
    for (int64_t row = 0; row < p.rows; row += row_block) {
      Product<T> part =
          p.block(row, std::min(row_block, p.rows - row), col, std::min(col_block, p.cols - col));
      const Matrix<T> target = std::exchange(part.c, {workspace<T>().c, part.cols, 1});
      run_blocks(part, plan, col_block, loops);
      loops.copy(part.c, part.rows, part.cols, target);
    }
  }
}

int64_t threads_for(double cycles) {
  if (cycles < 2 * kCyclesPerThread) return 1;
  return static_cast<int64_t>(std::min<double>(cycles / kCyclesPerThread, num_threads()));
}

// Cuts c into a grid with a cell for each thread, choosing the grid whose largest cell is cheapest.
template <class T>
void run_threaded(const Product<T>& p, const Plan& plan, const Tiles<T>& loops) {
  const int64_t threads = threads_for(plan.cycles);
  if (threads == 1) {
    // Long work still goes through the pool, which lets the host's other threads run meanwhile.
    if (plan.cycles < 8 * kCyclesPerThread) return run(p, plan, loops);
    return parallel_tasks(1, [&](int64_t) { run(p, plan, loops); });
  }
  // Whole cache lines of a transposed c, so that threads do not share any.
  const int64_t row_unit = p.c.col_stride == 1 ? 2 : 16;
  int64_t rows = p.rows;
  int64_t cols = p.cols;
  double least = INFINITY;
  for (int64_t down = threads; down >= 1; --down) {
    const int64_t height = std::min(p.rows, round_up(ceil_div(p.rows, down), row_unit));
    const int64_t width = std::min(p.cols, round_up(ceil_div(p.cols, threads / down), loops.width));
    // Besides its sums, a cell pays for reading its part of a and for packing its part of b.
    const double cost = static_cast<double>(height * width + 2 * height + 6 * width);
    if (cost < least) {
      least = cost;
      rows = height;
      cols = width;
    }
  }
  const int64_t across = ceil_div(p.cols, cols);
  run_ranges(ceil_div(p.rows, rows) * across, 1, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; ++cell) {
      const int64_t row = cell / across * rows;
      const int64_t col = cell % across * cols;
      run(p.block(row, std::min(rows, p.rows - row), col, std::min(cols, p.cols - col)), plan,
          loops);
    }
  });
}

// A small result of very many terms is summed in parts: that gives the threads work, and keeps the
// rounding error from growing with the depth.
template <class T>
int64_t depth_parts(const Product<T>& p) {
  constexpr int64_t kLeastPart = 8192;
  constexpr int64_t kMostPartials = 1 << 18;
  if (p.depth < 2 * kLeastPart || p.rows * p.cols > 4096) return 1;
  return std::min({p.depth / kLeastPart, kMostPartials / (p.rows * p.cols), int64_t{1024}});
}

template <class T>
void run_in_parts(const Product<T>& p, int64_t parts) {
  const int64_t size = p.rows * p.cols;
  const Scratch<T> partials(parts * size);
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t first = p.depth / parts * part;
      const int64_t count = part + 1 < parts ? p.depth / parts : p.depth - first;
      gemm_serial<T>({p.rows,
                      p.cols,
                      count,
                      p.a.from(0, first),
                      p.b.from(first, 0),
                      Matrix<T>{&partials[part * size], p.cols, 1},
                      {},
                      1,
                      1,
                      p.gather.from(0, first)});
    }
  });
  for (int64_t i = 0; i < p.rows; ++i) {
    for (int64_t j = 0; j < p.cols; ++j) {
      double sum = 0;
      for (int64_t part = 0; part < parts; ++part) sum += partials[part * size + i * p.cols + j];
      const T addend = p.addend.data ? p.beta * p.addend(i, j) : 0;
      p.c(i, j) = static_cast<T>(p.alpha * sum + addend);
    }
  }
}

}  // namespace

template <class T>
void gemm_serial(const Product<T>& product) {
  if (product.rows == 0 || product.cols == 0) return;
  const Tiles<T>& loops = tiles<T>();
  const Product<T> p = normalized(product);
  const Plan plan = plan_for(p, loops);
  run(plan.transposed ? p.transposed() : p, plan, loops);
}

template <class T>
void gemm(const Product<T>& product, const Batch& batch) {
  if (product.rows == 0 || product.cols == 0) return;
  const Tiles<T>& loops = tiles<T>();
  const Product<T> first = normalized(product);
  const Plan plan = plan_for(first, loops);
  const auto item = [&](int64_t index) {
    const Product<T> p = item_of(batch, index, first);
    return plan.transposed ? p.transposed() : p;
  };
  if (const int64_t parts = depth_parts(first); parts > 1) {
    for (int64_t i = 0; i < batch.count; ++i) run_in_parts(item_of(batch, i, first), parts);
    return;
  }
  const int64_t threads = threads_for(plan.cycles);
  const bool shares_evenly = batch.count % threads == 0 || batch.count >= 8 * threads;
  if (batch.count == 1 || !shares_evenly) {
    for (int64_t i = 0; i < batch.count; ++i) run_threaded(item(i), plan, loops);
    return;
  }
  const auto grain = static_cast<int64_t>(std::ceil(kCyclesPerThread / plan.cycles));
  parallel_for(batch.count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) run(item(i), plan, loops);
  });
}

template void gemm_serial(const Product<float>&);
template void gemm_serial(const Product<double>&);
template void gemm(const Product<float>&, const Batch&);
template void gemm(const Product<double>&, const Batch&);

}  // namespace rushlight::kernels
