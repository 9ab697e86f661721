// What the library's ordinary operators do with quantized tensors. Those not named here raise.
#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "ops/quantized/tensor.h"
#include "ops/table.h"
#include "ops/walk.h"

namespace rushlight::quantized {
namespace {

enum class Treatment : uint8_t {
  // It only moves or orders elements, so it runs on the integers, and its first result keeps the
  // parameters.
  OnIntegers,
  // It runs on the values, and a floating result is quantized as the first tensor was.
  OnValues,
  // It runs on the values, and its result stays as it is.
  Reads,
  Decomposed,
};

const std::unordered_map<std::string_view, Treatment>& treatments() {
  static const auto& table = *[] {
    auto* made = new std::unordered_map<std::string_view, Treatment>;
    const auto add = [&](Treatment treatment, std::string_view names) {
      for (const std::string_view name : split_list(names)) made->emplace(name, treatment);
    };
    add(Treatment::OnIntegers,
        "clone, empty_like, flip, roll, repeat, index, index_select, gather, masked_select, sort, "
        "topk, pixel_shuffle, pixel_unshuffle, channel_shuffle");
    add(Treatment::OnValues,
        "relu, relu6, hardtanh, clamp, clamp_min, clamp_max, threshold, leaky_relu, mean, max, "
        "min, "
        "amax, amin, cat, stack, pad, constant_pad_nd, _interpolate, sigmoid, hardsigmoid, tanh, "
        "max_pool1d, max_pool3d, adaptive_max_pool1d, adaptive_max_pool2d, avg_pool1d, avg_pool3d, "
        "adaptive_avg_pool1d, adaptive_avg_pool3d, gelu, fill");
    add(Treatment::Reads, "item, eq, ne, lt, le, gt, ge, equal, argmax, argmin, is_nonzero");
    add(Treatment::Decomposed, "hstack, vstack, dstack, tile");
    return made;
  }();
  return table;
}

[[noreturn]] void refuse() {
  fail<ErrorKind::NotImplemented>("not implemented for quantized tensors: call dequantize() first");
}

const Tensor& first_of(const OpDef& op, Args args) {
  const Tensors first = args[std::countr_zero(op.tensor_arguments)].tensors();
  if (first.empty() || !first[0].is_quantized()) refuse();
  return first[0];
}

Result call_on(const OpDef& op, Args args, Tensor (*convert)(const Tensor&)) {
  ArgList changed(args);
  std::vector<std::vector<Tensor>> kept(args.size());
  for_each_bit(op.tensor_arguments, [&](int i) {
    for (const Tensor& tensor : args[i].tensors()) {
      kept[i].push_back(tensor.defined() && tensor.is_quantized() ? convert(tensor) : tensor);
    }
    if (args[i].type() == ArgType::Tensor) changed[i] = kept[i][0];
    if (args[i].type() == ArgType::Tensors) changed[i] = Tensors(kept[i]);
  });
  return redispatch(op, changed, 0);
}

// Of a view of a tensor that is quantized per channel. The same view of the channels' numbers tells
// which dimension now runs through them, and through which.
Parameters parameters_of_view(const Parameters& old, const Tensor& numbers) {
  const int64_t count = old.scales.numel();
  std::optional<int64_t> axis;
  for (int64_t d = 0; d < numbers.dim(); ++d) {
    if (numbers.stride(d) == 0 || numbers.size(d) == 1) continue;
    if (axis) refuse();
    axis = d;
  }
  const int64_t size = axis ? numbers.size(*axis) : 1, step = axis ? numbers.stride(*axis) : 1;
  if (size > 0 && numbers.offset() + (size - 1) * step >= count) refuse();
  const auto part = [&](const Tensor& t) {
    return packed(restrided(t, size, step, t.offset() + numbers.offset()));
  };
  if (axis) return {1, 0, part(old.scales), part(old.zero_points), *axis};
  if (!old.has_fractions()) {
    return Parameters::per_tensor(*part(old.scales).data<double>(),
                                  *part(old.zero_points).data<int64_t>());
  }
  if (numbers.dim() == 0) refuse();
  const auto spread = [&](const Tensor& t) {
    return packed(restrided(t, numbers.size(0), 0, t.offset() + numbers.offset()));
  };
  return {1, 0, spread(old.scales), spread(old.zero_points), 0};
}

Result run_view(const OpDef& op, Args args) {
  const Tensor& self = first_of(op, args);
  const Parameters& parameters = parameters_of(self);
  if (op.schema.overload == "dtype" || op.schema.name.starts_with("view_as")) refuse();
  Result views = call_on(op, args, integers_of);
  const bool is_whole = op.schema.name == "detach" || op.schema.name == "alias";
  if (!parameters.is_per_channel() || is_whole) {
    for (Tensor& view : views.tensors) view = with_parameters(view, parameters);
    return views;
  }
  if (op.schema.name == "as_strided") refuse();
  const Result numbers = call_on(op, args, [](const Tensor& tensor) {
    Dims strides(tensor.dim(), 0);
    strides[parameters_of(tensor).axis] = 1;
    return restrided(tensor, tensor.sizes(), strides, 0);
  });
  for (int64_t i = 0; i < views.tensors.size(); ++i) {
    views.tensors[i] =
        with_parameters(views.tensors[i], parameters_of_view(parameters, numbers.tensors[i]));
  }
  return views;
}

Result run_on_integers(const OpDef& op, Args args) {
  const Tensor& self = first_of(op, args);
  const bool keeps_places = op.schema.name == "clone" || op.schema.name == "empty_like";
  if (parameters_of(self).is_per_channel() && !keeps_places) refuse();
  for_each_tensor(args, op.tensor_arguments & ~1U, [](const Tensor& index) {
    if (index.is_quantized()) refuse();
  });
  Result result = call_on(op, args, integers_of);
  if (result.tensors[0].dtype() != self.dtype()) refuse();
  result.tensors[0] = with_parameters(result.tensors[0], parameters_of(self));
  return result;
}

// A function with a bounded range spreads all the codes over it.
Parameters parameters_after(const OpDef& op, const Tensor& self) {
  const std::string& name = op.schema.name;
  if (parameters_of(self).is_per_channel()) refuse();
  if (!name.ends_with("sigmoid") && name != "tanh") return parameters_of(self);
  if (self.itemsize() != 1) refuse();
  const int64_t least = self.dtype() == DType::Int8 ? -128 : 0;
  return name == "tanh" ? Parameters::per_tensor(1.0 / 128, least + 128)
                        : Parameters::per_tensor(1.0 / 256, least);
}

Result run_on_values(const OpDef& op, Args args) {
  const Tensor& self = first_of(op, args);
  const Parameters parameters = parameters_after(op, self);
  Result result = call_on(op, args, decoded);
  result.tensors[0] = encoded(result.tensors[0], parameters, self.dtype());
  return result;
}

Result write_in_place(const void* target, Args args) {
  const OpDef& op = *static_cast<const OpDef*>(target);
  const Tensor& self = first_of(op, args);
  const Tensor result = call_for_tensor(*op.functional, args);
  if (op.is_view) {
    self.impl()->set_data(*result.impl());
    return {};
  }
  // Other views of the integers would keep the old parameters.
  if (!result.is_quantized() || op.schema.name.ends_with("sigmoid_") || op.schema.name == "tanh_") {
    refuse();
  }
  copy_(integers_of(self), integers_of(result));
  return {};
}

// Conversions would take a quantized tensor's dtype for that of its integers.
bool changes_kind(const OpDef& op, Args args) {
  if (op.schema.name != "to" && op.schema.name != "type_as") return false;
  const int dtype = op.schema.index_of("dtype");
  if (dtype >= 0) return !args[dtype].is_none();
  return args[0].tensor().is_quantized() != args[1].tensor().is_quantized();
}

Result quantized_layer(const OpDef& op, Args args, LayerSet below) {
  check<ErrorKind::NotImplemented>(below == 0,
                                   "a quantized tensor cannot meet a sparse or meta tensor");
  if (const Function& rule = op.rules[static_cast<int>(Layer::Quantized)]) {
    return run_kernel(op, rule, args);
  }
  if (op.form == Form::InPlace) return run_kernel(op, Function(write_in_place, &op), args);
  if (op.written_arguments != 0 && op.schema.name.find("dropout") == std::string::npos) refuse();
  if (op.is_view) return run_view(op, args);
  if (changes_kind(op, args)) refuse();
  const auto found = treatments().find(op.schema.name);
  const bool may_decompose = op.decomposition && (op.may_alias || op.written_arguments != 0 ||
                                                  op.schema.name.starts_with("upsample_"));
  if (found == treatments().end() && !may_decompose) refuse();
  switch (found == treatments().end() ? Treatment::Decomposed : found->second) {
    case Treatment::OnIntegers:
      return run_on_integers(op, args);
    case Treatment::OnValues:
      return run_on_values(op, args);
    case Treatment::Reads:
      return call_on(op, args, decoded);
    default:
      return run_decomposition(op, args);
  }
}

void copy_into(const Tensor& self, const Tensor& source, bool /*non_blocking*/) {
  check(self.is_quantized(),
        "cannot copy a quantized tensor to a plain one: call dequantize() first");
  if (!source.is_quantized()) {
    const Tensor values = expand(cast(source, DType::Float32), self.sizes());
    copy_(integers_of(self), integers_of(encoded(values, parameters_of(self), self.dtype())));
    return;
  }
  const Parameters& given = parameters_of(source);
  check(
      self.dtype() == source.dtype() && (self.sizes() == source.sizes() || !given.is_per_channel()),
      "cannot copy between quantized tensors of different dtypes or channels");
  // A part of a tensor has to keep the parameters of the whole.
  if (self.numel() * self.itemsize() != self.storage()->nbytes()) {
    return copy_into(self, decoded(source), false);
  }
  copy_(integers_of(self), integers_of(source));
  self.impl()->payload = make_ref<Payload>(given);
}

Tensor copy_as(const Tensor& self, const Options& options, bool /*non_blocking*/,
               std::optional<MemoryFormat> format) {
  if (options.dtype.value_or(self.dtype()) != self.dtype() ||
      options.device.value_or(self.device()) != self.device()) {
    refuse();
  }
  return clone(self, format);
}

}  // namespace

void install_layer() {
  [[maybe_unused]] static const bool installed = [] {
    all_ops();
    rushlight::install_layer(Layer::Quantized, quantized_layer);
    return true;
  }();
}

}  // namespace rushlight::quantized

namespace rushlight {

const Rule quantized_copy = rule(Layer::Quantized, "copy_", quantized::copy_into);
const Rule quantized_to_copy = rule(Layer::Quantized, "_to_copy", quantized::copy_as);

}  // namespace rushlight
