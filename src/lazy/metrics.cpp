#include "lazy/metrics.h"

#include <mutex>

#include "core/fork_gate.h"

namespace rushlight::lazy {
namespace {

constexpr int64_t kKeptSamples = 1024;

struct Tables {
  std::mutex mutex;
  std::map<std::string, int64_t, std::less<>> counters;
  std::map<std::string, Metric, std::less<>> metrics;
};

// Never destroyed, since the background thread may outlive main.
Tables& tables() {
  static auto& all = *new Tables;
  return all;
}

template <class Map>
auto& entry_of(Map& map, std::string_view name) {
  const auto found = map.find(name);
  return found != map.end() ? found->second : map[std::string(name)];
}

}  // namespace

void count(std::string_view counter, int64_t amount) {
  const BriefLock lock(tables().mutex);
  entry_of(tables().counters, counter) += amount;
}

void add_sample(std::string_view metric, double value) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const BriefLock lock(tables().mutex);
  Metric& entry = entry_of(tables().metrics, metric);
  ++entry.total_samples;
  entry.sum += value;
  if (std::ssize(entry.samples) == 2 * kKeptSamples) {
    entry.samples.erase(entry.samples.begin(), entry.samples.begin() + kKeptSamples);
  }
  entry.samples.emplace_back(now.count(), value);
}

Timed::~Timed() {
  const std::chrono::duration<double, std::nano> taken = std::chrono::steady_clock::now() - start_;
  add_sample(metric_, taken.count());
}

std::map<std::string, int64_t, std::less<>> counters() {
  const BriefLock lock(tables().mutex);
  return tables().counters;
}

std::map<std::string, Metric, std::less<>> metrics() {
  const BriefLock lock(tables().mutex);
  return tables().metrics;
}

void clear_counters() {
  const BriefLock lock(tables().mutex);
  tables().counters.clear();
}

void clear_metrics() {
  const BriefLock lock(tables().mutex);
  tables().metrics.clear();
}

}  // namespace rushlight::lazy
