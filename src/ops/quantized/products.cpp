// Linear layers and convolutions on int8 weights.
//
// Each takes in a residual and an activation, in that order. With a `scale` the result is
// quantized, to the input's dtype or else to quint8; without one it is float32.
#include <algorithm>
#include <array>

#include "core/fork_gate.h"
#include "kernels/int8/product.h"
#include "kernels/pointwise.h"
#include "ops/layers/images.h"
#include "ops/quantized/tensor.h"
#include "ops/walk.h"

namespace rushlight {
namespace quantized {

namespace int8 = kernels::int8;

struct Packing {
  struct Key {
    uint32_t version;
    int64_t groups;
    int64_t joined_taps;
    const int8::TileKernel* kernel;

    bool operator==(const Key&) const = default;
  };

  Packing(const Key& key, const int8::Weights& plain) : key(key), weights(plain, *key.kernel) {}

  Key key;
  int8::PackedWeights weights;
};

namespace {

// The strides with which dimension `axis` is the innermost.
Dims strides_with_last(Ints sizes, int64_t axis) {
  Dims order(1, axis);
  for (int64_t d = sizes.size() - 1; d >= 0; --d) {
    if (d != axis) order.push_back(d);
  }
  return strides_in_order(sizes, order);
}

// The plain tensor itself if its channels are innermost, and otherwise such a copy.
Tensor channels_last(const Tensor& tensor, int64_t axis) {
  const Dims strides = strides_with_last(tensor.sizes(), axis);
  bool fits = true;
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    fits = fits && (tensor.size(d) == 1 || tensor.stride(d) == strides[d]);
  }
  if (fits) return tensor;
  Tensor copy = allocate_strided(tensor.sizes(), strides, tensor.options());
  copy_elements(copy, tensor);
  return copy;
}

void check_weight(const Tensor& weight, int64_t groups) {
  const Parameters& p = parameters_of(weight);
  check(weight.itemsize() == 1 && p.axis == 0 && !p.has_fractions(),
        "the weight must be qint8 or quint8, per tensor or per output channel, with whole zero "
        "points");
  check(weight.dim() >= 2 && weight.dim() <= 5 && weight.numel() > 0,
        "expected a weight of 2 to 5 dimensions with elements, but got shape {}", weight.sizes());
  check(groups > 0 && weight.size(0) % groups == 0,
        "a weight of shape {} cannot be divided into {} groups", weight.sizes(), groups);
}

std::shared_ptr<const Packing> pack(const Tensor& weight, const Packing::Key& key) {
  const Parameters& p = parameters_of(weight);
  const int64_t outputs = weight.size(0), inputs = weight.size(1);
  const bool is_unsigned = weight.dtype() == DType::UInt8;
  std::vector<float> scales(outputs);
  std::vector<int32_t> zeros(outputs);
  for (int64_t c = 0; c < outputs; ++c) {
    scales[c] = static_cast<float>(p.is_per_channel() ? p.scales.data<double>()[c] : p.scale);
    const int64_t zero = p.is_per_channel() ? p.zero_points.data<int64_t>()[c] : p.zero_point;
    zeros[c] = static_cast<int32_t>(zero - (is_unsigned ? 128 : 0));
  }
  const Tensor ordered = channels_last(integers_of(weight), 1);
  const Scratch<int8_t> values(ordered.numel());
  int8::stage(bytes_of(ordered), values.data(), ordered.numel(), int8::Element::UInt8,
              is_unsigned ? 0x80 : 0);
  return std::make_shared<Packing>(
      key,
      int8::Weights{values.data(), scales.data(), zeros.data(), key.groups, outputs / key.groups,
                    weight.numel() / outputs / inputs, inputs, key.joined_taps});
}

// The weight keeps its packed copy until it is written to.
std::shared_ptr<const Packing> packing_of(const Tensor& weight, int64_t groups, int64_t dilation) {
  const kernels::Axis last{.kernel = weight.dim() > 2 ? weight.size(-1) : 1, .dilation = dilation};
  const Packing::Key key{weight.version(), groups, int8::PackedWeights::joinable_taps(groups, last),
                         &int8::tile_kernel()};
  Payload& payload = payload_of(weight);
  {
    const BriefLock lock(payload.mutex);
    if (payload.packing && payload.packing->key == key) return payload.packing;
  }
  // Packing may give up the host's lock, so it must not hold this one.
  std::shared_ptr<const Packing> packing = pack(weight, key);
  const BriefLock lock(payload.mutex);
  return payload.packing = std::move(packing);
}

int8::Rows rows_of(const Tensor& tensor, int64_t channels) {
  return {tensor.bytes(), channels, tensor.is_quantized(),
          tensor.is_quantized() ? code_of(tensor) : int8::Code()};
}

int8::Epilogue epilogue_for(std::string_view activation) {
  constexpr std::array<std::pair<std::string_view, int8::Activation>, 7> kLoops{{
      {"gelu", kernels::gelu},
      {"gelu_tanh", kernels::gelu_tanh},
      {"silu", kernels::silu},
      {"hardswish", kernels::hardswish},
      {"sigmoid", kernels::sigmoid},
      {"tanh", kernels::tanh},
      {"none", nullptr},
  }};
  int8::Epilogue epilogue;
  if (activation == "relu" || activation == "relu6") {
    epilogue.low = 0;
    if (activation == "relu6") epilogue.high = 6;
    return epilogue;
  }
  for (const auto& [name, loop] : kLoops) {
    epilogue.activation = loop;
    if (name == activation) return epilogue;
  }
  fail<ErrorKind::Value>("there is no activation '{}'", activation);
}

// What follows the product of either kind of layer.
struct Ending {
  const Tensor& bias;
  const Tensor& residual;
  std::string_view activation;
  std::optional<double> scale;
  int64_t zero_point;
  DType dtype;

