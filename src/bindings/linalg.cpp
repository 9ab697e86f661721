// Tells the library where the Python environment keeps LAPACK, once it asks.
#include "bindings/python.h"
#include "ops/linalg/lapack.h"

namespace rushlight::python {

void bind_linalg(nb::module_& /*module*/) {
  lapack::set_locator([] {
    const nb::gil_scoped_acquire gil;
    const nb::bytes path(nb::module_::import_("rushlight._lapack").attr("library_path")());
    return std::string(path.c_str(), path.size());
  });
}

}  // namespace rushlight::python
