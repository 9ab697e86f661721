#include "kernels/attention.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/gemm.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "kernels/vector_math-inl.h"

#ifndef RUSHLIGHT_KERNELS_ATTENTION_TILE
#define RUSHLIGHT_KERNELS_ATTENTION_TILE
namespace rushlight::kernels {

// Some queries against some keys. Each row of scores has room for a whole number of vectors.
template <class T>
struct ScoreTile {
  Matrix<T> scores;
  int64_t queries;
  int64_t keys;
  // Row i sees the keys before this + i.
  int64_t visible;

  int64_t visible_from(int64_t row) const { return std::clamp<int64_t>(visible + row, 0, keys); }
};

}  // namespace rushlight::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Vector = hn::Vec<hn::ScalableTag<T>>;
template <class T>
constexpr int64_t kLanesOf = hn::MaxLanes(hn::ScalableTag<T>());

HWY_INLINE Vector<float> weight_of(Vector<float> x) { return simd::exp_nonpositive(x); }

HWY_INLINE Vector<double> weight_of(Vector<double> x) {
  const hn::ScalableTag<double> d;
  HWY_ALIGN double lanes[kLanesOf<double>];
  hn::Store(x, d, lanes);
  for (double& lane : lanes) lane = std::exp(lane);
  return hn::Load(d, lanes);
}

// Sets the hidden lanes of the last vector that holds a visible score to -infinity, and the scores
// after that vector to zero. Returns where that vector ends.
template <class T>
HWY_INLINE int64_t hide_scores(const ScoreTile<T>& tile, int64_t row) {
  const hn::ScalableTag<T> d;
  T* const scores = &tile.scores(row, 0);
  const int64_t visible = tile.visible_from(row);
  const int64_t end = round_up(visible, kLanesOf<T>);
  if (end != visible) {
    T* const last = scores + end - kLanesOf<T>;
    const auto hidden = hn::Set(d, -std::numeric_limits<T>::infinity());
    hn::Store(hn::IfThenElse(hn::FirstN(d, visible % kLanesOf<T>), hn::Load(d, last), hidden), d,
              last);
  }
  for (int64_t j = end; j < tile.keys; j += kLanesOf<T>) hn::Store(hn::Zero(d), d, scores + j);
  return end;
}

// One step of a running softmax: turns scores into weights relative to each row's largest score so
// far, and gives the factor by which that shrinks the row's earlier weights.
template <class T>
void weigh_scores(const ScoreTile<T>& tile, T* largest, T* sums, T* factors) {
  const hn::ScalableTag<T> d;
  const auto finite_or_zero = [](T x) { return x == -std::numeric_limits<T>::infinity() ? 0 : x; };
  for (int64_t i = 0; i < tile.queries; ++i) {
    const int64_t end = hide_scores(tile, i);
    auto most = hn::Set(d, largest[i]);
    for (int64_t j = 0; j < end; j += kLanesOf<T>) {
      most = hn::Max(most, hn::Load(d, tile.scores.data + i * tile.scores.row_stride + j));
    }
    const T earlier = std::exchange(largest[i], hn::GetLane(hn::MaxOfLanes(d, most)));
    factors[i] = sums[i] == 0 ? 0 : std::exp(earlier - largest[i]);
  }
  for (int64_t i = 0; i < tile.queries; ++i) {
    T* const scores = &tile.scores(i, 0);
    const auto shift = hn::Set(d, finite_or_zero(largest[i]));
    auto sum = hn::Zero(d);
    for (int64_t j = 0, end = tile.visible_from(i); j < end; j += kLanesOf<T>) {
      const auto weight = weight_of(hn::Load(d, scores + j) - shift);
      hn::Store(weight, d, scores + j);
      sum += weight;
    }
    sums[i] = sums[i] * factors[i] + hn::GetLane(hn::SumOfLanes(d, sum));
  }
}

// Turns scores into the softmax's weights, and `slopes` from the gradient of those weights into the
// gradient of the scores.
template <class T>
void differentiate_scores(const ScoreTile<T>& tile, const T* statistics, const T* means,
                          T* slopes) {
  const hn::ScalableTag<T> d;
  for (int64_t i = 0; i < tile.queries; ++i, slopes += tile.scores.row_stride) {
    T* const scores = &tile.scores(i, 0);
    const int64_t end = hide_scores(tile, i);
    const auto shift = hn::Set(d, statistics[2 * i]);
    const auto share = hn::Set(d, statistics[2 * i + 1]);
    const auto mean = hn::Set(d, means[i]);
    for (int64_t j = 0; j < end; j += kLanesOf<T>) {
      const auto weight = weight_of(hn::Load(d, scores + j) - shift) * share;
      hn::Store(weight, d, scores + j);
      hn::Store(weight * (hn::Load(d, slopes + j) - mean), d, slopes + j);
    }
    for (int64_t j = end; j < tile.keys; j += kLanesOf<T>) hn::Store(hn::Zero(d), d, slopes + j);
  }
}

