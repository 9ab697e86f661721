// Lowerings of products, normalisation, dropout and losses.
#include <algorithm>
#include <cfloat>

#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {
namespace {

Wire product_of(const Site& s, std::string_view left, std::string_view right) {
  return op("MatMul", {s.operand(left), s.operand(right)});
}

// beta * self + alpha * product. With a beta of zero, not even a NaN in `self` counts.
Wire accumulated(const Site& s, const Wire& product) {
  const Wire scaled = s.is("alpha", 1) ? product : product * s.operand("alpha");
  if (s.is("beta", 0)) return scaled;
  return scaled + (s.is("beta", 1) ? s.operand() : s.operand() * s.operand("beta"));
}

Wire linear(Site& s) {
  const Wire x = s.operand();
  const Wire weight = s.operand("weight");
  const Wire bias = s.operand("bias");
  if (s.rank() == 2 && s.rank("weight") == 2 && is_floating(s.dtype())) {
    return op("Gemm", bias ? Terms{x, weight, bias} : Terms{x, weight}, {{"transB", 1}});
  }
  return affine(op("MatMul", {x, s.rank("weight") == 2 ? weight.transpose({1, 0}) : weight}), {},
                bias);
}

Wire einsum(Site& s) {
  Terms operands;
  for (const SymbolPtr& item : s.symbol("tensors").items) {
    operands.emplace_back(wire_of(*item, s.builder()).cast(s.dtype()));
  }
  std::string equation = s.text("equation");
  std::erase(equation, ' ');
  // ONNX cannot sum over an ellipsis, nor match ellipses of different lengths.
  if (operands.empty() || equation.find('.') != std::string::npos)
    refuse("its equation has an ellipsis");
  if (equation.find("->") == std::string::npos) {
    std::string once = equation;
    std::erase_if(once, [&](char c) { return c == ',' || equation.find(c) != equation.rfind(c); });
    std::sort(once.begin(), once.end());
    equation += "->" + once;
  }
  return op("Einsum", operands, {{"equation", equation}});
}

Wire standardized(const Wire& x, Ints axes, double eps) {
  const Wire deviation = x - x.reduce("ReduceMean", axes, true);
  const Wire variance = op("Pow", {deviation, 2}).reduce("ReduceMean", axes, true);
  return deviation / op("Sqrt", {variance + eps});
}

// Sums of squares overflow float16.
Wire widened(const Wire& x) { return x.dtype() == DType::Float16 ? x.cast(DType::Float32) : x; }

Wire per_channel(const Site& s, const Wire& x) {
  return affine(x.cast(s.dtype()), along(s.operand("weight"), 1, s.rank()),
                along(s.operand("bias"), 1, s.rank()));
}

Wire by_running_statistics(Site& s) {
  const Wire mean = s.operand("running_mean");
  const auto or_filled = [&](const char* name, int value) {
    return s.has(name) ? s.operand(name) : filled(mean.shape(), value, s.dtype());
  };
  return op(
      "BatchNormalization",
      {s.wire(), or_filled("weight", 1), or_filled("bias", 0), mean, s.operand("running_var")},
      {{"epsilon", s.real("eps")}});
}

Wire batch_norm(Site& s) {
  if (!s.flag("training")) return by_running_statistics(s);
  Dims axes = all_dims(s.rank());
  axes.erase_at(1);
  return per_channel(s, standardized(widened(s.wire()), axes, s.real("eps")));
}

// The result has the shape (batch, groups, the rest).
Wire normalized_in_groups(Site& s, const Wire& groups) {
  const Wire x = op("Reshape", {s.wire(), join({0, groups, -1})});
  return op("InstanceNormalization",
            {x, filled(groups, 1, x.dtype()), filled(groups, 0, x.dtype())},
            {{"epsilon", s.real("eps")}});
}

Wire group_norm(Site& s) {
  const Wire groups = s.vector("num_groups");
  return per_channel(s, normalized_in_groups(s, groups).reshape(s.wire().shape()));
}

Wire instance_norm(Site& s) {
  if (!s.flag("use_input_stats")) return by_running_statistics(s);
  if (!s.has("weight") || !s.has("bias")) {
    return per_channel(s, normalized_in_groups(s, s.wire().size(1)).reshape(s.wire().shape()));
  }
  return op("InstanceNormalization", {s.wire(), s.operand("weight"), s.operand("bias")},
            {{"epsilon", s.real("eps")}});
}

Dims normalized_axes(const Site& s) {
  Dims axes = all_dims(std::ssize(s.symbol("normalized_shape").items));
  for (int64_t& axis : axes) axis -= axes.size();
  return axes;
}

Wire layer_norm(Site& s) {
  const Dims axes = normalized_axes(s);
  if (s.opset() < 17) {
    const Wire x = standardized(widened(s.wire()), axes, s.real("eps")).cast(s.dtype());
    return affine(x, s.operand("weight"), s.operand("bias"));
  }
  Terms inputs{s.wire(), s.has("weight") ? s.operand("weight")
                                         : filled(s.vector("normalized_shape"), 1, s.dtype())};
  if (s.has("bias")) inputs.emplace_back(s.operand("bias"));
  return op("LayerNormalization", inputs, {{"axis", axes[0]}, {"epsilon", s.real("eps")}});
}

Wire rms_norm(Site& s) {
  const Wire x = widened(s.wire());
  const double eps = s.has("eps")                  ? s.real("eps")
                     : x.dtype() == DType::Float64 ? DBL_EPSILON
                                                   : FLT_EPSILON;
  const Wire mean = op("Pow", {x, 2}).reduce("ReduceMean", normalized_axes(s), true);
  return affine((x / op("Sqrt", {mean + eps})).cast(s.dtype()), s.operand("weight"), {});
}

Wire dropout(Site& s) {
  const Wire x = wire_of(s.symbol("self"), s.builder());
  if (!s.flag("train") || s.is("p", 0)) return x;
  if (s.op().schema.name != "dropout") refuse("ONNX has this dropout only for inference");
  return dropped_out(s.wire(), s.real("p"));
}

Wire class_loss(Site& s, const Wire& log_probabilities) {
  const bool is_single = s.rank() == 1;
  Terms inputs{
      is_single ? log_probabilities.unsqueeze(0) : log_probabilities,
      is_single ? s.wire("target").cast(DType::Int64).flat() : s.wire("target").cast(DType::Int64)};
  if (s.has("weight")) inputs.emplace_back(s.operand("weight"));
  const int64_t reduction = s.integer("reduction");
  const Wire loss = op("NegativeLogLikelihoodLoss", inputs,
                       {{"reduction", reduction == 0   ? "none"
                                      : reduction == 1 ? "mean"
                                                       : "sum"},
                        {"ignore_index", s.integer("ignore_index")}});
  return is_single && reduction == 0 ? loss.item() : loss;
}

Wire total_weight(Site& s) {
  const Wire targets = s.wire("target").cast(DType::Int64).flat();
  const Wire is_ignored = equals(targets, s.wire("ignore_index"));
  const Wire weights = s.has("weight")
                           ? s.operand("weight").gather(0, choose(is_ignored, 0, targets))
                           : s.wire().like(1);
  return choose(is_ignored, 0, weights).reduce("ReduceSum", 0);
}

Wire cross_entropy(Site& s) {
  if (is_floating(s.wire("target").dtype()) || !s.is("label_smoothing", 0)) {
    refuse("ONNX's cross entropy takes neither probabilities nor smoothing");
  }
  return class_loss(s, op("LogSoftmax", {s.operand()}, {{"axis", s.rank() == 1 ? 0 : 1}}));
}

Wire distances(Site& s) {
  const double p = s.real("p");
  const Wire gaps = op("Abs", {s.operand("x1").unsqueeze(-2) - s.operand("x2").unsqueeze(-3)});
  if (p == 0) return (gaps > 0).cast(s.dtype()).reduce("ReduceSum", -1);
  if (p == kInfinity) return gaps.reduce("ReduceMax", -1);
  return op("Pow", {op("Pow", {gaps, p}).reduce("ReduceSum", -1), 1 / p});
}

}  // namespace

