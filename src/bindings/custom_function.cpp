// The node behind autograd.Function, whose backward is written in Python.
#include <memory>
#include <utility>

#include "autograd/history.h"
#include "autograd/record.h"
#include "bindings/casters.h"
#include "bindings/hooks.h"
#include "bindings/nodes.h"

namespace rushlight::python {
namespace {

using autograd::Grads;

// Undefined for the items that are no tensors.
Grads tensors_among(const nb::tuple& items) {
  Grads tensors;
  for (const nb::handle item : items) tensors.push_back(is_tensor(item) ? unwrap(item) : Tensor());
  return tensors;
}

class FunctionNode;

// How a context reaches the node that owns it, without keeping it alive.
struct Link {
  std::shared_ptr<FunctionNode*> node;
};

class FunctionNode final : public autograd::Node, public HoldsObject {
 public:
  FunctionNode(nb::handle context, Tensors arguments) : HoldsObject(context) {
    for (const Tensor& argument : arguments) {
      is_tensor_argument_.push_back(argument.defined());
      if (argument.defined()) add_edge(autograd::gradient_edge(argument));
    }
    context.attr("_link") = Link{link_};
  }
  ~FunctionNode() override { *link_ = nullptr; }

  std::string name() const override { return type_name_of(object()); }

  void finish(Tensors results, Tensors to_save) {
    for (const Tensor& result : results) is_tensor_result_.push_back(result.defined());
    for (const Tensor& tensor : to_save) saved_.emplace_back(tensor, *this);
  }

  nb::object saved_tensors() {
    Grads tensors;
    for (const autograd::SavedTensor& saved : saved_) tensors.push_back(saved.unpack(*this));
    return wrap_all(tensors);
  }

  std::span<autograd::SavedTensor> saved_as(std::string_view name) override {
    return name == "tensors" ? saved_ : std::span<autograd::SavedTensor>();
  }

  void release_saved() override {
    for (autograd::SavedTensor& saved : saved_) saved.release();
  }

  Grads apply(Grads grads, Span<bool> /*needed*/) override {
    const nb::gil_scoped_acquire lock;
    const bool materializes = nb::cast<bool>(object().attr("_materialize_grads"));
    for (int64_t i = 0; materializes && i < grads.size(); ++i) {
      if (!grads[i].defined() && is_tensor_result_[i]) grads[i] = autograd::zeros_for(outputs()[i]);
    }
    const nb::object returned = object().attr("apply")(*wrap_all(grads));
    return by_edge(PyTuple_Check(returned.ptr()) ? nb::borrow<nb::tuple>(returned)
                                                 : nb::make_tuple(returned));
  }

 private:
  // There is a gradient for each argument of forward, and any further ones must be None.
  Grads by_edge(const nb::tuple& returned) const {
    const int64_t expected = is_tensor_argument_.size();
    const auto count = static_cast<int64_t>(returned.size());
    Grads grads;
    for (int64_t i = 0; i < std::max(count, expected); ++i) {
      check(i < count && (i < expected || returned[i].is_none()),
            "function {} returned an incorrect number of gradients (expected {}, got {})", name(),
            expected, count);
      const nb::handle grad = returned[i];
      if (i < expected && is_tensor_argument_[i]) {
        check(grad.is_none() || is_tensor(grad), "function {} returned a {} as gradient {}", name(),
              type_name_of(grad), i);
        grads.push_back(grad.is_none() ? Tensor() : unwrap(grad));
      } else {
        check(grad.is_none(),
              "function {} returned a gradient at position {}, but that argument was no tensor",
              name(), i);
      }
    }
    return grads;
  }

  std::shared_ptr<FunctionNode*> link_ = std::make_shared<FunctionNode*>(this);
  SmallVector<bool, 8> is_tensor_argument_;
  SmallVector<bool, 8> is_tensor_result_;
  std::vector<autograd::SavedTensor> saved_;
};

// The node is None if the call is not recorded.
nb::object begin_function(nb::handle context, const nb::tuple& args) {
  const Grads arguments = tensors_among(args);
  nb::list needs;
  bool recorded = false;
  for (const Tensor& argument : arguments) {
    const bool needed = argument.defined() && argument.requires_grad();
    needs.append(needed);
    recorded |= needed && is_grad_enabled();
  }
  context.attr("needs_input_grad") = nb::tuple(needs);
  return recorded ? wrap_node(make_ref<FunctionNode>(context, arguments).get()) : nb::none();
}

nb::tuple finish_function(const NodeObject* begun, const nb::tuple& args, const nb::tuple& results,
                          const nb::tuple& to_save, const std::vector<Tensor>& changed,
                          const std::vector<Tensor>& not_differentiable) {
  Grads inputs;
  for (const Tensor& argument : tensors_among(args)) {
    if (argument.defined()) inputs.push_back(argument);
  }
  Grads outputs = tensors_among(results);
  autograd::attach_custom(begun ? begun->node : Ref<autograd::Node>(),
                          {inputs, changed, not_differentiable}, outputs);
  if (begun) dynamic_cast<FunctionNode&>(*begun->node).finish(outputs, tensors_among(to_save));

  nb::list wrapped;
  for (int64_t i = 0; i < outputs.size(); ++i) {
    const nb::object output = outputs[i].defined() ? wrap(outputs[i]) : results[i];
    // The context may refer to an output, which refers to the context.
    if (outputs[i].defined()) track_cycles(output);
    wrapped.append(output);
  }
  return nb::tuple(wrapped);
}

}  // namespace

void bind_custom_function(nb::module_& module) {
  using namespace nb::literals;
  auto submodule = nb::borrow<nb::module_>(module.attr("_autograd"));
  nb::class_<Link>(submodule, "_FunctionLink").def("saved_tensors", [](const Link& self) {
    check(*self.node != nullptr, "the graph that this context belongs to has been freed");
    return (*self.node)->saved_tensors();
  });
  submodule.def("_begin_function", begin_function);
  submodule.def("_finish_function", finish_function, "node"_a.none(), "args"_a, "results"_a,
                "to_save"_a, "changed"_a, "not_differentiable"_a);
}

}  // namespace rushlight::python
