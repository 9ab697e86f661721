// A trace as text for other tools: Chrome's trace format, and folded stacks.
#include <unistd.h>

#include <algorithm>
#include <set>

#include "profiler/json.h"
#include "profiler/trace.h"

namespace rushlight::profiler {
namespace {

constexpr size_t kFlushBytes = 1 << 16;

// Exact, so that a child never seems to end after its parent.
std::string microseconds(int64_t nanoseconds) {
  nanoseconds = std::max<int64_t>(nanoseconds, 0);
  return std::to_string(nanoseconds / 1000) + '.' +
         std::to_string(1000 + nanoseconds % 1000).substr(1);
}

std::string_view category_of(Scope scope) {
  if (scope == Scope::Module) return "python_function";
  return scope == Scope::User ? "user_annotation" : "cpu_op";
}

class ChromeWriter {
 public:
  ChromeWriter(const Trace& trace, Write write) : trace_(trace), write_(write) {}

  void write_events() {
    std::set<int32_t> threads;
    for (int64_t i = 0; i < std::ssize(trace_.events); ++i) {
      threads.insert(trace_.events[i].thread);
      add_event(i);
    }
    int64_t total = 0;
    for (const Allocation& allocation : trace_.allocations) {
      add_allocation(allocation, total += allocation.bytes);
    }
    for (const int32_t thread : threads) {
      add('M', "thread_name", "", thread, 0,
          format_text(R"("args": {{"name": "thread {}"}})", thread));
    }
    write_(pending_);
  }

 private:
  void add(char phase, std::string_view name, std::string_view category, int32_t thread,
           int64_t time, std::string_view rest) {
    pending_ += format_text(
        R"({}{{"ph": "{}", "name": {}, "cat": "{}", "pid": {}, "tid": {}, "ts": {}, {}}})",
        std::exchange(separator_, ",\n"), phase, json_string(name), category, process_, thread,
        microseconds(time), rest);
    if (pending_.size() < kFlushBytes) return;
    write_(pending_);
    pending_.clear();
  }

  std::string arguments_of(int64_t i) const {
    const Event& event = trace_.events[i];
    std::string text = "\"External id\": " + std::to_string(i + 1);
    const auto put = [&](std::string_view key, const Printable& value) {
      text += format_text(", {}: {}", json_string(key), value.text());
    };
    if (event.sequence >= 0) {
      put("Sequence number", event.sequence);
      put("Fwd thread id", trace_.forward_thread_of(event));
    }
    if (trace_.has_shapes) {
      const Inputs inputs = trace_.inputs_of(trace_.site_of(event));
      put("Input Dims", shapes_text(inputs));
      put("Input type",
          json_list(inputs, [](const Input& in) { return json_string(in.type_name()); }));
      const double flops = trace_.work_of(trace_.site_of(event)).flops;
      if (flops > 0) put("flops", flops);
    }
    if (event.module >= 0) put("Module", json_string(trace_.name_of(trace_.events[event.module])));
    if (event.frame >= 0)
      put("Call stack", json_list(trace_.stack_of(event, INT64_MAX), json_string));
    const Ints counts = trace_.counts_of(i);
    for (int64_t m = 0; m < counts.size(); ++m) put(trace_.metrics[m], counts[m]);
    return "\"args\": {" + text + "}";
  }

  void add_event(int64_t i) {
    const Event& event = trace_.events[i];
    const std::string& name = trace_.name_of(event);
    const Scope scope = trace_.site_of(event).scope;
    const std::string id = "\"id\": " + std::to_string(i + 1);
    if (event.is_async) {
      add('b', name, category_of(scope), event.thread, event.start, id + ", " + arguments_of(i));
      add('e', name, category_of(scope), event.end_thread, event.start + event.duration, id);
      return;
    }
    add('X', name, category_of(scope), event.thread, event.start,
        "\"dur\": " + microseconds(event.duration) + ", " + arguments_of(i));
    if (scope == Scope::Backward && event.forward >= 0) {
      const Event& forward = trace_.events[event.forward];
      add('s', "fwdbwd", "fwdbwd", forward.thread, forward.start, id);
      add('f', "fwdbwd", "fwdbwd", event.thread, event.start, id + R"(, "bp": "e")");
    }
  }

  void add_allocation(const Allocation& allocation, int64_t total) {
    add('i', "[memory]", "cpu_instant_event", allocation.thread, allocation.time,
        format_text(R"("s": "t", "args": {{"Bytes": {}, "Addr": {}, "Total Allocated": {}, )"
                    R"("Device Type": 0, "Device Id": -1}})",
                    allocation.bytes, allocation.address, total));
    add('C', "memory", "memory", allocation.thread, allocation.time,
        format_text(R"("args": {{"bytes": {}}})", total));
  }

  const Trace& trace_;
  Write write_;
  const int process_ = getpid();
  const char* separator_ = "\n";
  std::string pending_;
};

// Semicolons part frames and line ends part stacks, so neither may be inside a name.
std::string folded(std::string name) {
  std::ranges::replace_if(
      name, [](char c) { return c == ';' || c == ' ' || c == '\n' || c == '\r'; }, '_');
  return name;
}

}  // namespace

void write_chrome_trace(const Trace& trace, Write write,
                        const std::vector<std::pair<std::string, std::string>>& metadata) {
  write(format_text(R"({{"schemaVersion": 1, "baseTimeNanoseconds": {}, "droppedEvents": {}, )",
                    trace.origin, trace.dropped));
  for (int64_t m = 0; m < std::ssize(trace.metrics); ++m) {
    write(format_text("{}: {}, ", json_string(trace.metrics[m]), trace.metric_totals[m]));
  }
  for (const auto& [key, json] : metadata) write(json_string(key) + ": " + json + ", ");
  write("\"traceEvents\": [");
  ChromeWriter(trace, write).write_events();
  write("\n]}\n");
}

void write_stacks(const Trace& trace, Write write) {
  for (const Totals& row : summarize(trace, {.stack_depth = INT64_MAX})) {
    const Event& event = trace.events[row.example];
    const int64_t time = (row.self_time + 500) / 1000;
    if (time == 0) continue;
    std::string line = folded(trace.name_of(event));
    for (const std::string& frame : trace.stack_of(event, INT64_MAX)) {
      line.insert(0, folded(frame) + ';');
    }
    write(format_text("{} {}\n", line, time));
  }
}

}  // namespace rushlight::profiler
