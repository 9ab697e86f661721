#include "kernels/fold.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/fold.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

// How many terms are added in a row before their sum joins the total.
constexpr int64_t kRun = 16;
// More rows than the cache has ways would evict one another when their stride is a power of two.
constexpr int64_t kRowsAtOnce = 8;

// What is folded for an element: itself, itself unless it is NaN, its distance from a center, or
// the square of that.
enum class Term : uint8_t { Element, Number, Deviation, Square };

template <class In, class Out, class Combine, Term kTerm = Term::Element, class D = Tag<Out>>
struct Folder {
  using V = hn::Vec<D>;
  static constexpr D kTag{};
  static constexpr hn::Rebind<In, D> kInTag{};
  static constexpr int64_t kWidth = hn::MaxLanes(D());

  static HWY_INLINE V identity() { return hn::Set(kTag, Combine::template kIdentity<Out>); }

  static HWY_INLINE V term(hn::Vec<hn::Rebind<In, D>> x, V center) {
    V wide;
    if constexpr (std::is_same_v<In, Out>) {
      wide = x;
    } else {
      wide = hn::PromoteTo(kTag, x);
    }
    if constexpr (kTerm == Term::Number) wide = hn::IfThenElseZero(hn::Eq(wide, wide), wide);
    if constexpr (kTerm >= Term::Deviation) wide = wide - center;
    if constexpr (kTerm == Term::Square) wide = wide * wide;
    return wide;
  }

  static HWY_INLINE V whole(const In* in, V center) { return term(hn::LoadU(kInTag, in), center); }
  static HWY_INLINE V partial(const In* in, int64_t count, V center) {
    return term(load_first(kInTag, in, count), center);
  }

  static HWY_INLINE V centers(const FoldTile& tile, int64_t line, int64_t count) {
    const Out* center = static_cast<const Out*>(tile.center);
    if (kTerm < Term::Deviation || !center) return hn::Zero(kTag);
    if (count == 1 || tile.center_step == 0) return hn::Set(kTag, center[line * tile.center_step]);
    return load_first(kTag, center + line, count);
  }

  static HWY_INLINE V combine(V a, V b, V c, V d) {
    return Combine::combine(Combine::combine(a, b), Combine::combine(c, d));
  }

  static HWY_INLINE Out row(const In* in, int64_t length, V center) {
    constexpr int64_t kStep = 4 * kWidth;
    V total = identity();
    int64_t i = 0;
    while (i + kStep <= length) {
      const int64_t last = std::min(length - kStep, i + (kRun - 1) * kStep);
      V a = identity(), b = a, c = a, d = a;
      for (; i <= last; i += kStep) {
        a = Combine::combine(a, whole(in + i, center));
        b = Combine::combine(b, whole(in + i + kWidth, center));
        c = Combine::combine(c, whole(in + i + 2 * kWidth, center));
        d = Combine::combine(d, whole(in + i + 3 * kWidth, center));
      }
      total = Combine::combine(total, combine(a, b, c, d));
    }
    for (; i + kWidth <= length; i += kWidth)
      total = Combine::combine(total, whole(in + i, center));
    if (i < length) {
      const V tail = partial(in + i, length - i, center);
      total = hn::IfThenElse(hn::FirstN(kTag, length - i), Combine::combine(total, tail), total);
    }
    return across_lanes<Combine>(kTag, total);
  }

  static void short_rows(const FoldTile tile) {
    for (int64_t r = 0; r < tile.count; ++r) {
      const In* in = static_cast<const In*>(tile.in) + r * tile.stride;
      const V center = centers(tile, r, 1);
      V total = whole(in, center);
      if (tile.length > 1) total = Combine::combine(total, whole(in + 1, center));
      if (tile.length > 2) total = Combine::combine(total, whole(in + 2, center));
      if (tile.length > 3) total = Combine::combine(total, whole(in + 3, center));
      static_cast<Out*>(tile.out)[r] = hn::GetLane(total);
    }
  }

  static void rows(const FoldTile& shared) {
    // Folding across lanes takes longer than these rows do one element at a time.
    using OneLane = Folder<In, Out, Combine, kTerm, hn::CappedTag<Out, 1>>;
    if (shared.length <= 4) return OneLane::short_rows(shared);
    const FoldTile tile = shared;
    for (int64_t r = 0; r < tile.count; ++r) {
      const In* in = static_cast<const In*>(tile.in) + r * tile.stride;
      static_cast<Out*>(tile.out)[r] = row(in, tile.length, centers(tile, r, 1));
    }
  }

