#include "profiler/trace.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "autograd/watch.h"

namespace rushlight::profiler {
namespace {

bool is_backward(Scope scope) { return scope == Scope::Backward || scope == Scope::BackwardTask; }

void link_backward(Trace& trace) {
  std::vector<Event>& events = trace.events;
  std::vector<std::pair<int64_t, int32_t>> makers;
  for (int32_t i = 0; i < std::ssize(events); ++i) {
    if (events[i].nodes_made > 0) makers.emplace_back(events[i].sequence, i);
  }
  if (!std::ranges::is_sorted(makers)) std::ranges::sort(makers);
  for (Event& event : events) {
    if (event.module < 0 && event.parent >= 0) event.module = events[event.parent].module;
    if (!is_backward(trace.site_of(event).scope) || event.sequence < 0) continue;
    const auto after = std::ranges::upper_bound(makers, std::pair(event.sequence, INT32_MAX));
    if (after == makers.begin()) continue;
    const Event& maker = events[after[-1].second];
    if (event.sequence >= maker.sequence + maker.nodes_made) continue;
    event.forward = after[-1].second;
    event.sequence = maker.sequence;
    event.module = maker.module;
  }
}

void link_memory(Trace& trace) {
  if (trace.allocations.empty()) return;
  std::ranges::stable_sort(trace.allocations, {}, &Allocation::time);
  trace.memory.resize(trace.events.size());
  std::unordered_set<uint64_t> live;
  int64_t kept = 0;
  for (const Allocation& allocation : trace.allocations) {
    if (allocation.bytes > 0) {
      live.insert(allocation.address);
    } else if (live.erase(allocation.address) == 0) {
      continue;
    }
    if (allocation.owner >= 0) trace.memory[allocation.owner].self += allocation.bytes;
    trace.allocations[kept++] = allocation;
  }
  trace.allocations.resize(kept);
  // Children follow their parents.
  for (int64_t i = std::ssize(trace.events) - 1; i >= 0; --i) {
    const int64_t total = trace.memory[i].total += trace.memory[i].self;
    if (const int32_t parent = trace.events[i].parent; parent >= 0) {
      trace.memory[parent].total += total;
    }
  }
}

// Numbers distinct keys in the order in which they come.
template <class Key>
class Numbering {
 public:
  int64_t operator()(const Key& key) {
    return numbers_.try_emplace(key, numbers_.size()).first->second;
  }

 private:
  std::unordered_map<Key, int64_t> numbers_;
};

// Worked out once for each site, not for each event.
struct SiteFacts {
  int64_t group = -1;
  Work work;
  Traffic traffic = {};
};

SiteFacts facts_of(const Trace& trace, const Site& site, const Grouping& grouping,
                   Numbering<std::string>& groups) {
  SiteFacts facts{.work = trace.work_of(site)};
  std::string key;
  const auto add = [&](int64_t word) { key.append(reinterpret_cast<char*>(&word), sizeof(word)); };
  add(site.name);
  const Inputs inputs = trace.inputs_of(site);
  const auto result_bytes = static_cast<double>(site.bytes_written);
  if (site.op) facts.traffic = traffic_of(*site.op, inputs, result_bytes);
  for (const Input& input : inputs) {
    if (grouping.by_layout && input.type == ArgType::Tensor) {
      add(2 * static_cast<int>(input.dtype) + (input.contiguous ? 1 : 0));
    }
    if (!grouping.by_shapes) continue;
    add(input.shape().size());
    for (const int64_t size : input.shape()) add(size);
  }
  if (grouping.by_overload && site.op) key += site.op->schema.overload;
  facts.group = groups(key);
  return facts;
}

// Numbers the places of events: their modules and the tops of their stacks.
class Places {
 public:
  Places(const Trace& trace, const Grouping& grouping)
      : trace_(trace), grouping_(grouping), stack_by_frame_(trace.frames.size() + 1, -1) {}

  int64_t of(const Event& event) {
    const bool has_module = grouping_.by_module && event.module >= 0;
    const int64_t module = has_module ? trace_.site_of(trace_.events[event.module]).name + 1 : 0;
    int64_t& stack = stack_by_frame_[event.frame + 1];
    if (stack < 0) {
      std::string text;
      for (const std::string& line : trace_.stack_of(event, grouping_.stack_depth)) {
        text += line + '\n';
      }
      stack = stacks_(text);
    }
    return places_(module << 32 | stack);
  }

 private:
  const Trace& trace_;
  const Grouping& grouping_;
  std::vector<int64_t> stack_by_frame_;
  Numbering<std::string> stacks_;
  Numbering<int64_t> places_;
};

}  // namespace

Work Trace::work_of(const Site& site) const {
  if (!site.op || site.scope != Scope::Function) return {};
  return profiler::work_of(*site.op, inputs_of(site), static_cast<double>(site.outputs));
}

Ints Trace::counts_of(int64_t event) const {
  if (event_counts.empty()) return {};
  return {event_counts.data() + event * std::ssize(metrics), std::ssize(metrics)};
}

std::vector<std::string> Trace::stack_of(const Event& event, int64_t depth) const {
  std::vector<std::string> stack;
  for (int32_t at = event.frame; at >= 0 && std::ssize(stack) < depth; at = frames[at].caller) {
    stack.push_back(frames[at].text);
  }
  return stack;
}

int64_t Trace::active_time() const {
  int64_t total = 0;
  int64_t reached = 0;
  int32_t thread = 0;
  for (const Event& event : events) {
    if (std::exchange(thread, event.thread) != event.thread) reached = event.start;
    const int64_t end = std::max(reached, event.start + event.duration);
    total += end - std::exchange(reached, end);
  }
  return total;
}

int32_t Trace::forward_thread_of(const Event& event) const {
  const bool has_node = is_backward(site_of(event).scope) && event.sequence >= 0;
  return has_node ? autograd::thread_of(event.sequence) : 0;
}

void link_events(Trace& trace) {
  link_backward(trace);
  link_memory(trace);
}

std::vector<Totals> summarize(const Trace& trace, const Grouping& grouping) {
  const bool by_place = grouping.by_module || grouping.stack_depth > 0;
  std::vector<SiteFacts> known(trace.sites.size());
  Numbering<std::string> groups;
  Numbering<int64_t> placed_groups;
  Places places(trace, grouping);
  std::vector<Totals> rows;
  for (int64_t i = 0; i < std::ssize(trace.events); ++i) {
    const Event& event = trace.events[i];
    const Site& site = trace.site_of(event);
    if (site.scope == Scope::Module) continue;
    SiteFacts& facts = known[event.site];
    if (facts.group < 0) facts = facts_of(trace, site, grouping, groups);
    const int64_t group =
        by_place ? placed_groups(facts.group << 32 | places.of(event)) : facts.group;
    if (group == std::ssize(rows)) rows.emplace_back().example = i;
    Totals& row = rows[group];
    row.count += 1;
    row.time += event.duration;
    row.self_time += event.self_time;
    row.memory.total += trace.memory_of(i).total;
    row.memory.self += trace.memory_of(i).self;
    row.work.flops += facts.work.flops;
    row.work.all_flops += facts.work.all_flops;
    row.bytes_read += facts.traffic.read;
    row.bytes_written += facts.traffic.written;
  }
  return rows;
}

}  // namespace rushlight::profiler
