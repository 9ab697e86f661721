// The fuser, under TorchScript's private names.
#include "graph/fuser/fuser.h"

#include "bindings/graph/convert.h"

namespace rushlight::python {

void bind_fuser(nb::module_& module) {
  using GraphPointer = const std::shared_ptr<graph::Graph>&;
  module.def(
      "_jit_pass_fuse", [](GraphPointer edited, bool /*strict*/) { graph::fuse(*edited); },
      nb::arg("graph"), nb::arg("strict") = false);
  module.def("_jit_override_can_fuse_on_cpu", [](bool enabled) { graph::set_fusing(enabled); });
  module.def("_jit_can_fuse_on_cpu", graph::is_fusing);
  module.def("_jit_fuser_get_fused_kernel_code",
             [](GraphPointer fused, const nb::sequence& inputs) {
               graph::Data data;
               for (const nb::handle input : inputs) data.push_back(datum_from(input));
               return graph::fused_kernel_code(*fused, std::move(data));
             });
  module.def("_jit_debug_fuser_num_cached_kernel_specs", graph::cached_specializations);
}

}  // namespace rushlight::python
