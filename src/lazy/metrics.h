// The lazy device's counters and timed metrics, by name. Any thread may use them.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rushlight::lazy {

void count(std::string_view counter, int64_t amount = 1);
// A metric whose name ends in "Time" is in nanoseconds, and one that ends in "Data" in bytes.
void add_sample(std::string_view metric, double value);

// Adds its own lifetime as a sample.
class Timed {
 public:
  explicit Timed(const char* metric) : metric_(metric) {}
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;
  ~Timed();

 private:
  const char* metric_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

struct Metric {
  int64_t total_samples = 0;
  double sum = 0;
  // The latest ones, oldest first, each with its time in seconds since the epoch.
  std::vector<std::pair<double, double>> samples;
};

std::map<std::string, int64_t, std::less<>> counters();
std::map<std::string, Metric, std::less<>> metrics();
void clear_counters();
void clear_metrics();

}  // namespace rushlight::lazy
