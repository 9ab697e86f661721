// What all bindings share: exceptions across the boundary, and numbers in both directions.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>

#include "core/scalar.h"
#include "core/span.h"

namespace rushlight::python {

namespace nb = nanobind;

void set_python_error(const std::exception& error);

// Runs the body of a C slot, turning an exception into the slot's error result.
template <class Body>
auto guarded(const Body& body) -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception& error) {
    set_python_error(error);
    if constexpr (std::is_pointer_v<decltype(body())>) {
      return nullptr;
    } else {
      return -1;
    }
  }
}

// Takes over the result of a C API call, and throws if the call failed.
inline nb::object owned(PyObject* result) {
  if (!result) nb::raise_python_error();
  return nb::steal(result);
}

// Borrowed from a tuple or a list; nothing for any other object.
inline std::optional<Span<PyObject*>> items_of(nb::handle object) {
  if (!PyTuple_Check(object.ptr()) && !PyList_Check(object.ptr())) return std::nullopt;
  return Span(PySequence_Fast_ITEMS(object.ptr()), PySequence_Fast_GET_SIZE(object.ptr()));
}

inline const char* type_name_of(nb::handle object) { return Py_TYPE(object.ptr())->tp_name; }
std::string_view text_of(nb::handle string);

// For C++ objects that hold Python ones: any thread may drop it, with or without the GIL.
std::shared_ptr<void> share(nb::object object);
inline nb::handle shared_object(const std::shared_ptr<void>& shared) {
  return static_cast<PyObject*>(shared.get());
}

// These never import NumPy: if it is not loaded, nothing is of its types.
bool is_numpy_array(nb::handle object);
bool is_numpy_scalar(nb::handle object);

// A bool, int, float or complex of Python or NumPy.
std::optional<Scalar> scalar_from(nb::handle object);
nb::object to_python(const Scalar& value);

void bind_errors(nb::module_& module);

}  // namespace rushlight::python
