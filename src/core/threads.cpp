#include "core/threads.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <fstream>
#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "core/error.h"
#include "core/host_unlocked.h"
#include "core/interruption.h"
#include "core/start_thread.h"

namespace rushlight {
namespace {

// Long enough to bridge the Python between two operators, short enough that idling costs nothing.
constexpr auto kSpinTime = std::chrono::microseconds(1000);
constexpr int kPausesPerYield = 256;
// A slice of a range is at least some milliseconds of work, so cutting there costs nothing.
constexpr int64_t kGrainsPerSlice = 1024;
constexpr int64_t kStepsPerLook = 1 << 25;

// What the threads of one job know of its interruption.
struct Region {
  bool may_stop;
  std::atomic<bool> is_stopped{false};
};

HostLock host_lock;
void (*interrupt_poll)() = nullptr;
std::atomic<int> thread_count{0};
bool (*stop_request)() = nullptr;
// Null outside the pool's jobs.
constinit thread_local Region* region = nullptr;

void pause_core() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

template <class Condition>
void wait_for(const std::atomic<int>& word, const Condition& holds) {
  std::chrono::steady_clock::time_point deadline;
  for (int round = 0;; ++round) {
    for (int i = 0; i < kPausesPerYield; ++i) {
      if (holds(word.load(std::memory_order_acquire))) return;
      pause_core();
    }
    const auto now = std::chrono::steady_clock::now();
    if (round == 0) deadline = now + kSpinTime;
    if (now > deadline) break;
    // Where processes outnumber cores, the thread we wait for may need this one.
    std::this_thread::yield();
  }
  for (int seen = word.load(); !holds(seen); seen = word.load()) word.wait(seen);
}

int cgroup_limit() {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kMaxThreads;
  return static_cast<int>(std::clamp(quota / period, 1.0, double{kMaxThreads}));
}

int default_thread_count() {
  for (const char* name : {"RUSHLIGHT_NUM_THREADS", "OMP_NUM_THREADS"}) {
    const char* setting = std::getenv(name);
    const int64_t count = setting ? std::strtol(setting, nullptr, 10) : 0;
    if (count > 0) return static_cast<int>(std::min<int64_t>(count, kMaxThreads));
  }
  cpu_set_t cpus;
  const int allowed = sched_getaffinity(0, sizeof(cpus), &cpus) == 0
                          ? CPU_COUNT(&cpus)
                          : static_cast<int>(std::thread::hardware_concurrency());
  return std::clamp(allowed, 1, cgroup_limit());
}

// Share i of a job goes to thread i, so that a thread meets the same data from one operator to the
// next. The caller takes back the shares that nobody has started, and so never waits for a wake-up.
class Pool {
 public:
  // False if another thread has the pool.
  bool try_run(int shares, FunctionRef<void(int)> job) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    while (std::ssize(workers_) < shares - 1 && add_worker()) {
    }
    const int staffed = std::min(shares, static_cast<int>(workers_.size()) + 1);
    job_ = &job;
    for (int share = 1; share < staffed; ++share) {
      state_of(share).store(Offered);
      state_of(share).notify_all();
    }
    run_share(0);
    for (int share = staffed; share < shares; ++share) run_share(share);
    for (int share = 1; share < staffed; ++share) take_if_offered(state_of(share), share);
    for (int share = 1; share < staffed; ++share) {
      wait_for(state_of(share), [](int state) { return state == Idle; });
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    failed_.store(false, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    if (error) std::rethrow_exception(error);
    return true;
  }

 private:
  enum State : int { Idle, Offered, Running };
  struct alignas(128) Worker {
    std::atomic<int> state{Idle};
  };

  std::atomic<int>& state_of(int share) { return workers_[share - 1]->state; }

  // False if the system has no thread or no memory for one. The next job tries again.
  bool add_worker() try {
    workers_.reserve(workers_.size() + 1);
    auto worker = std::make_unique<Worker>();
    const int share = static_cast<int>(workers_.size()) + 1;
    if (!start_thread([this, state = &worker->state, share] { serve(*state, share); }))
      return false;
    workers_.push_back(std::move(worker));
    return true;
  } catch (const std::exception&) {
    return false;
  }

  [[noreturn]] void serve(std::atomic<int>& state, int share) {
    for (;;) {
      // A share that was taken back still ends the sleep: more work is likely to follow.
      wait_for(state, [](int seen) { return seen != Idle; });
      if (!take_if_offered(state, share)) wait_for(state, [](int seen) { return seen != Running; });
    }
  }

  bool take_if_offered(std::atomic<int>& state, int share) {
    int expected = Offered;
    if (!state.compare_exchange_strong(expected, Running)) return false;
    run_share(share);
    state.store(Idle);
    state.notify_all();
    return true;
  }

  void run_share(int share) {
    try {
      (*job_)(share);
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  std::atomic<bool> busy_{false};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
  const FunctionRef<void(int)>* job_ = nullptr;
  std::vector<std::unique_ptr<Worker>> workers_;
};

// Never destroyed, as workers may outlive main. A forked child has none of the parent's threads,
// so it abandons the parent's pool for a new one.
Pool& pool() {
  static Pool* current = [] {
    pthread_atfork(nullptr, nullptr, [] { current = new Pool; });
    return new Pool;
  }();
  return *current;
}

class InRegion {
 public:
  explicit InRegion(Region& entered) { region = &entered; }
  InRegion(const InRegion&) = delete;
  InRegion& operator=(const InRegion&) = delete;
  ~InRegion() { region = nullptr; }
};

void run_shares(int64_t most, FunctionRef<void(int64_t, int64_t)> job) {
  if (region) return job(0, 1);
  const int shares = static_cast<int>(std::min<int64_t>(most, num_threads()));
  Region shared{stop_request != nullptr && thread_shield == Shield::None};
  const auto run_share = [&](int64_t share, int64_t of) {
    const InRegion inside(shared);
    job(share, of);
  };
  const HostUnlocked unlocked;
  if (shares < 2 || !pool().try_run(shares, [&](int share) { run_share(share, shares); })) {
    run_share(0, 1);
  }
}

}  // namespace

int num_threads() {
  int count = thread_count.load(std::memory_order_relaxed);
  if (count == 0) thread_count = count = default_thread_count();
  return count;
}

void set_num_threads(int count) {
  check(count > 0 && count <= kMaxThreads, "set_num_threads: expected 1 to {} threads, got {}",
        kMaxThreads, count);
  thread_count = count;
}

void run_ranges(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  grain = std::max<int64_t>(grain, 1);
  const int64_t grains = count / grain;
  run_shares(grains, [&](int64_t share, int64_t shares) {
    const auto start = [&](int64_t i) { return count / shares * i + std::min(i, count % shares); };
    int64_t begin = start(share);
    const int64_t end = start(share + 1);
    if (grains >= 2 * kGrainsPerSlice && region->may_stop) {
      for (const int64_t slice = kGrainsPerSlice * grain; end - begin >= 2 * slice;
           begin += slice) {
        body(begin, begin + slice);
        stop_if_interrupted();
      }
    }
    body(begin, end);
  });
}

void parallel_tasks(int64_t count, FunctionRef<void(int64_t)> task) {
  if (count <= 0) return;
  std::atomic<int64_t> next{0};
  run_shares(count, [&](int64_t, int64_t) {
    for (int64_t i = next++; i < count; i = next++) {
      if (i > 0) stop_if_interrupted();
      task(i);
    }
  });
}

HostUnlocked::HostUnlocked() : token_(host_lock.release ? host_lock.release() : nullptr) {}

HostUnlocked::~HostUnlocked() {
  if (token_) host_lock.reacquire(token_);
}

void set_host_lock(HostLock lock) { host_lock = lock; }
void set_interrupt_poll(void (*poll)()) { interrupt_poll = poll; }

void poll_interrupt() {
  if (interrupt_poll && !region && thread_shield != Shield::Everything) interrupt_poll();
}

constinit thread_local Shield thread_shield = Shield::None;
constinit thread_local int64_t steps_until_look = kStepsPerLook;

void set_stop_request(bool (*wants_stop)()) { stop_request = wants_stop; }

void stop_if_interrupted() {
  steps_until_look = kStepsPerLook;
  if (!region || !region->may_stop) return;
  if (stop_request()) region->is_stopped = true;
  if (region->is_stopped.load(std::memory_order_relaxed)) throw Interrupted();
}

}  // namespace rushlight
