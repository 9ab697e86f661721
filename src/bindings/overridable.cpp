// Wraps a function that is written in Python so that __torch_function__ can intercept it, at the
// cost of a look at its arguments' types.
#include <Python.h>
#include <structmember.h>

#include <array>
#include <cstddef>

#include "bindings/casters.h"
#include "bindings/overrides.h"

namespace rushlight::python {
namespace {

struct Overridable {
  PyObject base;
  vectorcallfunc vectorcall;
  PyObject* function;
  PyObject* attributes;
};

Overridable& as_overridable(PyObject* self) { return *reinterpret_cast<Overridable*>(self); }

PyObject* vectorcall(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  const Call call{args, PyVectorcall_NARGS(count), keywords};
  if (is_intercepted(call)) return guarded([&] { return intercept(self, call).release().ptr(); });
  return PyObject_Vectorcall(as_overridable(self).function, args, count, keywords);
}

PyObject* create(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  PyObject* function = nullptr;
  if (!PyArg_UnpackTuple(args, "overridable", 1, 1, &function)) return nullptr;
  PyObject* self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  as_overridable(self).vectorcall = vectorcall;
  as_overridable(self).function = Py_NewRef(function);
  return self;
}

// No tp_clear is needed, since any cycle also runs through a dict or a function.
int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(as_overridable(self).function);
  Py_VISIT(as_overridable(self).attributes);
  return 0;
}

void deallocate(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  PyObject_GC_UnTrack(self);
  Py_CLEAR(as_overridable(self).function);
  Py_CLEAR(as_overridable(self).attributes);
  type->tp_free(self);
  Py_DECREF(type);
}

// Attributes such as __code__ and __defaults__ are the function's.
PyObject* get_attribute(PyObject* self, PyObject* name) {
  PyObject* found = PyObject_GenericGetAttr(self, name);
  if (found || !PyErr_ExceptionMatches(PyExc_AttributeError)) return found;
  PyErr_Clear();
  return PyObject_GetAttr(as_overridable(self).function, name);
}

PyObject* as_method(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  return !instance || instance == Py_None ? Py_NewRef(self) : PyMethod_New(self, instance);
}

PyObject* represent(PyObject* self) { return PyObject_Repr(as_overridable(self).function); }

// Pickled and copied by name.
PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return PyObject_GetAttrString(self, "__qualname__");
}

}  // namespace

void bind_overridable(nb::module_& module) {
  static std::array<PyMemberDef, 3> members{{
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(Overridable, vectorcall), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(Overridable, attributes), READONLY, nullptr},
      {},
  }};
  static std::array<PyGetSetDef, 2> properties{
      {{"__dict__", PyObject_GenericGetDict, nullptr, nullptr, nullptr}, {}}};
  static std::array<PyMethodDef, 2> methods{{{"__reduce__", reduce, METH_NOARGS, nullptr}, {}}};
  Slots slots{slot(Py_tp_new, create),
              slot(Py_tp_call, PyVectorcall_Call),
              slot(Py_tp_traverse, traverse),
              slot(Py_tp_dealloc, deallocate),
              slot(Py_tp_getattro, get_attribute),
              slot(Py_tp_descr_get, as_method),
              slot(Py_tp_repr, represent),
              {Py_tp_members, members.data()},
              {Py_tp_getset, properties.data()},
              {Py_tp_methods, methods.data()},
              {}};
  PyType_Spec spec{"rushlight._C._Overridable", sizeof(Overridable), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                       Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE,
                   slots.data()};
  module.attr("_Overridable") = owned(PyType_FromSpec(&spec));
}

}  // namespace rushlight::python
