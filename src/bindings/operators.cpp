#include "bindings/operators.h"
#include "bindings/tracing.h"

#include <structmember.h>

#include <map>
#include <string>
#include <utility>

#include "autograd/history.h"
#include "bindings/casters.h"
#include "bindings/in_place_functions.h"
#include "bindings/parser.h"
#include "bindings/results.h"
#include "ops/forms.h"
#include "ops/table.h"

namespace rushlight::python {

void bind_operator_handles(nb::module_& module);
void bind_overridable(nb::module_& module);
void bind_python_dispatch(nb::module_& module);

namespace {

// All the overloads of one name, or one hand-written method. These objects are never freed.
struct Overloads {
  std::string name;
  bool is_method = false;
  std::vector<const OpDef*> ops;
  std::vector<Signature> signatures;
  nb::handle hand_written;
  // For a method, the function of the same name.
  Overloads* function = nullptr;
};

struct Callable {
  PyObject base;
  vectorcallfunc vectorcall;
  Overloads* overloads;
};

// A method binds to its tensor; a function, like a built-in one, does not bind to anything.
PyTypeObject* function_class = nullptr;
PyTypeObject* method_class = nullptr;
std::map<std::string, nb::handle, std::less<>> methods;

Overloads& overloads_of(nb::handle callable) {
  return *reinterpret_cast<Callable*>(callable.ptr())->overloads;
}

nb::object run_with_out(const OpDef& op, ParsedCall& parsed) {
  const OpDef* form = out_form(op);
  check<ErrorKind::Type>(form != nullptr, "{}() does not take out=", op.schema.name);
  const nb::tuple outs = is_tensor(parsed.out) ? nb::make_tuple(parsed.out) : nb::tuple(parsed.out);
  check<ErrorKind::Type>(outs.size() == op.schema.returns.size(), "{}(): out= needs {} tensors",
                         op.schema.name, op.schema.returns.size());
  for (const nb::handle out : outs) {
    check<ErrorKind::Type>(is_tensor(out), "{}(): out= needs tensors, not {}", op.schema.name,
                           type_name_of(out));
    parsed.args.push_back(unwrap(out));
  }
  return to_python(op.schema, dispatch(*form, parsed.args));
}

nb::object run(const OpDef& op, ParsedCall& parsed) {
  nb::object result = parsed.out && !parsed.out.is_none()
                          ? run_with_out(op, parsed)
                          : to_python(op.schema, dispatch(op, parsed.args));
  if (is_tracing() && !op.schema.returns.empty() && !op.schema.returns[0].holds_tensors()) {
    warn_of_constant("a number");
  }
  if (parsed.requires_grad && nb::bool_(parsed.requires_grad)) {
    autograd::set_requires_grad(unwrap(result));
  }
  if (parsed.names && !parsed.names.is_none()) nb::setattr(result, "names", parsed.names);
  return result;
}

// Null if no overload fits.
nb::object call_overloads(Overloads& overloads, const Call& call) {
  if (overloads.signatures.empty()) {
    for (const OpDef* op : overloads.ops)
      overloads.signatures.emplace_back(*op, overloads.is_method);
  }
  ParsedCall parsed;
  for (const auto strictness : {ParsedCall::Exact, ParsedCall::Lenient}) {
    for (const Signature& signature : overloads.signatures) {
      if (parsed.match(signature, call, strictness)) return run(*signature.op, parsed);
    }
  }
  return {};
}

[[noreturn]] void fail_to_match(const Overloads& overloads, const Call& call) {
  const bool several = overloads.signatures.size() > 1;
  std::string reasons = several ? "received an invalid combination of arguments:" : "";
  for (const Signature& signature : overloads.signatures) {
    ParsedCall parsed;
    parsed.match(signature, call, ParsedCall::Lenient);
    if (several) reasons += format_text("\n * {}\n     ", signature.op->schema);
    reasons += parsed.mismatch(signature);
  }
  fail<ErrorKind::Type>("{}() {}", overloads.name, reasons);
}

PyObject* vectorcall(PyObject* self, PyObject* const* args, size_t count, PyObject* keywords) {
  return guarded([&] {
    const Call call{args, PyVectorcall_NARGS(count), keywords};
    Overloads& overloads = overloads_of(self);
    if (is_intercepted(call)) return intercept(self, call).release().ptr();
    if (overloads.hand_written)
      return PyObject_Vectorcall(overloads.hand_written.ptr(), args, count, keywords);
    nb::object result = call_overloads(overloads, call);
    if (!result) fail_to_match(overloads, call);
    return result.release().ptr();
  });
}

PyObject* bind_to(PyObject* self, PyObject* tensor, PyObject* /*type*/) {
  return tensor && tensor != Py_None ? PyMethod_New(self, tensor) : Py_NewRef(self);
}

std::string qualified_name(const Overloads& overloads) {
  return (overloads.is_method ? "Tensor." : "") + overloads.name;
}

PyTypeObject* create_class(const char* name, bool is_method) {
  static std::array<PyMemberDef, 2> members{
      {{"__vectorcalloffset__", T_PYSSIZET, offsetof(Callable, vectorcall), READONLY, nullptr},
       {}}};
  static constexpr auto kText = +[](PyObject* self, void* field) -> PyObject* {
    const Overloads& overloads = overloads_of(self);
    const std::string_view wanted = static_cast<const char*>(field);
    std::string text = wanted == "name" ? overloads.name : qualified_name(overloads);
    if (wanted == "doc") {
      text.clear();
      for (const OpDef* op : overloads.ops) text += to_text(op->schema) + "\n";
    }
    return PyUnicode_FromString(text.c_str());
  };
  static std::array<PyGetSetDef, 4> texts{
      {{"__name__", kText, nullptr, nullptr, const_cast<char*>("name")},
       {"__qualname__", kText, nullptr, nullptr, const_cast<char*>("qualified")},
       {"__doc__", kText, nullptr, nullptr, const_cast<char*>("doc")},
       {}}};
  const reprfunc repr = [](PyObject* self) {
    return PyUnicode_FromFormat("<built-in function %s>",
                                qualified_name(overloads_of(self)).c_str());
  };
  Slots slots{slot(Py_tp_call, PyVectorcall_Call),
              slot(Py_tp_repr, repr),
              {Py_tp_members, members.data()},
              {Py_tp_getset, texts.data()}};
  if (is_method) slots.push_back(slot(Py_tp_descr_get, bind_to));
  slots.emplace_back();
  const auto flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL |
                     Py_TPFLAGS_DISALLOW_INSTANTIATION |
                     (is_method ? Py_TPFLAGS_METHOD_DESCRIPTOR : 0);
  PyType_Spec spec{name, sizeof(Callable), 0, static_cast<unsigned>(flags), slots.data()};
  const nb::handle type = owned(PyType_FromSpec(&spec)).release();
  // Pickled and copied by name.
  const auto reduce = [](nb::handle self) {
    const Overloads& overloads = overloads_of(self);
    const nb::object home =
        overloads.is_method ? nb::borrow(nb::handle(tensor_class))
                            : nb::module_::import_("rushlight._C").attr("_VariableFunctionsClass");
    return nb::make_tuple(nb::builtins()["getattr"], nb::make_tuple(home, overloads.name));
  };
  nb::cpp_function_def(reduce, nb::scope(type), nb::name("__reduce__"), nb::is_method());
  // The interpreter speeds up lookups only of descriptors whose class cannot change.
  auto* created = reinterpret_cast<PyTypeObject*>(type.ptr());
  created->tp_flags |= Py_TPFLAGS_IMMUTABLETYPE;
  return created;
}

nb::handle create_callable(std::string name, bool is_method) {
  Callable* callable = PyObject_New(Callable, is_method ? method_class : function_class);
  if (!callable) nb::raise_python_error();
  callable->vectorcall = vectorcall;
  callable->overloads = new Overloads{std::move(name), is_method, {}, {}, {}};
  return &callable->base;
}

// Sorts the operators into the namespaces in which Python finds them.
class Namespaces {
 public:
  explicit Namespaces(nb::module_& module)
      : public_(module.def_submodule("_functions")), nn_(module.def_submodule("_nn")) {
    for (const char* name : {"linalg", "fft", "special"}) {
      prefixed_.emplace_back(format_text("{}_", name),
                             module.def_submodule(format_text("_{}", name).c_str()));
    }
  }

