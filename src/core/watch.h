// The hooks by which observers see every thread. While nobody watches, each costs one load.
#pragma once

#include <atomic>
#include <cstdint>

#include "core/layers.h"

namespace rushlight {

// Layers that the calls of all threads pass through.
inline constinit std::atomic<LayerSet> process_layers{0};

inline bool is_watched() {
  return process_layers.load(std::memory_order_acquire) & bit(Layer::Observers);
}

// Told of each block that a storage takes, and with negative bytes of each that it gives back.
using MemoryWatcher = void (*)(const void* address, int64_t bytes) noexcept;
inline constinit std::atomic<MemoryWatcher> memory_watcher{nullptr};

inline void report_memory(const void* address, int64_t bytes) {
  if (const MemoryWatcher watcher = memory_watcher.load(std::memory_order_relaxed)) [[unlikely]] {
    watcher(address, bytes);
  }
}

// Counts from 1, in the order in which threads first ask.
inline int32_t thread_number() {
  static constinit std::atomic<int32_t> threads{0};
  static constinit thread_local int32_t number = 0;
  if (number == 0) number = ++threads;
  return number;
}

}  // namespace rushlight
