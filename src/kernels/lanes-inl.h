// Vector steps that work on any element type: partial loads and stores, and folds across lanes.
//
// Include it after <hwy/highway.h>, in a file that foreach_target.h compiles once per target.
#if defined(RUSHLIGHT_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_LANES_INL_H
#undef RUSHLIGHT_LANES_INL_H
#else
#define RUSHLIGHT_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE::simd {

namespace hn = hwy::HWY_NAMESPACE;

template <class T>
using Tag = hn::ScalableTag<T>;
template <class T>
using Vector = hn::Vec<Tag<T>>;
template <class T>
inline constexpr int64_t kLanesOf = static_cast<int64_t>(hn::MaxLanes(Tag<T>()));

// Whether the processor leaves masked lanes' memory alone.
template <class T>
inline constexpr bool kHasMaskedAccess = HWY_ARCH_X86 &&
                                         (HWY_TARGET <= HWY_AVX3 ||
                                          (HWY_TARGET == HWY_AVX2 && sizeof(T) >= 4));

// Reads only in[0, count), for a count up to the number of lanes. The other lanes are zero.
template <class D>
HWY_INLINE hn::Vec<D> load_first(D d, const hn::TFromD<D>* in, int64_t count) {
  if constexpr (kHasMaskedAccess<hn::TFromD<D>>) {
    return hn::MaskedLoad(hn::FirstN(d, count), d, in);
  } else {
    hn::TFromD<D> lanes[hn::MaxLanes(D())] = {};
    std::memcpy(lanes, in, count * sizeof(*in));
    return hn::LoadU(d, lanes);
  }
}

template <class D>
HWY_INLINE void store_first(D d, hn::TFromD<D>* out, hn::Vec<D> x, int64_t count) {
  if constexpr (kHasMaskedAccess<hn::TFromD<D>>) {
    hn::BlendedStore(x, hn::FirstN(d, count), d, out);
  } else {
    hn::TFromD<D> lanes[hn::MaxLanes(D())];
    hn::StoreU(x, d, lanes);
    std::memcpy(out, lanes, count * sizeof(*out));
  }
}

// Ways to combine two vectors, each with the value that changes nothing.
struct Add {
  template <class T>
  static constexpr T kIdentity = 0;
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Add(a, b);
  }
};

struct Multiply {
  template <class T>
  static constexpr T kIdentity = 1;
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    return hn::Mul(a, b);
  }
};

// NaN if either is.
template <bool kLargest>
struct Extreme {
  template <class T, class Limits = std::numeric_limits<T>>
  static constexpr T kIdentity = Limits::has_infinity
                                     ? (kLargest ? -Limits::infinity() : Limits::infinity())
                                     : (kLargest ? Limits::lowest() : Limits::max());
  template <class V>
  static HWY_INLINE V combine(V a, V b) {
    // x86 gives the second operand if either is NaN.
    const V extreme = kLargest ? hn::Max(b, a) : hn::Min(b, a);
    if constexpr (std::is_integral_v<hn::TFromV<V>>) {
      return extreme;
    } else if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) {
      return hn::IfThenElse(hn::Eq(b, b), extreme, b);
    } else {
      return hn::IfThenElse(hn::Eq(b, b), hn::IfThenElse(hn::Eq(a, a), extreme, a), b);
    }
  }
};
using Largest = Extreme<true>;
using Smallest = Extreme<false>;

template <class Combine, class D>
HWY_INLINE hn::TFromD<D> across_lanes(D /*d*/, hn::Vec<D> x) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    return across_lanes<Combine>(half,
                                 Combine::combine(hn::LowerHalf(half, x), hn::UpperHalf(half, x)));
  }
#endif
  return hn::GetLane(x);
}

}  // namespace rushlight::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
