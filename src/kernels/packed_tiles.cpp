#include "kernels/packed_tiles.h"

#include <algorithm>
#include <array>

#include "core/threads.h"
#include "kernels/target.h"
#include "kernels/tile_width.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/packed_tiles.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE::simd {
namespace {

constexpr int kTileVectors = RUSHLIGHT_TILE_VECTORS;
constexpr int64_t kWidth = kTileVectors * kLanes;
constexpr int64_t kLine = 16;
// Fewer sums than this leave the multipliers waiting on their own results.
constexpr int kLeastSums = 8;

// Passes each vector of a row through change(vector, read), where read(row) loads the same columns
// of another row.
template <class Change>
HWY_INLINE void map_row(const float* from, int64_t cols, float* to, const Change& change) {
  int64_t j = 0;
  for (; j + kLanes <= cols; j += kLanes) {
    store(to + j, change(load(from + j), [j](const float* row) HWY_ATTR { return load(row + j); }));
  }
  if (j == cols) return;
  const auto read = [&](const float* row) HWY_ATTR { return load_partial(row + j, cols - j); };
  store_partial(to + j, change(read(from), read), cols - j);
}

void apply_curve(PointwiseLoop* curve, float* values, int64_t count) {
  curve(values, &values, count);
}

void finish(Matrix<float> sums, int64_t rows, int64_t cols, const Epilogue& epilogue,
            Matrix<float> to) {
  const Epilogue e = epilogue;
  const Floats slope = splat(e.activation.negative_slope);
  const Floats low = splat(e.activation.low);
  const Floats high = splat(e.activation.high);
  const bool bends = e.activation.bends();
  // A curve is quicker on one long run than on many short ones.
  const bool at_once = e.activation.curve && sums.row_stride == cols;
  for (int64_t i = 0; i < rows; ++i) {
    const float* const addend = e.addend.from(i, 0).data;
    float* const row = at_once ? &sums(i, 0) : &to(i, 0);
    map_row(&sums(i, 0), cols, row, [&](Floats x, const auto& read) HWY_ATTR {
      if (e.bias) x += read(e.bias);
      if (addend) x += read(addend);
      if (bends) x = hn::IfThenElse(hn::Gt(x, zeros()), x, x * slope);
      return at_most(at_least(x, low), high);
    });
    if (e.activation.curve && !at_once) apply_curve(e.activation.curve, row, cols);
  }
  if (!at_once) return;
  apply_curve(e.activation.curve, sums.data, rows * cols);
  for (int64_t i = 0; to.data != sums.data && i < rows; ++i) {
    map_row(&sums(i, 0), cols, &to(i, 0),
            [](Floats x, const auto& /*read*/) HWY_ATTR { return x; });
  }
}

// Up to kTileRows rows of a product. Rows past the end repeat the last one, and are not stored.
struct Band {
  std::array<const float*, kTileRows> a;
  int64_t first;
  int64_t count;
  // Its share of the next panel, and how far to move on in that at each term.
  const char* ahead;
  int64_t ahead_step;
};

template <int kRows, int kVectors>
struct Sums {
  Floats at[kRows][kVectors];

  template <class Change>
  HWY_INLINE void each(const Change& change) {
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) change(at[i][v], i, v * kLanes);
    }
  }
  HWY_INLINE Sums() {
    each([](Floats& x, int, int64_t) HWY_ATTR { x = zeros(); });
  }
  // Adds the products of each left(row) with each right(vector).
  template <class Left, class Right>
  HWY_INLINE void add_term(const Left& left, const Right& right) {
    Floats factors[kVectors];
    RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) factors[v] = load(right(v));
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
      const Floats factor = splat(left(i));
      RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
        at[i][v] = hn::MulAdd(factor, factors[v], at[i][v]);
      }
    }
  }
  HWY_INLINE void add(const float* from, int64_t stride) {
    each([&](Floats& x, int i, int64_t j) HWY_ATTR { x += load(from + i * stride + j); });
  }
  HWY_INLINE void bound(float least, float most) {
    const Floats low = splat(least);
    const Floats high = splat(most);
    each([&](Floats& x, int, int64_t) HWY_ATTR { x = at_most(at_least(x, low), high); });
  }
  HWY_INLINE void write(float* to, int64_t stride) {
    each([&](Floats& x, int i, int64_t j) HWY_ATTR { store(to + i * stride + j, x); });
  }
};

