// Adding gradients up, in the graph and at its leaves.
#pragma once

#include "autograd/history.h"

namespace rushlight::autograd {

// The node that adds to a leaf's gradient. All graphs that are alive share one.
Ref<Node> accumulator_of(const Tensor& leaf);
// The leaf of an accumulator; undefined for any other node.
Tensor leaf_of(const Node& node);

// Adds `grad` to `total`, which may be undefined. Reuses the memory of either if nobody else can
// see it.
void accumulate(Tensor& total, Tensor grad);

}  // namespace rushlight::autograd
