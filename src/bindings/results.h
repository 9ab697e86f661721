// An operator's results as Python objects.
#pragma once

#include "bindings/python.h"
#include "core/schema.h"

namespace rushlight::python {

// One object, or a tuple of them, which has named fields if the schema names its returns.
nb::object to_python(const Schema& schema, Result&& result);

bool has_named_returns(const Schema& schema);
// The class in return_types.
nb::handle return_type(const Schema& schema);

}  // namespace rushlight::python
