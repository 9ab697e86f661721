#include "kernels/sparse_product.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <complex>
#include <type_traits>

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
constexpr int64_t kPanelVectors = 4;
// Rows of the dense matrix are fetched this many entries early, if it outgrows the cache.
constexpr int64_t kLookAhead = 12;
constexpr int64_t kCachedBytes = 1 << 20;
constexpr int64_t kLineBytes = 64;

// A vector of T, or one element for the types that have no vectors.
template <class T, bool = std::is_floating_point_v<T>>
struct Lanes {
  using Vector = T;
  static constexpr int64_t kCount = 1;
  static HWY_INLINE T splat(T x) { return x; }
  static HWY_INLINE T load(const T* in, int64_t /*count*/ = 1) { return *in; }
  static HWY_INLINE void store(T* out, T x, int64_t /*count*/ = 1) { *out = x; }
  static HWY_INLINE T multiply_add(T a, T b, T c) { return a * b + c; }
  static HWY_INLINE T total(T x) { return x; }
};

template <class T>
struct Lanes<T, true> {
  using Tag = hn::ScalableTag<T>;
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

template <int kVectors, class Matrix, class T>
HWY_INLINE bool multiply_panel(const Matrix& matrix, const Panel<T>& panel) {
  using L = Lanes<T>;
  constexpr int64_t kBytes = kVectors * L::kCount * sizeof(T);
  const auto lanes_of = [&](int v) { return v == kVectors - 1 ? panel.tail : L::kCount; };
  typename L::Vector sums[kVectors];
  for (auto& sum : sums) sum = L::splat(0);
  for (int64_t e = panel.first; e < panel.last; ++e) {
    if (!is_below(matrix.columns[e], matrix.depth)) [[unlikely]]
      return false;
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
      sums[v] = L::multiply_add(value, v == kVectors - 1 ? L::load(in, panel.tail) : L::load(in),
                                sums[v]);
    }
  }
  for (int v = 0; v < kVectors; ++v) {
    T* out = panel.out + v * L::kCount;
    L::store(out, panel.adds ? sums[v] + L::load(out, lanes_of(v)) : sums[v], lanes_of(v));
  }
  return true;
}

template <class Matrix, class T = typename Matrix::Value>
bool times_matrix(const Matrix matrix, int64_t begin, int64_t end, const T* dense, int64_t width,
                  T* out) {
  constexpr int64_t kLanes = Lanes<T>::kCount;
  constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
  const bool fetches = matrix.depth * width > kCachedBytes / static_cast<int64_t>(sizeof(T));
  const int64_t fetch_until = fetches ? matrix.count - kLookAhead : 0;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t start = matrix.offsets[row];
    const int64_t stop = matrix.offsets[row + 1];
    if (start < 0 || stop < start || stop > matrix.count) return false;
    for (int64_t first = start; first == start || first < stop; first += kBlock) {
      for (int64_t column = 0; column < width; column += kPanelWidth) {
        const int64_t left = std::min(width - column, kPanelWidth);
        const int64_t vectors = ceil_div(left, kLanes);
        const Panel<T> panel{dense + column,
                             width,
                             out + row * width + column,
                             first,
                             std::min(first + kBlock, stop),
                             left - (vectors - 1) * kLanes,
                             fetch_until,
                             first != start};
        const bool in_bounds = vectors == 4   ? multiply_panel<4>(matrix, panel)
                               : vectors == 1 ? multiply_panel<1>(matrix, panel)
                               : vectors == 2 ? multiply_panel<2>(matrix, panel)
                                              : multiply_panel<3>(matrix, panel);
        if (!in_bounds) return false;
      }
    }
  }
  return true;
}

template <class Matrix, class T = typename Matrix::Value>
bool times_vector(const Matrix matrix, int64_t begin, int64_t end, const T* vector, T* out) {
  for (int64_t row = begin; row < end; ++row) {
    int64_t e = matrix.offsets[row];
    const int64_t stop = matrix.offsets[row + 1];
    if (e < 0 || stop < e || stop > matrix.count) return false;
    T total{};
    while (e < stop) {
      const int64_t last = std::min(e + kBlock, stop);
      T even{};
      T odd{};
      for (; e + 1 < last; e += 2) {
        const int64_t first = matrix.columns[e];
        const int64_t second = matrix.columns[e + 1];
        if (!is_below(first, matrix.depth) || !is_below(second, matrix.depth)) return false;
        even += matrix.values[e] * vector[first];
        odd += matrix.values[e + 1] * vector[second];
      }
      if (e < last) {
        if (!is_below(matrix.columns[e], matrix.depth)) return false;
        even += matrix.values[e] * vector[matrix.columns[e]];
        ++e;
      }
      total += even + odd;
    }
    out[row] = total;
  }
  return true;
}

template <class Matrix, class T = typename Matrix::Value>
bool multiply_range(const Matrix& matrix, int64_t begin, int64_t end, const T* dense, int64_t width,
                    T* out) {
  if (width == 1) return times_vector(matrix, begin, end, dense, out);
  return times_matrix(matrix, begin, end, dense, width, out);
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
