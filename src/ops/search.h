// Binary search without branches, for the operators that put values into buckets.
#pragma once

#include <cstdint>

namespace rushlight {

// How many of the sorted bounds lie below the value, or with kRight, not above it. NaN lies above
// every bound, and a bound that is NaN above every number.
template <bool kRight, class T>
int64_t bucket_of(const T* bounds, int64_t count, T value) {
  if (count == 0 || value != value) return count;
  const auto passes = [value](T bound) { return kRight ? bound <= value : bound < value; };
  int64_t first = 0;
  while (count > 1) {
    const int64_t half = count / 2;
    first += half & -int64_t{passes(bounds[first + half - 1])};
    count -= half;
  }
  return first + passes(bounds[first]);
}

}  // namespace rushlight
