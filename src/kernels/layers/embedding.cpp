#include "kernels/layers/embedding.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/embedding.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

// Every thread reads all the moves and makes those into its own rows, so the order of each sum is
// fixed.
template <class T>
void add_into(const RowMoves<T> moves, int64_t begin, int64_t end) {
  const int64_t n = moves.width;
  std::fill(moves.out + begin * n, moves.out + end * n, T{0});
  for (int64_t i = 0; i < moves.count; ++i) {
    const int64_t from = moves.from ? moves.from[i] : i, to = moves.to[i];
    if (to < begin || to >= end || from < 0) continue;
    const T* HWY_RESTRICT row = moves.source + from * n;
    T* HWY_RESTRICT total = moves.out + to * n;
    const T scale = moves.scales ? moves.scales[i] : 1;
    for (int64_t j = 0; j < n; ++j) total[j] += scale * row[j];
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
  parallel_for(moves.out_rows, grain_for(work), [&](int64_t begin, int64_t end) {
    RUSHLIGHT_DISPATCH(add_into<T>)(moves, begin, end);
  });
}

}  // namespace

void add_rows(const RowMoves<float>& moves) { add_on_pool(moves); }
void add_rows(const RowMoves<double>& moves) { add_on_pool(moves); }

}  // namespace rushlight::kernels
#endif
