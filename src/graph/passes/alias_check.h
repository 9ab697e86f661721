// Holds what an operator does against what alias analysis believes of it.
#pragma once

#include <string_view>

#include "graph/ir.h"

namespace rushlight::graph {

// Runs a graph without control flow, and raises if a node of that kind writes to an input, returns
// an alias or draws random numbers unannounced. The kind may leave out "aten::"; "" stands for all.
void check_alias_annotation(const Graph& graph, Data inputs, std::string_view kind);

}  // namespace rushlight::graph
