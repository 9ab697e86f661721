// The Python object that stands for a tensor. A tensor has at most one, whose class and
// attributes last as long as the tensor does.
#pragma once

#include <vector>

#include "bindings/python.h"
#include "core/tensor.h"

namespace rushlight::python {

struct TensorObject {
  PyObject base;
  Tensor tensor;
  PyObject* attributes;
  PyObject* weak_references;
};

extern PyTypeObject* tensor_class;

inline bool is_tensor(nb::handle object) { return PyObject_TypeCheck(object.ptr(), tensor_class); }
inline const Tensor& unwrap(nb::handle object) {
  return reinterpret_cast<TensorObject*>(object.ptr())->tensor;
}

// None for an undefined tensor.
nb::object wrap(Tensor tensor);
nb::object wrap_all(Tensors tensors);
// The tensor must not have an object yet.
nb::object wrap_as(nb::handle subclass, Tensor tensor);

// A tensor is hidden from the cycle collector, for speed, until it can be part of a cycle.
void track_cycles(nb::handle tensor);

using Slots = std::vector<PyType_Slot>;
template <class Function>
PyType_Slot slot(int id, Function* function) {
  return {id, reinterpret_cast<void*>(function)};
}

void create_tensor_class(nb::module_& module, Slots slots);

}  // namespace rushlight::python
