// Lowerings of reductions, scans, softmax, sorting and searching.
#include <cmath>

#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {
namespace {

Wire reduced(Site& s, std::string_view kind, const Wire& x) {
  return x.reduce(kind, s.axes(), s.flag("keepdim"));
}

// ONNX leaves open what a maximum makes of NaN.
Wire with_nans(const Wire& extremes, const Wire& x, Ints axes, bool keeps_dims) {
  if (!is_floating(x.dtype())) return extremes;
  return extremes + choose(op("IsNaN", {x}), x, 0).reduce("ReduceSum", axes, keeps_dims);
}

Wire extreme(Site& s) {
  const Wire x = s.wire();
  const std::string_view kind =
      kind_for(s, "amax=ReduceMax max=ReduceMax amin=ReduceMin min=ReduceMin");
  return with_nans(reduced(s, kind, x), x, s.axes(), s.flag("keepdim"));
}

Wire position_of_extreme(Site& s) {
  const bool is_flat = !s.has("dim");
  const Wire x = is_flat ? s.wire().flat() : s.wire();
  const Wire position =
      op(kind_for(s, "argmax=ArgMax max=ArgMax argmin=ArgMin min=ArgMin"), {x},
         {{"axis", is_flat ? 0 : s.axis()}, {"keepdims", !is_flat && s.flag("keepdim")}});
  return is_flat && s.flag("keepdim") ? position.unsqueeze(all_dims(s.rank())) : position;
}

// How many elements are true, or false.
Wire count_where(Site& s, bool truth) {
  const Wire mask = truth ? s.wire().cast(DType::Bool) : ~s.wire().cast(DType::Bool);
  const bool over_none = s.has("dim") && s.ints("dim").empty() && s.op().schema.overload == "dims";
  return over_none ? mask.cast(DType::Int64) : reduced(s, "ReduceSum", mask.cast(DType::Int64));
}

Wire mean_of(const Wire& x, Ints axes, bool keeps_dims) {
  return x.reduce("ReduceMean", axes, keeps_dims);
}

Wires moments(Site& s) {
  const Wire x = s.wire();
  const Dims axes = s.axes();
  const Wire deviation = x - mean_of(x, axes, true);
  const Term correction = s.has("correction") ? Term(s.operand("correction")) : Term(1);
  const Wire variance = reduced(s, "ReduceSum", deviation * deviation) /
                        op("Max", {count_of(x, axes) - correction, 0});
  const bool is_root = s.op().schema.name.starts_with("std");
  Wires results{is_root ? op("Sqrt", {variance}) : variance};
  if (s.results().size() == 2) results.push_back(reduced(s, "ReduceMean", x));
  return results;
}

Wire vector_norm(Site& s) {
  const double order = s.real("ord");
  const Wire x = s.operand();
  const Wire sizes = op("Abs", {x});
  if (order == 2 && s.rank() > 0) return reduced(s, "ReduceL2", x);
  if (order == 1) return reduced(s, "ReduceSum", sizes);
  if (order == 0) return reduced(s, "ReduceSum", (~equals(x, 0)).cast(s.dtype()));
  if (std::isinf(order)) {
    return with_nans(reduced(s, order > 0 ? "ReduceMax" : "ReduceMin", sizes), x, s.axes(),
                     s.flag("keepdim"));
  }
  return op("Pow", {reduced(s, "ReduceSum", op("Pow", {sizes, order})), 1 / order});
}

Wire running_sum(const Wire& x, int64_t axis, bool is_reversed = false) {
  return op("CumSum", {x, scalar_of(axis, DType::Int64)}, {{"reverse", is_reversed}});
}

// For the scans that ONNX lacks: with one more dimension after the axis, which holds the elements
// up to each one and then `filler`. It takes the square of the axis's length in memory.
Wire prefixes(Site& s, const Wire& x, const Scalar& filler) {
  const Wire size = s.wire().size(s.axis());
  const Wire is_inside =
      lower_triangle(size, size, 0).unsqueeze(dims_from(2, s.rank() - s.axis() + 1));
  return choose(is_inside, x.unsqueeze(s.axis()), x.like(filler));
}

Wire running_product(Site& s) {
  if (!is_floating(s.dtype()))
    return prefixes(s, s.operand(), 1).reduce("ReduceProd", s.axis() + 1);
  const Wire x = s.operand().cast(DType::Float64);
  const Wire size = op("Exp", {running_sum(op("Log", {op("Abs", {x})}), s.axis())});
  const Wire negatives = running_sum((x < 0).cast(DType::Int64), s.axis());
  return choose(op("Mod", {negatives, 2}).cast(DType::Bool), -size, size);
}

Wire differences(Site& s) {
  Terms parts;
  for (const char* name : {"prepend", "self", "append"}) {
    if (s.has(name)) parts.emplace_back(s.operand(name));
  }
  Wire x = s.is("n", 0) ? s.wire() : join(parts, s.axis());
  for (int64_t left = s.integer("n"); left > 0; --left) {
    x = x.slice(s.axis(), 1, kEnd) - x.slice(s.axis(), 0, -1);
  }
  return x;
}

Wires top(const Wire& x, const Wire& count, int64_t axis, bool largest) {
  return ops("TopK", {x, count}, {x.dtype(), DType::Int64}, {{"axis", axis}, {"largest", largest}});
}

// The element of that rank, counted from one.
Wires ranked(Site& s, const Wire& rank) {
  Wires results = top(s.wire(), rank, s.axis(), false);
  for (Wire& result : results) {
    result = result.slice(s.axis(), -1, kEnd);
    if (!s.flag("keepdim")) result = result.squeeze(s.axis());
  }
  return results;
}

// Each value is compared with each boundary, since ONNX has no search.
Wire sorted_positions(Site& s, std::string_view boundaries_name) {
  if (s.has("sorter")) refuse("ONNX has no search through a sorter");
  const DType dtype = promote(s.wire(boundaries_name).dtype(), s.wire("self").dtype());
  Wire boundaries = s.wire(boundaries_name).cast(dtype);
  if (s.rank(boundaries_name) > 1) boundaries = boundaries.unsqueeze(-2);
  const Wire values = s.wire("self").cast(dtype).unsqueeze(-1);
  const bool is_right = s.flag("right") || (s.has("side") && s.text("side") == "right");
  const Wire is_after = is_right ? ~(boundaries > values) : ~(boundaries >= values);
  return is_after.cast(DType::Int64).reduce("ReduceSum", -1);
}

Wires unique(Site& s) {
  const bool is_flat = !s.has("dim");
  const Attributes attributes = is_flat ? Attributes() : Attributes{{"axis", s.axis()}};
  const Wires found = ops("Unique", {is_flat ? s.wire().flat() : s.wire()},
                          {s.dtype(), DType::Int64, DType::Int64, DType::Int64}, attributes);
  const Wire none = s.builder().constant(int64s({}));
  const Wire inverse = is_flat ? found[2].reshape(s.wire().shape()) : found[2];
  return {found[0], s.result(1).numel() > 0 || s.flag("return_inverse") ? inverse : none,
          s.result(2).numel() > 0 || s.flag("return_counts") ? found[3] : none};
}

}  // namespace

