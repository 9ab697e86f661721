#include "profiler/recorder.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <utility>

#include "core/watch.h"

namespace rushlight::profiler {
namespace {

// A ring keeps the logs of this many threads that have ended, so that its memory stays bounded.
constexpr int64_t kEndedThreadsKept = 64;

class NvtxObserver final : public Observer {
 public:
  NvtxObserver(void* library, bool shapes)
      : push_(reinterpret_cast<int (*)(const char*)>(dlsym(library, "nvtxRangePushA"))),
        pop_(reinterpret_cast<int (*)()>(dlsym(library, "nvtxRangePop"))),
        shapes_(shapes) {
    check(push_ && pop_, "the NVTX library lacks nvtxRangePushA or nvtxRangePop");
  }

  uint64_t begin(void* /*state*/, const Call& call) override {
    std::string text = display_name(call);
    if (call.sequence >= 0) text += format_text(", seq = {}", call.sequence);
    if (shapes_) {
      Words words;
      pack(call.args, words);
      text += ", sizes = " + shapes_text(unpack(words));
    }
    return push_(text.c_str());
  }

  void end(void* /*state*/, uint64_t /*token*/, const Call* /*call*/,
           const Result* /*result*/) override {
    pop_();
  }

 private:
  int (*push_)(const char*);
  int (*pop_)();
  bool shapes_;
};

}  // namespace

class Recording::Recorder final : public Observer {
 public:
  explicit Recorder(Settings settings) : settings_(std::move(settings)) {}

  std::shared_ptr<void> attach() override {
    const std::lock_guard lock(mutex_);
    if (settings_.log.ring) forget_ended_threads();
    std::shared_ptr<EventLog>& log = logs_[thread_number()];
    if (!log) log = std::make_shared<EventLog>(settings_.log, clock_);
    return log;
  }

  uint64_t begin(void* log, const Call& call) override {
    if (paused.load(std::memory_order_relaxed)) return EventLog::kDropped;
    const int32_t frame = settings_.stacks ? settings_.stacks->capture() : -1;
    return static_cast<EventLog*>(log)->begin(call, frame);
  }

  void end(void* log, uint64_t position, const Call* call, const Result* result) override {
    if (position != EventLog::kDropped) static_cast<EventLog*>(log)->end(position, call, result);
  }

  void memory(void* log, const void* address, int64_t bytes) override {
    if (!paused) static_cast<EventLog*>(log)->add_memory(address, bytes);
  }

  Trace read(bool closes) {
    const std::lock_guard lock(mutex_);
    Reading reading{{}, clock_, {}};
    reading.clock.calibrate();
    Trace& trace = reading.trace;
    trace.origin = clock_.unix_origin();
    trace.duration = reading.clock.nanoseconds(clock_.ticks());
    trace.dropped = forgotten_;
    trace.has_shapes = settings_.log.shapes;
    trace.metrics = settings_.log.metrics;
    trace.metric_totals.resize(trace.metrics.size());
    for (const auto& [thread, log] : logs_) log->read(reading, closes);
    if (closes) logs_.clear();
    if (settings_.stacks) trace.frames = settings_.stacks->frames();
    link_events(trace);
    return std::move(trace);
  }

  std::atomic<bool> paused{false};

 private:
  void forget_ended_threads() {
    // A thread holds its log for as long as it lives.
    const auto has_ended = [](const auto& entry) { return entry.second.use_count() == 1; };
    int64_t excess = std::ranges::count_if(logs_, has_ended) - kEndedThreadsKept;
    std::erase_if(logs_, [&](const auto& entry) {
      if (!has_ended(entry) || excess-- <= 0) return false;
      forgotten_ += entry.second->offered();
      return true;
    });
  }

  const Settings settings_;
  const Clock clock_;
  std::mutex mutex_;
  std::map<int32_t, std::shared_ptr<EventLog>> logs_;
  int64_t forgotten_ = 0;
};

Recording::Recording(Settings settings) : process_(getpid()) {
  check<ErrorKind::Value>(settings.log.capacity > 0 && settings.log.capacity <= INT32_MAX,
                          "a profile can hold from 1 to {} events for each thread, but got {}",
                          INT32_MAX, settings.log.capacity);
  settings.log.metrics = available_metrics(settings.log.metrics);
  const Coverage coverage = settings.coverage;
  recorder_ = std::make_shared<Recorder>(std::move(settings));
  add_observer(recorder_, coverage);
}

Recording::~Recording() {
  if (recorder_) remove_observer(recorder_.get());
}

Recording::Recorder& Recording::running() const {
  check(recorder_ != nullptr, "this recording has been stopped already");
  return *recorder_;
}

bool Recording::is_inherited() const { return process_ != getpid(); }

void Recording::set_paused(bool paused) { running().paused = paused; }

Trace Recording::snapshot() { return is_inherited() ? Trace() : running().read(false); }

Trace Recording::stop() {
  remove_observer(&running());
  const std::shared_ptr<Recorder> recorder = std::move(recorder_);
  return is_inherited() ? Trace() : recorder->read(true);
}

std::shared_ptr<Observer> nvtx_observer(bool shapes) {
  for (const char* name : {"libnvToolsExt.so.1", "libnvtx3interop.so.1", "libnvToolsExt.so"}) {
    if (void* library = dlopen(name, RTLD_NOW)) {
      return std::make_shared<NvtxObserver>(library, shapes);
    }
  }
  return nullptr;
}

}  // namespace rushlight::profiler
