// Copies runs of bytes, including those that memcpy is slow at.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

namespace rushlight::kernels {

// The instruction behind a long memcpy is ten times slower on AMD's processors when the target
// lies just past the source within a page. Short pieces do not use it.
inline void copy_long_run(char* to, const char* from, int64_t bytes) {
  const uintptr_t lead =
      (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from)) % 4096;
  const int64_t piece = lead > 0 && lead < 64 ? 1024 : bytes;
  for (int64_t done = 0; done < bytes; done += piece) {
    std::memcpy(to + done, from + done, std::min(piece, bytes - done));
  }
}

// Calls loop(copy), where copy(to, from) moves `bytes` bytes, at least 2. A short run is two
// overlapping moves of a fixed size, which is chosen here, once for the whole loop.
template <int64_t kMove = 2, class Loop>
void with_run_copier(int64_t bytes, const Loop& loop) {
  if constexpr (kMove > 32) {
    loop([bytes](char* to, const char* from) { copy_long_run(to, from, bytes); });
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
