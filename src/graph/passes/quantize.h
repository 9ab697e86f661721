// The steps that turn a frozen float32 graph into an int8 one, in the order in which they run.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/object.h"

namespace rushlight::graph {

// Gives each attribute and each call its own copy of a shared submodule. Tensors stay shared.
void separate_module_uses(Object& module);

// Before freezing: inlines calls, and gives each node that reads a module's weight that module's
// path as its scope, which a scripted graph does not record.
void name_layers(Graph& graph);

struct QuantizableLayer {
  Node* node;
  // The path of its module, with "#2" and so on for further layers there.
  std::string name;
  // "linear", "convolution" or "embedding".
  std::string kind;
  Tensor weight;
};
// Those with constant float32 weights.
std::vector<QuantizableLayer> quantizable_layers(Graph& graph);

// A layer's mode is "static", "dynamic" or "weights"; one without a mode stays in float. Returns
// new prim::PythonOp nodes, which the caller gives a `function` that returns its argument. Their
// `layer` is its name, and their `observes` is "weight", "table", or the mode for an input.
std::vector<Node*> insert_observers(Graph& graph, const std::map<std::string, std::string>& modes);
// Replaces each observer with a round trip through integers. Unless it is dynamic, it must by now
// have a `scale` and a `zero_point` (tensors), an `axis` (-1 for none) and a `dtype`.
void insert_quant_dequant(Graph& graph);
// After that step: how far each layer's output is, in one run, from what float would make of the
// same input, relative to the latter's norm.
std::map<std::string, double> layer_errors(const Graph& graph, Data inputs);

// Quantizes the constants now.
void fold_quantize(Graph& graph);
// Passes each layer's quantized weight through _pack_quantized_weight and its inverse.
void insert_prepack_unpack(Graph& graph);
// Layers on dequantized operands become int8 operators, which take in the residual, the activation
// and the quantization that follow. Images are channels-last from then on.
void fuse_quantized(Graph& graph);
// Packs the constant weights now.
void fold_prepack(Graph& graph);
// An input that is only quantized, and an output that was just dequantized, cross the graph's edge
// as quantized tensors.
void fold_quantized_edges(Graph& graph);

// For a plan: packs constant weights, and turns those that only float operators read into floats.
void prepare_quantized_weights(Graph& graph);

// Whether it is a linear layer or a convolution in the form that `insert_observers` leaves.
bool is_float_layer(const Node& node);

}  // namespace rushlight::graph
