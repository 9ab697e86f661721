// Python callables as autograd hooks. Each takes a dict of them, from which handles remove theirs.
#pragma once

#include "autograd/node.h"
#include "bindings/python.h"

namespace rushlight::python {

// hook(grad) -> grad | None
Ref<autograd::Hook> tensor_hook(const nb::dict& hooks);
// hook(grad_outputs) -> grad_outputs | None
Ref<autograd::Hook> node_pre_hook(const nb::dict& hooks);
// hook(grad_inputs, grad_outputs) -> grad_inputs | None
Ref<autograd::Hook> node_post_hook(const nb::dict& hooks);

// A part of the graph that holds a Python object.
class HoldsObject {
 public:
  explicit HoldsObject(nb::handle object) : object_(share(nb::borrow(object))) {}
  nb::handle object() const { return shared_object(object_); }

 private:
  std::shared_ptr<void> object_;
};

// Shows the cycle collector the Python objects that this tensor alone keeps alive.
int visit_history(const Tensor& tensor, visitproc visit, void* arg);

}  // namespace rushlight::python
