// For composites that have a quicker way when no derivative is wanted.
#pragma once

#include "core/tensor.h"

namespace rushlight {

// Inside a function transform a tensor does not show all the levels that differentiate it.
inline bool may_be_differentiated(const Tensor& tensor) {
  return tensor.defined() && ((tensor.requires_grad() && is_grad_enabled()) ||
                              (thread_layers.included & bit(Layer::Transforms)));
}

}  // namespace rushlight
