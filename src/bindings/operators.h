// The operators as Python functions and Tensor methods.
#pragma once

#include <string_view>

#include "bindings/overrides.h"

namespace rushlight::python {

// The method of Tensor that has this name in the op table. Borrowed, and alive for good.
nb::handle method_named(std::string_view name);
// For Python's operators: calls the function of such a method, whose first argument may be a
// number, and gives NotImplemented if no overload fits.
nb::object try_operator(nb::handle method, const Call& call);

// Adds a hand-written method to Tensor, which __torch_function__ can intercept like any other.
void add_method(const char* name, nb::object function);

void bind_operators(nb::module_& module);

}  // namespace rushlight::python
