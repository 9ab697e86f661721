#include "core/fork_gate.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <thread>

#include "core/allocator.h"

namespace rushlight {
namespace {

constexpr auto kNap = std::chrono::microseconds(50);

alignas(128) constinit std::atomic<int> threads_inside{0};
constinit std::atomic<int> forks_waiting{0};
alignas(128) constinit std::atomic<int> forks_behind{0};
constinit thread_local uint8_t depth = 0;

int own_share() { return depth > 0 ? 1 : 0; }

void close_gate() {
  ++forks_waiting;
  while (threads_inside > own_share()) std::this_thread::sleep_for(kNap);
}

void start_child() {
  forks_waiting = 0;
  threads_inside = own_share();
  ++forks_behind;
}

// Handlers prepare in the reverse of the order in which they were registered. The allocator's lock
// is taken inside the gate, so its handler is registered first. The lazy device's locks are taken
// outside it, and theirs come later.
[[maybe_unused]] const int registration = [] {
  memory_stats();
  return pthread_atfork(
      close_gate, [] { --forks_waiting; }, start_child);
}();

}  // namespace

NoFork::NoFork() {
  if (depth++ > 0) return;
  for (++threads_inside; forks_waiting > 0; ++threads_inside) {
    --threads_inside;
    while (forks_waiting > 0) std::this_thread::sleep_for(kNap);
  }
}

NoFork::~NoFork() {
  if (--depth == 0) threads_inside.fetch_sub(1, std::memory_order_release);
}

int fork_count() { return forks_behind.load(std::memory_order_relaxed); }

}  // namespace rushlight