template <int kRows, int kVectors>
HWY_INLINE void finish_tile(Sums<kRows, kVectors>& sums, const PanelProduct& p, const Band& band,
                            int64_t col) {
  constexpr int64_t kCols = kVectors * kLanes;
  const Epilogue& e = p.epilogue;
  const Matrix<float> c{p.c.data + band.first * p.c.row_stride + col, p.c.row_stride};
  HWY_ALIGN float spilled[kRows * kCols];
  if (HWY_UNLIKELY(band.count < kRows || p.cols - col < kCols || e.activation.bends())) {
    sums.write(spilled, kCols);
    return finish({spilled, kCols}, band.count, std::min(p.cols - col, kCols),
                  e.from(band.first, col), c);
  }
  if (e.bias) sums.add(e.bias + col, 0);
  if (e.addend.data) sums.add(&e.addend(band.first, 0) + col, e.addend.row_stride);
  if (e.activation.curve) {
    sums.write(spilled, kCols);
    apply_curve(e.activation.curve, spilled, kRows * kCols);
    sums.each([&](Floats& x, int i, int64_t j) HWY_ATTR { x = load(spilled + i * kCols + j); });
  } else if (e.activation.bounds()) {
    sums.bound(e.activation.low, e.activation.high);
  }
  sums.write(c.data, c.row_stride);
}

// A tile of more than kTileVectors spans several panels.
template <int kRows, int kVectors>
HWY_NOINLINE void multiply_tile(const PanelProduct& p, const Band& band, const float* b,
                                int64_t col) {
  constexpr int64_t kStreamAhead = 256;
  const std::array<const float*, kTileRows> a = band.a;
  const int64_t panel_stride = p.panel_stride;
  const char* ahead = band.ahead;
  const int64_t ahead_step = band.ahead_step;
  const auto fetch = [&](const Matrix<const float>& matrix) {
    const float* row = matrix.data + band.first * matrix.row_stride + col;
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i, row += matrix.row_stride) {
      RUSHLIGHT_UNROLLED for (int64_t j = 0; j < kVectors * kLanes; j += kLine) {
        __builtin_prefetch(row + j);
      }
    }
  };
  fetch(p.c);
  if (p.epilogue.addend.data) fetch(p.epilogue.addend);

  Sums<kRows, kVectors> sums;
  const auto add_term = [&](int64_t offset) HWY_ATTR __attribute__((always_inline)) {
    const auto right = [&](int v) {
      return b + v / kTileVectors * panel_stride + v % kTileVectors * kLanes;
    };
    RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) {
      if (v % kTileVectors * kLanes % kLine != 0) continue;
      const void* const next = ahead + v * kLanes * sizeof(float);
      __builtin_prefetch(kRows > 2 ? next : right(v) + kStreamAhead, 0, 2);
    }
    sums.add_term([&](int i) { return a[i][offset]; }, right);
    b += kWidth;
    ahead += ahead_step;
  };
  if (const int64_t* offset = p.gather.depth) {
    for (const int64_t* end = offset + p.depth; offset != end; ++offset) add_term(*offset);
  } else {
    _Pragma("GCC unroll 2") for (int64_t k = 0, depth = p.depth; k != depth; ++k) add_term(k);
  }
  finish_tile(sums, p, band, col);
}

// One panel, with no more vectors than its columns need.
template <int kRows, int kVectors = kTileVectors>
HWY_INLINE void multiply_panel(const PanelProduct& p, const Band& band, const float* b,
                               int64_t col) {
  if constexpr (kVectors > 1) {
    if (p.cols - col <= (kVectors - 1) * kLanes) {
      return multiply_panel<kRows, kVectors - 1>(p, band, b, col);
    }
  }
  multiply_tile<kRows, kVectors>(p, band, b, col);
}

HWY_INLINE void point_at_rows(const PanelProduct& p, Band& band) {
  RUSHLIGHT_UNROLLED for (int i = 0; i < kTileRows; ++i) {
    const int64_t row = band.first + std::min<int64_t>(i, band.count - 1);
    band.a[i] = p.a.data + (p.gather.rows ? p.gather.rows[row] : row * p.a.row_stride);
  }
}

template <int kRows>
void multiply_few_rows(const PanelProduct& p) {
  constexpr int kPanels = kLeastSums / (kRows * kTileVectors);
  Band band{{}, 0, kRows, reinterpret_cast<const char*>(p.b), 0};
  point_at_rows(p, band);
  const float* b = p.b;
  int64_t col = 0;
  for (; col + kPanels * kWidth <= p.cols; col += kPanels * kWidth, b += kPanels * p.panel_stride) {
    multiply_tile<kRows, kPanels * kTileVectors>(p, band, b, col);
  }
  for (; col < p.cols; col += kWidth, b += p.panel_stride) multiply_panel<kRows>(p, band, b, col);
}

