#include "kernels/layers/embedding.h"

#include <algorithm>

#include "core/interruption.h"
#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/embedding.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

// Makes the moves from `first` to `last`, which share their target, for some of its columns. With a
// width known here, the totals stay in registers.
template <int64_t kWidth, class T>
HWY_INLINE void add_columns(const RowMoves<T>& moves, int64_t first, int64_t last, int64_t column) {
  T* target = moves.out + moves.to[first] * moves.width + column;
  T totals[kWidth] = {};
  for (int64_t i = first; i < last; ++i) {
    const int64_t from = moves.from ? moves.from[i] : i;
    if (from < 0) continue;
    const T *row = moves.source + from * moves.width + column,
            scale = moves.scales ? moves.scales[i] : 1;
    for (int64_t j = 0; j < kWidth; ++j) totals[j] += scale * row[j];
  }
  for (int64_t j = 0; j < kWidth; ++j) target[j] += totals[j];
}

// Every thread reads all the moves and makes those into its own rows, so the order of each sum is
// fixed.
template <class T>
void add_into(const RowMoves<T> moves, int64_t begin, int64_t end) {
  constexpr int64_t kLongestRun = 64;
  const int64_t n = moves.width;
  std::fill(moves.out + begin * n, moves.out + end * n, T{0});
  for (int64_t first = 0, last = 1; first < moves.count; first = last++) {
    const int64_t to = moves.to[first];
    if (to < begin || to >= end) continue;
    while (last < std::min(moves.count, first + kLongestRun) && moves.to[last] == to) ++last;
    int64_t column = 0;
    for (; column + 32 <= n; column += 32) add_columns<32>(moves, first, last, column);
    for (; column + 8 <= n; column += 8) add_columns<8>(moves, first, last, column);
    for (; column < n; ++column) add_columns<1>(moves, first, last, column);
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

template <class T>
void add_on_pool(const RowMoves<T>& moves) {
  const int64_t work = (moves.count / moves.out_rows + 1) * moves.width;
  // Each further slice of a range would read all the moves again.
  const Uninterrupted in_one_piece(Shield::Kernels);
  parallel_for(moves.out_rows, grain_for(work), [&](int64_t begin, int64_t end) {
    RUSHLIGHT_DISPATCH(add_into<T>)(moves, begin, end);
  });
}

}  // namespace

void add_rows(const RowMoves<float>& moves) { add_on_pool(moves); }
void add_rows(const RowMoves<double>& moves) { add_on_pool(moves); }

}  // namespace rushlight::kernels
#endif
