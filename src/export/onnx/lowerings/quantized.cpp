#include "export/onnx/quantized.h"

#include <limits>

#include "export/onnx/lowerings/common.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"
#include "ops/quantized/tensor.h"
#include "ops/table.h"

namespace rushlight::onnx {
namespace {

using graph::Datum;

Wire round_trip(const Wire& x, const Term& scale, const Term& zero, const Attributes& axis = {}) {
  return op("DequantizeLinear", {op("QuantizeLinear", {x, scale, zero}, axis), scale, zero}, axis);
}

bool is_dequantized(const Wire& wire) {
  return op_type(*wire.value()->node()) == "DequantizeLinear";
}

Wire input_of(const Wire& wire, int index) {
  return {wire.value()->node()->input(index), wire.builder().opset};
}

// The rows of floats as _quantized_linear sees them.
Wire rounded_rows(const Wire& x) {
  const Wire low = op("Min", {x.reduce("ReduceMin", -1, true), 0});
  const Wire high = op("Max", {x.reduce("ReduceMax", -1, true), 0});
  const Wire scale = op("Max", {high / 255 - low / 255, std::numeric_limits<float>::min()});
  const Wire least = op("Round", {low / scale});
  return op("Min", {op("Round", {x / scale}), least + 255}) * scale;
}

Wire finished(Site& s, Wire x) {
  if (s.has("residual")) x = x + s.operand("residual");
  const std::string& activation = s.text("activation");
  if (activation == "relu") return op("Relu", {x});
  if (activation == "relu6") return op("Clip", {x, x.like(0), x.like(6)});
  if (activation.starts_with("gelu")) return gelu_of(x, activation == "gelu_tanh");
  if (activation == "silu") return x * op("Sigmoid", {x});
  if (activation == "hardswish") return x * hard_sigmoid(x);
  return activation == "none" ? x : op(activation == "tanh" ? "Tanh" : "Sigmoid", {x});
}

Wire quantized_linear(Site& s) {
  const Wire x = s.example().is_quantized() ? s.wire() : rounded_rows(s.wire());
  // Runtimes fuse a product only if its DequantizeLinear comes just before it.
  const Wire weight = s.symbol("weight").wire
                          ? s.wire("weight").transpose({1, 0})
                          : quantized_constant(t(s.example("weight")), s.builder());
  return finished(s, affine(op("MatMul", {x, weight}), {}, s.operand("bias")));
}

Wire from_integers(Site& s) {
  const Wire integers = s.wire();
  if (s.has("axis") && is_floating(s.example("zero_point").dtype())) {
    refuse("ONNX's zero points are whole numbers");
  }
  const Terms inputs{integers, s.operand("scale"), s.wire("zero_point").cast(integers.dtype())};
  if (!s.has("axis")) return op("DequantizeLinear", inputs);
  return op("DequantizeLinear", inputs, {{"axis", s.integer("axis")}});
}

Wire quantize_dynamically(Site& s) {
  if (s.result().dtype() != DType::UInt8 || s.flag("reduce_range")) {
    refuse("ONNX finds scales at run time only for the whole range of quint8");
  }
  const Wires parts =
      ops("DynamicQuantizeLinear", {s.wire()}, {DType::UInt8, DType::Float32, DType::UInt8});
  return op("DequantizeLinear", {parts[0], parts[1], parts[2]});
}

DType byte_dtype(const Tensor& result) {
  if (result.itemsize() != 1) refuse("ONNX quantizes only to 8 bits");
  return result.dtype();
}

Wire quantize_to_tensor(Site& s) {
  const auto single = [&](const char* name, DType dtype) {
    const Wire given = s.wire(name).cast(dtype);
    return s.symbol(name).example.is_tensor() ? given.flat().item() : given;
  };
  return round_trip(s.wire(), single("scale", DType::Float32),
                    single("zero_point", byte_dtype(s.result())));
}

Wire quantize_to_channels(Site& s) {
  if (is_floating(s.example("zero_points").dtype())) refuse("ONNX's zero points are whole numbers");
  return round_trip(s.wire(), s.operand("scales"),
                    s.wire("zero_points").cast(byte_dtype(s.result())),
                    {{"axis", s.integer("axis")}});
}

// As in training, where the range may be narrower than a byte's.
Wire fake_quantize(Site& s) {
  const int64_t least = s.integer("quant_min"), most = s.integer("quant_max");
  const Wire zero = s.wire("zero_point"), scale = s.operand("scale");
  const bool is_byte = most - least == 255 && (least == 0 || least == -128);
  if (is_byte && s.dtype() == DType::Float32 && !is_floating(zero.dtype())) {
    const Wire zeros = zero.cast(least == 0 ? DType::UInt8 : DType::Int8);
    if (s.rank("scale") == 0) return round_trip(s.wire(), scale, zeros);
    return round_trip(s.wire(), scale.flat(), zeros.flat(), {{"axis", s.rank() - s.rank("scale")}});
  }
  refuse("its range is not that of a byte");
}

graph::Value* add_weight(graph::Graph& graph, Weights& weights, const Tensor& value) {
  std::string name;
  for (size_t i = weights.size(); name.empty() || weights.contains(name); ++i) {
    name = format_text("integers_{}", i);
  }
  weights[name] = value;
  return graph.block().add_input(graph::Type::like(value), name);
}

}  // namespace

Wire quantized_constant(const Tensor& tensor, const Builder& builder) {
  const quantized::Parameters& p = quantized::parameters_of(tensor);
  const Tensor plain = contiguous(quantized::integers_of(tensor));
  if (p.has_fractions()) {
    const auto spread = [&](const Tensor& x) {
      return along(builder.constant(x), p.axis, tensor.dim());
    };
    return (builder.constant(plain).cast(DType::Float32) - spread(p.zero_points)) *
           spread(p.scales);
  }
  // Without VNNI, ONNX Runtime's products of uint8 and int8 saturate. Those of two uint8 do not.
  const bool shifts = tensor.dtype() == DType::Int8;
  const auto stored = [&](const Tensor& x) {
    return shifts ? cast(cast(x, DType::Int16) + 128, DType::UInt8) : cast(x, tensor.dtype());
  };
  const Wire integers = builder.constant(stored(plain));
  if (!p.is_per_channel()) {
    return op("DequantizeLinear", {integers, scalar_of(p.scale, DType::Float32),
                                   stored(scalar_of(p.zero_point, DType::Int64))});
  }
  return op("DequantizeLinear", {integers, cast(p.scales, DType::Float32), stored(p.zero_points)},
            {{"axis", p.axis}});
}

Wire rounded_like(const Wire& values, const Tensor& result, const Site& site) {
  const quantized::Parameters& p = quantized::parameters_of(result);
  // Only views keep a scale for each channel, and they change no value.
  if (p.is_per_channel() || is_dequantized(values)) return values;
  const Symbol& first = *site.arguments()[0];
  const Symbol& source = first.is_container && !first.items.empty() ? *first.items[0] : first;
  // A scale that was kept may have been found at run time.
  if (!site.has("scale") && source.wire && is_dequantized(source.wire) &&
      source.example.is_tensor() && quantized::has_byte_code(source.example.tensor())) {
    const quantized::Parameters& before = quantized::parameters_of(source.example.tensor());
    if (before.scale == p.scale && before.zero_point == p.zero_point) {
      return round_trip(values, input_of(source.wire, 1), input_of(source.wire, 2));
    }
  }
  return round_trip(values, scalar_of(p.scale, DType::Float32),
                    scalar_of(p.zero_point, byte_dtype(result)));
}

Wire quantized_rows(const Tensor& table, const Wire& indices) {
  const quantized::Parameters& p = quantized::parameters_of(table);
  const Builder builder = indices.builder();
  const auto rows_of = [&](const Tensor& x) { return builder.constant(x).gather(0, indices); };
  const Wire integers = rows_of(contiguous(quantized::integers_of(table))).cast(DType::Float32);
  if (!p.is_per_channel()) return (integers - p.zero_point) * p.scale;
  const auto column = [&](const Tensor& x) {
    return rows_of(unsqueeze(cast(x, DType::Float32), 1));
  };
  return (is_nonzero(any(p.zero_points)) ? integers - column(p.zero_points) : integers) *
         column(p.scales);
}

Tensor probe_in_float(const OpDef& op, const graph::Data& arguments) {
  const std::string& name = op.schema.name;
  if (!op.rules[static_cast<int>(Layer::Quantized)] || name.find("quantize") == std::string::npos) {
    return {};
  }
  const auto floats = [&](int i) {
    return allocate(arguments[i].tensor().sizes(), {DType::Float32, DeviceType::Meta});
  };
  if (name == "_quantized_add") return floats(0) + floats(1);
  const bool is_linear = name == "_quantized_linear";
  if (!is_linear && name != "_quantized_convolution") return floats(0);
  Tensor product;
  if (is_linear) {
    product = linear(floats(0), floats(1));
  } else {
    const bool has_batch = floats(0).dim() == floats(1).dim();
    product = convolution(has_batch ? floats(0) : unsqueeze(floats(0), 0), floats(1), {},
                          arguments[3].ints(), arguments[4].ints(), arguments[5].ints(), false, 0,
                          arguments[6].integer());
    if (!has_batch) product = squeeze(product, 0);
  }
  const int residual = op.schema.index_of("residual");
  return arguments[residual].is_none() ? product : product + floats(residual);
}

void unpack_quantized_weights(graph::Graph& graph, Weights& weights) {
  const graph::PlainCalls plain;
  for (graph::Node* node : graph.block().all_nodes()) {
    if (node->kind().ends_with("pack_quantized_weight")) {
      graph::replace_node(node, node->input());
      continue;
    }
    const Datum* value = node->is("prim::Constant") ? node->output()->constant() : nullptr;
    if (!value || !value->is_tensor() || !value->tensor().is_quantized()) continue;
    const quantized::Parameters& p = quantized::parameters_of(value->tensor());
    const graph::InsertBefore point(node);
    std::vector<graph::Value*> parts{add_weight(graph, weights, int_repr(value->tensor()))};
    if (p.is_per_channel()) {
      parts.push_back(graph.insert_constant(p.scales));
      parts.push_back(graph.insert_constant(p.zero_points));
      parts.push_back(graph.insert_constant(p.axis));
    } else {
      parts.push_back(graph.insert_constant(p.scale));
      parts.push_back(graph.insert_constant(p.zero_point));
    }
    const std::string kind = format_text("aten::_make_per_{}_quantized_tensor",
                                         p.is_per_channel() ? "channel" : "tensor");
    graph::replace_node(node, graph::insert_call(graph, kind, parts)->output());
  }
  graph::eliminate_dead_code(graph);
}

void transpose_quantized_weights(graph::Graph& graph, Weights& weights) {
  const graph::PlainCalls plain;
  for (graph::Node* layer : graph.block().all_nodes()) {
    if (!layer->is("aten::_quantized_linear")) continue;
    graph::Node* made = layer->input(1)->node();
    if (!made->kind().starts_with("aten::_make_per_")) continue;
    graph::Value* integers = made->input();
    const auto weight = weights.find(integers->name);
    if (weight == weights.end() || integers->uses().size() != 1) continue;
    weight->second = contiguous(t(weight->second));
    integers->type = graph::Type::like(weight->second);
    if (made->inputs().size() == 4) {
      const graph::InsertBefore before(made);
      made->replace_input(3, graph.insert_constant(1));
    }
    const graph::InsertBefore after(made->next());
    graph::Node* back = graph::insert_call(graph, "aten::t", made->output());
    made->output()->replace_uses_after(*back, back->output());
  }
}

Span<Lowering> quantized_lowerings() {
  static const std::vector<Lowering> table{
      {"quantize_per_tensor quantize_per_tensor.tensor_qparams", quantize_to_tensor},
      {"quantize_per_channel", quantize_to_channels},
      {"quantize_per_tensor_dynamic", quantize_dynamically},
      {"_make_per_tensor_quantized_tensor _make_per_channel_quantized_tensor", from_integers},
      {"dequantize.self _pack_quantized_weight _unpack_quantized_weight",
       [](Site& s) { return s.operand(); }},
      {"_fake_quantize", fake_quantize},
      {"_round_rows", [](Site& s) { return rounded_rows(s.wire()); }},
      {"_quantized_linear", quantized_linear},
      {"_quantized_convolution",
       [](Site& s) { return finished(s, (*find_lowering(*find_op("conv2d")))(s)[0]); }},
      {"_quantized_add",
       [](Site& s) {
         const Wire total = s.wire() + s.wire("other");
         return s.flag("relu") ? op("Relu", {total}) : total;
       }},
  };
  return table;
}

}  // namespace rushlight::onnx
