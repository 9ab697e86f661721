// A filter of three taps and four outputs are polynomials, evaluated at 0, +-p, +-q and infinity,
// multiplied there, and interpolated (Toom and Cook). Each transform below is one direction of that
// or its transpose, applied to the columns of a square and then to its rows.
#include "kernels/winograd_transforms.h"

#include "kernels/matrix.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/winograd_transforms.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using D = hn::ScalableTag<float>;
using V = hn::Vec<D>;

// These lose about a quarter as much to rounding as the usual 1 and 2.
constexpr float kP = 0.625F;
constexpr float kQ = 1.5F;
constexpr float kPP = kP * kP;
constexpr float kQQ = kQ * kQ;
// The reciprocal of each point's Lagrange denominator. The input's transform takes these, which
// leaves the least work to that of the filters.
constexpr float kAtZero = 1 / (kPP * kQQ);
constexpr float kAtP = 1 / (2 * kPP * (kPP - kQQ));
constexpr float kAtQ = 1 / (2 * kQQ * (kQQ - kPP));

HWY_INLINE V times(float factor, V x) { return hn::Mul(hn::Set(D(), factor), x); }
HWY_INLINE V plus(V sum, float factor, V x) { return hn::MulAdd(hn::Set(D(), factor), x, sum); }

// to[0] and to[1] = even +- factor * odd.
HWY_INLINE void either_sign(V even, float factor, V odd, V* to) {
  to[0] = plus(even, factor, odd);
  to[1] = hn::NegMulAdd(hn::Set(D(), factor), odd, even);
}

struct Input {
  static constexpr int kFrom = 6;
  static constexpr int kTo = 6;
  static HWY_INLINE void apply(const V* x, V* y) {
    y[0] = plus(plus(x[0], -(kPP + kQQ) * kAtZero, x[2]), kAtZero, x[4]);
    either_sign(times(kAtP, plus(x[4], -kQQ, x[2])), kAtP * kP, plus(x[3], -kQQ, x[1]), y + 1);
    either_sign(times(kAtQ, plus(x[4], -kPP, x[2])), kAtQ * kQ, plus(x[3], -kPP, x[1]), y + 3);
    y[5] = plus(plus(x[5], -(kPP + kQQ), x[3]), kPP * kQQ, x[1]);
  }
};

struct Filter {
  static constexpr int kFrom = 3;
  static constexpr int kTo = 6;
  static HWY_INLINE void apply(const V* x, V* y) {
    y[0] = x[0];
    either_sign(plus(x[0], kPP, x[2]), kP, x[1], y + 1);
    either_sign(plus(x[0], kQQ, x[2]), kQ, x[1], y + 3);
    y[5] = x[2];
  }
};

struct OutputGradient {
  static constexpr int kFrom = 4;
  static constexpr int kTo = 6;
  static HWY_INLINE void apply(const V* x, V* y) {
    y[0] = x[0];
    either_sign(plus(x[0], kPP, x[2]), kP, plus(x[1], kPP, x[3]), y + 1);
    either_sign(plus(x[0], kQQ, x[2]), kQ, plus(x[1], kQQ, x[3]), y + 3);
    y[5] = x[3];
  }
};

struct Output {
  static constexpr int kFrom = 6;
  static constexpr int kTo = 4;
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_p = hn::Add(x[1], x[2]);
    const V even_q = hn::Add(x[3], x[4]);
    const V odd_p = hn::Sub(x[1], x[2]);
    const V odd_q = hn::Sub(x[3], x[4]);
    y[0] = hn::Add(hn::Add(x[0], even_p), even_q);
    y[1] = plus(times(kP, odd_p), kQ, odd_q);
    y[2] = plus(times(kPP, even_p), kQQ, even_q);
    y[3] = plus(plus(x[5], kPP * kP, odd_p), kQQ * kQ, odd_q);
  }
};

struct FilterGradient {
  static constexpr int kFrom = 6;
  static constexpr int kTo = 3;
  static HWY_INLINE void apply(const V* x, V* y) {
    const V even_p = hn::Add(x[1], x[2]);
    const V even_q = hn::Add(x[3], x[4]);
    y[0] = hn::Add(hn::Add(x[0], even_p), even_q);
    y[1] = plus(times(kP, hn::Sub(x[1], x[2])), kQ, hn::Sub(x[3], x[4]));
    y[2] = plus(plus(x[5], kPP, even_p), kQQ, even_q);
  }
};

