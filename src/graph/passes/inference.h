// The passes for inference: those that freeze a module, which keep its graph portable, and those
// that make a plan of it fast.
#pragma once

#include <string>
#include <vector>

#include "graph/object.h"
#include "graph/operation.h"

namespace rushlight::graph {

// A copy whose `forward` holds its submodules' code, and their attributes as constants. What a
// method changes stays an attribute, and so does what `preserved` names: attributes, submodules
// and further methods, by paths such as "encoder.scale". Tensors are shared with the original.
Ref<Object> freeze(const Object& module, const std::vector<std::string>& preserved = {},
                   bool preserves_parameters = false);

// Removes dropout that is not in training, or drops nothing.
void remove_dropout(Graph& graph);
// Removes that too. With `changes_rounding`, it also moves batch norm, and arithmetic with a
// constant for each channel, into the constant weights of the convolution or linear layer before
// it.
void optimize_frozen(Graph& graph, bool changes_rounding = true);
// A copy in which each batch norm submodule that is in evaluation and follows a convolution
// submodule is folded into that one's parameters. Calls between its modules are inlined.
Ref<Object> fold_batch_norm_modules(const Object& module);

// The rest make nodes that only a plan may hold. Each such node looks at its inputs when it runs,
// and falls back to the operators that it replaced.

// All of them in order, for a plan that needs no gradient.
void optimize_for_inference(Graph& graph);
// matmul, a scale, a mask, softmax and matmul become prim::Attention.
void fuse_attention(Graph& graph);
// Layers with constant weights become prim::PackedLinear and prim::PackedConvolution, which take
// in a residual and an activation. Linear layers of one input share a node.
void pack_weights(Graph& graph);
// Lets images stay channels-last between packed convolutions, where nothing can tell.
void keep_channels_last(Graph& graph);

// For the three fused kinds, and for prim::IsRowMajor and prim::ToRowMajor.
Operation prepare_fast_path(const Node& node);
Operation prepare_is_row_major(const Node& node);
Operation prepare_to_row_major(const Node& node);

}  // namespace rushlight::graph
