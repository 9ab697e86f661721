// The backward graph's nodes as Python objects: what `grad_fn` gives.
#pragma once

#include "autograd/node.h"
#include "bindings/python.h"

namespace rushlight::python {

class NodeObject {
 public:
  explicit NodeObject(Ref<autograd::Node> node) : node(std::move(node)) {}
  NodeObject(const NodeObject&) = delete;
  NodeObject& operator=(const NodeObject&) = delete;
  ~NodeObject() { node->host_object = nullptr; }

  const Ref<autograd::Node> node;
};

// None for null. The object's class has the node's name.
nb::object wrap_node(autograd::Node* node);

}  // namespace rushlight::python
