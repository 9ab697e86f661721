// The tracer as Python drives it, and the hooks of bindings/tracing.h.
#include "graph/tracer.h"

#include <map>

#include "bindings/graph/convert.h"
#include "bindings/graph/float_operators.h"
#include "bindings/tracing.h"
#include "graph/stretches.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using graph::Tracer;

// Finds the innermost line of Python that is not the package's own.
class Places {
 public:
  explicit Places(std::string package) : package_(std::move(package)) {}

  std::shared_ptr<const graph::Place> current() {
    const nb::gil_scoped_acquire lock;
    for (nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); frame;) {
      auto* running = reinterpret_cast<PyFrameObject*>(frame.ptr());
      const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(running)));
      const nb::handle file = reinterpret_cast<PyCodeObject*>(code.ptr())->co_filename;
      if (!text_of(file).starts_with(package_))
        return place_at(file, PyFrame_GetLineNumber(running));
      frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(running)));
    }
    return nullptr;
  }

 private:
  std::shared_ptr<const graph::Place> place_at(nb::handle file, int line) {
    const std::string name(text_of(file));
    std::shared_ptr<const graph::Place>& place = known_[{name, line}];
    if (place) return place;
    const nb::object text =
        nb::module_::import_("linecache").attr("getline")(file, line).attr("strip")();
    return place = std::make_shared<const graph::Place>(
               graph::Place{name, line, std::string(text_of(text))});
  }

  std::string package_;
  std::map<std::pair<std::string, int>, std::shared_ptr<const graph::Place>> known_;
};

// A Tracer lives on its thread from `start` to `stop`.
struct TracerObject {
  std::shared_ptr<graph::Graph> graph;
  Places places;
  std::unique_ptr<Tracer> tracer = nullptr;
  std::unique_ptr<FloatsDeferToSizes> deferring = nullptr;

  Tracer& running() const {
    check(tracer != nullptr, "this trace is not being recorded");
    return *tracer;
  }
};

void start(TracerObject& self, const nb::callable& find_unknown) {
  self.deferring = std::make_unique<FloatsDeferToSizes>();
  self.tracer = std::make_unique<Tracer>(*self.graph);
  self.tracer->before_node = [&self] { self.graph->place = self.places.current(); };
  self.tracer->find_unknown = [find = share(find_unknown)](const Tensor& tensor) -> graph::Value* {
    const nb::gil_scoped_acquire lock;
    const nb::object value = shared_object(find)(tensor);
    return value.is_none() ? nullptr : nb::cast<const ValueHandle&>(value).part;
  };
}

}  // namespace

nb::object tracing_hook(const char* name) {
  return nb::getattr(nb::module_::import_("rushlight.jit._numbers"), name);
}

void warn_of_constant(const char* what) {
  if (is_tracing()) tracing_hook("warn_of_constant")(what);
}

void note_number(int argument, nb::handle given, int item) {
  Tracer* tracer = Tracer::current();
  if (!tracer || !given || PyLong_CheckExact(given.ptr()) || PyFloat_CheckExact(given.ptr()))
    return;
  graph::Graph& graph = tracer->graph();
  graph::Value* value = nullptr;
  if (is_tensor(given)) {
    const bool is_index = is_integer(unwrap(given).dtype());
    value = graph
                .insert(is_index ? "aten::IntImplicit" : "aten::ScalarImplicit",
                        tracer->value_of(unwrap(given)),
                        graph::Type(is_index ? graph::TypeKind::Int : graph::TypeKind::Number))
                ->output();
  } else if (ValueHandle* traced = nullptr;
             nb::try_cast(nb::getattr(given, "_traced", nb::none()), traced) && traced) {
    // A number that an earlier trace left behind is a constant.
    if (traced->graph.get() == &graph) value = traced->part;
  }
  if (value) tracer->note_number(argument, value, item);
}

void note_numbers(const Parameter& parameter, int argument, Span<PyObject*> given) {
  if (parameter.holds_tensors() && (parameter.type == ArgType::Tensors || is_tensor(given[0])))
    return;
  const std::optional<Span<PyObject*>> items = given.size() > 1 ? given : items_of(given[0]);
  if (!items) return note_number(argument, given[0]);
  for (int i = 0; i < items->size(); ++i) note_number(argument, (*items)[i], i);
}

void bind_tracer(nb::module_& module) {
  using Self = TracerObject&;
  nb::class_<TracerObject>(module, "Tracer")
      .def("__init__",
           [](TracerObject* self, std::shared_ptr<graph::Graph> graph, std::string package) {
             new (self) TracerObject{std::move(graph), Places(std::move(package))};
           })
      .def("start", start)
      .def("stop",
           [](Self self) {
             self.tracer = nullptr;
             self.deferring = nullptr;
           })
      .def("fork",
           [](Self self, const nb::callable& task) {
             const graph::Node* before = self.graph->insert_point->previous();
             graph::Value* output = nullptr;
             self.running().record_apart([&] { output = nb::cast<ValueHandle>(task()).part; });
             return handle_of(fork_stretch(*before, output));
           })
      .def("mark_place", [](Self self) { self.graph->place = self.places.current(); })
      .def("bind",
           [](Self self, nb::handle given, const ValueHandle& value) {
             self.running().bind(datum_from(given), value.part);
           })
      .def("value_of", [](Self self, const Tensor& tensor) {
        return handle_of(self.running().value_of(tensor));
      });
  module.def("copy_stretch", [](const NodeHandle& before, const NodeHandle& last,
                                const std::vector<ValueHandle>& given, const ValueHandle& output) {
    std::vector<graph::Value*> inputs;
    inputs.reserve(given.size());
    for (const ValueHandle& input : given) inputs.push_back(input.part);
    return copy_stretch(*before.part, *last.part, inputs, output.part);
  });
  module.def("is_tracing", is_tracing);
  module.def("call_untraced",
             [](const nb::callable& function, const nb::args& args, const nb::kwargs& kwargs) {
               const ExcludeLayer untraced(Layer::Tracer);
               return function(*args, **kwargs);
             });
}

}  // namespace rushlight::python
