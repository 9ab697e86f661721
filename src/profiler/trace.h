// What a recording holds once it is read: events as a tree, and their totals.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "core/function_ref.h"
#include "profiler/inputs.h"
#include "profiler/observer.h"

namespace rushlight::profiler {

// What the events of one name with the same arguments share.
struct Site {
  const OpDef* op = nullptr;
  // Its packed arguments, in Trace::words.
  int64_t first_word = 0;
  int32_t word_count = 0;
  // In Trace::names.
  int32_t name = 0;
  // The elements of the first result, and the bytes of all that are not views of the input.
  int64_t outputs = 0;
  int64_t bytes_written = 0;
  Scope scope = Scope::User;
};

// Times are in nanoseconds since the recording began. References are positions, or -1.
struct Event {
  int64_t start = 0;
  int64_t duration = 0;
  int64_t self_time = 0;
  // A backward event has the sequence number of the call that made its node.
  int64_t sequence = -1;
  int32_t site = 0;
  int32_t thread = 0;
  int32_t end_thread = 0;
  // A module's event is never a parent, so recording modules leaves the tree as it is.
  int32_t parent = -1;
  // The innermost module's event; in backward, that of the forward call.
  int32_t module = -1;
  int32_t forward = -1;
  int32_t frame = -1;
  uint16_t nodes_made = 0;
  // It ended on another thread, or after the range in which it began.
  bool is_async = false;
};

struct Allocation {
  int64_t time = 0;
  // Negative when freed.
  int64_t bytes = 0;
  uint64_t address = 0;
  int32_t thread = 0;
  // The innermost event at the time.
  int32_t owner = -1;
};

// Net bytes allocated.
struct MemoryUse {
  int64_t total = 0;
  int64_t self = 0;
};

// A line of the host's program, and the one that called it.
struct Frame {
  int32_t caller = -1;
  std::string text;
};

struct Trace {
  const Site& site_of(const Event& event) const { return sites[event.site]; }
  const std::string& name_of(const Event& event) const { return names[site_of(event).name]; }
  Inputs inputs_of(const Site& site) const {
    return unpack({words.data() + site.first_word, site.word_count});
  }
  Work work_of(const Site& site) const;
  MemoryUse memory_of(int64_t event) const { return memory.empty() ? MemoryUse() : memory[event]; }
  // Empty unless they were measured for each event.
  Ints counts_of(int64_t event) const;
  // Innermost first, and at most `depth` of them.
  std::vector<std::string> stack_of(const Event& event, int64_t depth) const;
  // The sum over threads of the time from the first event's start to the last one's end.
  int64_t active_time() const;
  // The thread that made a backward event's node; otherwise 0.
  int32_t forward_thread_of(const Event& event) const;

  // Nanoseconds since 1970.
  int64_t origin = 0;
  int64_t duration = 0;
  // Refused by a full buffer, or overwritten in a ring.
  int64_t dropped = 0;
  bool has_shapes = false;
  // By thread, and then in the order in which they began.
  std::vector<Event> events;
  // In order of time. Blocks from before the recording are left out.
  std::vector<Allocation> allocations;
  std::vector<Site> sites;
  std::vector<std::string> names;
  std::vector<int64_t> words;
  std::vector<Frame> frames;
  std::vector<MemoryUse> memory;
  std::vector<std::string> metrics;
  std::vector<int64_t> metric_totals;
  std::vector<int64_t> event_counts;
};

// Fills in what ties events together across threads: forward calls, modules and memory.
void link_events(Trace& trace);

struct Grouping {
  bool by_shapes = false;
  bool by_overload = false;
  // Tells apart calls on other dtypes or on tensors that are not contiguous.
  bool by_layout = false;
  bool by_module = false;
  int64_t stack_depth = 0;
};

struct Totals {
  // The first of the group's events.
  int64_t example = 0;
  int64_t count = 0;
  int64_t time = 0;
  int64_t self_time = 0;
  MemoryUse memory;
  Work work;
  double bytes_read = 0;
  double bytes_written = 0;
};

// One row for each name and whatever else the grouping tells apart. Modules have none.
std::vector<Totals> summarize(const Trace& trace, const Grouping& grouping = {});

using Write = FunctionRef<void(std::string_view)>;

// For Perfetto and chrome://tracing. `metadata` pairs a key with JSON text.
void write_chrome_trace(const Trace& trace, Write write,
                        const std::vector<std::pair<std::string, std::string>>& metadata = {});
// Folded stacks for flame graphs, with self times in microseconds.
void write_stacks(const Trace& trace, Write write);

}  // namespace rushlight::profiler
