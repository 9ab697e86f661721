// Turns a function of float32 vectors into a loop over arrays.
//
// Include it after <hwy/highway.h>, in a file that foreach_target.h compiles once per target.
#if defined(RUSHLIGHT_MAP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_MAP_INL_H
#undef RUSHLIGHT_MAP_INL_H
#else
#define RUSHLIGHT_MAP_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/target.h"
#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE::simd {

HWY_INLINE void store(bool* out, Mask mask) {
  const hn::RebindToUnsigned<FloatTag> words;
  const hn::Rebind<uint8_t, FloatTag> bytes;
  const auto ones = hn::ShiftRight<31>(hn::BitCast(words, hn::VecFromMask(FloatTag(), mask)));
  hn::StoreU(hn::U8FromU32(ones), bytes, reinterpret_cast<uint8_t*>(out));
}

HWY_INLINE void store_partial(bool* out, Mask mask, int64_t count) {
  bool lanes[kLanes];
  store(lanes, mask);
  std::memcpy(out, lanes, static_cast<size_t>(count));
}

template <class Result, class... Inputs>
constexpr auto inputs_of(Result (* /*function*/)(Inputs...)) {
  return std::index_sequence_for<Inputs...>();
}

template <auto kFunction, class Out, size_t... kInput>
HWY_INLINE void map(Out* out, const float* const* in, int64_t n,
                    std::index_sequence<kInput...> /*inputs*/) {
  // Copied, or each store could have changed them.
  const float* const from[] = {in[kInput]...};
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) store(out + i, kFunction(load(from[kInput] + i)...));
  if (kLanes > 1 && i < n) {
    store_partial(out + i, kFunction(load_partial(from[kInput] + i, n - i, 1.0F)...), n - i);
  }
}

// out[i] = kFunction(in[0][i], in[1][i], ...). The function returns Floats, or a Mask for bools.
template <auto kFunction, class Out>
HWY_INLINE void map(Out* out, const float* const* in, int64_t n) {
  map<kFunction>(out, in, n, inputs_of(kFunction));
}

}  // namespace rushlight::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

// The last of a file's compilations also defines the functions that choose among the targets.
#undef RUSHLIGHT_ONCE
#if HWY_ONCE
#define RUSHLIGHT_ONCE(...) __VA_ARGS__
#else
#define RUSHLIGHT_ONCE(...)
#endif

#undef RUSHLIGHT_DEFINE_LOOP
#define RUSHLIGHT_DEFINE_LOOP(Out, Result, name, ...)                                             \
  namespace HWY_NAMESPACE::simd::lanes {                                                          \
  static HWY_INLINE Result name(__VA_ARGS__);                                                     \
  static void name##_loop(Out* out, const float* const* in, int64_t n) { map<name>(out, in, n); } \
  }                                                                                               \
  RUSHLIGHT_ONCE(void name(Out* out, const float* const* in, int64_t n) {                         \
    RUSHLIGHT_DISPATCH(simd::lanes::name##_loop)(out, in, n);                                     \
  })                                                                                              \
  HWY_NAMESPACE::simd::Result HWY_NAMESPACE::simd::lanes::name(__VA_ARGS__)

// In namespace rushlight::kernels, defines the loop `name` of pointwise.h by its vector function:
//   RUSHLIGHT_LOOP(mul, Floats a, Floats b) { return a * b; }
// Other loops' bodies can call that function as lanes::name.
#define RUSHLIGHT_LOOP(name, ...) RUSHLIGHT_DEFINE_LOOP(float, Floats, name, __VA_ARGS__)
#define RUSHLIGHT_PREDICATE(name, ...) RUSHLIGHT_DEFINE_LOOP(bool, Mask, name, __VA_ARGS__)

#endif
