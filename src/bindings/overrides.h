// __torch_function__: tensor subclasses, tensor-like objects and modes that intercept calls.
#pragma once

#include <cstdint>

#include "bindings/tensor_object.h"

namespace rushlight::python {

// The arguments of a vectorcall. The values of the keywords follow the positional ones.
struct Call {
  PyObject* const* args;
  int64_t positional;
  PyObject* keywords = nullptr;

  int64_t keyword_count() const { return keywords ? PyTuple_GET_SIZE(keywords) : 0; }
};

// How many modes all threads have entered, which spares most calls a look at their own.
extern int64_t function_mode_count;

bool has_override(nb::handle argument);
bool has_function_mode();

inline bool is_intercepted(const Call& call) {
  for (int64_t i = 0, count = call.positional + call.keyword_count(); i < count; ++i) {
    const PyTypeObject* type = Py_TYPE(call.args[i]);
    const bool is_plain = type == tensor_class || type == &PyLong_Type || type == &PyFloat_Type;
    if (!is_plain && has_override(call.args[i])) return true;
  }
  return function_mode_count > 0 && has_function_mode();
}

// Offers the call to the innermost mode and then to each overriding argument. `function` is what
// they are told was called. Gives NotImplemented if all of them do.
nb::object offer_call(nb::handle function, const Call& call);
// The same, but raises TypeError if none takes it.
nb::object intercept(nb::handle function, const Call& call);

void bind_overrides(nb::module_& module);

}  // namespace rushlight::python
