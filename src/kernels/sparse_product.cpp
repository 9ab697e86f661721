#include "kernels/sparse_product.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <complex>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sparse_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// Terms are summed in blocks of this many, which bounds the rounding error of a long row.
constexpr int64_t kBlock = 512;
constexpr int kPanelVectors = 4;
// From this length on, a row repays several sums, which take kStep entries at a time.
constexpr int64_t kLongRow = 24;
constexpr int kStep = 8;
// Rows of the dense matrix are fetched this many entries early, if it outgrows the cache.
constexpr int64_t kLookAhead = 12;
constexpr int64_t kCachedBytes = 1 << 20;
constexpr int64_t kLineBytes = 64;

// A vector of at most kMost elements, or one element for the types that have no vectors.
template <class T, int64_t kMost = 64, bool = std::is_floating_point_v<T>>
struct Lanes {
  using Vector = T;
  static constexpr int64_t kCount = 1;
  static HWY_INLINE T splat(T x) { return x; }
  static HWY_INLINE T load(const T* in, int64_t /*count*/ = 1) { return *in; }
  static HWY_INLINE void store(T* out, T x, int64_t /*count*/ = 1) { *out = x; }
  static HWY_INLINE T multiply_add(T a, T b, T c) { return a * b + c; }
  static HWY_INLINE T total(T x) { return x; }
};

template <class T, int64_t kMost>
struct Lanes<T, kMost, true> {
  using Tag = hn::CappedTag<T, kMost>;
  using Vector = hn::Vec<Tag>;
  static constexpr auto kCount = static_cast<int64_t>(hn::MaxLanes(Tag()));
  static HWY_INLINE Vector splat(T x) { return hn::Set(Tag(), x); }
  static HWY_INLINE Vector load(const T* in) { return hn::LoadU(Tag(), in); }
  static HWY_INLINE void store(T* out, Vector x) { hn::StoreU(x, Tag(), out); }
  static HWY_INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
    return hn::MulAdd(a, b, c);
  }
  static HWY_INLINE T total(Vector x) { return hn::GetLane(hn::SumOfLanes(Tag(), x)); }

  // These two touch only the first `count` elements.
  static HWY_INLINE Vector load(const T* in, int64_t count) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    return hn::MaskedLoad(hn::FirstN(Tag(), static_cast<size_t>(count)), Tag(), in);
#else
    if (count == kCount) return load(in);
    std::array<T, kCount> lanes{};
    std::copy_n(in, count, lanes.data());
    return load(lanes.data());
#endif
  }

  static HWY_INLINE void store(T* out, Vector x, int64_t count) {
    if (count == kCount) return store(out, x);
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    hn::BlendedStore(x, hn::FirstN(Tag(), static_cast<size_t>(count)), Tag(), out);
#else
    std::array<T, kCount> lanes;
    store(lanes.data(), x);
    std::copy_n(lanes.data(), count, out);
#endif
  }
};

HWY_INLINE bool is_below(int64_t index, int64_t limit) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(limit);
}

// A block of one row's entries, against some columns of the dense matrix.
template <class T>
struct Panel {
  const T* dense;
  int64_t width;
  T* out;
  int64_t first;
  int64_t last;
  // The lanes of the last vector.
  int64_t tail;
  // Entries before this one fetch for a later entry.
  int64_t fetch_until;
  bool adds;
};

