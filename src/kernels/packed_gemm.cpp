// A block of rows stays in the L2 cache while the panels stream past it, each fetched a turn ahead.
#include "kernels/packed_gemm.h"

#include <algorithm>

#include "core/balancing.h"
#include "core/interruption.h"
#include "core/threads.h"

namespace rushlight::kernels {
namespace {

constexpr int64_t kDepthBlock = 512;
constexpr int64_t kBlockValues = 48 << 10;
constexpr int64_t kMostRows = 32 * kTileRows;
// With fewer rows than this each, threads also divide the columns.
constexpr int64_t kRowsPerThread = 8 * kTileRows;
constexpr int64_t kLeastPieceRows = 6 * kTileRows;
constexpr int64_t kTermsPerThread = 1 << 17;

struct Block {
  int64_t first;
  int64_t count;
};

// One of `parts` nearly equal blocks, which start at multiples of `unit`.
Block part_of(int64_t size, int64_t unit, int64_t part, int64_t parts) {
  const int64_t units = ceil_div(size, unit);
  const int64_t first = part * units / parts * unit;
  return {first, std::min(size, (part + 1) * units / parts * unit) - first};
}

int64_t depth_block(int64_t depth) {
  return depth <= kDepthBlock ? depth : round_up(ceil_div(depth, ceil_div(depth, kDepthBlock)), 16);
}

// `after` is the panel that this thread will need next, if that is known.
void multiply_block(const Rows& a, Block rows, const PackedProduct& product, Block cols,
                    const float* after) {
  const PackedMatrix& b = *product.b;
  const Epilogue whole = product.epilogue.from(rows.first, cols.first);
  const auto multiply = packed_tiles().multiply;
  PanelProduct p;
  p.rows = rows.count;
  p.cols = cols.count;
  p.panel_stride = b.depth() * tiles<float>().width;
  p.c = product.c.from(rows.first, cols.first);
  if (a.gather.rows) p.gather.rows = a.gather.rows + rows.first;
  for (int64_t k = 0, step = depth_block(b.depth()); k < b.depth(); k += step) {
    const bool is_last = k + step >= b.depth();
    p.depth = std::min(step, b.depth() - k);
    p.a = a.values.from(a.gather.rows ? 0 : rows.first, a.gather.depth ? 0 : k);
    if (a.gather.depth) p.gather.depth = a.gather.depth + k;
    p.b = b.panel(cols.first, k);
    p.next_panel = is_last ? after : b.panel(cols.first, k + step);
    p.epilogue = k == 0 ? whole : Epilogue{nullptr, p.c};
    p.epilogue.activation = is_last ? whole.activation : Activation{};
    multiply(p);
    count_work(p.rows * p.cols * p.depth);
  }
}

}  // namespace

PackedMatrix::PackedMatrix(Matrix<const float> matrix, int64_t depth, int64_t cols)
    : depth_(depth),
      cols_(cols),
      width_(tiles<float>().width),
      values_(checked_mul(depth, round_up(cols, width_))) {
  parallel_for(ceil_div(cols, width_), grain_for(depth * width_), [&](int64_t begin, int64_t end) {
    const int64_t first = begin * width_;
    tiles<float>().pack(matrix.from(0, first), depth, std::min(cols, end * width_) - first,
                        &values_[first * depth]);
  });
}

void multiply_packed(const Rows& rows, Span<PackedProduct> products) {
  if (rows.count == 0) return;
  const int64_t depth = products[0].b->depth();
  int64_t cols = 0;
  for (const PackedProduct& product : products) cols += product.b->cols();
  // Reading a weight takes about as long as using it for four rows.
  const double terms = static_cast<double>(rows.count + 4) * static_cast<double>(cols * depth);
  if (terms < 2 * kTermsPerThread) {
    for (const PackedProduct& product : products) {
      multiply_block(rows, {0, rows.count}, product, {0, product.b->cols()}, nullptr);
    }
    return;
  }

  const int64_t width = tiles<float>().width;
  const auto threads =
      static_cast<int64_t>(std::min<double>(terms / kTermsPerThread, num_threads()));
  const auto multiply_part = [&](Block block, int64_t part, int64_t parts) {
    const auto cols_of = [&](const PackedProduct& product) {
      return part_of(product.b->cols(), width, part, parts);
    };
    for (int64_t i = 0; i < products.size(); ++i) {
      const PackedProduct& next = products[(i + 1) % products.size()];
      multiply_block(rows, block, products[i], cols_of(products[i]),
                     next.b->panel(cols_of(next).first));
    }
  };
  int64_t down = ceil_div(rows.count, std::min(kMostRows, kBlockValues / depth_block(depth)));
  if (rows.count >= kRowsPerThread * threads) {
    // The last block of each thread is in pieces, for a thread that is done early to take.
    const int64_t blocks = ceil_div(down, threads);
    const int64_t last_rows = rows.count / (blocks * threads);
    const int64_t pieces = threads == 1 ? 1 : std::max<int64_t>(last_rows / kLeastPieceRows, 1);
    return run_lanes(threads, blocks - 1 + pieces, [&](int64_t lane, int64_t i) {
      const int64_t index = lane * blocks + std::min(i, blocks - 1);
      Block block = part_of(rows.count, kTileRows, index, blocks * threads);
      if (i >= blocks - 1) {
        const Block piece = part_of(block.count, kTileRows, i - (blocks - 1), pieces);
        block = {block.first + piece.first, piece.count};
      }
      multiply_part(block, 0, 1);
    });
  }
  const int64_t across = std::min(threads, ceil_div(cols, width));
  down = std::min(std::max(down, threads / across), ceil_div(rows.count, kTileRows));
  run_ranges(down * across, down * across / threads, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      multiply_part(part_of(rows.count, kTileRows, task % down, down), task / down, across);
    }
  });
}

}  // namespace rushlight::kernels