template <class T>
void scale_rows(Matrix<T> matrix, int64_t rows, int64_t cols, const T* factors) {
  const hn::ScalableTag<T> d;
  for (int64_t i = 0; i < rows; ++i) {
    T* const row = &matrix(i, 0);
    const T factor = factors[i];
    int64_t j = 0;
    for (; j + kLanesOf<T> <= cols; j += kLanesOf<T>) {
      hn::StoreU(hn::LoadU(d, row + j) * hn::Set(d, factor), d, row + j);
    }
    for (; j < cols; ++j) row[j] *= factor;
  }
}

}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

constexpr int64_t kMostQueries = 144;
constexpr int64_t kMostKeys = 256;

// Short causal sequences take thin tiles, which skip more of what no query sees.
template <class T, class Stored>
int64_t query_block(const Attention<T, Stored>& a) {
  const int64_t most = a.causal && a.queries <= 256 ? 24 : kMostQueries;
  return std::min(a.queries, round_up(ceil_div(a.queries, ceil_div(a.queries, most)), kTileRows));
}

// An odd number of cache lines keeps the rows in different sets.
template <class T, class Stored>
int64_t score_pitch(const Attention<T, Stored>& a) {
  return round_up(std::min(a.keys, kMostKeys), 16) | 16;
}

template <class T, class Stored>
int64_t task_grain(const Attention<T, Stored>& a, int64_t queries) {
  return grain_for(queries * a.keys * (a.key_size + a.value_size) / 4 + 500);
}

// A block of the queries of one head.
template <class T, class Stored = T>
struct QueryBlock {
  const Attention<T, Stored>& a;
  int64_t sample;
  int64_t head;
  int64_t first;
  int64_t count;

  int64_t index() const { return (sample * a.heads + head) * a.queries + first; }
  int64_t keys_seen() const { return a.causal ? std::min(a.keys, first + count) : a.keys; }

  template <class Value>
  Matrix<Value> by_query(const Heads<Value>& heads) const {
    return heads.at(sample, head).from(first, 0);
  }
  template <class Value>
  Matrix<Value> by_key(const Heads<Value>& heads, int64_t key) const {
    return heads.at(sample, head / (a.heads / a.key_heads)).from(key, 0);
  }

  ScoreTile<T> score(int64_t key, T* space) const {
    const int64_t keys = std::min(kMostKeys, keys_seen() - key);
    const Matrix<T> scores{space, score_pitch(a), 1};
    gemm_serial(Product<T, Stored>{count, keys, a.key_size, by_query(a.query),
                                   by_key(a.key, key).transposed(), scores,
                                   by_query(a.mask).from(0, key), a.scale});
    return {scores, count, keys, a.causal ? first - key + 1 : keys};
  }
};

template <class T, class Stored>
void attend_block(const QueryBlock<T, Stored>& block, Matrix<T> result, T* statistics, T* space) {
  const Attention<T, Stored>& a = block.a;
  T largest[kMostQueries];
  T sums[kMostQueries];
  T factors[kMostQueries];
  std::fill_n(largest, block.count, -std::numeric_limits<T>::infinity());
  std::fill_n(sums, block.count, T(0));
  for (int64_t key = 0; key < block.keys_seen(); key += kMostKeys) {
    const ScoreTile<T> tile = block.score(key, space);
    RUSHLIGHT_DISPATCH(weigh_scores<T>)(tile, largest, sums, factors);
    if (key > 0) RUSHLIGHT_DISPATCH(scale_rows<T>)(result, block.count, a.value_size, factors);
    gemm_serial(Product<T, Stored>{block.count, a.value_size, tile.keys, tile.scores,
                                   block.by_key(a.value, key), result,
                                   key > 0 ? result : Matrix<T>{}});
  }
  for (int64_t i = 0; i < block.count; ++i) {
    statistics[2 * i] = sums[i] == 0 ? 0 : largest[i];
    statistics[2 * i + 1] = factors[i] = sums[i] == 0 ? 0 : 1 / sums[i];
  }
  RUSHLIGHT_DISPATCH(scale_rows<T>)(result, block.count, a.value_size, factors);
}

