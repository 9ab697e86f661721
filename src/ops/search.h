// Binary search without branches, for the operators that put values into buckets.
#pragma once

#include <cstdint>

namespace rushlight {

// For each of kCount values, how many of the sorted bounds lie below it, or with kRight, not above
// it. NaN lies above every bound, and a bound that is NaN above every number. The searches advance
// together, which hides the wait for each load.
template <bool kRight, int kCount, class T>
void find_buckets(int64_t* out, const T* values, const T* bounds, int64_t length) {
  const auto passes = [](T value, T bound) { return kRight ? bound <= value : bound < value; };
  int64_t first[kCount] = {};
  for (int64_t left = length; left > 0;) {
    const int64_t half = left > 1 ? left / 2 : 1;
#pragma GCC unroll 8
    for (int k = 0; k < kCount; ++k) {
      first[k] += half * passes(values[k], bounds[first[k] + half - 1]);
    }
    left -= half;
  }
#pragma GCC unroll 8
  for (int k = 0; k < kCount; ++k) out[k] = values[k] == values[k] ? first[k] : length;
}

}  // namespace rushlight
