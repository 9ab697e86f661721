#include "bindings/tensor_object.h"

#include <structmember.h>

#include <array>
#include <cstddef>
#include <utility>

#include "bindings/hooks.h"

namespace rushlight::python {

PyTypeObject* tensor_class = nullptr;

namespace {

// Objects of the plain class, ready for reuse. The GIL guards them.
std::array<TensorObject*, 256> spare_objects;
size_t spare_count = 0;

TensorObject* as_tensor_object(void* object) { return static_cast<TensorObject*>(object); }

nb::object adopt(TensorObject* object, Tensor tensor) {
  tensor.impl()->host_object = object;
  new (&object->tensor) Tensor(std::move(tensor));
  object->attributes = nullptr;
  object->weak_references = nullptr;
  return nb::steal(&object->base);
}

// Normally the object owns the tensor. When Python lets go of an object that is worth keeping
// while C++ still uses the tensor, the two swap roles, and this swaps them back.
nb::object take_back(TensorImpl& impl) {
  impl.owns_host_object = false;
  impl.retain();
  return nb::steal(static_cast<PyObject*>(impl.host_object));
}

bool is_shared(const TensorObject& object) {
  return object.tensor.impl()->use_count() > 1 || object.tensor.impl()->owns_host_object;
}

void deallocate(PyObject* self) {
  TensorObject& object = *as_tensor_object(self);
  TensorImpl& impl = *object.tensor.impl();
  PyTypeObject* type = Py_TYPE(self);
  if ((type != tensor_class || object.attributes || object.weak_references) && is_shared(object)) {
    Py_SET_REFCNT(self, 1);
    impl.owns_host_object = true;
    impl.release();
    return;
  }
  PyObject_GC_UnTrack(self);
  impl.host_object = nullptr;
  if (object.weak_references) PyObject_ClearWeakRefs(self);
  Py_CLEAR(object.attributes);
  object.tensor.~Tensor();
  if (type == tensor_class && spare_count < spare_objects.size()) {
    spare_objects[spare_count++] = &object;
  } else {
    type->tp_free(self);
  }
  Py_DECREF(type);
}

// What a shared tensor refers to is reachable from C++, so the collector must not count it.
int traverse(PyObject* self, visitproc visit, void* arg) {
  const TensorObject& object = *as_tensor_object(self);
  if (!object.tensor.defined() || is_shared(object)) return 0;
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(object.attributes);
  return visit_history(object.tensor, visit, arg);
}

int clear(PyObject* self) {
  TensorObject& object = *as_tensor_object(self);
  if (!is_shared(object)) Py_CLEAR(object.attributes);
  return 0;
}

int set_attribute(PyObject* self, PyObject* name, PyObject* value) {
  const int status = PyObject_GenericSetAttr(self, name, value);
  if (as_tensor_object(self)->attributes) track_cycles(self);
  return status;
}

Py_hash_t hash(PyObject* self) { return static_cast<Py_hash_t>(reinterpret_cast<intptr_t>(self)); }

// The legacy constructor is Python's; it ends in _make_subclass.
PyObject* construct(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  return guarded([&] {
    const nb::object make = nb::module_::import_("rushlight._legacy_types").attr("construct");
    return make(nb::handle(type), nb::handle(args), keywords ? nb::borrow(keywords) : nb::dict())
        .release()
        .ptr();
  });
}

}  // namespace

nb::object wrap(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  TensorImpl& impl = *tensor.impl();
  if (impl.owns_host_object) return take_back(impl);
  if (impl.host_object) return nb::borrow(static_cast<PyObject*>(impl.host_object));
  impl.is_number = false;
  TensorObject* object = spare_count > 0 ? spare_objects[--spare_count] : nullptr;
  if (object) {
    PyObject_Init(&object->base, tensor_class);
  } else {
    object = PyObject_GC_New(TensorObject, tensor_class);
    if (!object) nb::raise_python_error();
  }
  return adopt(object, std::move(tensor));
}

nb::object wrap_all(Tensors tensors) {
  nb::object tuple = owned(PyTuple_New(tensors.size()));
  for (int64_t i = 0; i < tensors.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, wrap(tensors[i]).release().ptr());
  }
  return tuple;
}

nb::object wrap_as(nb::handle subclass, Tensor tensor) {
  auto* type = reinterpret_cast<PyTypeObject*>(subclass.ptr());
  check<ErrorKind::Type>(PyType_Check(subclass.ptr()) && PyType_IsSubtype(type, tensor_class),
                         "expected a subclass of Tensor");
  return adopt(as_tensor_object(owned(type->tp_alloc(type, 0)).release().ptr()), std::move(tensor));
}

void track_cycles(nb::handle tensor) {
  if (!PyObject_GC_IsTracked(tensor.ptr())) PyObject_GC_Track(tensor.ptr());
}

void create_tensor_class(nb::module_& module, Slots slots) {
  static std::array<PyMemberDef, 3> members{{
      {"__dictoffset__", T_PYSSIZET, offsetof(TensorObject, attributes), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(TensorObject, weak_references), READONLY,
       nullptr},
      {},
  }};
  slots.insert(slots.end(), {slot(Py_tp_dealloc, deallocate),
                             slot(Py_tp_traverse, traverse),
                             slot(Py_tp_clear, clear),
                             slot(Py_tp_setattro, set_attribute),
                             slot(Py_tp_hash, hash),
                             slot(Py_tp_new, construct),
                             {Py_tp_members, members.data()},
                             {}});
  PyType_Spec spec{"rushlight.Tensor", sizeof(TensorObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC, slots.data()};
  const nb::handle type = owned(PyType_FromSpec(&spec)).release();
  tensor_class = reinterpret_cast<PyTypeObject*>(type.ptr());
  module.attr("Tensor") = type;
  module.attr("TensorBase") = type;

  TensorImpl::release_host_object = [](TensorImpl& impl) {
    if (!Py_IsInitialized()) return;
    const nb::gil_scoped_acquire lock;
    take_back(impl);
  };
}

}  // namespace rushlight::python