template <class L, int kVectors, class Matrix, class T>
HWY_INLINE bool multiply_panel(const Matrix& matrix, const Panel<T>& panel) {
  constexpr int64_t kBytes = kVectors * L::kCount * sizeof(T);
  const auto lanes_of = [&](int v) { return v == kVectors - 1 ? panel.tail : L::kCount; };
  const auto add_entry = [&](int64_t e, typename L::Vector* sums) {
    if (!is_below(matrix.columns[e], matrix.depth)) [[unlikely]] {
      return false;
    }
    if (e < panel.fetch_until) {
      const uintptr_t ahead = reinterpret_cast<uintptr_t>(panel.dense) +
                              matrix.columns[e + kLookAhead] * (panel.width * sizeof(T));
      for (int64_t at = 0; at < kBytes; at += kLineBytes) {
        __builtin_prefetch(reinterpret_cast<const void*>(ahead + at));
      }
    }
    const T* row = panel.dense + matrix.columns[e] * panel.width;
    const auto value = L::splat(matrix.values[e]);
    for (int v = 0; v < kVectors; ++v) {
      const T* in = row + v * L::kCount;
      const auto factor = v == kVectors - 1 ? L::load(in, panel.tail) : L::load(in);
      sums[v] = L::multiply_add(value, factor, sums[v]);
    }
    return true;
  };

  typename L::Vector sums[kVectors];
  for (auto& sum : sums) sum = L::splat(0);
  int64_t e = panel.first;
  if (kVectors == 1 && panel.last - e >= kLongRow) {
    // A second sum hides the latency of the first.
    auto other = L::splat(0);
    for (; e + 1 < panel.last; e += 2) {
      if (!add_entry(e, sums) || !add_entry(e + 1, &other)) return false;
    }
    sums[0] = sums[0] + other;
  }
  for (; e < panel.last; ++e) {
    if (!add_entry(e, sums)) return false;
  }
  for (int v = 0; v < kVectors; ++v) {
    T* out = panel.out + v * L::kCount;
    L::store(out, panel.adds ? sums[v] + L::load(out, lanes_of(v)) : sums[v], lanes_of(v));
  }
  return true;
}

// Calls block(row, first, last, is_later) for each block of each row, even an empty row, for as
// long as it returns true.
template <class Matrix, class Block>
HWY_INLINE bool for_each_block(const Matrix& matrix, int64_t begin, int64_t end,
                               const Block& block) {
  int64_t start = matrix.offsets[begin];
  if (start < 0) return false;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t stop = matrix.offsets[row + 1];
    if (stop < start || stop > matrix.count) return false;
    for (bool is_later = false; !is_later || start < stop; is_later = true) {
      const int64_t last = std::min(start + kBlock, stop);
      if (!block(row, start, last, is_later)) return false;
      start = last;
    }
  }
  return true;
}

template <class L, bool kIsNarrow, class Matrix, class T>
HWY_NOINLINE bool times_matrix(const Matrix matrix, int64_t begin, int64_t end, const T* dense,
                               int64_t width, T* out) {
  constexpr int64_t kPanelWidth = L::kCount == 1 ? 1 : kPanelVectors * L::kCount;
  const bool fetches = matrix.depth * width > kCachedBytes / static_cast<int64_t>(sizeof(T));
  const int64_t fetch_until = fetches ? matrix.count - kLookAhead : 0;
  const auto block = [&](int64_t row, int64_t first, int64_t last, bool adds) {
    Panel<T> panel{dense, width, out + row * width, first, last, width, fetch_until, adds};
    if constexpr (kIsNarrow) return multiply_panel<L, 1>(matrix, panel);
    for (int64_t column = 0; column < width; column += kPanelWidth) {
      const int64_t left = std::min(width - column, kPanelWidth);
      const int64_t vectors = L::kCount == 1 ? 1 : ceil_div(left, L::kCount);
      panel.dense = dense + column;
      panel.out = out + row * width + column;
      panel.tail = left - (vectors - 1) * L::kCount;
      const bool in_bounds = vectors == 4   ? multiply_panel<L, 4>(matrix, panel)
                             : vectors == 1 ? multiply_panel<L, 1>(matrix, panel)
                             : vectors == 2 ? multiply_panel<L, 2>(matrix, panel)
                                            : multiply_panel<L, 3>(matrix, panel);
      if (!in_bounds) return false;
    }
    return true;
  };
  return for_each_block(matrix, begin, end, block);
}

// A column as an unsigned number. Loads are the limit, so 32-bit ones are read in pairs.
template <class Index>
HWY_INLINE uint64_t column_at(const Index* columns, int i) {
  if constexpr (sizeof(Index) == sizeof(uint64_t)) return columns[i];
  uint64_t pair = 0;
  std::memcpy(&pair, columns + i / 2 * 2, sizeof(pair));
  return i % 2 == 0 ? static_cast<uint32_t>(pair) : pair >> 32;
}

