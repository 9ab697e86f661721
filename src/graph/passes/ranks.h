// Answers the questions about ranks that scripted layers ask of their inputs.
#pragma once

#include "graph/ir.h"

namespace rushlight::graph {

// Asks aten::dim of the first tensor that is sure to have the same rank, and makes it a constant
// once a check has raised for any other. Otherwise the check in each batch norm would be a second
// use of the convolution before it, and nothing could be folded or fused.
void propagate_ranks(Graph& graph);

}  // namespace rushlight::graph
