// What `compile` returns for a function. It is a plain C type, because its cost shows in every
// call.

#include "bindings/casters.h"
#include "core/deferred.h"
#include "lazy/compile.h"
// After Python.h, which it needs.
#include <structmember.h>

namespace rushlight::python {
namespace {

struct CompiledObject {
  PyObject base;
  vectorcallfunc call;
  PyObject* function;
  // If set, the name of the function's method that is called in its place.
  PyObject* method;
  PyObject* attributes;
  PyObject* weak_references;
  lazy::Compiled state;
};

CompiledObject& compiled_at(PyObject* self) { return *reinterpret_cast<CompiledObject*>(self); }

PyObject* call(PyObject* self, PyObject* const* args, size_t count_and_flag, PyObject* keywords) {
  const int64_t count =
      PyVectorcall_NARGS(count_and_flag) + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
  int64_t elements = 0;
  for (int64_t i = 0; i < count; ++i) {
    if (is_tensor(args[i])) elements = std::max(elements, unwrap(args[i]).numel());
  }
  return guarded([&] {
    CompiledObject& compiled = compiled_at(self);
    const nb::object callee = compiled.method ? nb::getattr(compiled.function, compiled.method)
                                              : nb::borrow(compiled.function);
    nb::object result;
    compiled.state.run(elements, [&] {
      result = owned(PyObject_Vectorcall(callee.ptr(), args, count_and_flag, keywords));
    });
    return result.release().ptr();
  });
}

PyObject* create(PyTypeObject* type, PyObject* args, PyObject* /*keywords*/) {
  PyObject* function = nullptr;
  PyObject* method = Py_None;
  if (!PyArg_UnpackTuple(args, "CompiledFunction", 1, 2, &function, &method)) return nullptr;
  PyObject* self = type->tp_alloc(type, 0);
  if (!self) return nullptr;
  compiled_at(self).call = call;
  compiled_at(self).function = Py_NewRef(function);
  compiled_at(self).method = method == Py_None ? nullptr : Py_NewRef(method);
  new (&compiled_at(self).state) lazy::Compiled;
  return self;
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  Py_VISIT(compiled_at(self).function);
  Py_VISIT(compiled_at(self).attributes);
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  if (compiled_at(self).weak_references) PyObject_ClearWeakRefs(self);
  Py_XDECREF(compiled_at(self).function);
  Py_XDECREF(compiled_at(self).method);
  Py_XDECREF(compiled_at(self).attributes);
  PyTypeObject* type = Py_TYPE(self);
  type->tp_free(self);
  Py_DECREF(type);
}

// It becomes a method if the function would.
PyObject* bind_to(PyObject* self, PyObject* instance, PyObject* /*type*/) {
  const bool binds = instance && instance != Py_None &&
                     Py_TYPE(compiled_at(self).function)->tp_descr_get &&
                     !PyMethod_Check(compiled_at(self).function);
  return binds ? PyMethod_New(self, instance) : Py_NewRef(self);
}

PyObject* reduce(PyObject* self, PyObject* /*unused*/) {
  return guarded([&] {
    return nb::module_::import_("rushlight.compiler")
        .attr("_reduce")(nb::handle(self))
        .release()
        .ptr();
  });
}

nb::object create_class() {
  // NOLINTBEGIN(modernize-avoid-c-arrays): Python keeps pointers to these
  static PyMemberDef members[] = {
      {"_torchdynamo_orig_callable", T_OBJECT, offsetof(CompiledObject, function), READONLY,
       nullptr},
      {"_method", T_OBJECT, offsetof(CompiledObject, method), READONLY, nullptr},
      {"__vectorcalloffset__", T_PYSSIZET, offsetof(CompiledObject, call), READONLY, nullptr},
      {"__dictoffset__", T_PYSSIZET, offsetof(CompiledObject, attributes), READONLY, nullptr},
      {"__weaklistoffset__", T_PYSSIZET, offsetof(CompiledObject, weak_references), READONLY,
       nullptr},
      {}};
  static PyGetSetDef properties[] = {
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr}, {}};
  static PyMethodDef methods[] = {{"__reduce__", reduce, METH_NOARGS, nullptr}, {}};
  // NOLINTEND(modernize-avoid-c-arrays)
  Slots slots{slot(Py_tp_new, create),
              slot(Py_tp_dealloc, deallocate),
              slot(Py_tp_traverse, traverse),
              slot(Py_tp_call, PyVectorcall_Call),
              slot(Py_tp_descr_get, bind_to),
              slot(Py_tp_members, members),
              slot(Py_tp_getset, properties),
              slot(Py_tp_methods, methods),
              {}};
  PyType_Spec spec{"rushlight._C.CompiledFunction", sizeof(CompiledObject), 0,
                   Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL,
                   slots.data()};
  return owned(PyType_FromSpec(&spec));
}

void watch_graphs(nb::object watcher) {
  if (watcher.is_none()) return lazy::watch_graphs({});
  lazy::watch_graphs([kept = share(std::move(watcher))](const std::vector<std::string>& operators,
                                                        std::string_view reason) {
    const nb::gil_scoped_acquire locked;
    shared_object(kept)(operators, reason);
  });
}

}  // namespace

void bind_compiled(nb::module_& module) {
  module.attr("CompiledFunction") = create_class();
  module.def("_set_least_deferred", lazy::set_least_deferred);
  module.def("_watch_graphs", watch_graphs, nb::arg("watcher").none());
  module.def("_finish_deferred", finish_deferred_work);
}

}  // namespace rushlight::python
