// Lowerings of the operators that make, fill, copy and draw tensors.
#include "export/onnx/lowerings/common.h"

namespace rushlight::onnx {
namespace {

// `size`, or else the shape of the first argument.
Wire wanted_shape(const Site& s) { return s.has("size") ? s.vector("size") : s.wire().shape(); }

Wire full_of(const Site& s, const Wire& value) {
  const Tensor* known = value.constant();
  if (!known || known->dim() > 0) return value.expand(wanted_shape(s));
  return filled(wanted_shape(s), Scalar::load(known->bytes(), known->dtype()), s.dtype());
}

Wire blank(const Site& s) {
  return filled(wanted_shape(s), 0, s.dtype() == DType::Float64 ? s.dtype() : DType::Float32);
}

Wire standard_normal(const Wire& model) { return op("RandomNormalLike", {model}); }

Wire range(Site& s) {
  const auto is_fraction = [&](const char* name) {
    return s.has(name) && is_floating(s.wire(name).dtype());
  };
  const bool is_whole = !is_fraction("start") && !is_fraction("end") && !is_fraction("step");
  const DType dtype = is_whole || s.dtype() == DType::Int64 ? DType::Int64 : DType::Float64;
  const Wire end = s.wire("end").cast(dtype);
  if (!s.has("start")) return op("Range", {0, end, 1});
  return op("Range", {s.wire("start").cast(dtype), end, s.wire("step").cast(dtype)});
}

Wire evenly_spaced(Site& s) {
  const Wire start = s.wire("start").cast(DType::Float64);
  const Wire gaps = op("Max", {s.wire("steps") - 1, 1}).cast(DType::Float64);
  const Wire steps = counting(s.vector("steps")).cast(DType::Float64);
  return start + steps * (s.wire("end").cast(DType::Float64) - start) / gaps;
}

Wire random_integers(Site& s) {
  const Wire low = s.has("low") ? s.wire("low") : s.wire("high").like(0);
  const Wire draws = uniform_like(filled(wanted_shape(s), 0, DType::Float64));
  return (draws * (s.wire("high") - low).cast(DType::Float64)).cast(DType::Int64) + low;
}

Wire multinomial(Site& s) {
  const Wire weights = s.wire().cast(DType::Float32);
  if (!s.flag("replacement")) {
    // The largest of weight / exponential noise are a draw without replacement.
    const Wire keys = weights / -op("Log", {uniform_like(weights)});
    return ops("TopK", {keys, s.vector("num_samples")}, {DType::Float32, DType::Int64})[1];
  }
  const Wire logits = op("Log", {s.rank() == 1 ? weights.unsqueeze(0) : weights});
  const Wire drawn =
      op("Multinomial", {logits},
         {{"dtype", element_type(DType::Int64)}, {"sample_size", s.integer("num_samples")}});
  return s.rank() == 1 ? drawn.squeeze(0) : drawn;
}

}  // namespace

Span<Lowering> constructor_lowerings() {
  static const std::vector<Lowering> table{
      {"zeros zeros_like new_zeros zero_ empty.memory_format empty_like empty_strided new_empty "
       "new_empty_strided empty_permuted",
       [](Site& s) { return filled(wanted_shape(s), 0, s.dtype()); }},
      {"ones ones_like new_ones", [](Site& s) { return filled(wanted_shape(s), 1, s.dtype()); }},
      {"full full_like new_full", [](Site& s) { return full_of(s, s.operand("fill_value")); }},
      {"fill.Scalar fill.Tensor", [](Site& s) { return full_of(s, s.operand("value")); }},
      {"scalar_tensor", [](Site& s) { return s.operand("s"); }},
      {"arange arange.start_step", range},
      {"linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor",
       evenly_spaced},
      {"logspace logspace.Tensor_Tensor logspace.Tensor_Scalar logspace.Scalar_Tensor",
       [](Site& s) {
         return op("Pow", {s.wire("base"), evenly_spaced(s)});
       }},
      {"eye eye.m",
       [](Site& s) {
         return equals(counting(s.vector("n")).unsqueeze(1),
                       counting(s.vector(s.has("m") ? "m" : "n")));
       }},

      {"clone contiguous alias detach _to_copy to.dtype to.device to.other type_as conj_physical",
       [](Site& s) { return wire_of(s.symbol("self"), s.builder()); }},
      {"copy_",
       [](Site& s) {
         const Wire source = s.operand("src");
         return source.squeeze(all_dims(std::max<int64_t>(s.rank("src") - s.rank(), 0)))
             .expand(s.wire().shape());
       }},

      {"rand rand_like", [](Site& s) { return uniform_like(blank(s)); }},
      {"randn randn_like", [](Site& s) { return standard_normal(blank(s)); }},
      {"uniform_",
       [](Site& s) {
         const Wire low = s.operand("from");
         return uniform_like(blank(s)).cast(s.dtype()) * (s.operand("to") - low) + low;
       }},
      {"normal_ normal.float_float",
       [](Site& s) {
         return standard_normal(blank(s)).cast(s.dtype()) * s.operand("std") + s.operand("mean");
       }},
      {"normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor",
       [](Site& s) {
         const Wire mean = s.operand("mean");
         return standard_normal(mean + s.operand("std")) * s.operand("std") + mean;
       }},
      {"exponential_",
       [](Site& s) {
         return -op("Log", {1 - uniform_like(blank(s))}).cast(s.dtype()) / s.operand("lambd");
       }},
      {"bernoulli bernoulli.p bernoulli_.Tensor bernoulli_.float",
       [](Site& s) {
         const Wire draws = uniform_like(blank(s));
         return draws < s.wire(s.has("p") ? "p" : "self").cast(draws.dtype());
       }},
      {"randint randint.low randint_like randint_like.low_dtype", random_integers},
      {"randperm",
       [](Site& s) {
         const Wire keys = uniform_like(filled(s.vector("n"), 0, DType::Float64));
         return ops("TopK", {keys, s.vector("n")}, {DType::Float64, DType::Int64})[1];
       }},
      {"multinomial", multinomial},
  };
  return table;
}

}  // namespace rushlight::onnx
