// A clock that is read in a few nanoseconds, and turned into real time afterwards.
#pragma once

#include <chrono>
#include <cstdint>

namespace rushlight::profiler {

template <class SystemClock>
int64_t nanoseconds_of() {
  return std::chrono::nanoseconds(SystemClock::now().time_since_epoch()).count();
}

class Clock {
 public:
  Clock();

  int64_t ticks() const {
#if defined(__x86_64__)
    if (counts_cycles_) return static_cast<int64_t>(__builtin_ia32_rdtsc());
#endif
    return nanoseconds_of<std::chrono::steady_clock>();
  }

  // Measures the length of a tick over all the time since the clock was made.
  void calibrate();
  // Since the clock was made.
  int64_t nanoseconds(int64_t ticks) const {
    return static_cast<int64_t>(static_cast<double>(ticks - first_.ticks) * tick_length_);
  }
  int64_t unix_origin() const { return unix_origin_; }

 private:
  struct Reading {
    int64_t ticks = 0;
    int64_t nanoseconds = 0;
  };
  Reading read_both() const;

  bool counts_cycles_;
  Reading first_ = read_both();
  int64_t unix_origin_ = nanoseconds_of<std::chrono::system_clock>();
  double tick_length_ = 1;
};

}  // namespace rushlight::profiler
