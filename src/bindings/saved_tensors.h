// What nodes save, as Python sees and packs it.
#pragma once

#include <string_view>

#include "autograd/node.h"
#include "bindings/python.h"

namespace rushlight::python {

// The node's attribute `_saved_NAME` or `_raw_saved_NAME`. Null if it has no such attribute.
nb::object saved_attribute(const Ref<autograd::Node>& node, std::string_view attribute);

}  // namespace rushlight::python
