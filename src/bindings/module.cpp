// The extension module, rushlight._C.
#include "bindings/constants.h"
#include "bindings/operators.h"
#include "bindings/slots.h"

namespace rushlight::python {

void bind_autocast(nb::module_& module);
void bind_autograd(nb::module_& module);
void bind_buffers(nb::module_& module);
void bind_commands(nb::module_& module);
void bind_custom_function(nb::module_& module);
void bind_distributed(nb::module_& module);
void bind_compiled(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_fuser(nb::module_& module);
void bind_late_threads();
void bind_lazy(nb::module_& module);
void bind_freeze(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_io(nb::module_& module);
void bind_linalg(nb::module_& module);
void bind_generator(nb::module_& module);
void bind_functionalization(nb::module_& module);
void bind_methods(nb::module_& module);
void bind_onnx(nb::module_& module);
void bind_passes(nb::module_& module);
void bind_profiler(nb::module_& module);
void bind_pjrt(nb::module_& module);
void bind_records(nb::module_& module);
void bind_quantize(nb::module_& module);
void bind_saved_tensors(nb::module_& module);
void bind_settings(nb::module_& module);
void bind_stablehlo(nb::module_& module);
void bind_storage(nb::module_& module);
void bind_transforms(nb::module_& module);

namespace {

void bind_tensor(nb::module_& module) {
  Slots slots;
  add_number_slots(slots);
  add_indexing_slots(slots);
  add_buffer_slots(slots);
  add_property_slots(slots);
  create_tensor_class(module, slots);
}

}  // namespace

NB_MODULE(_C, module) {
  // Constants and classes are meant to live until the process ends.
  nb::set_leak_warnings(false);
  bind_errors(module);
  bind_constants(module);
  bind_late_threads();
  bind_settings(module);
  bind_overrides(module);
  bind_tensor(module);
  bind_operators(module);
  bind_storage(module);
  bind_generator(module);
  bind_methods(module);
  bind_buffers(module);
  bind_dlpack(module);
  bind_io(module);
  bind_records(module);
  bind_linalg(module);
  bind_autocast(module);
  bind_autograd(module);
  bind_custom_function(module);
  bind_saved_tensors(module);
  bind_profiler(module);
  bind_transforms(module);
  bind_distributed(module);
  bind_functionalization(module);
  bind_graph(module);
  bind_freeze(module);
  bind_quantize(module);
  bind_fuser(module);
  bind_lazy(module);
  bind_compiled(module);
  bind_passes(module);
  bind_onnx(module);
  bind_commands(module);
  bind_stablehlo(module);
  bind_pjrt(module);
}

}  // namespace rushlight::python
