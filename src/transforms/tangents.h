// An operator's forward derivative, derived from what its block already says.
#pragma once

#include "autograd/node.h"
#include "core/op.h"

namespace rushlight::transforms {

// `tangents` are the arguments with each tensor replaced by its tangent, or by none. Returns a
// tangent for each output, which may still need broadcasting; an undefined one stands for zero.
autograd::Grads push_forward(const OpDef& op, Args args, Args tangents, Tensors outputs);

}  // namespace rushlight::transforms
