// Grad mode, the engine and the graph's nodes.
#include <map>

#include "autograd/accumulate.h"
#include "autograd/anomaly.h"
#include "autograd/engine.h"
#include "bindings/casters.h"
#include "bindings/hooks.h"
#include "bindings/nodes.h"
#include "bindings/saved_tensors.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using OptionalTensors = std::vector<std::optional<Tensor>>;

std::vector<Tensor> with_undefined(const OptionalTensors& tensors) {
  std::vector<Tensor> result;
  for (const std::optional<Tensor>& tensor : tensors) result.push_back(tensor.value_or(Tensor()));
  return result;
}

nb::handle class_named(const std::string& name) {
  static auto& classes = *new std::map<std::string, nb::handle>;
  nb::handle& type = classes[name];
  if (!type) {
    const nb::handle base = nb::type<NodeObject>();
    type = base.type()(name, nb::make_tuple(base), nb::dict()).release();
    type.attr("__module__") = "builtins";
  }
  return type;
}

// What a node does not have itself may be something that it saved, or on its Function's context.
nb::object attribute_of_context(const NodeObject& self, const nb::str& name) {
  if (nb::object saved = saved_attribute(self.node, text_of(name))) return saved;
  const auto* custom = dynamic_cast<const HoldsObject*>(self.node.get());
  if (custom) return nb::getattr(custom->object(), name);
  throw nb::attribute_error(
      format_text("{} has no attribute '{}'", *self.node, text_of(name)).c_str());
}

void bind_node(nb::module_& module) {
  using Self = const NodeObject&;
  nb::class_<NodeObject>(module, "Node", nb::is_weak_referenceable())
      .def("name", [](Self self) { return self.node->name(); })
      .def("_sequence_nr", [](Self self) { return self.node->sequence(); })
      .def("__getattr__", attribute_of_context)
      .def_prop_ro("next_functions",
                   [](Self self) {
                     nb::list edges;
                     for (const autograd::Edge& edge : self.node->edges()) {
                       edges.append(nb::make_tuple(wrap_node(edge.node.get()), edge.index));
                     }
                     return nb::tuple(edges);
                   })
      .def_prop_ro("variable",
                   [](Self self) {
                     Tensor leaf = autograd::leaf_of(*self.node);
                     if (!leaf.defined())
                       throw nb::attribute_error("only AccumulateGrad has a variable");
                     return leaf;
                   })
      .def_prop_ro("metadata",
                   [](Self self) {
                     std::shared_ptr<void>& notes = self.node->extras().notes;
                     if (!notes) notes = share(nb::dict());
                     return nb::borrow(shared_object(notes));
                   })
      .def("_add_pre_hooks",
           [](Self self, const nb::dict& hooks) {
             self.node->extras().before.add(node_pre_hook(hooks));
           })
      .def("_add_post_hooks", [](Self self, const nb::dict& hooks) {
        self.node->extras().after.add(node_post_hook(hooks));
      });
}

class InferenceMode {
 public:
  explicit InferenceMode(bool enabled) : enabled_(enabled) {}

  void enter() {
    was_grad_enabled_ = is_grad_enabled();
    was_enabled_ = std::exchange(thread_layers.inference_mode, enabled_);
    set_excluded(Layer::Autograd, enabled_);
  }

  void exit(const nb::args& /*exception*/) const {
    thread_layers.inference_mode = was_enabled_;
    set_excluded(Layer::Autograd, !was_grad_enabled_);
  }

 private:
  bool enabled_;
  bool was_enabled_ = false;
  bool was_grad_enabled_ = true;
};

void bind_anomaly_mode(nb::module_& module) {
  using autograd::anomaly_mode;
  anomaly_mode.describe_caller = [] {
    const nb::gil_scoped_acquire lock;
    return nb::cast<std::string>(
        nb::module_::import_("rushlight.autograd.anomaly_mode").attr("describe_caller")());
  };
  module.def(
      "set_anomaly_enabled",
      [](bool enabled, bool check_nan) {
        anomaly_mode.checks_nan = check_nan;
        anomaly_mode.enabled = enabled;
      },
      "enabled"_a.noconvert(), "check_nan"_a.noconvert() = true);
  module.def("is_anomaly_enabled", [] { return anomaly_mode.enabled.load(); });
  module.def("is_anomaly_check_nan_enabled", [] { return anomaly_mode.checks_nan.load(); });
}

void bind_modes(nb::module_& module) {
  bind_anomaly_mode(module);
  module.def("is_grad_enabled", is_grad_enabled);
  for (const char* name : {"_set_grad_enabled", "set_grad_enabled"}) {
    module.def(
        name, [](bool enabled) { set_excluded(Layer::Autograd, !enabled); },
        "enabled"_a.noconvert());
  }
  module.def("is_inference_mode_enabled", [] { return thread_layers.inference_mode; });
  nb::class_<InferenceMode>(module, "_InferenceMode")
      .def(nb::init<bool>(), "enabled"_a.noconvert())
      .def("__enter__", &InferenceMode::enter)
      .def("__exit__", &InferenceMode::exit);
}

}  // namespace

nb::object wrap_node(autograd::Node* node) {
  if (!node) return nb::none();
  if (node->host_object) return nb::borrow(static_cast<PyObject*>(node->host_object));
  nb::object object = nb::inst_alloc(class_named(node->name()));
  new (nb::inst_ptr<NodeObject>(object)) NodeObject(Ref<autograd::Node>(node));
  nb::inst_mark_ready(object);
  node->host_object = object.ptr();
  return object;
}

void bind_autograd(nb::module_& module) {
  bind_modes(module);
  nb::module_ submodule = module.def_submodule("_autograd");
  bind_node(submodule);
  using List = const std::vector<Tensor>&;
  submodule.def("_backward", [](List outputs, const OptionalTensors& grads, List inputs,
                                bool retain_graph, bool create_graph) {
    autograd::backward(outputs, with_undefined(grads), {retain_graph, create_graph}, inputs);
  });
  submodule.def("_grad", [](List outputs, const OptionalTensors& grads, List inputs,
                            bool retain_graph, bool create_graph) {
    return wrap_all(
        autograd::grad(outputs, inputs, with_undefined(grads), {retain_graph, create_graph}));
  });
  submodule.def("_gradient_edge", [](const Tensor& tensor) {
    const autograd::Edge edge = autograd::gradient_edge(tensor);
    return nb::make_tuple(wrap_node(edge.node.get()), edge.index);
  });
  submodule.def("_unsafe_set_delete_function_max_recursion_depth", autograd::set_max_freeing_depth);
  submodule.def("_increment_version", [](const Tensor& tensor) { tensor.bump_version(); });
}

}  // namespace rushlight::python
