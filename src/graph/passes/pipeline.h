// The order in which an executor's plan is optimised.
#pragma once

#include "graph/ir.h"

namespace rushlight::graph {

// With `needs_grad`, the plan is for calls that autograd is likely to record. Either plan must be
// right for any call.
void optimize_plan(Graph& graph, bool needs_grad);

}  // namespace rushlight::graph
