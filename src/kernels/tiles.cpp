#include "kernels/tiles.h"

#include <algorithm>
#include <array>

#include "kernels/target.h"
#include "kernels/tile_width.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/tiles.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "kernels/transpose-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

constexpr int kTileVectors = RUSHLIGHT_TILE_VECTORS;
constexpr int kDotColumns = 4;

template <class T>
constexpr int64_t kLanes = hn::MaxLanes(hn::ScalableTag<T>());
template <class T>
constexpr int64_t kWidth = kTileVectors* kLanes<T>;
template <class T>
constexpr int64_t kLine = 64 / sizeof(T);

template <class D, class B>
HWY_INLINE hn::Vec<D> load_widened(D d, const B* from) {
  if constexpr (std::is_same_v<B, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else if constexpr (hn::MaxLanes(D()) == 1) {
    return hn::Set(d, static_cast<float>(*from));
  } else if constexpr (std::is_same_v<B, BFloat16>) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), &from->bits);
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToSigned<D>(), bits)));
  } else if constexpr (HWY_TARGET == HWY_EMU128) {
    // Highway's portable conversion knows neither infinities nor NaN.
    float lanes[hn::MaxLanes(D())];
    std::copy_n(from, hn::MaxLanes(D()), lanes);
    return hn::LoadU(d, lanes);
  } else {
    const hn::Rebind<hwy::float16_t, D> halves;
    return hn::PromoteTo(d, hn::LoadU(halves, reinterpret_cast<const hwy::float16_t*>(from)));
  }
}

// Up to kTileRows rows of a product. Rows past the end repeat the last one, and are not stored.
template <class T>
struct Band {
  std::array<const T*, kTileRows> a;
  int64_t first;
  int64_t count;
  // From each row of a to the one that the next band reads.
  int64_t ahead;
  const int64_t* depth_offsets;
};

template <class D, class T, class B>
HWY_INLINE void finish(D d, hn::Vec<D> sum, const Product<T, B>& p, int64_t row, int64_t col) {
  auto value = hn::Mul(sum, hn::Set(d, p.alpha));
  if (p.addend.data) {
    const T* addend = &p.addend(row, col);
    value = hn::MulAdd(p.addend.col_stride == 0 ? hn::Set(d, *addend) : hn::LoadU(d, addend),
                       hn::Set(d, p.beta), value);
  }
  hn::StoreU(value, d, &p.c(row, col));
}

template <class T>
HWY_NOINLINE void finish_edge(const T* sums, const Product<T>& product, const Band<T>& band,
                              int64_t col) {
  const hn::ScalableTag<T> d;
  const hn::CappedTag<T, 1> one;
  const Product<T> p = product;
  const int64_t cols = std::min(p.cols - col, kWidth<T>);
  for (int64_t i = 0; i < band.count; ++i, sums += kWidth<T>) {
    int64_t j = 0;
    for (; j + kLanes<T> <= cols; j += kLanes<T>) {
      finish(d, hn::Load(d, sums + j), p, band.first + i, col + j);
    }
    for (; j < cols; ++j) finish(one, hn::Set(one, sums[j]), p, band.first + i, col + j);
  }
}

template <class T, int kRows, int kVectors>
struct Sums {
  using D = hn::ScalableTag<T>;
  hn::Vec<D> at[kRows][kVectors];

  HWY_INLINE Sums() {
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) at[i][v] = hn::Zero(D());
    }
  }

  template <class B>
  HWY_INLINE void add_term(const std::array<const T*, kTileRows>& a, int64_t offset, const B* b) {
    hn::Vec<D> right[kVectors];
    RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      right[v] = load_widened(D(), b + v * kLanes<T>);
    }
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
      const auto left = hn::Set(D(), a[i][offset]);
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        at[i][v] = hn::MulAdd(left, right[v], at[i][v]);
      }
    }
  }

  HWY_INLINE void scale(T factor) {
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        at[i][v] = hn::Mul(at[i][v], hn::Set(D(), factor));
      }
    }
  }

  template <bool kBroadcast>
  HWY_INLINE void add(const T* from, int64_t stride, T factor) {
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i, from += stride) {
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        const auto term = kBroadcast ? hn::Set(D(), *from) : hn::LoadU(D(), from + v * kLanes<T>);
        at[i][v] = hn::MulAdd(term, hn::Set(D(), factor), at[i][v]);
      }
    }
  }

  HWY_INLINE void store(T* to, int64_t stride) const {
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i, to += stride) {
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        hn::StoreU(at[i][v], D(), to + v * kLanes<T>);
      }
    }
  }
};

