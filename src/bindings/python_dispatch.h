// __torch_dispatch__: the layer through which subclasses and modes see operators below autograd.
#pragma once

#include "bindings/python.h"
#include "core/tensor.h"

namespace rushlight::python {

// Whether a subclass of Tensor has a __torch_dispatch__ of its own.
bool overrides_dispatch(nb::handle subclass);
// Whether the tensor was made by _make_wrapper_subclass, and so has no elements of its own.
bool is_wrapper(const Tensor& tensor);
// Whether this thread is inside a __torch_dispatch__.
bool is_in_python_dispatch();

}  // namespace rushlight::python
