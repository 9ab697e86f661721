// The commands on saved models that `rushlight` shares with rushlight-run.
#include "export/runtime/commands.h"

#include "bindings/graph/convert.h"
#include "bindings/io.h"

namespace rushlight::python {
namespace {

Model model_of(nb::handle module) { return Model(Ref<graph::Object>(&object_of(module))); }

// Words come as bytes, since a path need not be text.
commands::Request request_from(const std::string& method, const nb::list& words) {
  commands::Request request{method, {}};
  for (const nb::handle word : words)
    request.inputs.emplace_back(view_of(nb::cast<nb::bytes>(word)));
  return request;
}

}  // namespace

void bind_commands(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("_commands");
  module.def("arguments", [](nb::handle model, const std::string& method, const nb::list& words) {
    const graph::Data given =
        commands::arguments_for(model_of(model), request_from(method, words), true);
    return to_python(graph::Datum::tuple(given), {});
  });
  module.def("inspect", [](nb::handle model, const std::string& method, bool shows_graph) {
    return bytes_from(commands::inspect(model_of(model), {method, {}}, shows_graph));
  });
  module.def("run", [](nb::handle model, const std::string& method, const nb::list& words,
                       const nb::bytes& output) {
    return bytes_from(
        commands::run(model_of(model), request_from(method, words), std::string(view_of(output))));
  });
  module.def("bench", [](nb::handle given, const std::string& method, const nb::list& words,
                         double seconds, int callers) {
    const Model model = model_of(given);
    const commands::Request request = request_from(method, words);
    std::string report;
    {
      const nb::gil_scoped_release unlocked;
      report = commands::bench(model, request, seconds, callers);
    }
    return bytes_from(report);
  });
}

}  // namespace rushlight::python
