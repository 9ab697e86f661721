// The name by which a graph reaches a submodule.
#pragma once

#include <string>

#include "graph/ir.h"

namespace rushlight::graph {

// "layer1.0" for self.layer1.0.
std::string attribute_path(const Value* module);

}  // namespace rushlight::graph