template <class T, int kRows, int kVectors, class B>
HWY_INLINE void finish_whole(Sums<T, kRows, kVectors>& sums, const Product<T, B>& p, int64_t row,
                             int64_t col) {
  if (p.alpha != 1) sums.scale(p.alpha);
  if (p.addend.data && p.addend.col_stride == 0) {
    sums.template add<true>(&p.addend(row, 0), p.addend.row_stride, p.beta);
  } else if (p.addend.data) {
    sums.template add<false>(&p.addend(row, 0) + col, p.addend.row_stride, p.beta);
  }
  sums.store(&p.c(row, 0) + col, p.c.row_stride);
}

template <class T, int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const Product<T>& p, const Band<T>& band, const T* b, int64_t col) {
  const std::array<const T*, kTileRows> a = band.a;
  const int64_t b_step = p.b.row_stride;
  T* const c = p.c.data + band.first * p.c.row_stride + col;
  Sums<T, kRows, kVectors> sums;
  RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
    RUSHLIGHT_UNROLLED for (int64_t j = 0; j < kVectors * kLanes<T>; j += kLine<T>) {
      __builtin_prefetch(c + i * p.c.row_stride + j, 1);
    }
  }
  if (const int64_t* offset = band.depth_offsets) {
    for (const int64_t* end = offset + p.depth; offset != end; ++offset, b += b_step) {
      sums.add_term(a, *offset, b);
    }
  } else {
    const int64_t a_step = p.a.col_stride;
    int64_t at = 0;
    int64_t left = p.depth;
    // One tile of each band fetches the next band, which may have to come from memory.
    for (; col == 0 && band.ahead != 0 && left >= kLine<T>; left -= kLine<T>) {
      RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) __builtin_prefetch(a[i] + band.ahead + at);
      _Pragma("GCC unroll 1") for (const int64_t end = at + kLine<T>; at != end;
                                   ++at, b += b_step) {
        sums.add_term(a, at, b);
      }
    }
    for (; left != 0; --left, at += a_step, b += b_step) sums.add_term(a, at, b);
  }

  if (band.count < kRows || p.cols - col < kVectors * kLanes<T>) {
    HWY_ALIGN T spilled[kRows * kWidth<T>];
    sums.store(spilled, kWidth<T>);
    return finish_edge(spilled, p, band, col);
  }
  finish_whole(sums, p, band.first, col);
}

template <class T, int kRows, int kVectors = kTileVectors>
HWY_INLINE void multiply_last_tile(const Product<T>& p, const Band<T>& band, const T* b,
                                   int64_t col) {
  if constexpr (kVectors > 1) {
    if (p.cols - col <= (kVectors - 1) * kLanes<T>) {
      return multiply_last_tile<T, kRows, kVectors - 1>(p, band, b, col);
    }
  }
  multiply_tile<T, kRows, kVectors>(p, band, b, col);
}

template <class T, int kRows>
HWY_INLINE void multiply_band(const Product<T>& p, const Band<T>& band, int64_t panel_stride) {
  const T* b = p.b.data;
  int64_t col = 0;
  for (; col + kWidth<T> < p.cols; col += kWidth<T>, b += panel_stride) {
    multiply_tile<T, kRows, kTileVectors>(p, band, b, col);
  }
  multiply_last_tile<T, kRows>(p, band, b, col);
}