// Returns `probe`, which stays zero for as long as a collecting transform gives finite values.
template <class Rule, bool kCollects>
HWY_INLINE V transform_square(const float* from, const Squares& source, float* to,
                              const Squares& target, V bias, V probe) {
  V columns[Rule::kFrom][Rule::kTo];
  V line[Rule::kFrom];
  RUSHLIGHT_UNROLLED for (int j = 0; j < Rule::kFrom; ++j, from += source.col) {
    RUSHLIGHT_UNROLLED for (int i = 0; i < Rule::kFrom; ++i) {
      line[i] = hn::LoadU(D(), from + i * source.row);
    }
    Rule::apply(line, columns[j]);
  }
  RUSHLIGHT_UNROLLED for (int i = 0; i < Rule::kTo; ++i, to += target.row) {
    RUSHLIGHT_UNROLLED for (int j = 0; j < Rule::kFrom; ++j) line[j] = columns[j][i];
    V row[Rule::kTo];
    Rule::apply(line, row);
    RUSHLIGHT_UNROLLED for (int j = 0; j < Rule::kTo; ++j) {
      hn::StoreU(kCollects ? hn::Add(row[j], bias) : row[j], D(), to + j * target.col);
    }
    // Every value of the square has a part in the first or the last result of a row.
    if constexpr (kCollects) probe = plus(probe, 0, hn::Add(row[0], row[Rule::kTo - 1]));
  }
  return probe;
}

template <class Rule, bool kCollects>
HWY_INLINE bool transform(Squares from, Squares to, int64_t count, int64_t channels,
                          const float* bias) {
  V probe = hn::Zero(D());
  for (int64_t i = 0; i < count; ++i, from.data += from.next, to.data += to.next) {
    for (int64_t c = 0; c < channels; c += hn::MaxLanes(D())) {
      const V added = bias ? hn::LoadU(D(), bias + c) : hn::Zero(D());
      probe = transform_square<Rule, kCollects>(from.data + c, from, to.data + c, to, added, probe);
    }
  }
  return hn::AllTrue(D(), hn::Eq(probe, probe));
}

template <class Rule>
void spread(Squares from, Squares to, int64_t count, int64_t channels) {
  transform<Rule, false>(from, to, count, channels, nullptr);
}

template <class Rule>
bool collect(Squares from, Squares to, int64_t count, int64_t channels, const float* bias) {
  return transform<Rule, true>(from, to, count, channels, bias);
}

template <int kRow>
void spread_filter_row(Squares from, Squares to, int64_t count, int64_t channels) {
  for (int64_t i = 0; i < count; ++i, from.data += from.next, to.data += to.next) {
    for (int64_t c = 0; c < channels; c += hn::MaxLanes(D())) {
      V line[Filter::kFrom];
      V points[Filter::kTo];
      RUSHLIGHT_UNROLLED for (int j = 0; j < Filter::kFrom; ++j) {
        const float* const top = from.data + j * from.col + c;
        const V column[] = {hn::LoadU(D(), top), hn::LoadU(D(), top + from.row),
                            hn::LoadU(D(), top + 2 * from.row)};
        Filter::apply(column, points);
        line[j] = points[kRow];
      }
      Filter::apply(line, points);
      RUSHLIGHT_UNROLLED for (int j = 0; j < Filter::kTo; ++j) {
        hn::StoreU(points[j], D(), to.data + j * to.col + c);
      }
    }
  }
}

void filter_row(int64_t row, Squares from, Squares to, int64_t count, int64_t channels) {
  constexpr WinogradTransforms::Spread kRows[] = {spread_filter_row<0>, spread_filter_row<1>,
                                                  spread_filter_row<2>, spread_filter_row<3>,
                                                  spread_filter_row<4>, spread_filter_row<5>};
  kRows[row](from, to, count, channels);
}

}  // namespace

constexpr WinogradTransforms kWinograd{spread<Input>,           spread<Filter>,
                                       spread<OutputGradient>,  collect<Output>,
                                       collect<FilterGradient>, filter_row};

}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

const WinogradTransforms& winograd_transforms() { return *RUSHLIGHT_DISPATCH(kWinograd); }

}  // namespace rushlight::kernels
#endif
