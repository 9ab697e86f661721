// The Python faces of dtypes, layouts, memory formats, devices and sizes.
#pragma once

#include <optional>

#include "bindings/python.h"
#include "core/options.h"
#include "core/small_vector.h"

namespace rushlight::python {

nb::object to_python(DType dtype);
nb::object to_python(Layout layout);
nb::object to_python(MemoryFormat format);
nb::object to_python(Device device);
nb::object to_size(Ints sizes);
nb::object to_tuple(Ints values);

// Empty if the object is of another type. Python's own number types stand for dtypes, and strings
// for devices.
template <class T>
std::optional<T> constant_from(nb::handle object);
template <>
std::optional<DType> constant_from(nb::handle object);
template <>
std::optional<Layout> constant_from(nb::handle object);
template <>
std::optional<MemoryFormat> constant_from(nb::handle object);
template <>
std::optional<Device> constant_from(nb::handle object);

void bind_constants(nb::module_& module);

}  // namespace rushlight::python
