// rushlight._C._observers: ranges, recordings and traces, for python/rushlight/profiler.
#include <nanobind/stl/pair.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <functional>
#include <numeric>

#include "bindings/casters.h"
#include "bindings/io.h"
#include "bindings/profiler_stacks.h"
#include "core/watch.h"
#include "io/stream.h"
#include "profiler/execution_trace.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using profiler::Event;
using profiler::Range;
using profiler::Recording;
using profiler::Scope;
using profiler::Trace;

// Does no more than count, which shows what the mechanism itself costs.
class CountingObserver final : public profiler::Observer {
 public:
  uint64_t begin(void* /*state*/, const profiler::Call& /*call*/) override { return ++calls; }
  void end(void* /*state*/, uint64_t /*token*/, const profiler::Call* /*call*/,
           const Result* /*result*/) override {}

  static inline std::atomic<uint64_t> calls{0};
};

// An observer that Python switches on and off. One that writes a file can be finished.
struct Switch {
  void set(bool on) const {
    profiler::remove_observer(observer.get());
    if (on) profiler::add_observer(observer);
  }

  std::shared_ptr<profiler::Observer> observer;
  std::function<void()> finish;
};

void save(io::Sink& sink, FunctionRef<void(profiler::Write)> produce) {
  produce([&](std::string_view text) { sink.write(text); });
  sink.commit();
}

void save(const std::string& path, FunctionRef<void(profiler::Write)> produce) {
  save(*io::replace_file(path), produce);
}

// A sink gives up the GIL as it writes, which a callback that holds the trace's lock must not do.
// So the text waits in a file without a name, which the child of a fork cannot harm either.
Switch execution_trace(const std::string& path) {
  static constexpr int64_t kCopyStep = 1 << 20;
  io::replace_file(path);  // Raises now if the path will not do.
  std::FILE* opened = std::tmpfile();
  check(opened != nullptr, "cannot open a temporary file for the execution trace");
  const std::shared_ptr<std::FILE> spool(opened, std::fclose);
  std::setvbuf(opened, nullptr, _IONBF, 0);
  const auto trace = std::make_shared<profiler::ExecutionTrace>([spool](std::string_view text) {
    if (std::fwrite(text.data(), 1, text.size(), spool.get()) != text.size()) {
      fail("cannot write the execution trace to the temporary folder: {}", std::strerror(errno));
    }
  });
  const auto copy = [spool](profiler::Write write) {
    const std::shared_ptr<io::Source> text = io::open_descriptor(fileno(spool.get()));
    for (int64_t at = 0; at < text->size(); at += kCopyStep) {
      write(text->read(at, std::min(kCopyStep, text->size() - at)));
    }
  };
  return {trace, [trace, copy, path] {
            trace->finish();
            save(path, copy);
          }};
}

void open_range(Range* range, std::string_view name, const nb::tuple& values, Scope scope) {
  ArgList args;
  for (size_t i = 0; is_watched() && i < values.size(); ++i) {
    const nb::handle value = values[i];
    if (is_tensor(value)) {
      args.push_back(unwrap(value));
    } else if (PyUnicode_Check(value.ptr())) {
      args.push_back(text_of(value));
    } else {
      int overflows = 0;
      if (PyLong_Check(value.ptr())) PyLong_AsLongLongAndOverflow(value.ptr(), &overflows);
      args.push_back(overflows != 0 ? std::nullopt : scalar_from(value));
    }
  }
  new (range) Range(name, args, scope);
}

void start_recording(Recording* recording, bool shapes, bool memory, bool stacks, int64_t capacity,
                     bool ring, double probability, uint32_t scopes,
                     std::vector<std::string> metrics, bool metrics_per_event) {
  new (recording) Recording({{shapes, capacity, ring, std::move(metrics), metrics_per_event},
                             {true, probability, scopes, memory},
                             stacks ? python_stacks() : nullptr});
}

nb::list list_of(Ints values) {
  nb::list list;
  for (const int64_t value : values) list.append(value);
  return list;
}

const Event& event_at(const Trace& trace, int64_t position) {
  check<ErrorKind::Index>(position >= 0 && position < std::ssize(trace.events),
                          "there is no event {} among {}", position, trace.events.size());
  return trace.events[position];
}

// In the order of the fields of Row in _trace.py, as the tuples below are of their classes.
nb::tuple event_row(const Trace& trace, int64_t position) {
  const Event& event = event_at(trace, position);
  const profiler::Site& site = trace.site_of(event);
  const bool has_overload = site.op && site.scope == Scope::Function;
  const profiler::MemoryUse memory = trace.memory_of(position);
  return nb::make_tuple(
      position, trace.name_of(event), has_overload ? site.op->schema.overload : "", site.scope,
      event.start, event.duration, event.self_time, event.thread, event.end_thread,
      trace.forward_thread_of(event), event.sequence, event.parent, event.module, event.forward,
      event.is_async, memory.total, memory.self, trace.work_of(site).flops);
}

nb::list input_rows(const Trace& trace, int64_t position) {
  nb::list rows;
  for (const profiler::Input& input : trace.inputs_of(trace.site_of(event_at(trace, position)))) {
    nb::object value = nb::none();
    if (const std::optional<Scalar> number = input.number()) value = to_python(*number);
    if (input.type == ArgType::Ints) value = list_of(input.words);
    rows.append(nb::make_tuple(list_of(input.shape()), input.type_name(), value, input.contiguous));
  }
  return rows;
}

nb::list allocation_rows(const Trace& trace) {
  nb::list rows;
  for (const profiler::Allocation& block : trace.allocations) {
    rows.append(nb::make_tuple(block.time, block.bytes, block.thread, block.owner));
  }
  return rows;
}

