// Tensors from Python's numbers, nested sequences and arrays, and back to lists.
#pragma once

#include <optional>

#include "bindings/tensor_object.h"

namespace rushlight::python {

enum class Copying : uint8_t { Always, IfNeeded };

// With no dtype given, it is inferred from the data. The result has no history.
Tensor tensor_from(nb::handle data, std::optional<DType> dtype, Device device, Copying copying);

nb::object to_list(const Tensor& wrapped);

}  // namespace rushlight::python