// Adds up a long row in blocks, all but its last few entries. The vectors are put together from
// scalar loads, because the gather instructions of many processors are slower.
template <class T, class Index>
HWY_NOINLINE bool sum_long_row(const SparseRows<T, Index> matrix, int64_t first, int64_t last,
                               const T* vector, T* total) {
  using L = Lanes<T, 16 / sizeof(T)>;
  const uint64_t limit =
      std::min<uint64_t>(matrix.depth, uint64_t{std::numeric_limits<Index>::max()} + 1);
  *total = 0;
  for (int64_t e = first; e < last;) {
    typename L::Vector sums[kStep / L::kCount];
    for (auto& sum : sums) sum = L::splat(0);
    for (const int64_t stop = std::min(e + kBlock, last); e < stop; e += kStep) {
      HWY_UNROLL(8)
      for (int v = 0; v < kStep / L::kCount; ++v) {
        auto factors = L::splat(0);
        HWY_UNROLL(4)
        for (int lane = 0; lane < L::kCount; ++lane) {
          const uint64_t column = column_at(matrix.columns + e, v * L::kCount + lane);
          if (column >= limit) [[unlikely]] {
            return false;
          }
          factors = hn::InsertLane(factors, lane, vector[column]);
        }
        const auto values = L::load(matrix.values + e + v * L::kCount);
        sums[v] = L::multiply_add(values, factors, sums[v]);
      }
    }
    for (int v = 1; v < kStep / L::kCount; ++v) sums[0] = sums[0] + sums[v];
    *total += L::total(sums[0]);
  }
  return true;
}

template <class Matrix, class T>
HWY_NOINLINE bool times_vector(const Matrix matrix, int64_t begin, int64_t end, const T* vector,
                               T* out) {
  using One = Lanes<T, 1>;
  int64_t e = matrix.offsets[begin];
  if (e < 0) return false;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t stop = matrix.offsets[row + 1];
    if (stop < e || stop > matrix.count) [[unlikely]] {
      return false;
    }
    auto sum = One::splat(0);
    if (stop - e >= kLongRow) [[unlikely]] {
      const int64_t last = stop - (stop - e) % kStep;
      if (!sum_long_row(matrix, std::exchange(e, last), last, vector, out + row)) return false;
      sum = One::load(out + row);
    }
    for (; e < stop; ++e) {
      const int64_t column = matrix.columns[e];
      if (!is_below(column, matrix.depth)) [[unlikely]] {
        return false;
      }
      sum = One::multiply_add(One::load(matrix.values + e), One::load(vector + column), sum);
    }
    One::store(out + row, sum);
  }
  return true;
}

template <class Matrix, class T = typename Matrix::Value>
bool multiply_range(const Matrix& matrix, int64_t begin, int64_t end, const T* dense, int64_t width,
                    T* out) {
  if constexpr (std::is_floating_point_v<T>) {
    using Narrow = Lanes<T, kLineBytes / 2 / sizeof(T)>;
    if (width == 1) return times_vector(matrix, begin, end, dense, out);
    if (width <= Narrow::kCount)
      return times_matrix<Narrow, true>(matrix, begin, end, dense, width, out);
  }
  return times_matrix<Lanes<T>, false>(matrix, begin, end, dense, width, out);
}

template <class T>
void extremes_range(const SparseRows<T, int64_t>& matrix, int64_t begin, int64_t end,
                    const T* dense, int64_t width, T sign, T* out, int64_t* chosen) {
  using L = Lanes<T>;
  using Place = hwy::MakeSigned<T>;
  const hn::RebindToSigned<typename L::Tag> place_tag;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t first = matrix.offsets[row];
    const int64_t last = matrix.offsets[row + 1];
    for (int64_t column = 0; column < width; column += L::kCount) {
      const int64_t lanes = std::min(width - column, L::kCount);
      auto best = L::splat(first < last ? -std::numeric_limits<T>::infinity() : sign * 0);
      auto places = hn::Zero(place_tag);
      for (int64_t e = first; e < last; ++e) {
        const auto term = L::splat(sign * matrix.values[e]) *
                          L::load(dense + matrix.columns[e] * width + column, lanes);
        const auto wins = hn::Or(term > best, hn::Not(term == term));
        best = hn::IfThenElse(wins, term, best);
        places = hn::IfThenElse(hn::RebindMask(place_tag, wins),
                                hn::Set(place_tag, static_cast<Place>(e - first)), places);
      }
      L::store(out + row * width + column, best * L::splat(sign), lanes);
      if (chosen == nullptr) continue;
      std::array<Place, L::kCount> each;
      hn::StoreU(places, place_tag, each.data());
      for (int64_t lane = 0; lane < lanes; ++lane) {
        chosen[row * width + column + lane] = first < last ? first + each[lane] : matrix.count;
      }
    }
  }
}