Span<Lowering> layer_lowerings() {
  static const std::vector<Lowering> table{
      {"matmul linalg_matmul vdot", [](Site& s) { return product_of(s, "self", "other"); }},
      {"mm bmm", [](Site& s) { return product_of(s, "self", "mat2"); }},
      {"mv", [](Site& s) { return product_of(s, "self", "vec"); }},
      {"dot", [](Site& s) { return product_of(s, "self", "tensor"); }},
      {"addmm",
       [](Site& s) {
         if (!is_floating(s.dtype()) || !s.is("alpha", 1) || !s.is("beta", 1)) {
           return accumulated(s, product_of(s, "mat1", "mat2"));
         }
         return op("Gemm", {s.operand("mat1"), s.operand("mat2"), s.operand()});
       }},
      {"addmv", [](Site& s) { return accumulated(s, product_of(s, "mat", "vec")); }},
      {"baddbmm", [](Site& s) { return accumulated(s, product_of(s, "batch1", "batch2")); }},
      {"addbmm",
       [](Site& s) {
         return accumulated(s, product_of(s, "batch1", "batch2").reduce("ReduceSum", 0));
       }},
      {"linear", linear},
      {"bilinear",
       [](Site& s) {
         const Wire left = s.operand("input1").unsqueeze({-3, -2});
         const Wire right = s.operand("input2").unsqueeze({-3, -1});
         const Wire forms = op("MatMul", {op("MatMul", {left, s.operand("weight")}), right});
         return affine(forms.squeeze({-2, -1}), {}, s.operand("bias"));
       }},
      {"einsum", einsum},
      {"linalg_det", [](Site& s) { return op("Det", {s.wire()}); }},
      {"cdist _cdist_forward", distances},

      {"batch_norm", batch_norm},
      {"group_norm", group_norm},
      {"instance_norm", instance_norm},
      {"layer_norm", layer_norm},
      {"rms_norm", rms_norm},
      {"dropout feature_dropout alpha_dropout feature_alpha_dropout", dropout},
      {"native_dropout",
       [](Site& s) {
         const bool trains = !s.has("train") || s.flag("train");
         const Wire kept =
             uniform_like(s.wire()).cast(DType::Float64) >= (trains ? s.real("p") : 0);
         const double scale = !trains ? 1 : s.is("p", 1) ? 0 : 1 / (1 - s.real("p"));
         return Wires{s.wire() * kept.cast(s.dtype()) * scale, kept};
       }},
      {"nll_loss", [](Site& s) { return class_loss(s, s.wire()); }},
      {"nll_loss_forward",
       [](Site& s) {
         return Wires{class_loss(s, s.wire()), total_weight(s)};
       }},
      {"cross_entropy_loss", cross_entropy},
  };
  return table;
}

}  // namespace rushlight::onnx
