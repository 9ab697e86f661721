// What the fuzzers of graphs do with one that has been read.
#pragma once

#include "graph/ir.h"

namespace rushlight::fuzzing {

// Runs the graph as it is and through both of its plans, until it makes something large or takes
// many steps. The inputs that follow `given` are made up from their types.
void exercise(const graph::Graph& graph, const graph::Data& given);

}  // namespace rushlight::fuzzing
