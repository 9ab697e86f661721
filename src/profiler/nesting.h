// Adds one thread's events to a trace, in the order in which they began, and finds their parents.
#pragma once

#include <cstdint>
#include <vector>

#include "profiler/trace.h"

namespace rushlight::profiler {

class Nesting {
 public:
  explicit Nesting(Trace& trace) : trace_(trace) {}

  void add(Event event) {
    const Level outer = level_at(event.start);
    const int64_t end = event.start + event.duration;
    const auto position = static_cast<int32_t>(trace_.events.size());
    event.is_async = event.end_thread != event.thread || end > outer.end;
    if (!event.is_async) {
      event.parent = outer.parent;
      event.module = outer.module;
      if (trace_.site_of(event).scope == Scope::Module) {
        open_.push_back({end, outer.parent, position});
      } else {
        open_.push_back({end, position, outer.module});
        event.self_time = event.duration;
        if (outer.parent >= 0) trace_.events[outer.parent].self_time -= event.duration;
      }
    }
    trace_.events.push_back(event);
  }

  void add(Allocation allocation) {
    allocation.owner = level_at(allocation.time).parent;
    trace_.allocations.push_back(allocation);
  }

 private:
  struct Level {
    int64_t end = INT64_MAX;
    int32_t parent = -1;
    int32_t module = -1;
  };

  Level level_at(int64_t time) {
    while (open_.back().end <= time) open_.pop_back();
    return open_.back();
  }

  Trace& trace_;
  std::vector<Level> open_{Level()};
};

}  // namespace rushlight::profiler
