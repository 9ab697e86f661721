#include "profiler/clock.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

namespace rushlight::profiler {
namespace {

// The kernel tells time by the cycle counter only if that is steady and agrees across cores.
bool kernel_trusts_cycles() {
  static const bool kTrusted = [] {
    std::string source;
    std::ifstream("/sys/devices/system/clocksource/clocksource0/current_clocksource") >> source;
    return source == "tsc";
  }();
  return kTrusted;
}

}  // namespace

Clock::Clock() : counts_cycles_(kernel_trusts_cycles()) {}

// The tightest of a few tries, in case the thread is interrupted between the two clocks.
Clock::Reading Clock::read_both() const {
  Reading best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int attempt = 0; attempt < 4; ++attempt) {
    const int64_t before = ticks();
    const int64_t now = nanoseconds_of<std::chrono::steady_clock>();
    const int64_t spread = ticks() - before;
    if (spread >= least) continue;
    least = spread;
    best = {before + spread / 2, now};
  }
  return best;
}

void Clock::calibrate() {
  const Reading last = read_both();
  tick_length_ = static_cast<double>(last.nanoseconds - first_.nanoseconds) /
                 static_cast<double>(std::max<int64_t>(1, last.ticks - first_.ticks));
}

}  // namespace rushlight::profiler
