// Loops over an array a vector at a time, with one body for whole vectors and for the tail.
//
// Include it after <hwy/highway.h>, in a file that foreach_target.h compiles once per target.
#if defined(RUSHLIGHT_PARTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUSHLIGHT_PARTS_INL_H
#undef RUSHLIGHT_PARTS_INL_H
#else
#define RUSHLIGHT_PARTS_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "kernels/vector_math-inl.h"

// Goes after the parameters of a lambda that handles vectors.
#undef RUSHLIGHT_INLINE_LAMBDA
#define RUSHLIGHT_INLINE_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE::simd {

// At most one vector of an array.
struct Part {
  int64_t start;
  int64_t count;

  HWY_INLINE Floats read(const float* array) const {
    return count == kLanes ? load(array + start) : load_partial(array + start, count);
  }
  // Clears the lanes past the end, which a sum must not see.
  HWY_INLINE Floats trim(Floats x) const {
    return count == kLanes ? x : hn::IfThenElseZero(first_lanes(count), x);
  }
  HWY_INLINE void write(float* array, Floats x) const {
    count == kLanes ? store(array + start, x) : store_partial(array + start, x, count);
  }
  // Masked stores are slow on some processors. This one may clobber up to array[room - 1] instead.
  HWY_INLINE void spill(float* array, Floats x, int64_t room) const {
    start + kLanes <= room ? store(array + start, x) : write(array, x);
  }
};

template <class Body>
HWY_INLINE void for_each_part(int64_t begin, int64_t end, const Body& body) {
  int64_t i = begin;
  for (; i + kLanes <= end; i += kLanes) body(Part{i, kLanes});
  if (kLanes > 1 && i < end) body(Part{i, (end - i) % kLanes});
}

// For a body that may do an element twice: the tail steps back to become a whole vector.
template <class Body>
HWY_INLINE void for_each_overlapping_part(int64_t begin, int64_t end, const Body& body) {
  if (end - begin < kLanes) return for_each_part(begin, end, body);
  for (int64_t i = begin; i + kLanes < end; i += kLanes) body(Part{i, kLanes});
  body(Part{end - kLanes, kLanes});
}

// Separate loads beat AVX2's gather instruction on most processors that have no more than AVX2.
template <class Tag, class Index>
HWY_INLINE hn::Vec<Tag> gather(Tag tag, const hn::TFromD<Tag>* array, const Index* indices) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (sizeof(Index) == sizeof(float)) {
    const auto at = [&](int lane) RUSHLIGHT_INLINE_LAMBDA { return array[indices[lane]]; };
    return {_mm256_setr_ps(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7))};
  }
#endif
  return hn::GatherIndex(tag, array, hn::LoadU(hn::RebindToSigned<Tag>(), indices));
}

HWY_INLINE float lane_total(Floats x) { return hn::GetLane(hn::SumOfLanes(FloatTag(), x)); }

// How many elements a sum takes in float32 before it moves on to float64.
inline constexpr int64_t kSumBlock = 128 * kLanes;

struct TwoTotals {
  double first = 0;
  double second = 0;
};

// Calls step(part, first, second), which adds to the two vectors, for each part of [0, n).
template <class Step>
HWY_INLINE TwoTotals two_totals(int64_t n, const Step& step) {
  TwoTotals totals;
  for (int64_t begin = 0; begin < n; begin += kSumBlock) {
    const int64_t end = std::min(n, begin + kSumBlock);
    Floats first = zeros(), second = zeros(), other_first = zeros(), other_second = zeros();
    int64_t i = begin;
    for (; i + 2 * kLanes <= end; i += 2 * kLanes) {
      step(Part{i, kLanes}, first, second);
      step(Part{i + kLanes, kLanes}, other_first, other_second);
    }
    for_each_part(i, end, [&](Part part) RUSHLIGHT_INLINE_LAMBDA { step(part, first, second); });
    totals.first += lane_total(first + other_first);
    totals.second += lane_total(second + other_second);
  }
  return totals;
}

}  // namespace rushlight::kernels::HWY_NAMESPACE::simd
HWY_AFTER_NAMESPACE();

#endif
