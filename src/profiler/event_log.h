// One thread's events, in flat blocks of 32 bytes an event.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "profiler/biased_lock.h"
#include "profiler/clock.h"
#include "profiler/counters.h"
#include "profiler/trace.h"

namespace rushlight::profiler {

struct LogSettings {
  bool shapes = false;
  // The most events that one thread keeps: its first ones, or in a ring its last ones.
  int64_t capacity = 10'000'000;
  bool ring = false;
  std::vector<std::string> metrics = {};
  bool metrics_per_event = false;
};

// A trace in the making.
struct Reading {
  Trace trace;
  Clock clock;
  std::unordered_map<std::string, int32_t> name_numbers;
};

class EventLog {
 public:
  static constexpr uint64_t kDropped = UINT64_MAX;

  // For the calling thread.
  EventLog(const LogSettings& settings, const Clock& clock);
  ~EventLog();

  // Only its own thread adds events. Returns the event's position, or kDropped.
  uint64_t begin(const Call& call, int32_t frame);
  void end(uint64_t position, const Call* call, const Result* result);
  void add_memory(const void* address, int64_t bytes);

  // Any thread may read. Events that are still open are cut off at that moment. Closing frees
  // the blocks on the way, and later events are ignored.
  void read(Reading& reading, bool closes);

  int32_t thread() const { return thread_; }
  // All the events that it was given.
  int64_t offered() const { return static_cast<int64_t>(next_) + refused_; }

 private:
  struct Record;
  struct Block;

  void add_block();
  // Null if there is no room.
  Record* add_record();
  Block* block_at(uint64_t position) const;

  const LogSettings settings_;
  const Clock clock_;
  const Counters counters_;
  const int64_t counts_per_event_;
  const int32_t thread_;
  const int block_shift_;
  BiasedLock lock_;
  bool closed_ = false;
  uint64_t next_ = 0;
  int64_t refused_ = 0;
  Block* newest_ = nullptr;
  std::deque<std::unique_ptr<Block>> blocks_;
};

}  // namespace rushlight::profiler