template <class T>
void differentiate_block(const QueryBlock<T>& block, Matrix<const T> result, const T* statistics,
                         const AttentionGradients<T>& gradients, T* space, T* slope_space) {
  const Attention<T>& a = block.a;
  const Matrix<const T> incoming = block.by_query(gradients.result);
  // The mean of each row's slopes under its weights.
  T means[kMostQueries];
  for (int64_t i = 0; i < block.count; ++i) {
    T sum = 0;
    for (int64_t j = 0; j < a.value_size; ++j) sum += incoming(i, j) * result(i, j);
    means[i] = sum;
  }
  const Matrix<T> slopes{slope_space, score_pitch(a), 1};
  for (int64_t key = 0; key < block.keys_seen(); key += kMostKeys) {
    const ScoreTile<T> tile = block.score(key, space);
    gemm_serial<T>({block.count, tile.keys, a.value_size, incoming,
                    block.by_key(a.value, key).transposed(), slopes});
    RUSHLIGHT_DISPATCH(differentiate_scores<T>)(tile, statistics, means, slope_space);
    const Matrix<T> of_value = block.by_key(gradients.value, key);
    const Matrix<T> of_key = block.by_key(gradients.key, key);
    const Matrix<T> of_query = block.by_query(gradients.query);
    gemm_serial<T>({tile.keys, a.value_size, block.count, tile.scores.transposed(), incoming,
                    of_value, of_value});
    gemm_serial<T>({tile.keys, a.key_size, block.count, slopes.transposed(),
                    block.by_query(a.query), of_key, of_key, a.scale});
    gemm_serial<T>({block.count, a.key_size, tile.keys, slopes, block.by_key(a.key, key), of_query,
                    key > 0 ? of_query : Matrix<T>{}, a.scale});
  }
}

template <class T>
void clear(Matrix<T> matrix, int64_t rows, int64_t cols) {
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) matrix(i, j) = 0;
  }
}

template <class T>
void heads_to_rows(Heads<T>& heads, int64_t count) {
  heads.first.row_stride = heads.head;
  heads.head *= count;
}

// Lone queries of heads that share their keys become the queries of one head, so that the keys and
// values are read once for them. A few at a time leave work for many threads.
template <class T, class Stored>
void join_sharing_heads(Attention<T, Stored>& a, Heads<T>& result) {
  if (a.queries != 1 || a.causal) return;
  int64_t count = 4;
  while (a.heads / a.key_heads % count != 0) --count;
  a.queries = count;
  a.heads /= count;
  heads_to_rows(a.query, count);
  heads_to_rows(a.mask, count);
  heads_to_rows(result, count);
}

}  // namespace

template <class T, class Stored>
void attend(const Attention<T, Stored>& attention, Heads<T> result, T* statistics) {
  Attention<T, Stored> a = attention;
  join_sharing_heads(a, result);
  const int64_t size = query_block(a);
  const int64_t blocks = ceil_div(a.queries, size);
  parallel_for(a.batch * a.heads * blocks, task_grain(a, size), [&](int64_t begin, int64_t end) {
    const Scratch<T> space(size * score_pitch(a));
    for (int64_t task = begin; task < end; ++task) {
      // Causal blocks grow in cost, so they are taken from both ends in turn.
      const int64_t turn = task % blocks;
      const int64_t first = (turn % 2 == 0 ? turn / 2 : blocks - 1 - turn / 2) * size;
      const QueryBlock<T, Stored> block{a, task / blocks / a.heads, task / blocks % a.heads, first,
                                        std::min(size, a.queries - first)};
      attend_block(block, block.by_query(result), statistics + 2 * block.index(), space.data());
    }
  });
}

// A task owns one head of the keys, so that no two add to the same gradient.
template <class T>
void attend_backward(const Attention<T>& a, Heads<const T> result, const T* statistics,
                     const AttentionGradients<T>& gradients) {
  const int64_t size = query_block(a);
  const int64_t sharing = a.heads / a.key_heads;
  const int64_t grain = task_grain(a, 2 * sharing * a.queries);
  parallel_for(a.batch * a.key_heads, grain, [&](int64_t begin, int64_t end) {
    const int64_t tile_size = size * score_pitch(a);
    const Scratch<T> space(2 * tile_size);
    // Lanes past the last key are computed with, though never used.
    std::fill_n(space.data(), 2 * tile_size, T(0));
    for (int64_t task = begin; task < end; ++task) {
      const int64_t sample = task / a.key_heads;
      const int64_t key_head = task % a.key_heads;
      clear(gradients.key.at(sample, key_head), a.keys, a.key_size);
      clear(gradients.value.at(sample, key_head), a.keys, a.value_size);
      for (int64_t head = key_head * sharing; head < (key_head + 1) * sharing; ++head) {
        for (int64_t first = 0; first < a.queries; first += size) {
          const QueryBlock<T> block{a, sample, head, first, std::min(size, a.queries - first)};
          differentiate_block(block, block.by_query(result), statistics + 2 * block.index(),
                              gradients, space.data(), space.data() + tile_size);
        }
      }
    }
  });
}

template void attend(const Attention<float>&, Heads<float>, float*);
template void attend(const Attention<float, Float16>&, Heads<float>, float*);
template void attend(const Attention<float, BFloat16>&, Heads<float>, float*);
template void attend(const Attention<double>&, Heads<double>, double*);
template void attend_backward(const Attention<float>&, Heads<const float>, const float*,
                              const AttentionGradients<float>&);
template void attend_backward(const Attention<double>&, Heads<const double>, const double*,
                              const AttentionGradients<double>&);

}  // namespace rushlight::kernels
#endif
