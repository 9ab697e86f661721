// The system's performance counters, for one thread.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rushlight::profiler {

// Those of the names that this system can count. It warns of the others.
std::vector<std::string> available_metrics(const std::vector<std::string>& names);

// Counts the thread that makes it, from then on. Any thread may read it.
class Counters {
 public:
  explicit Counters(const std::vector<std::string>& metrics);
  Counters(const Counters&) = delete;
  Counters& operator=(const Counters&) = delete;
  ~Counters();

  int64_t size() const { return std::ssize(descriptors_); }
  // Zero for a counter that could not be opened.
  int64_t read(int64_t metric) const;

 private:
  std::vector<int> descriptors_;
};

}  // namespace rushlight::profiler