template <class T>
void dot_range(const RowPairs<T>& pairs, int64_t begin, int64_t end, T* out) {
  using L = Lanes<T>;
  for (int64_t e = begin; e < end; ++e) {
    const T* left = pairs.left + pairs.left_rows[e] * pairs.width;
    const T* right = pairs.right + pairs.right_rows[e] * pairs.width;
    T total{};
    for (int64_t i = 0; i < pairs.width;) {
      const int64_t last = std::min(i + kBlock * L::kCount, pairs.width);
      auto sum = L::splat(0);
      for (; i + L::kCount <= last; i += L::kCount) {
        sum = L::multiply_add(L::load(left + i), L::load(right + i), sum);
      }
      if (i < last) {
        sum = L::multiply_add(L::load(left + i, last - i), L::load(right + i, last - i), sum);
      }
      total += L::total(sum);
      i = last;
    }
    out[e] = total;
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

// The first row at which entries and rows so far come to `work`. The answer grows with `work`
// even if the offsets are out of order, so that every row is still visited, and checked, once.
template <class Matrix>
int64_t row_at(const Matrix& matrix, int64_t work) {
  if (work == 0) return 0;
  if (work == matrix.count + matrix.rows) return matrix.rows;
  int64_t low = 0;
  for (int64_t high = matrix.rows; low < high;) {
    const int64_t middle = low + (high - low) / 2;
    if (matrix.offsets[middle] < work - middle) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

}  // namespace

template <class T, class Index>
bool multiply_sparse_rows(const SparseRows<T, Index>& matrix, const T* dense, int64_t width,
                          T* out) {
  using Matrix = SparseRows<T, Index>;
  if (matrix.offsets[0] != 0 || matrix.offsets[matrix.rows] != matrix.count) return false;
  auto* multiply = &HWY_STATIC_DISPATCH(multiply_range<Matrix>);
  if constexpr (std::is_floating_point_v<T>) multiply = RUSHLIGHT_DISPATCH(multiply_range<Matrix>);
  std::atomic<bool> in_bounds = true;
  const int64_t grain = grain_for(4 + width / 4);
  parallel_for(matrix.count + matrix.rows, grain, [&](int64_t begin, int64_t end) {
    if (!multiply(matrix, row_at(matrix, begin), row_at(matrix, end), dense, width, out)) {
      in_bounds = false;
    }
  });
  return in_bounds;
}

template <class T>
void find_extreme_terms(const SparseRows<T, int64_t>& matrix, const T* dense, int64_t width, T sign,
                        T* out, int64_t* chosen) {
  parallel_for(
      matrix.count + matrix.rows, grain_for(4 + width / 2), [&](int64_t begin, int64_t end) {
        RUSHLIGHT_DISPATCH(extremes_range<T>)
        (matrix, row_at(matrix, begin), row_at(matrix, end), dense, width, sign, out, chosen);
      });
}

template void find_extreme_terms(const SparseRows<float, int64_t>&, const float*, int64_t, float,
                                 float*, int64_t*);
template void find_extreme_terms(const SparseRows<double, int64_t>&, const double*, int64_t, double,
                                 double*, int64_t*);

template <class T>
void dot_row_pairs(const RowPairs<T>& pairs, T* out) {
  auto* dot = &HWY_STATIC_DISPATCH(dot_range<T>);
  if constexpr (std::is_floating_point_v<T>) dot = RUSHLIGHT_DISPATCH(dot_range<T>);
  parallel_for(pairs.count, grain_for(8 + pairs.width / 4),
               [&](int64_t begin, int64_t end) { dot(pairs, begin, end, out); });
}

#define RUSHLIGHT_INSTANTIATE(T)                                                            \
  template bool multiply_sparse_rows(const SparseRows<T, int32_t>&, const T*, int64_t, T*); \
  template bool multiply_sparse_rows(const SparseRows<T, int64_t>&, const T*, int64_t, T*); \
  template void dot_row_pairs(const RowPairs<T>&, T*);

RUSHLIGHT_INSTANTIATE(float)
RUSHLIGHT_INSTANTIATE(double)
RUSHLIGHT_INSTANTIATE(uint64_t)
RUSHLIGHT_INSTANTIATE(std::complex<double>)

}  // namespace rushlight::kernels
#endif
