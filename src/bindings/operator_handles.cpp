// Single overloads as Python objects, on which torch.ops and torch.library are built.
#include <algorithm>
#include <memory>
#include <unordered_map>
#include <utility>

#include "bindings/boxing.h"
#include "bindings/casters.h"
#include "bindings/parser.h"
#include "bindings/python_dispatch.h"
#include "ops/forms.h"
#include "ops/registry.h"
#include "ops/table.h"
#include "transforms/pure_forms.h"

namespace rushlight::python {
namespace {

// There is one for each operator that Python has met, and it is never freed.
struct Handle {
  explicit Handle(const OpDef& op) : op(op), signature(op, false) {}

  // The library passes numbers for the tensors of more operators than Python may, and a
  // __torch_dispatch__ has to be able to pass on whatever it was given.
  const Signature& taking_numbers() {
    if (!loose) {
      loose = std::make_unique<OpDef>(op.schema);
      loose->takes_numbers = true;
      loose_signature = std::make_unique<Signature>(*loose, false);
    }
    return *loose_signature;
  }

  const OpDef& op;
  Signature signature;
  nb::handle overload;
  std::unique_ptr<OpDef> loose;
  std::unique_ptr<Signature> loose_signature;
};

Handle& handle_of(const OpDef& op) {
  static auto& handles = *new std::unordered_map<const OpDef*, Handle>;
  return handles.try_emplace(&op, op).first->second;
}

nb::object object_of(const OpDef& op) { return nb::cast(&handle_of(op), nb::rv_policy::reference); }

// Calls the first of the operators that the arguments fit.
nb::object call_first_fitting(const nb::tuple& handles, const Call& call) {
  std::string reasons;
  for (const auto strictness : {ParsedCall::Exact, ParsedCall::Lenient}) {
    for (const nb::handle object : handles) {
      auto& handle = nb::cast<Handle&>(object);
      const bool is_last_resort = strictness == ParsedCall::Lenient;
      const bool passes_on = is_last_resort && handles.size() == 1 && is_in_python_dispatch();
      const Signature& signature = passes_on ? handle.taking_numbers() : handle.signature;
      ParsedCall parsed;
      const bool matches = parsed.match(signature, call, strictness);
      if (matches && !parsed.out && !parsed.requires_grad && !parsed.names) {
        return box_result(handle.op.schema, dispatch(handle.op, parsed.args));
      }
      if (!is_last_resort) continue;
      reasons += format_text("\n * {}\n     {}", handle.op.schema,
                             matches ? "got an unexpected keyword" : parsed.mismatch(signature));
    }
  }
  fail("the arguments fit no schema:{}", reasons);
}

// Takes the object in torch.ops that was called, its operators, and the arguments.
PyObject* call_operators(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count,
                         PyObject* keywords) {
  return guarded([&] {
    check<ErrorKind::Type>(count >= 2 && PyTuple_Check(args[1]), "expected a tuple of operators");
    const Call call{args + 2, count - 2, keywords};
    return (is_intercepted(call) ? intercept(args[0], call)
                                 : call_first_fitting(nb::borrow<nb::tuple>(args[1]), call))
        .release()
        .ptr();
  });
}

// A custom operator's name has its namespace; one of the library's own has none.
nb::list operators_named(const std::string& name) {
  nb::list found;
  for (const OpDef* op : name.find("::") == std::string::npos ? all_ops() : registered_ops()) {
    if (op->schema.name == name || std::ranges::count(op->aliases, name) > 0) {
      found.append(object_of(*op));
    }
  }
  if (found.size() > 0) return found;
  // Those that only functionalization makes, such as copy.
  for (const OpDef* op : all_ops()) {
    const bool is_named = op->schema.name == name + "_" || op->schema.name + "_functional" == name;
    if (is_named && op->written_arguments != 0)
      found.append(object_of(*transforms::pure_form(*op).op));
  }
  return found;
}

std::vector<std::string> operator_names() {
  std::vector<std::string> names;
  for (const OpDef* op : all_ops()) {
    names.push_back("aten::" + op->schema.name);
    for (const std::string& alias : op->aliases) names.push_back("aten::" + alias);
  }
  for (const OpDef* op : registered_ops()) names.push_back(op->schema.name);
  return names;
}

nb::list describe(const std::vector<Parameter>& parameters) {
  nb::list described;
  for (const Parameter& parameter : parameters) {
    const std::optional<Value>& usual = parameter.default_value;
    described.append(nb::make_tuple(parameter.name, parameter.type_text, parameter.keyword_only,
                                    parameter.default_text,
                                    usual ? box(parameter, usual->arg()) : nb::none()));
  }
  return described;
}

struct PythonKernel {
  const OpDef* op;
  nb::handle function;
  bool is_recorded;
};

Result run_python_kernel(const void* target, Args args) {
  const auto& kernel = *static_cast<const PythonKernel*>(target);
  const nb::gil_scoped_acquire lock;
  const GradMode mode(kernel.is_recorded && is_grad_enabled());
  const BoxedCall call(kernel.op->schema, args);
  return unbox_result(*kernel.op, args, kernel.function(*call.args, **call.kwargs));
}

// `role` is "kernel", "decomposition", "meta" or "sparse". None removes the function.
void implement(const Handle& handle, std::string_view role, nb::object function) {
  check<ErrorKind::NotImplemented>(handle.op.schema.name.find("::") != std::string::npos,
                                   "the kernels of aten::{} cannot be replaced: use a "
                                   "TorchDispatchMode to change what it does",
                                   handle.op.schema.name);
  auto& op = const_cast<OpDef&>(handle.op);
  const Layer layer = role == "meta" ? Layer::Meta : Layer::Sparse;
  Function& slot = role == "kernel"          ? op.kernel
                   : role == "decomposition" ? op.decomposition
                                             : op.rules[static_cast<int>(layer)];
  const bool decomposes = &slot == &op.decomposition;
  if (function.is_none()) {
    check((op.kernel && &slot != &op.kernel) || (op.decomposition && !decomposes),
          "{} needs a kernel or a decomposition", op.schema.name);
    slot = {};
  } else {
    slot = Function(run_python_kernel, new PythonKernel{&op, function.release(), decomposes});
  }
}

nb::object define_operator(std::string_view schema) {
  auto op = std::make_unique<OpDef>(Schema::parse(schema));
  op->kernel = Function(
      [](const void* /*target*/, Args /*args*/) -> Result {
        fail<ErrorKind::NotImplemented>("no kernel has been registered");
      },
      nullptr);
  register_op(Op(op.get()));
  return object_of(*op.release());
}

}  // namespace

nb::handle overload_of(const OpDef& op) {
  nb::handle& overload = handle_of(op).overload;
  if (!overload) {
    overload = nb::module_::import_("rushlight._ops").attr("overload_of")(object_of(op)).release();
  }
  return overload;
}

void bind_operator_handles(nb::module_& module) {
  using namespace nb::literals;
  using Self = const Handle&;
  nb::class_<Handle>(module, "_Operator")
      .def_prop_ro("name", [](Self self) { return self.op.schema.name; })
      .def_prop_ro("overload", [](Self self) { return self.op.schema.overload; })
      .def_prop_ro("arguments", [](Self self) { return describe(self.op.schema.arguments); })
      .def_prop_ro("returns", [](Self self) { return describe(self.op.schema.returns); })
      .def_prop_ro("takes_numbers", [](Self self) { return self.op.takes_numbers; })
      .def_prop_ro("out_form",
                   [](Self self) {
                     const OpDef* form = out_form(self.op);
                     return form ? object_of(*form) : nb::none();
                   })
      .def("implement", implement, "role"_a, "function"_a.none())
      .def("unregister", [](Self self) { unregister_op(self.op); });
  module.def("_operators_named", operators_named);
  module.def("_operator_names", operator_names);
  module.def("_define_operator", define_operator);
  module.def("_is_alias_of",
             [](const Tensor& a, const Tensor& b) { return a.storage() == b.storage(); });
  static PyMethodDef call{
      "_call_operators",
      reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_operators)),
      METH_FASTCALL | METH_KEYWORDS, nullptr};
  module.attr(call.ml_name) = owned(PyCFunction_New(&call, nullptr));
}

}  // namespace rushlight::python
