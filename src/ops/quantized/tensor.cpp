// Making quantized tensors, and taking them apart.
#include "ops/quantized/tensor.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/walk.h"

namespace rushlight {
namespace quantized {
namespace {

constexpr int64_t kByteGrain = 4 * kParallelGrain;

struct Range {
  int64_t least;
  int64_t most;
};

Range range_of(DType dtype) {
  if (dtype == DType::UInt8) return {0, 255};
  if (dtype == DType::Int8) return {-128, 127};
  check(dtype == DType::Int32, "expected torch.quint8, torch.qint8 or torch.qint32, but got {}",
        dtype);
  return {std::numeric_limits<int32_t>::min(), std::numeric_limits<int32_t>::max()};
}

void check_scale(double scale) {
  check(scale >= std::numeric_limits<float>::min() && scale <= std::numeric_limits<float>::max(),
        "a scale must be a positive, normal float32, but got {}", scale);
}

// The scales and the zero points, as float32 and float64 that broadcast to the tensor.
std::pair<Tensor, Tensor> broadcast_parameters(const Parameters& p, int64_t rank) {
  if (!p.is_per_channel()) {
    return {packed(number(p.scale), DType::Float32), packed(number(p.zero_point), DType::Float64)};
  }
  const auto along_axis = [&](const Tensor& values) {
    Dims sizes(rank - p.axis, 1);
    sizes[0] = values.numel();
    return restrided(values, sizes, contiguous_strides(sizes), values.offset());
  };
  return {along_axis(packed(p.scales, DType::Float32)),
          along_axis(packed(p.zero_points, DType::Float64))};
}

Tensor allocate_like(const Tensor& model, DType dtype) {
  return allocate_strided(model.sizes(), dense_strides_like(model), model.options(dtype));
}

Tensor copy_of(const Tensor& tensor, DType dtype) {
  Tensor copy = allocate_like(tensor, dtype);
  copy_elements(copy, tensor);
  return copy;
}

const Parameters& per_tensor_parameters(const Tensor& self) {
  check(!parameters_of(self).is_per_channel(),
        "the tensor is quantized per channel: use q_per_channel_scales and its kin");
  return parameters_of(self);
}

const Parameters& per_channel_parameters(const Tensor& self) {
  check(parameters_of(self).is_per_channel(),
        "the tensor is quantized per tensor: use q_scale and q_zero_point");
  return parameters_of(self);
}

Tensor encoded_per_tensor(const Tensor& self, double scale, int64_t zero_point, DType dtype) {
  return encoded(self, checked_per_tensor(scale, zero_point, dtype), dtype);
}

Tensor encoded_dynamically(const Tensor& self, DType dtype, bool reduce_range) {
  check(size_of(dtype) == 1, "expected torch.quint8 or torch.qint8, but got {}", dtype);
  Range range = range_of(dtype);
  if (reduce_range) range = {range.least / 2, range.most / 2};
  const double low = self.numel() > 0 ? std::min(item(min(self)).to<double>(), 0.0) : 0;
  const double high = self.numel() > 0 ? std::max(item(max(self)).to<double>(), 0.0) : 0;
  check(std::isfinite(high - low), "cannot find a scale for values that include NaN or infinity");
  double scale = (high - low) / static_cast<double>(range.most - range.least);
  if (scale < std::numeric_limits<float>::min()) scale = 0.1;
  const auto steps = static_cast<int64_t>(std::nearbyint(-low / scale));
  return encoded_per_tensor(self, scale, range.least + steps, dtype);
}

}  // namespace

Payload& payload_of(const Tensor& tensor) {
  check<ErrorKind::NotImplemented>(tensor.is_quantized(),
                                   "expected a quantized tensor, but got a plain one of {}",
                                   tensor.dtype());
  return static_cast<Payload&>(*tensor.impl()->payload);
}

Tensor integers_of(const Tensor& tensor) {
  payload_of(tensor);
  return restrided(tensor, tensor.sizes(), tensor.strides(), tensor.offset());
}

Tensor with_parameters(const Tensor& integers, Parameters parameters) {
  check<ErrorKind::NotImplemented>(integers.device().type == DeviceType::CPU,
                                   "quantized tensors live on the CPU, not on {}",
                                   integers.device());
  install_layer();
  Tensor tensor = restrided(integers, integers.sizes(), integers.strides(), integers.offset());
  tensor.impl()->payload = make_ref<Payload>(std::move(parameters));
  tensor.impl()->layers |= bit(Layer::Quantized);
  return tensor;
}

Parameters checked_per_tensor(double scale, int64_t zero_point, DType dtype) {
  const Range range = range_of(dtype);
  check_scale(scale);
  check(zero_point >= range.least && zero_point <= range.most,
        "the zero point {} is outside the range from {} to {}", zero_point, range.least,
        range.most);
  return Parameters::per_tensor(scale, zero_point);
}

Parameters checked_per_channel(const Tensor& scales, const Tensor& zero_points, int64_t axis,
                               Ints sizes, DType dtype) {
  range_of(dtype);
  check(axis >= 0 && axis < sizes.size(), "the axis {} is out of range for the shape {}", axis,
        sizes);
  check(scales.sizes() == Ints(sizes[axis]) && zero_points.sizes() == scales.sizes(),
        "expected {} scales and zero points, but got the shapes {} and {}", sizes[axis],
        scales.sizes(), zero_points.sizes());
  check(is_floating(scales.dtype()) && !zero_points.is_quantized(),
        "expected floating scales and plain zero points, but the scales are {}", scales.dtype());
  const bool fractions = is_floating(zero_points.dtype());
  Parameters p{1, 0, copy_of(scales, fractions ? DType::Float32 : DType::Float64),
               copy_of(zero_points, fractions ? DType::Float32 : DType::Int64), axis};
  for (int64_t i = 0; i < sizes[axis]; ++i) {
    if (fractions) {
      check_scale(p.scales.data<float>()[i]);
      check(std::isfinite(p.zero_points.data<float>()[i]), "zero point {} is not finite", i);
    } else {
      checked_per_tensor(p.scales.data<double>()[i], p.zero_points.data<int64_t>()[i], dtype);
    }
  }
  return p;
}

bool has_byte_code(const Tensor& tensor) {
  return tensor.is_quantized() && tensor.itemsize() == 1 && !parameters_of(tensor).is_per_channel();
}

kernels::int8::Code code_of(const Parameters& parameters, DType dtype) {
  const uint8_t flip = dtype == DType::Int8 ? 0x80 : 0;
  return {static_cast<float>(parameters.scale), static_cast<int32_t>(parameters.zero_point + flip),
          flip};
}

Tensor encoded(const Tensor& floats, const Parameters& parameters, DType dtype) {
  check(floats.dtype() == DType::Float32, "only float32 can be quantized, but got {}",
        floats.is_quantized() ? "a quantized tensor" : to_text(floats.dtype()));
  const Tensor out = allocate_like(floats, dtype);
  if (!out.has_data()) return with_parameters(out, parameters);
  if (size_of(dtype) == 1 && !parameters.is_per_channel()) {
    const Tensor dense = floats.is_dense() ? floats : copy_of(floats, DType::Float32);
    const float* from = dense.data<float>();
    uint8_t* to = bytes_of(out);
    parallel_for(out.numel(), kByteGrain, [&](int64_t begin, int64_t end) {
      kernels::int8::encode(from + begin, to + begin, end - begin, code_of(parameters, dtype));
    });
    return with_parameters(out, parameters);
  }
  const auto [scales, zeros] = broadcast_parameters(parameters, floats.dim());
  const std::array operands{out, floats, scales, zeros};
  const bool fractions = parameters.has_fractions();
  visit<uint8_t, int8_t, int32_t>(dtype, [&]<class T>() {
    for_each_element<T, float, float, double>(operands, [=](T& q, float x, float s, double zero) {
      const float steps = x * (1 / s);
      const double whole = fractions ? std::nearbyint(steps + static_cast<float>(zero))
                                     : std::nearbyint(steps) + zero;
      constexpr double kLeast = std::numeric_limits<T>::min(),
                       kMost = std::numeric_limits<T>::max();
      q = static_cast<T>(whole > kLeast ? std::min(whole, kMost) : kLeast);
    });
  });
  return with_parameters(out, parameters);
}

Tensor decoded(const Tensor& tensor) {
  const Tensor integers = integers_of(tensor);
  Tensor out = allocate_like(integers, DType::Float32);
  if (!out.has_data()) return out;
  if (has_byte_code(tensor) && tensor.is_dense()) {
    const kernels::int8::Code code = code_of(tensor);
    const uint8_t* from = bytes_of(integers);
    auto* to = out.data<float>();
    parallel_for(out.numel(), kByteGrain, [&](int64_t begin, int64_t end) {
      kernels::int8::decode(from + begin, to + begin, end - begin, code);
    });
    return out;
  }
  const auto [scales, zeros] = broadcast_parameters(parameters_of(tensor), tensor.dim());
  const std::array operands{out, integers, scales, zeros};
  visit<uint8_t, int8_t, int32_t>(tensor.dtype(), [&]<class T>() {
    for_each_element<float, T, float, double>(operands, [](float& x, T q, float s, double zero) {
      x = static_cast<float>(q - zero) * s;
    });
  });
  return out;
}

Op operation(std::string_view schema, Function kernel) {
  const Op op = primitive(schema, kernel).not_differentiable();
  const_cast<OpDef&>(op.def()).rules[static_cast<int>(Layer::Quantized)] = kernel;
  return op;
}

}  // namespace quantized

const Op quantize_per_tensor_op =
    quantized::operation(
        "quantize_per_tensor(Tensor self, float scale, int zero_point, ScalarType dtype) -> Tensor",
        quantized::encoded_per_tensor)
        .function_only();

const Op quantize_per_tensor_by_tensors_op =
    quantized::operation(
        "quantize_per_tensor.tensor_qparams(Tensor self, Tensor scale, Tensor zero_point, "
        "ScalarType dtype) -> Tensor",
        [](const Tensor& self, const Tensor& scale, const Tensor& zero_point, DType dtype) {
          return quantized::encoded_per_tensor(self, item(scale).to<double>(),
                                               item(zero_point).to<int64_t>(), dtype);
        })
        .function_only();

const Op quantize_per_channel_op =
    quantized::operation(
        "quantize_per_channel(Tensor self, Tensor scales, Tensor zero_points, int axis, ScalarType "
        "dtype) -> Tensor",
        [](const Tensor& self, const Tensor& scales, const Tensor& zeros, int64_t axis,
           DType dtype) {
          return quantized::encoded(
              self, quantized::checked_per_channel(scales, zeros, axis, self.sizes(), dtype),
              dtype);
        })
        .function_only();

const Op quantize_per_tensor_dynamic_op =
    quantized::operation(
        "quantize_per_tensor_dynamic(Tensor self, ScalarType dtype, bool reduce_range) -> Tensor",
        quantized::encoded_dynamically)
        .function_only();

const Op dequantize_op =
    composite("dequantize.self(Tensor self) -> Tensor",
              [](const Tensor& self) { return to(self, DType::Float32, false, true); });

const Rule dequantize_rule = rule(Layer::Quantized, "dequantize.self", quantized::decoded);

const Op int_repr_op =
    quantized::operation("int_repr(Tensor self) -> Tensor", [](const Tensor& self) {
      return quantized::copy_of(quantized::integers_of(self), self.dtype());
    });

const Op make_per_tensor_op =
    quantized::operation(
        "_make_per_tensor_quantized_tensor(Tensor self, float scale, int zero_point) -> Tensor",
        [](const Tensor& self, double scale, int64_t zero_point) {
          return quantized::with_parameters(
              quantized::copy_of(self, self.dtype()),
              quantized::checked_per_tensor(scale, zero_point, self.dtype()));
        })
        .internal();

const Op make_per_channel_op =
    quantized::operation(
        "_make_per_channel_quantized_tensor(Tensor self, Tensor scale, Tensor zero_point, int "
        "axis) -> Tensor",
        [](const Tensor& self, const Tensor& scales, const Tensor& zeros, int64_t axis) {
          return quantized::with_parameters(
              quantized::copy_of(self, self.dtype()),
              quantized::checked_per_channel(scales, zeros, axis, self.sizes(), self.dtype()));
        })
        .internal();

const Op q_scale_op = quantized::operation("q_scale(Tensor self) -> float", [](const Tensor& self) {
  return Scalar(quantized::per_tensor_parameters(self).scale);
});

const Op q_zero_point_op = quantized::operation(
    "q_zero_point(Tensor self) -> int",
    [](const Tensor& self) { return Scalar(quantized::per_tensor_parameters(self).zero_point); });

const Op q_scales_op = quantized::operation(
    "q_per_channel_scales(Tensor self) -> Tensor",
    [](const Tensor& self) { return clone(quantized::per_channel_parameters(self).scales); });

const Op q_zero_points_op = quantized::operation(
    "q_per_channel_zero_points(Tensor self) -> Tensor",
    [](const Tensor& self) { return clone(quantized::per_channel_parameters(self).zero_points); });

const Op q_axis_op = quantized::operation(
    "q_per_channel_axis(Tensor self) -> int",
    [](const Tensor& self) { return Scalar(quantized::per_channel_parameters(self).axis); });

// In PyTorch's numbering: per tensor, per channel, or per channel with fractions.
const Op qscheme_op = quantized::operation("_qscheme(Tensor self) -> int", [](const Tensor& self) {
                        const quantized::Parameters& p = quantized::parameters_of(self);
                        return Scalar(int64_t{p.has_fractions() ? 4 : p.is_per_channel() ? 1 : 0});
                      }).internal();

}  // namespace rushlight