  // One vector's worth of columns. Both kinds of load give the same bits.
  template <bool kWhole>
  static HWY_INLINE V strip(const In* in, int64_t stride, int64_t length, int64_t count, V center) {
    const auto at = [&](int64_t r) HWY_ATTR {
      return kWhole ? whole(in + r * stride, center) : partial(in + r * stride, count, center);
    };
    V total = identity();
    int64_t r = 0;
    for (; r + 4 <= length; r += 4) {
      total = Combine::combine(total, combine(at(r), at(r + 1), at(r + 2), at(r + 3)));
    }
    for (; r < length; ++r) total = Combine::combine(total, at(r));
    return total;
  }

  // Sweeps along a few rows at a time, which the prefetcher can follow.
  static void columns(const FoldTile& shared) {
    const FoldTile tile = shared;
    Out* out = static_cast<Out*>(tile.out);
    const int64_t rest = tile.count % kWidth;
    const int64_t end = tile.count - rest;
    for (int64_t c = 0; c < end; c += kWidth) hn::StoreU(identity(), kTag, out + c);
    V tail = identity();
    for (int64_t r = 0; r < tile.length; r += kRowsAtOnce) {
      const In* in = static_cast<const In*>(tile.in) + r * tile.stride;
      const int64_t length = std::min(kRowsAtOnce, tile.length - r);
      for (int64_t c = 0; c < end; c += kWidth) {
        const V run = strip<true>(in + c, tile.stride, length, kWidth, centers(tile, c, kWidth));
        hn::StoreU(Combine::combine(hn::LoadU(kTag, out + c), run), kTag, out + c);
      }
      if (rest == 0) continue;
      const V run = strip<false>(in + end, tile.stride, length, rest, centers(tile, end, rest));
      tail = Combine::combine(tail, run);
    }
    if (rest > 0) store_first(kTag, out + end, tail, rest);
  }

  static FoldLoops loops(Fold merge, DType in = dtype_of<In>(), DType out = dtype_of<Out>()) {
    return {in, out, out, merge, rows, columns};
  }
};

template <class T>
struct Finder {
  static constexpr Tag<T> kTag{};
  static constexpr int64_t kWidth = kLanesOf<T>;
  static constexpr int64_t kNowhere = std::numeric_limits<int64_t>::max();

  static HWY_INLINE hn::Mask<Tag<T>> matches(const T* in, int64_t count, Vector<T> wanted) {
    const Vector<T> x = count == kWidth ? hn::LoadU(kTag, in) : load_first(kTag, in, count);
    const auto found = hn::Or(hn::Eq(x, wanted), hn::Not(hn::Eq(x, x)));
    return count == kWidth ? found : hn::And(found, hn::FirstN(kTag, count));
  }

  static void rows(const FoldTile& shared) {
    const FoldTile tile = shared;
    for (int64_t r = 0; r < tile.count; ++r) {
      const T* in = static_cast<const T*>(tile.in) + r * tile.stride;
      const auto wanted = hn::Set(kTag, static_cast<const T*>(tile.center)[r * tile.center_step]);
      int64_t position = kNowhere;
      for (int64_t i = 0; i < tile.length; i += kWidth) {
        const auto found = matches(in + i, std::min(kWidth, tile.length - i), wanted);
        if (hn::AllFalse(kTag, found)) continue;
        position = tile.start + i + hn::FindFirstTrue(kTag, found);
        break;
      }
      static_cast<int64_t*>(tile.out)[r] = position;
    }
  }

  // Goes from the last row to the first, so that the earliest match is the one that stays.
  static void columns(const FoldTile& shared) {
    const FoldTile tile = shared;
    const T* center = static_cast<const T*>(tile.center);
    int64_t* out = static_cast<int64_t*>(tile.out);
    std::fill_n(out, tile.count, kNowhere);
    for (int64_t end = tile.length; end > 0; end -= kRun) {
      for (int64_t c = 0; c < tile.count; c += kWidth) {
        const int64_t count = std::min(kWidth, tile.count - c);
        const auto wanted =
            tile.center_step ? load_first(kTag, center + c, count) : hn::Set(kTag, *center);
        Vector<T> first = hn::Set(kTag, -1);
        for (int64_t r = end - 1; r >= std::max<int64_t>(end - kRun, 0); --r) {
          const T* in = static_cast<const T*>(tile.in) + r * tile.stride + c;
          first =
              hn::IfThenElse(matches(in, count, wanted), hn::Set(kTag, static_cast<T>(r)), first);
        }
        T lanes[kWidth];
        hn::StoreU(first, kTag, lanes);
        for (int64_t k = 0; k < count; ++k) {
          const auto row = static_cast<int32_t>(lanes[k]);
          out[c + k] = row < 0 ? out[c + k] : tile.start + row;
        }
      }
    }
  }

