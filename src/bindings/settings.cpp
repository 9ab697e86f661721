// Settings of the whole process or thread: threads, defaults, the SIMD target and the allocator.
#include "bindings/casters.h"
#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/peak.h"
#include "kernels/target.h"
#include "lazy/device.h"

namespace rushlight::python {

void bind_settings(nb::module_& module) {
  set_host_lock({[]() -> void* { return PyGILState_Check() ? PyEval_SaveThread() : nullptr; },
                 [](void* state) { PyEval_RestoreThread(static_cast<PyThreadState*>(state)); }});
  module.def("get_num_threads", num_threads);
  module.def("set_num_threads", set_num_threads);
  module.def("get_default_dtype", default_dtype);
  module.def("set_default_dtype", [](DType dtype) {
    if (dtype != default_dtype()) lazy::finish_all();
    set_default_dtype(dtype);
  });
  module.def("get_default_device", default_device);
  module.def("_set_default_device", set_default_device);

  module.def("_spin_multipliers", [](int64_t rounds) {
    std::vector<double> operations(num_threads());
    parallel_for(num_threads(), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) operations[i] = kernels::spin_multipliers(rounds);
    });
    return operations[0] * num_threads();
  });
  module.def("_simd_targets", [] {
    std::vector<std::string_view> names;
    for (const kernels::Target target : kernels::supported_targets())
      names.push_back(name_of(target));
    return names;
  });
  module.def("_simd_target", [] { return name_of(kernels::active_target); });
  module.def("_set_simd_target", kernels::set_target);

  module.def("_release_cached_memory", release_cached_memory);
  module.def("_memory_stats", [] {
    const MemoryStats stats = memory_stats();
    nb::dict figures;
    figures["in_use"] = stats.in_use;
    figures["peak_in_use"] = stats.peak_in_use;
    figures["cached"] = stats.cached;
    return figures;
  });
}

}  // namespace rushlight::python
