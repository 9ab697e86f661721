// Makes graphs of their own from stretches of a trace: the nodes that follow `before`, up to
// `last`.
#pragma once

#include <memory>

#include "graph/ir.h"

namespace rushlight::graph {

// A copy, with inputs for `inputs`. Null if the nodes need any other value from outside than
// constants and those inputs' attributes.
std::shared_ptr<Graph> copy_stretch(const Node& before, const Node& last, Values inputs,
                                    Value* output);

// Replaces the nodes up to the insert point with a prim::fork, and returns its future. Constants
// and attributes stay outside, where later nodes can use them.
Value* fork_stretch(const Node& before, Value* output);

}  // namespace rushlight::graph
