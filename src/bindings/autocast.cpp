// Autocast's settings.
#include "transforms/autocast.h"

#include "bindings/casters.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;

DeviceType type_named(std::string_view device) { return Device::parse(device).type; }

// Elsewhere, Python's own number types pass for dtypes too.
void set_dtype(DeviceType device, nb::handle object) {
  const std::optional<DType> dtype = constant_from<DType>(object);
  check<ErrorKind::Type>(dtype && !PyType_Check(object.ptr()), "expected a dtype, but got a {}",
                         type_name_of(object));
  autocast::set_half_dtype(device, *dtype);
}

// The names from before the device was an argument. Those without one mean the accelerator.
void bind_device(nb::module_& module, DeviceType device, std::string_view in_switch,
                 std::string_view in_dtype) {
  module.def(format_text("is_autocast_{}enabled", in_switch).c_str(),
             [device] { return autocast::is_enabled(device); });
  module.def(
      format_text("set_autocast_{}enabled", in_switch).c_str(),
      [device](bool enabled) { autocast::set_enabled(device, enabled); }, "enabled"_a.noconvert());
  module.def(format_text("get_autocast_{}dtype", in_dtype).c_str(),
             [device] { return autocast::half_dtype(device); });
  module.def(
      format_text("set_autocast_{}dtype", in_dtype).c_str(),
      [device](nb::handle dtype) { set_dtype(device, dtype); }, "dtype"_a);
}

}  // namespace

void bind_autocast(nb::module_& module) {
  using Name = std::string_view;
  bind_device(module, DeviceType::CPU, "cpu_", "cpu_");
  bind_device(module, DeviceType::CUDA, "", "gpu_");
  module.def(
      "_is_autocast_available",
      [](Name device) { return autocast::is_available(type_named(device)); }, "device_type"_a);
  module.def(
      "is_autocast_enabled", [](Name device) { return autocast::is_enabled(type_named(device)); },
      "device_type"_a);
  module.def(
      "set_autocast_enabled",
      [](Name device, bool enabled) { autocast::set_enabled(type_named(device), enabled); },
      "device_type"_a, "enabled"_a.noconvert());
  module.def(
      "get_autocast_dtype", [](Name device) { return autocast::half_dtype(type_named(device)); },
      "device_type"_a);
  module.def(
      "set_autocast_dtype",
      [](Name device, nb::handle dtype) { set_dtype(type_named(device), dtype); }, "device_type"_a,
      "dtype"_a);
  module.def("is_autocast_cache_enabled", autocast::is_cache_enabled);
  module.def("set_autocast_cache_enabled", autocast::set_cache_enabled, "enabled"_a.noconvert());
  module.def("clear_autocast_cache", autocast::clear_cache);
  module.def("autocast_increment_nesting", [] { return autocast::change_nesting(1); });
  module.def("autocast_decrement_nesting", [] { return autocast::change_nesting(-1); });
}

}  // namespace rushlight::python
