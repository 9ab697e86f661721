// torch.Generator and the default generator.
#include "core/generator.h"

#include <algorithm>

#include "bindings/casters.h"
#include "ops/walk.h"

namespace rushlight::python {
namespace {

// Both signed and unsigned 64-bit seeds are accepted, and a negative one wraps around.
uint64_t seed_from(nb::handle object) {
  check(PyIndex_Check(object.ptr()) && !PyBool_Check(object.ptr()),
        "manual_seed: expected an int, but got {}", Py_TYPE(object.ptr())->tp_name);
  const nb::object seed = nb::steal(PyNumber_Index(object.ptr()));
  if (!seed.is_valid()) throw nb::python_error();
  if (uint64_t value = 0; nb::try_cast(seed, value)) return value;
  int64_t negative = 0;
  check<ErrorKind::Value>(nb::try_cast(seed, negative), "manual_seed: the seed overflows 64 bits");
  return negative;
}

Tensor state_of(const Generator& generator) {
  const std::vector<uint8_t> bytes = generator.get_state();
  Tensor state = allocate(std::ssize(bytes), {DType::UInt8, DeviceType::CPU});
  std::ranges::copy(bytes, state.data<uint8_t>());
  return state;
}

void restore(Generator& generator, const Tensor& state) {
  check<ErrorKind::Type>(state.dtype() == DType::UInt8,
                         "set_state: expected a tensor of torch.uint8, but got {}", state.dtype());
  const Tensor bytes = packed(state);
  generator.set_state({bytes.data<uint8_t>(), bytes.numel()});
}

}  // namespace

void bind_generator(nb::module_& module) {
  using Self = nb::pointer_and_handle<Generator>;
  nb::class_<Generator>(module, "Generator", nb::is_weak_referenceable())
      .def(
          "__init__",
          [](Generator* self, std::optional<Device> device) {
            check(!device || device->type == DeviceType::CPU,
                  "Generator: only the CPU has generators, but got {}", device.value_or(Device()));
            new (self) Generator;
          },
          nb::arg("device") = nb::none())
      .def(
          "manual_seed",
          [](Self self, nb::handle seed) {
            self.p->manual_seed(seed_from(seed));
            return nb::borrow(self.h);
          },
          nb::arg("seed"))
      .def("seed", &Generator::seed)
      .def("initial_seed", &Generator::initial_seed)
      .def("get_state", state_of)
      .def(
          "set_state",
          [](Self self, const Tensor& state) {
            restore(*self.p, state);
            return nb::borrow(self.h);
          },
          nb::arg("new_state"))
      .def("clone_state",
           [](Self self) { return self.h.type()().attr("set_state")(state_of(*self.p)); })
      .def_prop_ro("device", [](const Generator& /*self*/) { return Device(); })
      // Pickles hold what PyTorch's do: the seed, an offset that the CPU lacks, and the state.
      .def("__reduce__",
           [](Self self) {
             return nb::make_tuple(
                 self.h.type(), nb::make_tuple(Device()),
                 nb::make_tuple(self.p->initial_seed(), nb::none(), state_of(*self.p)));
           })
      .def("__setstate__",
           [](nb::handle self, const nb::tuple& saved) { self.attr("set_state")(saved[2]); });
  module.attr("default_generator") = nb::cast(&default_generator(), nb::rv_policy::reference);
}

}  // namespace rushlight::python