Span<Lowering> reduction_lowerings() {
  static const std::vector<Lowering> table{
      {"sum sum.dim_IntList mean mean.dim prod prod.dim_int logsumexp",
       [](Site& s) {
         constexpr std::string_view kKinds =
             "sum=ReduceSum mean=ReduceMean prod=ReduceProd logsumexp=ReduceLogSumExp";
         // ONNX leaves the mean of nothing open.
         if (s.op().schema.name == "mean" && s.example().numel() == 0) {
           return reduced(s, "ReduceSum", s.operand()) / count_of(s.operand(), s.axes());
         }
         return reduced(s, kind_for(s, kKinds), s.operand());
       }},
      {"nansum",
       [](Site& s) {
         const Wire x = s.wire();
         const Wire known = is_floating(x.dtype()) ? choose(op("IsNaN", {x}), 0, x) : x;
         return reduced(s, "ReduceSum", known.cast(s.dtype()));
       }},
      {"amax amin max min", extreme},
      {"argmax argmin", position_of_extreme},
      {"max.dim min.dim",
       [](Site& s) {
         return Wires{extreme(s), position_of_extreme(s)};
       }},
      {"any.dim any.dims", [](Site& s) { return count_where(s, true) > 0; }},
      {"all.dim all.dims", [](Site& s) { return equals(count_where(s, false), 0); }},
      {"count_nonzero count_nonzero.dim_IntList", [](Site& s) { return count_where(s, true); }},
      {"var.correction std.correction var_mean.correction std_mean.correction", moments},
      {"linalg_vector_norm", vector_norm},
      {"item is_nonzero", [](Site& s) { return s.wire().reshape(int64s({})); }},

      {"cumsum", [](Site& s) { return running_sum(s.operand(), s.axis()); }},
      {"_reversed_cumsum", [](Site& s) { return running_sum(s.operand(), s.axis(), true); }},
      {"cumprod", running_product},
      {"diff", differences},
      {"softmax.int _softmax",
       [](Site& s) {
         return op("Softmax", {s.operand()}, {{"axis", s.axis()}});
       }},
      {"log_softmax.int _log_softmax",
       [](Site& s) {
         return op("LogSoftmax", {s.operand()}, {{"axis", s.axis()}});
       }},

      {"topk", [](Site& s) { return top(s.wire(), s.vector("k"), s.axis(), s.flag("largest")); }},
      {"sort sort.stable",
       [](Site& s) {
         return top(s.wire(), s.wire().size(s.axis()), s.axis(), s.flag("descending"));
       }},
      {"kthvalue", [](Site& s) { return ranked(s, s.vector("k")); }},
      {"median.dim", [](Site& s) { return ranked(s, (s.wire().size(s.axis()) + 1) / 2); }},
      {"median",
       [](Site& s) {
         const Wire x = s.wire().flat();
         return with_nans(top(x, (x.shape() + 1) / 2, 0, false)[0].gather(0, -1), x, 0, false);
       }},
      {"searchsorted.Tensor", [](Site& s) { return sorted_positions(s, "sorted_sequence"); }},
      {"bucketize.Tensor", [](Site& s) { return sorted_positions(s, "boundaries"); }},
      {"isin.Tensor_Tensor",
       [](Site& s) {
         const DType dtype = promote(s.wire().dtype(), s.wire("test_elements").dtype());
         const Wire matches =
             equals(s.wire().cast(dtype).unsqueeze(-1), s.wire("test_elements").cast(dtype).flat());
         const Wire found = matches.cast(DType::Int64).reduce("ReduceSum", -1) > 0;
         return s.flag("invert") ? ~found : found;
       }},
      {"_unique2 unique_dim", unique},
  };
  return table;
}

}  // namespace rushlight::onnx