template <class T>
void multiply(const Product<T>& p, int64_t panel_stride) {
  Band<T> band;
  band.depth_offsets = p.gather.depth;
  for (band.first = 0; band.first < p.rows; band.first += band.count) {
    const int64_t left = p.rows - band.first;
    // Two bands of four rows keep the multipliers busy; one of two cannot.
    band.count = left == 7 || left == 8 ? 4 : std::min<int64_t>(left, kTileRows);
    band.ahead = left > band.count && p.a.col_stride == 1 ? band.count * p.a.row_stride : 0;
    for (int i = 0; i < kTileRows; ++i) {
      const int64_t row = band.first + std::min<int64_t>(i, band.count - 1);
      band.a[i] = p.a.data + (p.gather.rows ? p.gather.rows[row] : row * p.a.row_stride);
    }
    if (band.count > 4) {
      multiply_band<T, kTileRows>(p, band, panel_stride);
    } else if (band.count > 2) {
      multiply_band<T, 4>(p, band, panel_stride);
    } else {
      multiply_band<T, 2>(p, band, panel_stride);
    }
  }
}

template <class T, int kRows>
HWY_INLINE void multiply_lanes(const Product<T>& p, int64_t row, int64_t col) {
  const hn::ScalableTag<T> d;
  Sums<T, kRows, kTileVectors> sums;
  // These sums are too short to hide the wait for their own part of c.
  RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
    RUSHLIGHT_UNROLLED for (int64_t j = 0; j < kWidth<T>; j += kLine<T>) {
      __builtin_prefetch(p.c.data + (row + 2 * kRows + i) * p.c.row_stride + col + j, 1);
    }
  }
  for (int64_t k = 0; k < p.depth; ++k) {
    RUSHLIGHT_UNROLLED for (int v = 0; v < kTileVectors; ++v) {
      const auto right = hn::LoadU(d, p.b.data + k * p.b.row_stride + col + v * kLanes<T>);
      RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
        const T* left = p.a.data + col + p.gather.rows[row + i] + p.gather.depth[k];
        sums.at[i][v] = hn::MulAdd(hn::LoadU(d, left + v * kLanes<T>), right, sums.at[i][v]);
      }
    }
  }
  if (p.addend.data) sums.template add<false>(&p.addend(row, col), p.addend.row_stride, 1);
  sums.store(&p.c(row, col), p.c.row_stride);
}

template <class T>
void multiply_by_lanes(const Product<T>& product) {
  const Product<T> p = product;
  int64_t row = 0;
  for (; row + 4 <= p.rows; row += 4) {
    for (int64_t col = 0; col < p.cols; col += kWidth<T>) multiply_lanes<T, 4>(p, row, col);
  }
  for (; row < p.rows; ++row) {
    for (int64_t col = 0; col < p.cols; col += kWidth<T>) multiply_lanes<T, 1>(p, row, col);
  }
}

