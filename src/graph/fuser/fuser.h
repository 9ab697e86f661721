// Runs chains of pointwise operators and row reductions in one pass over memory, with no compiler.
//
// The pass only gathers nodes into a prim::FusionGroup. What a group runs is decided when it meets
// its inputs, and it always gives the values, dtypes and strides that its nodes would.
#pragma once

#include <string>

#include "graph/operation.h"

namespace rushlight::graph {

// Does nothing while fusing is switched off.
void fuse(Graph& graph);

// For the whole process. Returns the old setting.
bool set_fusing(bool enabled);
bool is_fusing();

// The register programs that the graph's groups run for these inputs. Raises if there is none.
std::string fused_kernel_code(const Graph& graph, Data inputs);
// How many forms all the groups that are alive have cached, one for each kind of inputs.
int64_t cached_specializations();

// The operations of prim::FusionGroup, and of the prim::FusedKernel nodes that a group makes.
Operation prepare_fusion_group(const Node& node);
Operation prepare_fused_kernel(const Node& node);

}  // namespace rushlight::graph