  static FoldLoops loops() {
    return {dtype_of<T>(), DType::Int64, dtype_of<T>(), Fold::Min, rows, columns};
  }
};

template <class Combine>
FoldLoops extreme_loops(Fold fold, DType dtype) {
  if (size_of(dtype) == 1 && dtype != DType::Int8) {
    return Folder<uint8_t, uint8_t, Combine>::loops(fold, dtype, dtype);
  }
  if (dtype == DType::Float64) return Folder<double, double, Combine>::loops(fold);
  if (is_floating(dtype)) return Folder<float, float, Combine>::loops(fold);
  if (dtype == DType::Int64) return Folder<int64_t, int64_t, Combine>::loops(fold);
  return Folder<int32_t, int32_t, Combine>::loops(fold);
}

FoldLoops vector_loops(Fold fold, DType dtype) {
  const bool is_double = dtype == DType::Float64;
  switch (fold) {
    case Fold::Sum:
    case Fold::WideSum:
      if (!is_floating(dtype)) return Folder<int64_t, int64_t, Add>::loops(Fold::Sum);
      if (is_double) return Folder<double, double, Add>::loops(Fold::Sum);
      if (fold == Fold::WideSum) return Folder<float, double, Add>::loops(Fold::Sum);
      return Folder<float, float, Add>::loops(Fold::Sum);
    case Fold::SumOfNumbers:
      if (is_double) return Folder<double, double, Add, Term::Number>::loops(Fold::Sum);
      return Folder<float, float, Add, Term::Number>::loops(Fold::Sum);
    case Fold::Deviations:
      return Folder<double, double, Add, Term::Deviation>::loops(Fold::Sum);
    case Fold::Squares:
    case Fold::WideSquares:
      if (is_double) return Folder<double, double, Add, Term::Square>::loops(Fold::Sum);
      if (fold == Fold::Squares) return Folder<float, float, Add, Term::Square>::loops(Fold::Sum);
      return Folder<float, double, Add, Term::Square>::loops(Fold::Sum);
    case Fold::Product:
      if (is_double) return Folder<double, double, Multiply>::loops(fold);
      return Folder<float, float, Multiply>::loops(fold);
    case Fold::Max:
      return extreme_loops<Largest>(fold, dtype);
    case Fold::Min:
      return extreme_loops<Smallest>(fold, dtype);
    case Fold::Find:
      break;
  }
  if (dtype == DType::Int64) return Finder<int64_t>::loops();
  if (!is_floating(dtype)) return Finder<int32_t>::loops();
  return is_double ? Finder<double>::loops() : Finder<float>::loops();
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

template <class T, class Combine, int kIdentity>
struct ScalarFolder {
  // Inlined into itself, this would grow to a third of the object file.
  [[gnu::noinline]] static T row(const T* in, int64_t length) {
    if (length <= 16) return std::accumulate(in + 1, in + length, in[0], Combine());
    const int64_t half = length / 2;
    return Combine()(row(in, half), row(in + half, length - half));
  }

  static void rows(const FoldTile& tile) {
    for (int64_t r = 0; r < tile.count; ++r) {
      static_cast<T*>(tile.out)[r] =
          row(static_cast<const T*>(tile.in) + r * tile.stride, tile.length);
    }
  }

  static void columns(const FoldTile& tile) {
    const T* in = static_cast<const T*>(tile.in);
    T* out = static_cast<T*>(tile.out);
    tile.length > 0 ? std::copy_n(in, tile.count, out) : std::fill_n(out, tile.count, T(kIdentity));
    for (int64_t r = 1; r < tile.length; ++r) {
      std::transform(out, out + tile.count, in + r * tile.stride, out, Combine());
    }
  }

  static FoldLoops loops(Fold merge, DType dtype) {
    return {dtype, dtype, dtype, merge, rows, columns};
  }
};

}  // namespace

FoldLoops fold_loops(Fold fold, DType dtype) {
  if (is_complex(dtype)) {
    if (fold == Fold::Product) {
      return ScalarFolder<Complex128, std::multiplies<>, 1>::loops(fold, DType::Complex128);
    }
    if (fold != Fold::Sum && fold != Fold::WideSum) fail_unsupported(dtype);
    return ScalarFolder<Complex128, std::plus<>, 0>::loops(fold, DType::Complex128);
  }
  // Unsigned, so that the product wraps around.
  if (fold == Fold::Product && !is_floating(dtype)) {
    return ScalarFolder<uint64_t, std::multiplies<>, 1>::loops(fold, DType::Int64);
  }
  return RUSHLIGHT_DISPATCH(vector_loops)(fold, dtype);
}

}  // namespace rushlight::kernels
#endif
