// The lazy device and its metrics, as the submodule `_lazy` that rushlight.xla is written on.
#include <nanobind/stl/shared_ptr.h>

#include "bindings/casters.h"
#include "lazy/device.h"
#include "lazy/jobs.h"
#include "lazy/metrics.h"

namespace rushlight::python {
namespace {

nb::dict counters() {
  nb::dict values;
  for (const auto& [name, value] : lazy::counters()) values[name.c_str()] = value;
  return values;
}

// Each as (the number of samples, their sum, the latest ones with their times).
nb::dict metrics() {
  nb::dict values;
  for (const auto& [name, metric] : lazy::metrics()) {
    nb::list samples;
    for (const auto& [time, value] : metric.samples) samples.append(nb::make_tuple(time, value));
    values[name.c_str()] = nb::make_tuple(metric.total_samples, metric.sum, nb::tuple(samples));
  }
  return values;
}

}  // namespace

void bind_lazy(nb::module_& module) {
  lazy::install_recording();
  nb::module_ device = module.def_submodule("_lazy");
  device.def("resolve", lazy::resolve);
  device.def("set_default_index", lazy::set_default_index);
  device.def("device_names", [] { return lazy::backend().device_names(); });
  device.def("memory_info", [](Device asked) {
    const lazy::MemoryInfo info = lazy::backend().memory_info(lazy::resolve(asked).index);
    return nb::make_tuple(info.free_bytes, info.total_bytes);
  });
  device.def("pending_graph",
             [](const std::vector<Tensor>& all) { return lazy::pending_graph(all); });
  device.def("pending_size", lazy::pending_size);
  device.def("live_tensors", lazy::live_tensors);
  device.def("sync", [](const std::vector<Tensor>& all) { lazy::sync(all); });
  device.def("sync_live_tensors", lazy::sync_live_tensors);
  device.def("wait", lazy::wait_for_devices);
  device.def("cached_plans", lazy::cached_plans);
  device.def("rng_seeds", lazy::rng_seeds);
  device.def("set_rng_seeds", lazy::set_rng_seeds);
  device.def("count", lazy::count);
  device.def("counters", counters);
  device.def("metrics", metrics);
  device.def("clear_counters", lazy::clear_counters);
  device.def("clear_metrics", lazy::clear_metrics);
}

}  // namespace rushlight::python
