// Quantized tensors in ONNX's QDQ form. The wire of one is its float32 values, which a
// DequantizeLinear gives.
#pragma once

#include <optional>

#include "export/onnx/site.h"
#include "export/onnx/steps.h"

namespace rushlight::onnx {

// The dtype of a tensor's wire, and of its probes.
inline DType wire_dtype(const Tensor& tensor) {
  return tensor.is_quantized() ? DType::Float32 : tensor.dtype();
}

Span<Lowering> quantized_lowerings();

Wire quantized_constant(const Tensor& tensor, const Builder& builder);
// Rounds what a lowering gave for a quantized result.
Wire rounded_like(const Wire& values, const Tensor& result, const Site& site);
// Looks rows up in a quantized constant, and dequantizes only those.
Wire quantized_rows(const Tensor& table, const Wire& indices);
// What an operator that makes or needs quantized tensors gives for probes. Undefined for any other.
Tensor probe_in_float(const OpDef& op, const graph::Data& arguments);

// Two steps on TorchScript's nodes, for a caller who wants the weights as inputs. The first turns
// each quantized constant, packed or not, into an input of plain integers. The second
// then stores those of linear layers as (inputs, outputs), which is how MatMul reads them.
void unpack_quantized_weights(graph::Graph& graph, Weights& weights);
void transpose_quantized_weights(graph::Graph& graph, Weights& weights);

}  // namespace rushlight::onnx
