// The profiler: an observer that keeps what it sees.
//
//   profiler::Recording recording({.log = {.shapes = true}});
//   { const profiler::Range step("step"); train(); }
//   const profiler::Trace trace = recording.stop();
//   for (const profiler::Totals& row : summarize(trace)) ...
#pragma once

#include <memory>
#include <vector>

#include "profiler/event_log.h"

namespace rushlight::profiler {

// The call stacks of a host language.
class StackSource {
 public:
  virtual ~StackSource() = default;
  // The calling thread's innermost frame, as a position in `frames`, or -1.
  virtual int32_t capture() = 0;
  virtual std::vector<Frame> frames() const = 0;
};

struct Settings {
  LogSettings log = {};
  Coverage coverage = {};
  std::shared_ptr<StackSource> stacks = nullptr;
};

// Records from its construction until it is stopped or destroyed.
class Recording {
 public:
  explicit Recording(Settings settings = {});
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  void set_paused(bool paused);
  // What it holds so far, while it goes on recording.
  Trace snapshot();
  Trace stop();
  // In the child of a fork it records nothing, and its trace is empty.
  bool is_inherited() const;

 private:
  class Recorder;
  Recorder& running() const;

  std::shared_ptr<Recorder> recorder_;
  int process_;
};

// An observer that sends ranges to the NVTX library, for Nsight. Null if there is no such library.
std::shared_ptr<Observer> nvtx_observer(bool shapes);

}  // namespace rushlight::profiler
