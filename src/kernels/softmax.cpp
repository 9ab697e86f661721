#include "kernels/softmax.h"

#include <algorithm>
#include <cmath>

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/softmax.cpp"
#include <hwy/foreach_target.h>
// This order is Highway's.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"
#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

// How many terms are added in a row before their sum joins a float64 total.
constexpr int64_t kRun = 32;

template <class T, bool kLog>
struct Softmax {
  using V = Vector<T>;
  static constexpr Tag<T> kTag{};
  static constexpr int64_t kWidth = kLanesOf<T>;
  static constexpr T kLowest = -std::numeric_limits<T>::infinity();

  static HWY_INLINE V all_of(T x) { return hn::Set(kTag, x); }
  static HWY_INLINE V read(const T* in, int64_t count = kWidth) {
    return count == kWidth ? hn::LoadU(kTag, in) : load_first(kTag, in, count);
  }
  static HWY_INLINE void write(T* out, V x, int64_t count = kWidth) {
    count == kWidth ? hn::StoreU(x, kTag, out) : store_first(kTag, out, x, count);
  }

  static HWY_INLINE V decay(V x) {
    if constexpr (std::is_same_v<T, float>) {
      return exp_nonpositive(x);
    } else {
      const V result = hn::Exp(kTag, hn::IfThenElse(hn::Gt(x, all_of(-1000)), x, all_of(-1000)));
      return hn::IfThenElse(hn::Eq(x, x), result, x);
    }
  }

  // Calls step(start, count) for each whole vector, and then for what is left.
  template <class Step>
  static HWY_INLINE void sweep(int64_t length, const Step& step) {
    int64_t i = 0;
    for (; i + kWidth <= length; i += kWidth) step(i, kWidth);
    if (i < length) step(i, length - i);
  }

  // The sum of `tail` and of term(i) for the vectors up to `end`.
  template <class Term>
  static HWY_INLINE T row_sum(int64_t end, V tail, const Term& term) {
    double total = 0;
    int64_t i = 0;
    do {
      const int64_t stop = std::min(end, i + kRun * kWidth);
      for (; i < stop; i += kWidth) tail = tail + term(i);
      total += across_lanes<Add>(kTag, tail);
      tail = hn::Zero(kTag);
    } while (i < end);
    return static_cast<T>(total);
  }

  // A NaN may be missed here, as it reaches every result through the sum.
  struct AnyLargest {
    template <class Part>
    static HWY_INLINE Part combine(Part a, Part b) {
      return hn::Max(a, b);
    }
  };

  static HWY_INLINE void forward_row(T* out, const T* in, int64_t length) {
    const int64_t rest = length % kWidth;
    const int64_t end = length - rest;
    const V tail =
        hn::IfThenElse(hn::FirstN(kTag, rest), load_first(kTag, in + end, rest), all_of(kLowest));
    V top = tail;
    for (int64_t i = 0; i < end; i += kWidth) top = hn::Max(top, read(in + i));
    top = all_of(across_lanes<AnyLargest>(kTag, top));

    const V tail_weight = rest > 0 ? decay(tail - top) : hn::Zero(kTag);
    const T total = row_sum(end, tail_weight, [&](int64_t i) HWY_ATTR {
      const V weight = decay(read(in + i) - top);
      if (!kLog) write(out + i, weight);
      return weight;
    });
    const V scale = all_of(kLog ? std::log(total) : 1 / total);
    for (int64_t i = 0; i < end; i += kWidth) {
      write(out + i, kLog ? read(in + i) - top - scale : read(out + i) * scale);
    }
    if (rest > 0) write(out + end, kLog ? tail - top - scale : tail_weight * scale, rest);
  }

  static HWY_INLINE V pull(const T* result, const T* grad, int64_t count) {
    return kLog ? read(grad, count) : read(grad, count) * read(result, count);
  }

  static HWY_INLINE void step_back(T* out, const T* result, const T* grad, V total, int64_t count) {
    const V y = read(result, count);
    const V g = read(grad, count);
    write(out, kLog ? hn::NegMulAdd(decay(y), total, g) : y * (g - total), count);
  }

  static HWY_INLINE void backward_row(T* out, const T* result, const T* grad, int64_t length) {
    const int64_t end = length - length % kWidth;
    const V total =
        all_of(row_sum(end, pull(result + end, grad + end, length % kWidth),
                       [&](int64_t i) HWY_ATTR { return pull(result + i, grad + i, kWidth); }));
    sweep(length, [&](int64_t i, int64_t count)
                      HWY_ATTR { step_back(out + i, result + i, grad + i, total, count); });
  }

