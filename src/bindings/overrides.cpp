#include "bindings/overrides.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "bindings/casters.h"
#include "bindings/mode_stack.h"

namespace rushlight::python {

int64_t function_mode_count = 0;

namespace {

enum class Disabled : uint8_t { Nothing, Subclasses, Everything };

struct ThreadState {
  Disabled disabled = Disabled::Nothing;
  ModeStack modes{"__torch_function__", [](int64_t change) { function_mode_count += change; }};
};
thread_local ThreadState state;

PyObject* hook_name = nullptr;
PyObject* opt_out = nullptr;

bool overrides(nb::handle object) {
  PyTypeObject* type = Py_TYPE(object.ptr());
  if (type == tensor_class || type == &PyLong_Type || object.is_none()) return false;
  const PyObject* hook = _PyType_Lookup(type, hook_name);
  return hook && hook != opt_out && state.disabled == Disabled::Nothing;
}

// One argument of each overriding type, subclasses before their bases and otherwise in order.
void collect(nb::handle argument, std::vector<nb::object>& found) {
  if (!overrides(argument)) return;
  const auto is_same = [&](nb::handle other) { return other.type().is(argument.type()); };
  const auto is_base = [&](nb::handle other) {
    return PyType_IsSubtype(Py_TYPE(argument.ptr()), Py_TYPE(other.ptr())) != 0;
  };
  if (std::ranges::none_of(found, is_same)) {
    found.insert(std::ranges::find_if(found, is_base), nb::borrow(argument));
  }
}

nb::object offer(nb::handle function, Span<PyObject*> relevant, nb::handle args,
                 nb::handle kwargs) {
  std::vector<nb::object> overriders;
  for (PyObject* argument : relevant) {
    collect(argument, overriders);
    for (PyObject* item : items_of(argument).value_or(Span<PyObject*>())) collect(item, overriders);
  }
  nb::list type_list;
  for (const nb::object& overrider : overriders) type_list.append(overrider.type());
  const nb::tuple types(type_list);

  nb::object result = nb::not_implemented();
  if (has_function_mode()) {
    const ModeSetAside aside(state.modes);
    result = aside.mode().attr(hook_name)(function, types, args, kwargs);
  }
  for (const nb::object& overrider : overriders) {
    if (!result.is(Py_NotImplemented)) break;
    result = overrider.attr(hook_name)(function, types, args, kwargs);
  }
  return result;
}

nb::object taken(nb::object result, nb::handle function) {
  if (!result.is(Py_NotImplemented)) return result;
  fail<ErrorKind::Type>(
      "no implementation of {} was found: every __torch_function__ of its "
      "arguments returned NotImplemented",
      text_of(nb::str(nb::getattr(function, "__name__", function))));
}

template <Disabled kLevel>
class Disabling {
 public:
  void enter() { previous_ = std::exchange(state.disabled, std::max(state.disabled, kLevel)); }
  void exit(const nb::args& /*exception*/) const { state.disabled = previous_; }

  static void bind(nb::module_& module, const char* name) {
    nb::class_<Disabling>(module, name)
        .def(nb::init<>())
        .def("__enter__", &Disabling::enter)
        .def("__exit__", &Disabling::exit);
  }

 private:
  Disabled previous_ = Disabled::Nothing;
};

nb::object call_without_overrides(nb::handle function, nb::handle /*types*/, const nb::tuple& args,
                                  nb::handle kwargs) {
  Disabling<Disabled::Subclasses> disabling;
  disabling.enter();
  PyObject* result = PyObject_Call(function.ptr(), args.ptr(),
                                   nb::isinstance<nb::dict>(kwargs) ? kwargs.ptr() : nullptr);
  disabling.exit({});
  return owned(result);
}

PyObject* any_intercepts(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count) {
  return PyBool_FromLong(is_intercepted({args, count}));
}

}  // namespace

bool has_override(nb::handle argument) {
  if (overrides(argument)) return true;
  return items_of(argument) &&
         std::ranges::any_of(*items_of(argument), [](PyObject* item) { return overrides(item); });
}

bool has_function_mode() {
  return state.modes.is_active() && state.disabled != Disabled::Everything;
}

nb::object offer_call(nb::handle function, const Call& call) {
  nb::list args;
  nb::dict kwargs;
  for (int64_t i = 0; i < call.positional; ++i) args.append(nb::handle(call.args[i]));
  for (int64_t k = 0; k < call.keyword_count(); ++k) {
    kwargs[nb::handle(PyTuple_GET_ITEM(call.keywords, k))] =
        nb::handle(call.args[call.positional + k]);
  }
  return offer(function, {call.args, call.positional + call.keyword_count()}, nb::tuple(args),
               kwargs);
}

nb::object intercept(nb::handle function, const Call& call) {
  return taken(offer_call(function, call), function);
}

void bind_overrides(nb::module_& module) {
  using namespace nb::literals;
  hook_name = PyUnicode_InternFromString("__torch_function__");
  module.def("_disabled_torch_function_impl", call_without_overrides, "func"_a, "types"_a,
             "args"_a = nb::tuple(), "kwargs"_a = nb::none());
  opt_out = nb::getattr(module, "_disabled_torch_function_impl").release().ptr();

  static PyMethodDef variadic{
      "_has_torch_function_variadic",
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(any_intercepts)), METH_FASTCALL,
      nullptr};
  module.attr(variadic.ml_name) = owned(PyCFunction_New(&variadic, nullptr));
  module.def("_handle_torch_function", [](nb::handle function, const nb::tuple& relevant,
                                          const nb::tuple& args, const nb::dict& kwargs) {
    return taken(offer(function, *items_of(relevant), args, kwargs), function);
  });

  Disabling<Disabled::Subclasses>::bind(module, "DisableTorchFunctionSubclass");
  Disabling<Disabled::Everything>::bind(module, "DisableTorchFunction");
  module.def("_is_torch_function_enabled", [] { return state.disabled == Disabled::Nothing; });
  module.def("_is_torch_function_mode_enabled", has_function_mode);
  bind_mode_stack(module, "function", []() -> ModeStack& { return state.modes; });
}

}  // namespace rushlight::python
