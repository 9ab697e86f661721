// The autograd layer of the dispatch, which builds the backward graph.
#pragma once

#include "autograd/saved_tensor.h"

namespace rushlight::autograd {

// Called when a tensor first requires a gradient, so programs without autograd link none of it.
void install_recording();

// What the forward half of a user's own function did.
struct CustomCall {
  // The node has an edge for each; those that were no tensors are undefined.
  Tensors inputs;
  Tensors changed;
  Tensors not_differentiable;
};

// Makes `node` the history of the outputs, replacing those that must be new tensors to carry it.
// `node` is null if the call is not recorded.
void attach_custom(const Ref<Node>& node, const CustomCall& call, Grads& outputs);

}  // namespace rushlight::autograd