  // `multiply` writes a result of these sizes, with dimension `axis` innermost.
  Tensor after(Ints sizes, int64_t axis, FunctionRef<void(const int8::Epilogue&)> multiply) const {
    const int64_t channels = sizes[axis];
    check(!bias.defined() || (bias.sizes() == Ints(channels) && is_floating(bias.dtype())),
          "expected a floating bias of {} values", channels);
    int8::Epilogue epilogue = epilogue_for(activation);
    if (residual.defined() && (residual.sizes() != sizes ||
                               (residual.dtype() != DType::Float32 && !has_byte_code(residual)))) {
      const Ending plain{bias, kNoTensor, "none", {}, 0, dtype};
      return step_by_step(plain.after(sizes, axis, multiply), epilogue);
    }
    Tensor out = allocate_strided(sizes, strides_with_last(sizes, axis),
                                  {scale ? dtype : DType::Float32, DeviceType::CPU});
    if (scale) out = with_parameters(out, checked_per_tensor(*scale, zero_point, dtype));
    if (!out.has_data()) return out;
    const Tensor biases = packed(bias, DType::Float32);
    epilogue.bias = biases.data_or_null<const float>();
    epilogue.out = rows_of(out, channels);
    Tensor addend;
    if (residual.defined()) {
      addend = channels_last(residual.is_quantized() ? integers_of(residual) : residual, axis);
      epilogue.residual = rows_of(residual, channels);
      epilogue.residual.data = addend.bytes();
    }
    multiply(epilogue);
    return out;
  }

  // For a residual that broadcasts or promotes.
  Tensor step_by_step(const Tensor& product, const int8::Epilogue& epilogue) const {
    const Tensor total = product + (residual.is_quantized() ? decoded(residual) : residual);
    Tensor out = clamp(total, Scalar(epilogue.low), Scalar(epilogue.high));
    if (epilogue.activation && out.has_data()) {
      const Tensor floats = packed(out, DType::Float32);
      auto* values = floats.data<float>();
      epilogue.activation(values, &values, floats.numel());
      out = cast(floats, total.dtype());
    }
    return scale ? quantize_per_tensor(out, *scale, zero_point, dtype) : out;
  }
};

void check_input(const Tensor& input) {
  check(has_byte_code(input), "the input must be quint8 or qint8 with one scale, but is {} {}",
        input.is_quantized() ? "quantized in another way, as" : "a plain tensor of", input.dtype());
}

// Gives each row of floats a code of its own.
std::vector<int8::Code> encode_rows(const Tensor& floats, const Tensor& bytes) {
  const int64_t length = floats.size(-1);
  std::vector<int8::Code> codes(floats.numel() / length);
  const float* from = floats.data<float>();
  uint8_t* to = bytes_of(bytes);
  parallel_for(std::ssize(codes), grain_for(length), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      codes[i] = int8::code_spanning(from + i * length, length);
      int8::encode(from + i * length, to + i * length, length, codes[i]);
    }
  });
  return codes;
}

Tensor run_linear(const Tensor& input, const Tensor& weight, const Tensor& bias,
                  const Tensor& residual, std::string_view activation, std::optional<double> scale,
                  int64_t zero_point) {
  check_weight(weight, 1);
  if (input.dtype() != DType::Float32) check_input(input);
  check(weight.dim() == 2 && input.dim() > 0 && input.size(-1) == weight.size(1),
        "an input of shape {} does not suit a weight of shape {}", input.sizes(), weight.sizes());
  const Dims sizes = joined(input.sizes().drop_last(), weight.size(0));
  const Ending ending{bias,  residual,   activation,
                      scale, zero_point, input.is_quantized() ? input.dtype() : DType::UInt8};
  return ending.after(sizes, sizes.size() - 1, [&](const int8::Epilogue& epilogue) {
    const kernels::ConvShape shape{
        input.numel() / weight.size(1), 1, weight.size(1), weight.size(0), {}};
    const Tensor bytes = input.is_quantized()
                             ? packed(integers_of(input))
                             : allocate(input.sizes(), input.options(DType::UInt8));
    const std::vector<int8::Code> codes =
        input.is_quantized() ? std::vector{code_of(input)} : encode_rows(packed(input), bytes);
    int8::convolve(shape, bytes_of(bytes), codes, packing_of(weight, 1, 1)->weights, epilogue);
  });
}

