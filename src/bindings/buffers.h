// Shares memory with NumPy and other Python objects, through the buffer protocol.
#pragma once

#include "bindings/tensor_object.h"

namespace rushlight::python {

// For a NumPy array or scalar.
DType dtype_of_array(nb::handle array);
// Shares the array's memory if a tensor can describe it, and otherwise copies.
Tensor readable_array(nb::handle array);

// Raises for a tensor whose bytes cannot be handed to another library.
void check_exportable(const Tensor& tensor);

}  // namespace rushlight::python
