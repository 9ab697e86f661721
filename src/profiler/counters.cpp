#include "profiler/counters.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "core/error.h"

namespace rushlight::profiler {
namespace {

struct Metric {
  std::string_view name;
  uint32_t type;
  uint64_t config;
};

// Named as `perf` names them.
constexpr std::array<Metric, 8> kMetrics{{
    {"cycles", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES},
    {"instructions", PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS},
    {"cache-references", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_REFERENCES},
    {"cache-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_CACHE_MISSES},
    {"branches", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_INSTRUCTIONS},
    {"branch-misses", PERF_TYPE_HARDWARE, PERF_COUNT_HW_BRANCH_MISSES},
    {"task-clock", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_TASK_CLOCK},
    {"page-faults", PERF_TYPE_SOFTWARE, PERF_COUNT_SW_PAGE_FAULTS},
}};

// Negative on failure.
int open_counter(std::string_view name) {
  for (const Metric& metric : kMetrics) {
    if (metric.name != name) continue;
    perf_event_attr request{};
    request.size = sizeof(request);
    request.type = metric.type;
    request.config = metric.config;
    request.exclude_kernel = 1;
    request.exclude_hv = 1;
    return static_cast<int>(
        syscall(SYS_perf_event_open, &request, 0, -1, -1, PERF_FLAG_FD_CLOEXEC));
  }
  return -1;
}

}  // namespace

std::vector<std::string> available_metrics(const std::vector<std::string>& names) {
  std::vector<std::string> available;
  for (const std::string& name : names) {
    if (const int descriptor = open_counter(name); descriptor >= 0) {
      close(descriptor);
      available.push_back(name);
    } else {
      warn(format_text("this system has no performance counter '{}', so it is left out", name));
    }
  }
  return available;
}

Counters::Counters(const std::vector<std::string>& metrics) {
  for (const std::string& name : metrics) descriptors_.push_back(open_counter(name));
}

Counters::~Counters() {
  for (const int descriptor : descriptors_) {
    if (descriptor >= 0) close(descriptor);
  }
}

int64_t Counters::read(int64_t metric) const {
  int64_t count = 0;
  return ::read(descriptors_[metric], &count, sizeof(count)) == sizeof(count) ? count : 0;
}

}  // namespace rushlight::profiler
