// How the kinds of nodes that passes make are run, for the table in graph/node_kinds.cpp.
#pragma once

#include "graph/operation.h"

namespace rushlight::graph {

// prim::ConstantChunk[chunks, dim](tensor) has an output for each part.
Operation prepare_constant_chunk(const Node& node);
// prim::CheckFacts[dtype, sizes, strides](tensor) raises for any other.
Operation prepare_check_facts(const Node& node);

// graph/autodiff.h describes these.
Operation prepare_outline(const Node& node);
Operation prepare_gradient_of(const Node& node);
Operation prepare_conform_gradient(const Node& node);
Operation prepare_autograd_add(const Node& node);
Operation prepare_any_non_zero(const Node& node);
Operation prepare_differentiable_graph(const Node& node);

}  // namespace rushlight::graph