// Two bands of four rows keep the multipliers busy; one of two cannot.
HWY_INLINE bool take_next_rows(const PanelProduct& p, Band& band) {
  band.first += band.count;
  const int64_t left = p.rows - band.first;
  band.count = left == 7 || left == 8 ? 4 : std::min<int64_t>(left, kTileRows);
  if (left > 0) point_at_rows(p, band);
  return left > 0;
}

HWY_INLINE void multiply_band(const PanelProduct& p, const Band& band, const float* b,
                              int64_t col) {
  if (band.count > 4) return multiply_panel<kTileRows>(p, band, b, col);
  multiply_panel<4>(p, band, b, col);
}

// Where b is small, writing c is much of the work, and is quickest in the order of memory.
void multiply_by_rows(const PanelProduct& p) {
  for (Band band{{}, 0, 0, reinterpret_cast<const char*>(p.b), 0}; take_next_rows(p, band);) {
    const float* b = p.b;
    for (int64_t col = 0; col < p.cols; col += kWidth, b += p.panel_stride)
      multiply_band(p, band, b, col);
  }
}

void multiply(const PanelProduct& p) {
  constexpr int64_t kSmall = 16384;
  if (p.rows == 1) return multiply_few_rows<1>(p);
  if (p.rows == 2) return multiply_few_rows<2>(p);
  if (p.depth * p.cols <= kSmall && p.rows > p.depth) return multiply_by_rows(p);
  const auto bands = static_cast<uint32_t>(ceil_div(p.rows, kTileRows));
  Band band;
  band.ahead_step = (uint32_t{kWidth * sizeof(float)} + bands - 1) / bands;
  const float* b = p.b;
  for (int64_t col = 0; col < p.cols; col += kWidth, b += p.panel_stride) {
    const float* next = col + kWidth < p.cols ? b + p.panel_stride : p.next_panel;
    band.ahead = reinterpret_cast<const char*>(next ? next : b);
    for (band.first = band.count = 0; take_next_rows(p, band);) {
      multiply_band(p, band, b, col);
      band.ahead += band.ahead_step * p.depth;
    }
  }
}

// Some rows of all the products of a batch. Returns how far the fetching has come.
template <int kRows, int kVectors>
HWY_NOINLINE const char* multiply_bands(const PanelBatch& batch, int64_t point, int64_t count,
                                        int64_t row, int64_t bands, const char* ahead,
                                        int64_t ahead_step) {
  const PanelBatch p = batch;
  for (const int64_t last = point + count; point < last; ++point) {
    for (int64_t first = row; first < row + bands * kRows; first += kRows) {
      const float* a = p.a + point * p.a_stride + first * p.a_pitch;
      const float* b = p.b + point * p.b_stride;
      float* const c = p.c + point * p.c_stride + first * kWidth;
      Sums<kRows, kVectors> sums;
      _Pragma("GCC unroll 2") for (const float* end = a + p.depth; a != end; ++a, b += kWidth) {
        RUSHLIGHT_UNROLLED for (int64_t j = 0; j < kWidth; j += kLine) {
          __builtin_prefetch(ahead + j * sizeof(float), 0, 2);
        }
        ahead += ahead_step;
        sums.add_term([&](int i) { return a[i * p.a_pitch]; },
                      [&](int v) { return b + v * kLanes; });
      }
      if (p.adds) sums.add(c, kWidth);
      sums.write(c, kWidth);
    }
  }
  return ahead;
}

template <int kVectors = kTileVectors>
void multiply_batch(const PanelBatch& p) {
  if constexpr (kVectors > 1) {
    if (p.cols <= kVectors / 2 * kLanes) return multiply_batch<kVectors / 2>(p);
  }
  constexpr decltype(&multiply_bands<1, 1>) kByRows[] = {
      multiply_bands<1, kVectors>, multiply_bands<2, kVectors>, multiply_bands<3, kVectors>,
      multiply_bands<4, kVectors>, multiply_bands<5, kVectors>, multiply_bands<6, kVectors>};
  static_assert(std::size(kByRows) == kTileRows);
  // The bands are as even as can be: some of `rows`, and some of one more.
  const int64_t bands = ceil_div(p.rows, kTileRows);
  const int64_t rows = p.rows / bands;
  const int64_t taller = p.rows % bands;
  const int64_t step = ceil_div(p.ahead_size, p.count * bands * p.depth);
  const char* ahead = static_cast<const char*>(p.ahead);
  if (taller == 0) {
    kByRows[rows - 1](p, 0, p.count, 0, bands, ahead, step);
    return;
  }
  for (int64_t point = 0; point < p.count; ++point) {
    ahead = kByRows[rows](p, point, 1, 0, taller, ahead, step);
    ahead = kByRows[rows - 1](p, point, 1, taller * (rows + 1), bands - taller, ahead, step);
  }
}

