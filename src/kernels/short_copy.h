// Copies runs of bytes that are too short to repay a call to memcpy.
#pragma once

#include <cstdint>
#include <cstring>

namespace rushlight::kernels {

// Calls loop(copy), where copy(to, from) moves `bytes` bytes, at least 2. A short run is two
// overlapping moves of a fixed size, which is chosen here, once for the whole loop.
template <int64_t kMove = 2, class Loop>
void with_run_copier(int64_t bytes, const Loop& loop) {
  if constexpr (kMove > 32) {
    loop([bytes](char* to, const char* from) { std::memcpy(to, from, bytes); });
  } else if (bytes > 2 * kMove) {
    with_run_copier<2 * kMove>(bytes, loop);
  } else {
    loop([last = bytes - kMove](char* to, const char* from) {
      std::memcpy(to, from, kMove);
      std::memcpy(to + last, from + last, kMove);
    });
  }
}

}  // namespace rushlight::kernels