#if HWY_TARGET != HWY_SCALAR
template <class D>
HWY_INLINE auto sum_of_blocks(D /*d*/, hn::Vec<D> x) {
  if constexpr (hn::MaxLanes(D()) * sizeof(hn::TFromD<D>) == 16) {
    return x;
  } else {
    const hn::Half<D> half;
    return sum_of_blocks(half, hn::Add(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
}
#endif

// Adds up the lanes of each column's sum. Four floats share their shuffles, which is much of the
// work where the depth is that of an attention head.
template <class D, class T>
HWY_INLINE void total_each(D d, const hn::Vec<D> (&sums)[kDotColumns], T* totals) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (sizeof(T) == 4) {
    using Four = hn::CappedTag<T, kDotColumns>;
    const auto fold = [](hn::Vec<Four> x, hn::Vec<Four> y) HWY_ATTR {
      return hn::Add(hn::InterleaveLower(Four(), x, y), hn::InterleaveUpper(Four(), x, y));
    };
    return hn::StoreU(fold(fold(sum_of_blocks(d, sums[0]), sum_of_blocks(d, sums[2])),
                           fold(sum_of_blocks(d, sums[1]), sum_of_blocks(d, sums[3]))),
                      Four(), totals);
  }
#endif
  RUSHLIGHT_UNROLLED for (int j = 0; j < kDotColumns; ++j) {
    totals[j] = hn::GetLane(hn::SumOfLanes(d, sums[j]));
  }
}

// kRows rows of a against kDotColumns columns of b. Columns past the end repeat the last one.
template <class T, int kRows, class B>
HWY_INLINE void multiply_dots(const Product<T, B>& p, int64_t row, int64_t col) {
  const hn::ScalableTag<T> d;
  const hn::CappedTag<T, 1> one;
  const B* b[kDotColumns];
  hn::Vec<decltype(d)> sums[kRows][kDotColumns];
  // The terms that fill no whole vector come first, through a mask.
  const int64_t head = (p.depth - 1) % kLanes<T> + 1;
  const auto in_head = hn::FirstN(d, head);
  RUSHLIGHT_UNROLLED for (int j = 0; j < kDotColumns; ++j) {
    b[j] = &p.b(0, std::min(col + j, p.cols - 1));
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
      const auto terms = hn::Mul(hn::LoadU(d, &p.a(row + i, 0)), load_widened(d, b[j]));
      sums[i][j] = hn::IfThenElseZero(in_head, terms);
    }
  }
  const T* a = &p.a(row, 0);
  for (int64_t k = head; k < p.depth; k += kLanes<T>) {
    RUSHLIGHT_UNROLLED for (int j = 0; j < kDotColumns; ++j) {
      // Each column is a new stream, which the processor would take a while to notice.
      if constexpr (kRows == 1) __builtin_prefetch(b[j] + k + kDotColumns * p.b.col_stride);
      const auto right = load_widened(d, b[j] + k);
      RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
        sums[i][j] = hn::MulAdd(hn::LoadU(d, a + i * p.a.row_stride + k), right, sums[i][j]);
      }
    }
  }
  T totals[kRows][kDotColumns];
  RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) total_each(d, sums[i], totals[i]);
  const int64_t cols = std::min<int64_t>(kDotColumns, p.cols - col);
  const hn::CappedTag<T, kDotColumns> all;
  const bool at_once = hn::MaxLanes(all) == kDotColumns && cols == kDotColumns &&
                       p.c.col_stride == 1 &&
                       (p.addend.col_stride == 0 || p.addend.col_stride == 1);
  for (int i = 0; i < kRows; ++i) {
    if (at_once) {
      finish(all, hn::LoadU(all, totals[i]), p, row + i, col);
      continue;
    }
    _Pragma("GCC unroll 1") for (int64_t j = 0; j < cols; ++j) {
      finish(one, hn::Set(one, totals[i][j]), p, row + i, col + j);
    }
  }
}

// A lone dot product has no neighbours to keep the multipliers busy, so it keeps four sums.
template <class T>
void multiply_one_dot(const Product<T>& p) {
  const hn::ScalableTag<T> d;
  const hn::CappedTag<T, 1> one;
  const auto term = [&](int64_t k, hn::Vec<decltype(d)> sum) HWY_ATTR {
    return hn::MulAdd(hn::LoadU(d, p.a.data + k), hn::LoadU(d, p.b.data + k), sum);
  };
  int64_t k = (p.depth - 1) % kLanes<T> + 1;
  hn::Vec<decltype(d)> sums[4] = {hn::IfThenElseZero(hn::FirstN(d, k), term(0, hn::Zero(d))),
                                  hn::Zero(d), hn::Zero(d), hn::Zero(d)};
  for (; k + 4 * kLanes<T> <= p.depth; k += 4 * kLanes<T>) {
    RUSHLIGHT_UNROLLED for (int i = 0; i < 4; ++i) sums[i] = term(k + i * kLanes<T>, sums[i]);
  }
  for (; k < p.depth; k += kLanes<T>) sums[0] = term(k, sums[0]);
  const auto total = hn::SumOfLanes(d, (sums[0] + sums[1]) + (sums[2] + sums[3]));
  finish(one, hn::Set(one, hn::GetLane(total)), p, 0, 0);
}

template <class T, class B = T>
void multiply_by_dots(const Product<T, B>& product) {
  const Product<T, B> p = product;
  for (int64_t col = 0; col < p.cols; col += kDotColumns) {
    int64_t row = 0;
    for (; row + 2 <= p.rows; row += 2) multiply_dots<T, 2>(p, row, col);
    if (row < p.rows) multiply_dots<T, 1>(p, row, col);
  }
}

