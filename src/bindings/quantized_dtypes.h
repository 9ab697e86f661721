// torch.quint8, qint8 and qint32. They exist in Python only: in C++ a quantized tensor has the
// dtype of its integers.
#pragma once

#include <optional>

#include "bindings/python.h"

namespace rushlight::python {

nb::object quantized_dtype_on(DType integers);
// Empty for any other object.
std::optional<DType> integers_of_quantized_dtype(nb::handle object);

}  // namespace rushlight::python
