// PJRT plugins and users' computations, for rushlight.xla.
#include "lazy/pjrt.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>

#include "bindings/casters.h"
#include "bindings/io.h"
#include "core/revision.h"
#include "lazy/device.h"

namespace rushlight::python {
namespace {

namespace pjrt = lazy::pjrt;

struct Plugin {
  const pjrt::Client* client;
};

struct ComputationObject {
  Ref<pjrt::UserComputation> computation;
};

std::vector<Tensor> run_now(const ComputationObject& self, const std::vector<Tensor>& inputs) {
  self.computation->results_for(inputs, Device());
  const nb::gil_scoped_release released;
  return self.computation->run(inputs);
}

}  // namespace

void bind_pjrt(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("_pjrt");
  nb::class_<Plugin>(module, "Plugin")
      .def("__init__",
           [](Plugin* self, const std::string& path, const pjrt::ClientOptions& options) {
             new (self) Plugin{&pjrt::Client::of(path, options)};
           })
      .def_prop_ro("platform", [](Plugin self) { return self.client->platform(); })
      .def_prop_ro("api_version", [](Plugin self) { return self.client->api_version(); })
      .def("compile", [](Plugin self, const std::string& name, const nb::bytes& code) {
        const nb::gil_scoped_release released;
        return ComputationObject{
            pjrt::module_computation(name, *self.client, std::string(view_of(code)))};
      });
  nb::class_<ComputationObject>(module, "Computation")
      .def("__init__",
           [](ComputationObject* self, const std::string& name, const stablehlo::Program& program) {
             new (self) ComputationObject{pjrt::built_computation(name, program)};
           })
      .def("describe", [](const ComputationObject& self) { return self.computation->describe(); })
      .def("run", run_now)
      .def("record",
           [](const ComputationObject& self, const std::vector<Tensor>& inputs, Device device) {
             return lazy::record_computation(self.computation, inputs,
                                             self.computation->results_for(inputs, device));
           });
  module.def(
      "use",
      [](std::optional<Plugin> plugin) {
        lazy::set_backend(plugin ? pjrt::make_backend(*plugin->client) : nullptr);
      },
      nb::arg("plugin").none());
  module.def("pending_text", [](const std::vector<Tensor>& tensors) {
    return to_text(pjrt::lower(*lazy::pending_graph(tensors)).program);
  });
  module.def("has_full_precision", pjrt::has_full_precision);
  module.def("set_full_precision", pjrt::set_full_precision);
  module.attr("revision") = source_revision();
}

}  // namespace rushlight::python
