#include "core/working_threads.h"

#include <pthread.h>

#include <atomic>
#include <cstdint>

namespace rushlight {
namespace {

// Only the holder of the host's lock changes it.
constinit std::atomic<int> working{0};
constinit std::atomic<int> retired{0};
constinit thread_local int16_t own = 0;

[[maybe_unused]] const int registration = pthread_atfork(nullptr, nullptr, [] { working = own; });

}  // namespace

void count_as_working(int change) {
  working.store(working.load(std::memory_order_relaxed) + change, std::memory_order_relaxed);
  own = static_cast<int16_t>(own + change);
}

void retire_thread() { retired += own; }

bool are_others_working() { return working - retired > own; }

}  // namespace rushlight