template <class D, class T, class B>
HWY_INLINE void sweep_columns(D d, const Product<T, B>& p, int64_t row, int64_t begin,
                              int64_t end) {
  for (int64_t col = begin; col < end; col += hn::MaxLanes(d)) {
    auto sum = hn::Zero(d);
    _Pragma("GCC unroll 1") for (int64_t k = 0; k < p.depth; ++k) {
      sum = hn::MulAdd(hn::Set(d, p.a(row, k)), load_widened(d, &p.b(k, 0) + col), sum);
    }
    finish(d, sum, p, row, col);
  }
}

template <int kRows, class T, class B>
HWY_INLINE void sweep_rows(const Product<T, B>& p, int64_t row) {
  const hn::ScalableTag<T> d;
  constexpr int kVectors = 4;
  const std::array<const T*, kTileRows> a{&p.a(row, 0), &p.a(row + kRows - 1, 0)};
  int64_t col = 0;
  for (; col + kVectors * kLanes<T> <= p.cols; col += kVectors * kLanes<T>) {
    Sums<T, kRows, kVectors> sums;
    for (int64_t k = 0; k < p.depth; ++k) sums.add_term(a, k * p.a.col_stride, &p.b(k, 0) + col);
    finish_whole(sums, p, row, col);
  }
  const int64_t vectors = p.cols / kLanes<T> * kLanes<T>;
  for (int64_t i = row; i < row + kRows; ++i) {
    sweep_columns(d, p, i, col, vectors);
    sweep_columns(hn::CappedTag<T, 1>(), p, i, vectors, p.cols);
  }
}

template <class T, class B = T>
void multiply_by_sweeps(const Product<T, B>& product) {
  const Product<T, B> p = product;
  int64_t row = 0;
  for (; row + 2 <= p.rows; row += 2) sweep_rows<2>(p, row);
  if (row < p.rows) sweep_rows<1>(p, row);
}

template <class T>
void pack(Matrix<const T> b, int64_t depth, int64_t cols, T* panels) {
  const hn::ScalableTag<T> d;
  int64_t col = 0;
  if (b.col_stride == 1) {
    // A few rows at a time, so that both the reads and the writes run along memory.
    constexpr int64_t kRun = 8;
    col = cols / kWidth<T> * kWidth<T>;
    for (int64_t first = 0; first < depth; first += kRun) {
      for (int64_t j = 0; j < col; j += kWidth<T>) {
        for (int64_t k = first; k < std::min(first + kRun, depth); ++k) {
          RUSHLIGHT_UNROLLED for (int64_t v = 0; v < kWidth<T>; v += kLanes<T>) {
            hn::StoreU(hn::LoadU(d, b.data + k * b.row_stride + j + v), d,
                       panels + j * depth + k * kWidth<T> + v);
          }
        }
      }
    }
  }
  for (; col < cols; col += kWidth<T>) {
    T* const panel = panels + col * depth;
    if (cols - col < kWidth<T>) std::fill_n(panel, depth * kWidth<T>, T(0));
    copy_matrix(b.from(0, col), depth, std::min(cols - col, kWidth<T>), {panel, kWidth<T>, 1});
  }
}

}  // namespace

template <class T>
constexpr Tiles<T> kTiles{
    kLanes<T>,           kWidth<T>,           multiply<T>,           multiply_by_lanes<T>,
    multiply_by_dots<T>, multiply_one_dot<T>, multiply_by_sweeps<T>, pack<T>,
    copy_matrix<T>};

template <class Half>
constexpr HalfTiles<Half> kHalfTiles{multiply_by_dots<float, Half>,
                                     multiply_by_sweeps<float, Half>};

}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

template <class T>
const Tiles<T>& tiles() {
  return *RUSHLIGHT_DISPATCH(kTiles<T>);
}

template <class Half>
const HalfTiles<Half>& half_tiles() {
  return *RUSHLIGHT_DISPATCH(kHalfTiles<Half>);
}

template const HalfTiles<Float16>& half_tiles();
template const HalfTiles<BFloat16>& half_tiles();
template const Tiles<float>& tiles();
template const Tiles<double>& tiles();

}  // namespace rushlight::kernels
#endif
