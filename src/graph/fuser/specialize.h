// Decides what a group runs for one kind of inputs.
#pragma once

#include <memory>

#include "graph/ir.h"

namespace rushlight::graph::fuser {

// A copy of the group's graph with kernels in place of the nodes that gain from them, or null if
// none does. It serves all inputs that have the same pattern: see group.cpp. Raises what the nodes
// would for these inputs' shapes and dtypes.
std::shared_ptr<Graph> specialize(const Graph& group, const Data& inputs);

}  // namespace rushlight::graph::fuser