  void add(const OpDef& op, const std::string& name) {
    nb::handle& function = functions_[name];
    if (!function) function = create_callable(name, false);
    overloads_of(function).ops.push_back(&op);
    all[name.c_str()] = function;
    if (op.exposure & InNn) nn_.attr(name.c_str()) = function;
    for (const auto& [prefix, home] : prefixed_) {
      if (!name.starts_with(prefix)) continue;
      if (op.exposure != 0 && op.form != Form::InPlace)
        home.attr(name.c_str() + prefix.size()) = function;
      return;
    }
    if ((op.exposure & AsFunction) && !is_method_only(name)) public_.attr(name.c_str()) = function;
    if (op.exposure & AsMethod) {
      nb::handle& method = methods[name];
      if (!method) method = create_callable(name, true);
      overloads_of(method).ops.push_back(&op);
      overloads_of(method).function = &overloads_of(function);
      nb::setattr(tensor_class, name.c_str(), method);
    }
  }

  nb::dict all;

 private:
  nb::module_ public_;
  nb::module_ nn_;
  std::vector<std::pair<std::string, nb::module_>> prefixed_;
  std::map<std::string, nb::handle> functions_;
};

}  // namespace

nb::handle method_named(std::string_view name) {
  const auto found = methods.find(name);
  check<ErrorKind::NotImplemented>(found != methods.end(), "there is no method Tensor.{}", name);
  return found->second;
}

nb::object try_operator(nb::handle method, const Call& call) {
  Overloads& own = overloads_of(method);
  nb::object result = call_overloads(own.function ? *own.function : own, call);
  return result ? std::move(result) : nb::not_implemented();
}

void add_method(const char* name, nb::object function) {
  const nb::handle method = create_callable(name, true);
  overloads_of(method).hand_written = function.release();
  nb::setattr(tensor_class, name, method);
}

void bind_operators(nb::module_& module) {
  function_class = create_class("rushlight._C.operator_function", false);
  method_class = create_class("rushlight._C.operator_method", true);
  Namespaces namespaces(module);
  for (const OpDef* op : all_ops()) {
    namespaces.add(*op, op->schema.name);
    for (const std::string& alias : op->aliases) namespaces.add(*op, alias);
  }
  namespaces.all["__module__"] = "rushlight._C";
  const nb::object type =
      nb::handle(&PyType_Type)("_VariableFunctionsClass", nb::tuple(), namespaces.all);
  module.attr("_VariableFunctionsClass") = type;
  module.attr("_VariableFunctions") = type();

  module.def("_operator_schemas", [] {
    std::vector<std::string> schemas;
    for (const OpDef* op : all_ops()) schemas.push_back(to_text(op->schema));
    return schemas;
  });
  module.def("_return_type", [](std::string_view name) -> nb::object {
    for (const OpDef* op : all_ops()) {
      if (op->schema.name == name && has_named_returns(op->schema))
        return nb::borrow(return_type(op->schema));
    }
    return nb::none();
  });
  bind_operator_handles(module);
  bind_overridable(module);
  bind_python_dispatch(module);
}

}  // namespace rushlight::python
