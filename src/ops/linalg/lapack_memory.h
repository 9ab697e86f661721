// OpenBLAS ends the process when it is refused memory, so its callers ask first.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>

#include <cstddef>

namespace rushlight::lapack {

// What the library takes to load, or a further thread to call it: a buffer, a stack and a heap.
inline constexpr size_t kRoomPerThread = size_t{160} << 20;

// False if a limit on the address space leaves too little.
inline bool has_room_for(int threads) {
  rlimit limit{};
  if (getrlimit(RLIMIT_AS, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return true;
  const size_t size = threads * kRoomPerThread;
  void* probe = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return probe != MAP_FAILED && munmap(probe, size) == 0;
}

}  // namespace rushlight::lapack