Tensor run_convolution(const Tensor& input, const Tensor& weight, const Tensor& bias, Ints stride,
                       Ints padding, Ints dilation, int64_t groups, const Tensor& residual,
                       std::string_view activation, std::optional<double> scale,
                       int64_t zero_point) {
  check_weight(weight, groups);
  check_input(input);
  const int64_t axes = weight.dim() - 2, axis = input.dim() - axes - 1;
  check(axes > 0 && (axis == 0 || axis == 1) && input.size(axis) == weight.size(1) * groups,
        "an input of shape {} does not suit a weight of shape {} with groups={}", input.sizes(),
        weight.sizes(), groups);
  const Dims strides = per_axis(stride, axes, "stride");
  const Dims paddings = per_axis(padding, axes, "padding");
  const Dims dilations = per_axis(dilation, axes, "dilation");
  kernels::ConvShape shape{
      axis == 1 ? input.size(0) : 1, groups, weight.size(1), weight.size(0) / groups, {}};
  Dims sizes = joined(input.sizes().first(axis), weight.size(0));
  for (int64_t i = 0; i < axes; ++i) {
    check(strides[i] > 0 && dilations[i] > 0 && paddings[i] >= 0,
          "the stride {} and the dilation {} must be positive, and the padding {} not negative",
          stride, dilation, padding);
    const int64_t size = input.size(axis + 1 + i), kernel = weight.size(2 + i);
    const int64_t room =
        checked_add(size, checked_mul(2, paddings[i])) - checked_mul(kernel - 1, dilations[i]) - 1;
    check(size > 0 && room >= 0,
          "a weight of shape {} at dilation {} is larger than input {} with padding {}",
          weight.sizes(), dilation, input.sizes(), padding);
    sizes.push_back(room / strides[i] + 1);
    shape.axes[3 - axes + i] = {size,        sizes.back(), kernel, std::min(strides[i], room + 1),
                                paddings[i], dilations[i]};
  }
  const Ending ending{bias, residual, activation, scale, zero_point, input.dtype()};
  return ending.after(sizes, axis, [&](const int8::Epilogue& epilogue) {
    const Tensor bytes = channels_last(integers_of(input), axis);
    int8::convolve(shape, bytes_of(bytes), code_of(input),
                   packing_of(weight, groups, dilations.back())->weights, epilogue);
  });
}

Tensor round_rows(const Tensor& self) {
  check(self.dim() > 0, "expected a tensor with at least one dimension");
  Tensor out = allocate(self.sizes(), self.options());
  if (!out.has_data()) return out;
  const Tensor bytes = allocate(self.sizes(), self.options(DType::UInt8));
  const int64_t length = self.size(-1);
  int64_t at = 0;
  for (const int8::Code& code : encode_rows(packed(self), bytes)) {
    int8::decode(bytes_of(bytes) + at, out.data<float>() + at, length, code);
    at += length;
  }
  return out;
}

}  // namespace
}  // namespace quantized

// Each row of a float32 input is quantized on the spot, with a scale of its own.
const Op quantized_linear_op =
    quantized::operation(
        "_quantized_linear(Tensor input, Tensor weight, Tensor? bias=None, Tensor? residual=None, "
        "str activation='none', float? scale=None, int zero_point=0) -> Tensor",
        quantized::run_linear)
        .internal();

// The result has its channels last.
const Op quantized_convolution_op =
    quantized::operation(
        "_quantized_convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] "
        "padding, int[] dilation, int groups, Tensor? residual=None, str activation='none', float? "
        "scale=None, int zero_point=0) -> Tensor",
        quantized::run_convolution)
        .internal();

// The values that _quantized_linear sees of a float32 input.
const Op round_rows_op =
    quantized::operation("_round_rows(Tensor self) -> Tensor", quantized::round_rows).internal();

// The same weight, with the packed copy that its first use would make. `dilation` is the last
// axis's.
const Op pack_weight_op =
    quantized::operation(
        "_pack_quantized_weight(Tensor(a) weight, int groups=1, int dilation=1) -> Tensor(a)",
        [](const Tensor& weight, int64_t groups, int64_t dilation) {
          quantized::check_weight(weight, groups);
          quantized::packing_of(weight, groups, dilation);
          return shallow_copy(weight);
        })
        .internal();

// The same weight, without a packed copy.
const Op unpack_weight_op =
    quantized::operation("_unpack_quantized_weight(Tensor(a) weight) -> Tensor(a)",
                         [](const Tensor& weight) {
                           return quantized::with_parameters(quantized::integers_of(weight),
                                                             quantized::parameters_of(weight));
                         })
        .internal();

}  // namespace rushlight
