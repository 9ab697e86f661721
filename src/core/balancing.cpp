#include "core/balancing.h"

#include <atomic>
#include <vector>

#include "core/threads.h"

namespace rushlight {

void run_lanes(int64_t lanes, int64_t count, FunctionRef<void(int64_t, int64_t)> task) {
  struct alignas(128) Lane {
    std::atomic<int64_t> taken{0};
    std::atomic<int64_t> taken_by_others{0};
  };
  std::vector<Lane> all(lanes);
  const auto take = [&](int64_t lane) { return all[lane].taken++ < count; };
  run_ranges(lanes, 1, [&](int64_t begin, int64_t end) {
    for (int64_t lane = begin; lane < end; ++lane) {
      for (int64_t i = 0; take(lane); ++i) task(lane, i);
    }
    for (int64_t lane = end % lanes; lane != begin; lane = (lane + 1) % lanes) {
      while (take(lane)) task(lane, count - ++all[lane].taken_by_others);
    }
  });
}

}  // namespace rushlight
