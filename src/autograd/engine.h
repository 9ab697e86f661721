// Runs the backward graph, on the calling thread.
#pragma once

#include <optional>
#include <vector>

#include "autograd/history.h"

namespace rushlight::autograd {

struct BackwardOptions {
  // Keep saved tensors for another pass. The default is that of `create_graph`.
  std::optional<bool> retain_graph;
  // Record the pass itself, for higher derivatives.
  bool create_graph = false;
};

// Undoes what a forward call did to its input implicitly: broadcasting and promotion. `source` is
// named if the gradient does not fit.
Tensor conformed(Tensor grad, const Spec& spec, const Printable& source);

// `grads` may be empty, or hold undefined tensors, for outputs of one element.

// Adds to the gradient of every leaf, or only to those of `inputs` if there are any.
void backward(Tensors outputs, Tensors grads = {}, const BackwardOptions& options = {},
              Tensors inputs = {});

// Returns the gradients of `inputs`, undefined for those that the outputs do not depend on.
std::vector<Tensor> grad(Tensors outputs, Tensors inputs, Tensors grads = {},
                         const BackwardOptions& options = {});

}  // namespace rushlight::autograd
