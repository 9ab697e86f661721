// The steps before and after the lowering of a graph, in the order in which the exporter runs them.
#pragma once

#include <map>
#include <string>

#include "graph/ir.h"

namespace rushlight::onnx {

// The values of those inputs of a graph that are weights, by the inputs' names.
using Weights = std::map<std::string, Tensor>;

// Before, on TorchScript's nodes.

void remove_print(graph::Graph& graph);
// Divides integers as floats, which ONNX's Div would not.
void prepare_division(graph::Graph& graph);
// Splits an in-place or out= operator into its functional form and an aten::copy_[whole].
// One that changes only sizes, such as t_, becomes a view that is marked [reshapes].
void prepare_inplace_ops(graph::Graph& graph);
// All of the above, on a copy.
std::shared_ptr<graph::Graph> prepared(const graph::Graph& graph);

// After, on ONNX's nodes.

// Numbers become tensors of rank 0, and lists of them vectors.
void erase_number_types(graph::Graph& graph);
// Casts the operands of each node to one dtype, and to one that its operator takes.
void analyze_scalar_types(graph::Graph& graph);
// Computes the nodes whose inputs are constants or weights, unless that would enlarge the file.
// Weights that are no longer used leave the graph, and the new ones enter it.
void fold_constants(graph::Graph& graph, Weights& weights);
// Drops what does nothing or is not needed, and merges what is repeated. With `sizes_are_fixed`,
// it also trusts the sizes that values' types state.
void peephole(graph::Graph& graph, bool sizes_are_fixed);
// Gives a Loop's body its condition as an input.
void fix_up_loops(graph::Graph& graph);
// ONNX wants a bool condition, and each output of a branch made inside the branch.
void fix_up_conditionals(graph::Graph& graph);

void remove_unused_nodes(graph::Block& block);
// For runtimes whose Constant holds only floats: an integer becomes a float and a Cast.
void cast_constants_to_floating(graph::Graph& graph);

}  // namespace rushlight::onnx
