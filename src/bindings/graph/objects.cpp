// ScriptFunction, ScriptModule and Future; the table of operators; saving and loading.
#include <nanobind/stl/pair.h>

#include "bindings/graph/convert.h"
#include "bindings/io.h"
#include "bindings/tracing.h"
#include "core/generator.h"
#include "core/host_unlocked.h"
#include "graph/archive.h"
#include "graph/passes/passes.h"
#include "graph/tracer.h"

namespace rushlight::python {

void bind_ir(nb::module_& module);
void bind_tracer(nb::module_& module);

namespace {

using namespace nb::literals;
using graph::Data;
using graph::Datum;
using graph::Object;
using graph::Routine;
using graph::Type;

constexpr std::array<std::string_view, 4> kRoleNames{"plain", "parameter", "buffer", "module"};

bool inlines_everything = false;

template <class Body>
auto without_gil(const Body& body) {
  const HostUnlocked unlocked;
  return body();
}

// The arguments in order, defaults included, for a call with keywords or a mistake.
nb::tuple in_order(const Routine& routine, const nb::tuple& args, const nb::dict& kwargs) {
  const graph::Signature signature = routine.signature();
  const auto refuse = [&](const std::string& problem) {
    fail("{}() {}: it is {}", routine.name(), problem, signature);
  };
  if (args.size() > signature.arguments.size())
    refuse(format_text("was given {} arguments", args.size()));
  for (const auto [keyword, value] : kwargs) {
    const int index = signature.index_of(text_of(keyword));
    if (index < 0) refuse(format_text("has no argument '{}'", text_of(keyword)));
    if (index < static_cast<int>(args.size()))
      refuse(format_text("was given '{}' twice", text_of(keyword)));
  }
  nb::list ordered(args);
  for (size_t i = args.size(); i < signature.arguments.size(); ++i) {
    const graph::Argument& argument = signature.arguments[i];
    if (kwargs.contains(argument.name.c_str())) {
      ordered.append(kwargs[argument.name.c_str()]);
    } else {
      if (!argument.default_value)
        refuse(format_text("is missing the argument '{}'", argument.name));
      ordered.append(to_python(*argument.default_value, argument.type));
    }
  }
  return nb::tuple(ordered);
}

Data arguments_for(const Routine& routine, const nb::tuple& args) {
  Data arguments;
  arguments.reserve(args.size());
  for (const graph::Value* input : routine.graph().inputs()) {
    try {
      arguments.push_back(datum_from(args[input->index()], input->type));
    } catch (const Error& error) {
      fail("{}(): for the argument '{}', {}", routine.name(),
           routine.signature().arguments[input->index()].name, error.what());
    }
  }
  return arguments;
}

nb::object call_routine(nb::handle self, const nb::args& given, const nb::kwargs& kwargs) {
  const Routine& routine = nb::cast<const Routine&>(self);
  const bool is_whole = kwargs.size() == 0 && given.size() == routine.graph().inputs().size();
  const nb::tuple args = is_whole ? nb::borrow<nb::tuple>(given) : in_order(routine, given, kwargs);
  // A tracer that opens composites must see the routine's operators too.
  if (is_tracing() && !graph::Tracer::current()->opens) {
    return tracing_hook("call_compiled")(self, args);
  }
  Data arguments = arguments_for(routine, args);
  const Datum result = without_gil([&] { return routine(std::move(arguments)); });
  const std::vector<graph::Value*>& outputs = routine.graph().outputs();
  return to_python(result, outputs.size() == 1 ? outputs[0]->type : Type());
}

std::shared_ptr<graph::Graph> shared(const graph::Graph& graph) {
  return std::const_pointer_cast<graph::Graph>(graph.shared_from_this());
}

nb::list describe(const std::vector<graph::Argument>& arguments) {
  nb::list described;
  for (const graph::Argument& argument : arguments) {
    const std::optional<Datum>& usual = argument.default_value;
    described.append(nb::make_tuple(argument.name, argument.type_text, argument.keyword_only,
                                    usual ? graph::default_text(argument) : "",
                                    usual ? to_python(*usual, argument.type) : nb::none()));
  }
  return described;
}

nb::object schema_from(const graph::Signature& signature) {
  return nb::module_::import_("rushlight._schema")
      .attr("FunctionSchema")
      .attr("described")(signature.name, signature.overload, describe(signature.arguments),
                         describe(signature.returns), signature.variadic);
}

void bind_routine(nb::module_& module) {
  using Self = const Routine&;
  nb::class_<Routine>(module, "ScriptFunction", nb::dynamic_attr(), nb::is_weak_referenceable())
      .def(nb::new_([](std::string name, const std::shared_ptr<graph::Graph>& graph,
                       const nb::sequence& given) {
             const std::vector<graph::Value*>& inputs = graph->inputs();
             check(nb::len(given) <= inputs.size(), "{} has more defaults than inputs", name);
             Data defaults;
             for (const nb::handle value : given) {
               defaults.push_back(datum_from(
                   value, inputs[inputs.size() - nb::len(given) + defaults.size()]->type));
             }
             if (inlines_everything) inline_calls(*graph);
             return std::make_shared<Routine>(std::move(name), graph, defaults);
           }),
           "name"_a, "graph"_a, "defaults"_a = nb::tuple())
      .def("__call__", call_routine)
      .def_prop_ro("name", &Routine::name)
      // Whoever asks for the graph may edit it.
      .def_prop_ro("graph", &Routine::graph_to_edit)
      .def_prop_ro("defaults",
                   [](Self self) { return to_python(Datum::tuple(self.defaults()), {}); })
      .def_prop_ro("schema", [](Self self) { return schema_from(self.signature()); })
      .def("_source", [](Self self) { return shared(self.graph()); })
      .def("_fallback", [](Self self) { return self.executor().fallback()->graph->copy(); })
      .def("_prepare_for_inference", [](Self self) { self.executor().prepare_for_inference(); })
      .def("_spec_of",
           [](Self self, const nb::args& args, const nb::kwargs& kwargs) {
             return to_text(graph::ArgumentSpec(arguments_for(self, in_order(self, args, kwargs))));
           })
      .def("_plans", [](Self self) {
        nb::list plans;
        for (const graph::Executor::Entry& entry : self.executor().plans()) {
          plans.append(nb::make_tuple(to_text(entry.first), entry.second->graph->copy()));
        }
        return plans;
      });
}

Object::Attribute attribute_of(const Object& object, std::string_view name) {
  std::optional<Object::Attribute> found = object.find(name);
  check(found.has_value(), "{} has no attribute '{}'", object.type(), name);
  return std::move(*found);
}

void add_attribute(const ObjectHandle& self, std::string name, const Type& type,
                   std::string_view role, nb::handle value) {
  const auto* found = std::find(kRoleNames.begin(), kRoleNames.end(), role);
  check<ErrorKind::Value>(found != kRoleNames.end(), "an attribute cannot be a '{}'", role);
  self.object->add({std::move(name), type, static_cast<Object::Role>(found - kRoleNames.begin()),
                    datum_from(value, type)});
}

void bind_object(nb::module_& module) {
  using Self = const ObjectHandle&;
  nb::class_<ObjectHandle>(module, "ScriptModule")
      .def("__init__",
           [](ObjectHandle* self, std::string name) {
             new (self) ObjectHandle{make_ref<Object>(std::move(name))};
           })
      .def(
          "__eq__", [](Self self, Self other) { return self.object == other.object; },
          nb::is_operator())
      .def("__hash__", [](Self self) { return reinterpret_cast<intptr_t>(self.object.get()); })
      .def("_type", [](Self self) { return self.object->type(); })
      .def("_attributes",
           [](Self self) {
             nb::list described;
             for (const Object::Attribute& own : self.object->attributes()) {
               described.append(
                   nb::make_tuple(own.name, own.type, kRoleNames[static_cast<int>(own.role)]));
             }
             return described;
           })
      .def("_add", add_attribute, "name"_a, "type"_a, "role"_a, "value"_a.none())
      .def("_remove", [](Self self, std::string_view name) { self.object->remove(name); })
      .def("_role",
           [](Self self, std::string_view name) {
             const std::optional<Object::Attribute> found = self.object->find(name);
             return found ? kRoleNames[static_cast<int>(found->role)] : "";
           })
      .def("hasattr",
           [](Self self, std::string_view name) { return self.object->find(name).has_value(); })
      .def("getattr",
           [](Self self, std::string_view name) {
             const Object::Attribute own = attribute_of(*self.object, name);
             return to_python(own.value, own.type);
           })
      .def(
          "setattr",
          [](Self self, std::string_view name, nb::handle value) {
            try {
              self.object->set(name, datum_from(value, attribute_of(*self.object, name).type));
            } catch (const Error& error) {
              fail("cannot set the attribute '{}': {}", name, error.what());
            }
          },
          "name"_a, "value"_a.none())
      .def("_method_names",
           [](Self self) {
             nb::list names;
             for (const auto& entry : self.object->methods) names.append(entry.first);
             return names;
           })
      .def("_has_method",
           [](Self self, std::string_view name) { return self.object->methods.contains(name); })
      .def("_get_method",
           [](nb::handle self, std::string_view name) {
             return owned(PyMethod_New(nb::cast(object_of(self).method(name)).ptr(), self.ptr()));
           })
      .def("_add_method",
           [](Self self, const Routine& method) {
             self.object->methods[method.name()] = std::make_shared<Routine>(
                 method.name(), shared(method.graph()), method.defaults());
           })
      .def("_link_calls", [](Self self) { link_calls(*self.object); })
      .def("_copy", [](Self self, bool copies_tensors) {
        return ObjectHandle{self.object->copy(copies_tensors)};
      });
}

void bind_future(nb::module_& module) {
  using Self = const FutureHandle&;
  const auto wait = [](Self self) {
    return to_python(without_gil([&] { return self.future->wait(); }), self.future->type());
  };
  nb::class_<FutureHandle>(module, "Future")
      .def_static(
          "_fork",
          [](const std::shared_ptr<Routine>& task, const nb::args& args, const nb::kwargs& kwargs) {
            const auto run = [own = task,
                              inputs = arguments_for(*task, in_order(*task, args, kwargs))] {
              return (*own)(inputs);
            };
            return FutureHandle{
                graph::Future::fork(run, task->graph().block().return_node()->input()->type)};
          })
      .def("wait", wait)
      .def("value", wait)
      .def("done", [](Self self) { return self.future->is_done(); });
  // A task may hold Python's objects, which cannot be freed once the interpreter is ending.
  module.def("_finish_tasks", [] { without_gil(graph::finish_tasks); });
}

void bind_files(nb::module_& module) {
  module.def("save", [](nb::handle saved, const nb::object& target, const nb::dict& files) {
    graph::ExtraFiles extra;
    for (const auto [name, contents] : files)
      extra[std::string(text_of(name))] = view_of(nb::bytes(contents));
    graph::save(object_of(saved), *sink_for(target), extra);
  });
  module.def("load", [](const SourceObject& from) {
    graph::ExtraFiles extra;
    const ObjectHandle loaded{graph::load(from.source, &extra)};
    nb::dict files;
    for (const auto& [name, contents] : extra)
      files[to_python(Datum(name), {})] = bytes_from(contents);
    return nb::make_tuple(loaded, files);
  });
}

void bind_operator_table(nb::module_& module) {
  const auto schemas = [](const std::vector<const graph::Operator*>& operators) {
    nb::list all;
    for (const graph::Operator* op : operators) all.append(schema_from(op->signature));
    return all;
  };
  module.def(
      "parse_schema",
      [](std::string_view text) { return schema_from(graph::Signature::parse(text)); },
      nb::arg("schema"));
  module.def("_jit_get_all_schemas", [schemas] { return schemas(graph::all_operators()); });
  module.def("_jit_get_schemas_for_operator",
             [schemas](std::string_view kind) { return schemas(graph::operators_named(kind)); });
}

void install_host(nb::module_& module) {
  graph::host().print = [](const std::string& line) {
    const nb::gil_scoped_acquire lock;
    nb::module_::import_("sys").attr("stdout").attr("write")(to_python(Datum(line), {}));
  };
  graph::host().format_tensor = [](const Tensor& tensor) {
    const nb::gil_scoped_acquire lock;
    return std::string(text_of(nb::repr(wrap(tensor))));
  };
  graph::host().keep_generator = [](Generator& generator) {
    const nb::gil_scoped_acquire lock;
    return std::shared_ptr<Generator>(share(nb::cast(&generator, nb::rv_policy::reference)),
                                      &generator);
  };
  const nb::exception<graph::Raised> raised(module, "JITException");
}

}  // namespace

void bind_graph(nb::module_& module) {
  bind_ir(module);
  bind_routine(module);
  bind_object(module);
  bind_operator_table(module);
  install_host(module);
  nb::module_ own = module.def_submodule("_graph");
  bind_future(module);
  bind_files(own);
  bind_tracer(own);
  own.attr("classes") = scripted_classes();
  own.def("infer_type", infer_type, "value"_a.none());
  own.def(
      "check_instance", [](nb::handle value, const Type& type) { datum_from(value, type); },
      "value"_a.none(), "type"_a);
  module.def("_jit_set_inline_everything_mode", [](bool enabled) { inlines_everything = enabled; });
  module.def("_jit_get_inline_everything_mode", [] { return inlines_everything; });
  own.def("set_optimizing", graph::set_optimizing);
  own.def("is_optimizing", graph::is_optimizing);
}

}  // namespace rushlight::python
