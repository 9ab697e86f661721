#include "bindings/tensor_object.h"

#include <structmember.h>

#include <array>
#include <cstddef>
#include <utility>

#include "bindings/constants.h"
#include "bindings/hooks.h"
#include "bindings/python_dispatch.h"
#include "core/sanitizer.h"

namespace rushlight::python {

PyTypeObject* tensor_class = nullptr;

namespace {

// Objects of the plain class, ready for reuse. The GIL guards them.
std::array<TensorObject*, 256> spare_objects;
size_t spare_count = 0;

// The subclasses that new tensors of each device type take. Those that were set are never freed.
std::array<PyObject*, static_cast<size_t>(DeviceType::Lazy) + 1> device_classes{};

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

int clear(PyObject* self);

// The __slots__ of the subclasses that `take_over_lifetime` has seen.
template <class Visit>
int for_each_slot(PyObject* self, const Visit& visit) {
  for (PyTypeObject* type = Py_TYPE(self); type != tensor_class; type = type->tp_base) {
    if (type->tp_clear != clear) continue;
    for (const PyMemberDef* member = type->tp_members; member && member->name; ++member) {
      if (member->type != T_OBJECT_EX) continue;
      auto* slot = reinterpret_cast<PyObject**>(reinterpret_cast<char*>(self) + member->offset);
      if (const int status = visit(*slot)) return status;
    }
  }
  return 0;
}

void clear_attributes(PyObject* self) {
  Py_CLEAR(as_tensor_object(self)->attributes);
  for_each_slot(self, [](PyObject*& slot) {
    Py_CLEAR(slot);
    return 0;
  });
}

void deallocate(PyObject* self) {
  TensorObject& object = *as_tensor_object(self);
  TensorImpl& impl = *object.tensor.impl();
  PyTypeObject* type = Py_TYPE(self);
  if (type != tensor_class || object.attributes || object.weak_references) {
    const bool finalizes = type->tp_finalize && !is_shared(object);
    if (finalizes && PyObject_CallFinalizerFromDealloc(self) < 0) return;
    if (is_shared(object)) {
      Py_SET_REFCNT(self, 1);
      impl.owns_host_object = true;
      impl.release();
      return;
    }
  }
  PyObject_GC_UnTrack(self);
  impl.host_object = nullptr;
  if (object.weak_references) PyObject_ClearWeakRefs(self);
  clear_attributes(self);
  object.tensor.~Tensor();
  if (kReusesMemory && type == tensor_class && spare_count < spare_objects.size()) {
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
  const int status =
      for_each_slot(self, [&](PyObject* slot) { return slot ? visit(slot, arg) : 0; });
  return status != 0 ? status : visit_history(object.tensor, visit, arg);
}

int clear(PyObject* self) {
  if (!is_shared(*as_tensor_object(self))) clear_attributes(self);
  return 0;
}

// Python's own functions for a subclass would run __del__ and empty the __slots__ of an object
// that its tensor still needs.
void take_over_lifetime(PyTypeObject* type) {
  for (; type->tp_clear != clear; type = type->tp_base) {
    type->tp_dealloc = deallocate;
    type->tp_traverse = traverse;
    type->tp_clear = clear;
  }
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

PyTypeObject* checked_subclass(nb::handle subclass) {
  auto* type = reinterpret_cast<PyTypeObject*>(subclass.ptr());
  check<ErrorKind::Type>(PyType_Check(subclass.ptr()) && PyType_IsSubtype(type, tensor_class),
                         "expected a subclass of Tensor");
  return type;
}

void register_device_class(nb::handle device, nb::handle subclass) {
  const std::optional<Device> parsed = constant_from<Device>(device);
  if (!parsed) fail<ErrorKind::Type>("expected a device, but got a {}", type_name_of(device));
  const bool is_plain = subclass.is_none() || checked_subclass(subclass) == tensor_class;
  check<ErrorKind::Type>(!overrides_dispatch(subclass),
                         "the class of a device's tensors cannot define __torch_dispatch__");
  device_classes.at(static_cast<size_t>(parsed->type)) =
      is_plain ? nullptr : subclass.inc_ref().ptr();
}

}  // namespace

nb::object wrap(Tensor tensor) {
  if (!tensor.defined()) return nb::none();
  TensorImpl& impl = *tensor.impl();
  if (impl.owns_host_object) return take_back(impl);
  if (impl.host_object) return nb::borrow(static_cast<PyObject*>(impl.host_object));
  impl.is_number = false;
  if (PyObject* subclass = device_classes[static_cast<size_t>(impl.device.type)]) [[unlikely]] {
    return wrap_as(subclass, std::move(tensor));
  }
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
  PyTypeObject* type = checked_subclass(subclass);
  check(!tensor.impl()->host_object, "this tensor has a Python object already");
  take_over_lifetime(type);
  if (overrides_dispatch(subclass)) tensor.impl()->layers |= bit(Layer::PythonDispatch);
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
  module.def("_register_py_class_for_device", register_device_class, nb::arg("device"),
             nb::arg("cls").none());

  TensorImpl::release_host_object = [](TensorImpl& impl) {
    if (!Py_IsInitialized()) return;
    const nb::gil_scoped_acquire lock;
    take_back(impl);
  };
}

}  // namespace rushlight::python
