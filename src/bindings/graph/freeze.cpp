// Freezing, and the passes that fold layers into weights.
#include <nanobind/stl/vector.h>

#include "bindings/graph/convert.h"
#include "graph/passes/inference.h"

namespace rushlight::python {

void bind_freeze(nb::module_& module) {
  using namespace nb::literals;
  module.def(
      "_freeze_module",
      [](nb::handle given, const std::vector<std::string>& preserved, bool /*interfaces*/,
         bool preserves_parameters) {
        return ObjectHandle{graph::freeze(object_of(given), preserved, preserves_parameters)};
      },
      "module"_a, "preservedAttrs"_a = std::vector<std::string>(), "freezeInterfaces"_a = true,
      "preserveParameters"_a = false);
  module.def("_jit_pass_fold_convbn", [](nb::handle given) {
    return ObjectHandle{graph::fold_batch_norm_modules(object_of(given))};
  });
  module.def("_jit_pass_optimize_frozen_graph", graph::optimize_frozen, "graph"_a,
             "optimize_numerics"_a = true);
}

}  // namespace rushlight::python