  // Calls step(offset, column, count) for each vector of the rows from `begin` to `end`.
  template <class Step>
  static HWY_INLINE void sweep_rows(const SoftmaxTile<T>& tile, int64_t begin, int64_t end,
                                    const Step& step) {
    for (int64_t r = begin; r < end; ++r) {
      sweep(tile.count,
            [&](int64_t c, int64_t count) HWY_ATTR { step(r * tile.stride + c, c, count); });
    }
  }

  template <class Term>
  static HWY_INLINE void column_sums(const SoftmaxTile<T>& tile, T* sums, const Term& term) {
    double totals[kWidestSoftmax];
    std::fill_n(totals, tile.count, 0);
    for (int64_t r = 0; r < tile.length; r += kRun) {
      for (int64_t c = 0; c < tile.count; c += kWidth) write(sums + c, hn::Zero(kTag));
      sweep_rows(tile, r, std::min(r + kRun, tile.length),
                 [&](int64_t i, int64_t c, int64_t count)
                     HWY_ATTR { write(sums + c, read(sums + c) + term(i, c, count)); });
      for (int64_t c = 0; c < tile.count; ++c) totals[c] += sums[c];
    }
    for (int64_t c = 0; c < tile.count; ++c) sums[c] = static_cast<T>(totals[c]);
  }

  static void forward_columns(const SoftmaxTile<T> tile) {
    HWY_ALIGN T top[kWidestSoftmax];
    HWY_ALIGN T scale[kWidestSoftmax];
    for (int64_t c = 0; c < tile.count; c += kWidth) write(top + c, all_of(kLowest));
    sweep_rows(tile, 0, tile.length, [&](int64_t i, int64_t c, int64_t count) HWY_ATTR {
      write(top + c, hn::Max(read(top + c), read(tile.in + i, count)));
    });
    column_sums(tile, scale, [&](int64_t i, int64_t c, int64_t count) HWY_ATTR {
      const V weight = decay(read(tile.in + i, count) - read(top + c));
      if (!kLog) write(tile.out + i, weight, count);
      return weight;
    });
    for (int64_t c = 0; c < tile.count; ++c) scale[c] = kLog ? std::log(scale[c]) : 1 / scale[c];
    sweep_rows(tile, 0, tile.length, [&](int64_t i, int64_t c, int64_t count) HWY_ATTR {
      const V x = read((kLog ? tile.in : tile.out) + i, count);
      write(tile.out + i, kLog ? x - read(top + c) - read(scale + c) : x * read(scale + c), count);
    });
  }

  static void backward_columns(const SoftmaxTile<T> tile) {
    HWY_ALIGN T totals[kWidestSoftmax];
    column_sums(tile, totals, [&](int64_t i, int64_t /*column*/, int64_t count) HWY_ATTR {
      return pull(tile.in + i, tile.grad + i, count);
    });
    sweep_rows(tile, 0, tile.length, [&](int64_t i, int64_t c, int64_t count) HWY_ATTR {
      step_back(tile.out + i, tile.in + i, tile.grad + i, read(totals + c), count);
    });
  }

  static void run(const SoftmaxTile<T> tile) {
    if (tile.stride != 1) return tile.grad ? backward_columns(tile) : forward_columns(tile);
    for (int64_t i = 0; i < tile.count * tile.length; i += tile.length) {
      if (tile.grad) {
        backward_row(tile.out + i, tile.in + i, tile.grad + i, tile.length);
      } else {
        forward_row(tile.out + i, tile.in + i, tile.length);
      }
    }
  }
};

template <class T>
void softmax_of(const SoftmaxTile<T>& tile, bool logarithm) {
  logarithm ? Softmax<T, true>::run(tile) : Softmax<T, false>::run(tile);
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void softmax(const SoftmaxTile<float>& tile, bool logarithm) {
  RUSHLIGHT_DISPATCH(softmax_of<float>)(tile, logarithm);
}

void softmax(const SoftmaxTile<double>& tile, bool logarithm) {
  RUSHLIGHT_DISPATCH(softmax_of<double>)(tile, logarithm);
}

}  // namespace rushlight::kernels
#endif