// The count and the net bytes of the allocations that no event owns.
std::pair<int64_t, int64_t> unowned_memory(const Trace& trace) {
  std::pair<int64_t, int64_t> found;
  for (const profiler::Allocation& block : trace.allocations) {
    if (block.owner < 0) found = {found.first + 1, found.second + block.bytes};
  }
  return found;
}

nb::list total_rows(const Trace& trace, bool by_shapes, bool by_overload, bool by_layout,
                    bool by_module, int64_t stack_depth) {
  nb::list rows;
  for (const profiler::Totals& row :
       summarize(trace, {by_shapes, by_overload, by_layout, by_module, stack_depth})) {
    rows.append(nb::make_tuple(row.example, row.count, row.time, row.self_time, row.memory.total,
                               row.memory.self, row.work.flops, row.work.all_flops, row.bytes_read,
                               row.bytes_written));
  }
  return rows;
}

// The positions of the `count` longest events, in their own order.
nb::list longest_events(const Trace& trace, size_t count) {
  std::vector<int64_t> positions(trace.events.size());
  std::iota(positions.begin(), positions.end(), 0);
  if (count < positions.size()) {
    std::ranges::nth_element(positions, positions.begin() + static_cast<int64_t>(count), {},
                             [&](int64_t i) { return -trace.events[i].duration; });
    positions.resize(count);
    std::ranges::sort(positions);
  }
  return list_of(positions);
}

void bind_trace(nb::module_& module) {
  using Metadata = std::vector<std::pair<std::string, std::string>>;
  nb::class_<Trace>(module, "Trace")
      .def_ro("origin", &Trace::origin)
      .def_ro("duration", &Trace::duration)
      .def_ro("dropped", &Trace::dropped)
      .def_ro("metrics", &Trace::metrics)
      .def_ro("metric_totals", &Trace::metric_totals)
      .def("__len__", [](const Trace& trace) { return trace.events.size(); })
      .def("active_time", &Trace::active_time)
      .def("event", event_row)
      .def("inputs", input_rows)
      .def("stack", [](const Trace& trace, int64_t position,
                       int64_t depth) { return trace.stack_of(event_at(trace, position), depth); })
      .def("counts",
           [](const Trace& trace, int64_t position) {
             event_at(trace, position);
             return list_of(trace.counts_of(position));
           })
      .def("allocations", allocation_rows)
      .def("unowned_memory", unowned_memory)
      .def("totals", total_rows, "by_shapes"_a = false, "by_overload"_a = false,
           "by_layout"_a = false, "by_module"_a = false, "stack_depth"_a = 0)
      .def("longest", longest_events)
      .def("save_chrome_trace",
           [](const Trace& trace, const nb::object& target, const Metadata& metadata) {
             save(*sink_for(target),
                  [&](profiler::Write write) { write_chrome_trace(trace, write, metadata); });
           })
      .def("save_stacks", [](const Trace& trace, const std::string& path) {
        save(path, [&](profiler::Write write) { write_stacks(trace, write); });
      });
}

void bind_observers(nb::module_& module) {
  module.def("is_watched", is_watched);
  module.def("set_thread_observed", profiler::set_thread_observed);
  module.def("clear", profiler::clear_observers);
  module.def("add_counting_observer", [](bool all_threads, double probability) {
    profiler::add_observer(std::make_shared<CountingObserver>(), {all_threads, probability});
  });
  module.def("counted_calls", [] { return CountingObserver::calls.load(); });
  nb::class_<Switch>(module, "Switch").def("set", &Switch::set).def("finish", [](Switch& self) {
    self.set(false);
    if (self.finish) std::exchange(self.finish, nullptr)();
  });
  module.def("execution_trace", execution_trace);
  module.def("nvtx", [](bool shapes) -> std::optional<Switch> {
    const std::shared_ptr<profiler::Observer> observer = profiler::nvtx_observer(shapes);
    return observer ? std::optional(Switch{observer, nullptr}) : std::nullopt;
  });
}

// PyTorch's private names are written in Python, and loaded when one is first asked for.
void lend_private_names(nb::handle module) {
  nb::setattr(module, "__getattr__", nb::cpp_function([](const nb::str& name) {
                if (text_of(name).starts_with("__")) throw nb::attribute_error(name.c_str());
                return nb::getattr(nb::module_::import_("rushlight.profiler._private"), name);
              }));
}

}  // namespace

void bind_profiler(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("_observers");
  nb::enum_<Scope>(module, "Scope")
      .value("Function", Scope::Function)
      .value("Backward", Scope::Backward)
      .value("BackwardTask", Scope::BackwardTask)
      .value("User", Scope::User)
      .value("Module", Scope::Module);
  nb::class_<Range>(module, "Range")
      .def("__init__", open_range, "name"_a, "args"_a = nb::tuple(), "scope"_a = Scope::User)
      .def("close", &Range::close)
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](Range& self, const nb::args&) { self.close(); });
  nb::class_<Recording>(module, "Recording")
      .def("__init__", start_recording, "shapes"_a, "memory"_a, "stacks"_a, "capacity"_a, "ring"_a,
           "probability"_a, "scopes"_a, "metrics"_a, "metrics_per_event"_a)
      .def("set_paused", &Recording::set_paused)
      .def("snapshot", &Recording::snapshot)
      .def("stop", &Recording::stop);
  module.def("save_text", [](const std::string& path, std::string_view text) {
    save(path, [&](profiler::Write write) { write(text); });
  });
  bind_trace(module);
  bind_observers(module);
  lend_private_names(parent.attr("_autograd"));
  lend_private_names(parent.def_submodule("_profiler"));
}

}  // namespace rushlight::python
