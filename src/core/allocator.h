// The caching allocator behind tensors, graph nodes and kernels' scratch space.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/error.h"

namespace rushlight {

inline constexpr size_t kAlignment = 64;

// Memory aligned to kAlignment. Raises OutOfMemory rather than returning null.
void* allocate_bytes(size_t size);
// `size` is the one that was asked for. Any thread may free.
void free_bytes(void* memory, size_t size) noexcept;

// Blocks above 1 KiB; smaller ones are cached per thread and not counted.
struct MemoryStats {
  size_t in_use = 0;
  size_t peak_in_use = 0;
  size_t cached = 0;
};
MemoryStats memory_stats();
void release_cached_memory();

// Uninitialised scratch space for `count` values of a trivial type.
template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count)
      : bytes_(checked_mul(count, sizeof(T))), data_(static_cast<T*>(allocate_bytes(bytes_))) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() { free_bytes(data_, bytes_); }

  T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  size_t bytes_;
  T* data_;
};

}  // namespace rushlight
