// For composites and gradient formulas that have a quicker way for some inputs.
#pragma once

#include <optional>

#include "core/tensor.h"

namespace rushlight {

// Inside a function transform a tensor does not show all the levels that differentiate it.
inline bool may_be_differentiated(const Tensor& tensor) {
  return tensor.defined() && ((tensor.requires_grad() && is_grad_enabled()) ||
                              (thread_layers.included & bit(Layer::Transforms)));
}

// Whether any element is true. There is no one answer on the meta device or under vmap, where the
// caller must take the way that suits every input, and leave out checks of the values.
std::optional<bool> is_anywhere(const Tensor& mask);

}  // namespace rushlight
