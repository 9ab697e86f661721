// The thread pool that all kernels share.
//
// How a range is divided depends on the number of threads, so no result may depend on it: a
// reduction cuts its work into blocks by shape alone, and hands the blocks to the pool.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace rushlight {

// About how many cheap elementwise steps repay waking another thread.
inline constexpr int64_t kParallelGrain = 16384;
inline constexpr int kMaxThreads = 1024;

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

// The grain for items that each cost about `steps` elementwise steps.
constexpr int64_t grain_for(int64_t steps) {
  return steps >= kParallelGrain ? 1 : kParallelGrain / (steps < 1 ? 1 : steps);
}

int num_threads();
void set_num_threads(int count);

void run_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body);

// Calls body(begin, end) on ranges of at least `grain` items. A thread gets one stretch, cut into
// several ranges where it is long, so that Ctrl-C is noticed. Calls from inside a body run on the
// calling thread. The first exception is rethrown in the caller. A body must not call operators or
// create tensors.
template <class Body>
void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count >= 2 * grain) {
    run_ranges(count, grain, body);
  } else if (count > 0) {
    body(int64_t{0}, count);
  }
}

// Calls task(i) for each i below `count`, handing them out one by one: for uneven work.
void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> task);

// Lets a host give up its interpreter lock while the pool works. `release` returns a token for
// `reacquire`.
struct HostLock {
  void* (*release)() = nullptr;
  void (*reacquire)(void*) = nullptr;
};
void set_host_lock(HostLock lock);

// Long loops call poll_interrupt, which throws if the host was asked to stop.
void set_interrupt_poll(void (*poll)());
void poll_interrupt();

}  // namespace rushlight