// Lane i takes lane i ^ mask.
HWY_INLINE Floats exchange_lanes(Floats x, int mask) {
  const Ints lanes = hn::Xor(hn::Iota(IntTag(), 0), splat_int(mask));
  return hn::TableLookupLanes(x, hn::IndicesFromVec(FloatTag(), lanes));
}

// Each input channel is multiplied in its own lane, once for each output of its group, and only the
// sums change lanes. With kPartial, the one vector holds the last channels, which do not fill it.
template <int kGroup, int kPixels, int kVectors, bool kPartial = false>
HWY_INLINE void multiply_pixels(const PixelRun& run, int64_t pixel, int64_t channel) {
  const auto read = [&](const float* from) HWY_ATTR {
    return kPartial ? load_partial(from, run.channels - channel) : load(from);
  };
  constexpr int kMasks = std::min(kGroup, 4);
  const float* const window = run.input + pixel * run.step + channel;
  Sums<kPixels, kVectors> sums;
  RUSHLIGHT_UNROLLED for (int first = 0; first < kGroup; first += kMasks) {
    Sums<kPixels, kVectors> by_mask[kMasks];
    for (const int64_t *tap = run.offsets, *end = tap + 2 * run.taps; tap != end; tap += 2) {
      const float* const weights = run.weights + channel * run.depth + (tap[1] + first) * kLanes;
      RUSHLIGHT_UNROLLED for (int m = 0; m < kMasks; ++m) {
        by_mask[m].each([&](Floats& x, int i, int64_t j) HWY_ATTR {
          const Floats weight = load(weights + j * run.depth + m * kLanes);
          x = hn::MulAdd(read(window + tap[0] + i * run.step + j), weight, x);
        });
      }
    }
    RUSHLIGHT_UNROLLED for (int m = 0; m < kMasks; ++m) {
      sums.each([&](Floats& x, int i, int64_t j) HWY_ATTR {
        const Floats part = by_mask[m].at[i][j / kLanes];
        x = first + m == 0 ? part : x + exchange_lanes(part, first + m);
      });
    }
  }
  if (run.bias) {
    sums.each([&](Floats& x, int, int64_t j) HWY_ATTR { x += read(run.bias + channel + j); });
  }
  sums.bound(run.low, run.high);
  float* const to = run.output + pixel * run.channels + channel;
  if (kPartial) return store_partial(to, sums.at[0][0], run.channels - channel);
  sums.write(to, run.channels);
}

template <int kGroup, int kPixels, int kVectors>
HWY_INLINE void multiply_channels(const PixelRun& run, int64_t pixel) {
  int64_t c = 0;
  for (; c + kVectors * kLanes <= run.channels; c += kVectors * kLanes) {
    multiply_pixels<kGroup, kPixels, kVectors>(run, pixel, c);
  }
  for (; kVectors > 1 && c + kLanes <= run.channels; c += kLanes) {
    multiply_pixels<kGroup, kPixels, 1>(run, pixel, c);
  }
  for (int i = 0; i < kPixels && c < run.channels; ++i) {
    multiply_pixels<kGroup, 1, 1, true>(run, pixel + i, c);
  }
}

template <int kGroup = 1>
void multiply_in_lanes(const PixelRun& given) {
  if constexpr (kGroup < std::min(kLanes, kLargestLaneGroup)) {
    if (given.group > kGroup) return multiply_in_lanes<2 * kGroup>(given);
  }
  constexpr int kPixels = kGroup < 4 ? 4 : 2;
  const PixelRun run = given;
  int64_t pixel = 0;
  for (; pixel + kPixels <= run.pixels; pixel += kPixels) {
    multiply_channels<kGroup, kPixels, kGroup == 1 ? 2 : 1>(run, pixel);
  }
  for (; pixel < run.pixels; ++pixel) multiply_channels<kGroup, 1, kGroup == 1 ? 4 : 2>(run, pixel);
}

}  // namespace

constexpr PackedTiles kPackedTiles{multiply, multiply_batch<>, multiply_in_lanes<>, finish};

}  // namespace rushlight::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

const PackedTiles& packed_tiles() { return *RUSHLIGHT_DISPATCH(simd::kPackedTiles); }

}  // namespace rushlight::kernels
#endif
