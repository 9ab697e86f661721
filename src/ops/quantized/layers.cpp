// Addition, pooling and embedding on quantized tensors, and fake quantization for training.
#include <algorithm>
#include <array>

#include "ops/layers/windows.h"
#include "ops/quantized/tensor.h"
#include "ops/walk.h"

namespace rushlight {
namespace quantized {
namespace {

namespace int8 = kernels::int8;

Tensor run_add(const Tensor& a, const Tensor& b, double scale, int64_t zero_point, bool rectifies) {
  const Parameters parameters = checked_per_tensor(scale, zero_point, a.dtype());
  if (!has_byte_code(a) || !has_byte_code(b) || a.sizes() != b.sizes() ||
      a.strides() != b.strides() || !a.is_dense()) {
    const Tensor total = decoded(a) + decoded(b);
    return encoded(rectifies ? relu(total) : total, parameters, a.dtype());
  }
  Tensor out = with_parameters(allocate_strided(a.sizes(), a.strides(), a.options()), parameters);
  if (!out.has_data()) return out;
  const std::array codes{code_of(a), code_of(b), code_of(out)};
  const std::array bytes{bytes_of(a), bytes_of(b), bytes_of(out)};
  parallel_for(out.numel(), 2 * kParallelGrain, [&](int64_t begin, int64_t end) {
    constexpr int64_t kTile = 1024;
    float x[kTile], y[kTile];
    for (int64_t at = begin; at < end; at += kTile) {
      const int64_t count = std::min(kTile, end - at);
      int8::decode(bytes[0] + at, x, count, codes[0]);
      int8::decode(bytes[1] + at, y, count, codes[1]);
      for (int64_t i = 0; i < count; ++i) x[i] += y[i];
      for (int64_t i = 0; rectifies && i < count; ++i) x[i] = std::max(x[i], 0.0F);
      int8::encode(x, bytes[2] + at, count, codes[2]);
    }
  });
  return out;
}

using Axes = std::array<kernels::PoolAxis, 2>;
// For the output at a row and a column, whose window holds `count` pixels.
using Divisor = FunctionRef<int64_t(int64_t y, int64_t x, int64_t count)>;

// Takes maxima without a divisor. The result has its channels last.
Tensor pooled(const Tensor& self, const Axes& axes, const Divisor* divisor) {
  check<ErrorKind::NotImplemented>(has_byte_code(self),
                                   "only quint8 and qint8 with one scale can be pooled");
  const Tensor plain = integers_of(self);
  const Tensor in = laid_out(self.dim() == 4 ? plain : unsqueeze(plain, 0), self.dtype(),
                             MemoryFormat::ChannelsLast);
  const int64_t channels = in.size(1), height = axes[0].outputs, width = axes[1].outputs;
  const Tensor out =
      allocate({in.size(0), channels, height, width}, in.options(), MemoryFormat::ChannelsLast);
  const int8::Code code = code_of(self);
  const uint8_t* from = bytes_of(in);
  uint8_t* const start = bytes_of(out);
  const int64_t lines = out.has_data() ? in.size(0) * height : 0;
  parallel_for(lines, grain_for(width * channels), [&](int64_t begin, int64_t end) {
    std::vector<int64_t> pixels;
    std::vector<float> means(channels);
    for (int64_t line = begin; line < end; ++line) {
      const kernels::Window down = axes[0].window(line % height);
      const uint8_t* image = from + line / height * axes[0].size * axes[1].size * channels;
      for (int64_t x = 0; x < width; ++x) {
        const kernels::Window across = axes[1].window(x);
        pixels.clear();
        for (int64_t i = 0; i < down.count; ++i) {
          const int64_t row = (down.first + i * axes[0].dilation) * axes[1].size + across.first;
          for (int64_t j = 0; j < across.count; ++j) {
            pixels.push_back((row + j * axes[1].dilation) * channels);
          }
        }
        uint8_t* to = start + (line * width + x) * channels;
        if (!divisor) {
          int8::take_maxima(image, pixels, channels, code.flip, to);
          continue;
        }
        const auto count = static_cast<float>((*divisor)(line % height, x, std::ssize(pixels)));
        int8::take_sums(image, pixels, channels, {1, code.zero, code.flip}, means.data());
        for (float& value : means) value /= count;
        int8::encode(means.data(), to, channels, {1, code.zero, code.flip});
      }
    }
  });
  return with_parameters(self.dim() == 4 ? out : squeeze(out, 0), parameters_of(self));
}

Axes axes_of(const Tensor& self, const Windows& windows) {
  check_images(self, 2);
  const Dims outputs = windows.output_sizes(self.sizes().last(2));
  return {windows.along(0, self.size(-2), outputs[0]), windows.along(1, self.size(-1), outputs[1])};
}

Tensor pool_maxima(const Tensor& self, Ints kernel, Ints stride, Ints padding, Ints dilation,
                   bool ceil_mode) {
  return pooled(self, axes_of(self, Windows(2, kernel, stride, padding, dilation, ceil_mode)),
                nullptr);
}

Tensor pool_means(const Tensor& self, Ints kernel, OptionalInts stride, Ints padding,
                  bool ceil_mode, bool counts_padding, std::optional<int64_t> fixed) {
  check(fixed != 0, "the divisor cannot be zero");
  const Axes axes =
      axes_of(self, Windows(2, kernel, stride ? *stride : Ints(), padding, 1, ceil_mode));
  const auto padded_length = [](const kernels::PoolAxis& axis, int64_t i) {
    return std::min(axis.kernel, axis.size + 2 * axis.padding - i * axis.stride);
  };
  const auto divide = [&](int64_t y, int64_t x, int64_t count) {
    return fixed.value_or(counts_padding ? padded_length(axes[0], y) * padded_length(axes[1], x)
                                         : count);
  };
  const Divisor divisor = divide;
  return pooled(self, axes, &divisor);
}

Tensor pool_adaptively(const Tensor& self, Ints output_size) {
  check_adaptive(self, output_size, 2);
  Axes axes;
  for (int d = 0; d < 2; ++d) {
    axes[d].size = self.size(d - 2);
    axes[d].outputs = output_size[d];
    for (int64_t i = 0; i < output_size[d]; ++i) {
      axes[d].listed.push_back(adaptive_window(axes[d].size, output_size[d], i));
    }
  }
  const auto divide = [](int64_t /*y*/, int64_t /*x*/, int64_t count) { return count; };
  const Divisor divisor = divide;
  return pooled(self, axes, &divisor);
}

// The rows are float32.
Tensor look_up(const Tensor& table, const Tensor& indices, int64_t /*padding_idx*/,
               bool /*scale_grad_by_freq*/, bool /*sparse*/) {
  const Parameters& p = parameters_of(table);
  check(table.dim() == 2 && table.itemsize() == 1 && p.axis == 0,
        "expected a matrix of bytes that is quantized per tensor or per row");
  check(!indices.is_quantized() && is_integer(indices.dtype()) && indices.itemsize() >= 4,
        "the indices must be int32 or int64, not {}", indices.dtype());
  const int64_t rows = table.size(0), width = table.size(1);
  Tensor out = allocate(joined(indices.sizes(), width), table.options(DType::Float32));
  if (!out.has_data()) return out;
  const Tensor bytes = packed(integers_of(table)), places = packed(indices, DType::Int64);
  const uint8_t* from = bytes_of(bytes);
  const int64_t* wanted = places.data<int64_t>();
  auto* const start = out.data<float>();
  parallel_for(places.numel(), grain_for(width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = wanted[i];
      check<ErrorKind::Index>(row >= 0 && row < rows,
                              "index {} is out of range for a table of {} rows", row, rows);
      int8::Code code = code_of(p, table.dtype());
      float* to = start + i * width;
      if (p.is_per_channel() && !p.has_fractions()) {
        code.scale = static_cast<float>(p.scales.data<double>()[row]);
        code.zero += static_cast<int32_t>(p.zero_points.data<int64_t>()[row]);
      }
      int8::decode(from + row * width, to, width, code);
      if (!p.has_fractions()) continue;
      const float scale = p.scales.data<float>()[row], zero = p.zero_points.data<float>()[row];
      for (int64_t j = 0; j < width; ++j) to[j] = (to[j] - zero) * scale;
    }
  });
  return out;
}

// The integers that the values would become, before they are clamped.
Tensor unclamped_steps(const Tensor& x, const Tensor& scale, const Tensor& zero) {
  const Tensor steps = x * reciprocal(scale);
  return is_floating(zero.dtype()) ? round(steps + zero) : round(steps) + zero;
}

Tensor faked(const Tensor& self, const Tensor& scale, const Tensor& zero, int64_t least,
             int64_t most) {
  check(is_floating(self.dtype()), "expected a floating tensor, but got {}", self.dtype());
  check(least <= most, "quant_min {} is above quant_max {}", least, most);
  return (clamp(unclamped_steps(self, scale, zero), Scalar(least), Scalar(most)) - zero) * scale;
}

Tensor along(const Tensor& self, const Tensor& values, int64_t axis) {
  check(axis >= 0 && axis < self.dim() && values.sizes() == Ints(self.size(axis)),
        "parameters of shape {} do not suit axis {} of the shape {}", values.sizes(), axis,
        self.sizes());
  return reshape(values, joined(self.size(axis), Dims(self.dim() - axis - 1, 1)));
}

}  // namespace
}  // namespace quantized

const Op quantized_add_op =
    quantized::operation(
        "_quantized_add(Tensor self, Tensor other, float scale, int zero_point, bool relu=False) "
        "-> Tensor",
        quantized::run_add)
        .internal();

const Rule quantized_max_pool = rule(Layer::Quantized, "max_pool2d", quantized::pool_maxima);
const Rule quantized_avg_pool = rule(Layer::Quantized, "avg_pool2d", quantized::pool_means);
const Rule quantized_adaptive_pool =
    rule(Layer::Quantized, "adaptive_avg_pool2d", quantized::pool_adaptively);
const Rule quantized_embedding = rule(Layer::Quantized, "embedding", quantized::look_up);

// The gradient passes straight through the rounding, except where the value was clamped.
const Op fake_quantize_op =
    composite(
        "_fake_quantize(Tensor self, Tensor scale, Tensor zero_point, int quant_min, int "
        "quant_max) -> Tensor",
        quantized::faked)
        .computes_in_float32()
        .gradient("self", "grad, self, scale, zero_point, quant_min, quant_max",
                  [](const Tensor& grad, const Tensor& self, const Tensor& scale,
                     const Tensor& zero, int64_t least, int64_t most) {
                    const Tensor wide = cast(detach(self), promote(self.dtype(), DType::Float32));
                    const Tensor steps = quantized::unclamped_steps(wide, scale, zero);
                    return grad * logical_and(steps >= least, steps <= most);
                  })
        .internal();

const Op fake_quantize_per_tensor_op =
    composite(
        "fake_quantize_per_tensor_affine(Tensor self, float scale, int zero_point, int quant_min, "
        "int quant_max) -> Tensor",
        [](const Tensor& self, double scale, int64_t zero, int64_t least, int64_t most) {
          check(zero >= least && zero <= most,
                "the zero point {} is outside the range from {} to {}", zero, least, most);
          return _fake_quantize(self, scalar_tensor(scale, self.options(DType::Float32)),
                                scalar_tensor(zero, self.options(DType::Int64)), least, most);
        })
        .function_only();

const Op fake_quantize_per_tensor_by_tensors_op =
    composite(
        "fake_quantize_per_tensor_affine.tensor_qparams(Tensor self, Tensor scale, Tensor "
        "zero_point, int quant_min, int quant_max) -> Tensor",
        [](const Tensor& self, const Tensor& scale, const Tensor& zero, int64_t least,
           int64_t most) {
          // Copies, because observers change their parameters before backward runs.
          return _fake_quantize(self, clone(reshape(detach(scale), Ints())),
                                clone(reshape(detach(zero), Ints())), least, most);
        })
        .function_only();

const Op fake_quantize_per_channel_op =
    composite(
        "fake_quantize_per_channel_affine(Tensor self, Tensor scale, Tensor zero_point, int axis, "
        "int quant_min, int quant_max) -> Tensor",
        [](const Tensor& self, const Tensor& scale, const Tensor& zero, int64_t axis, int64_t least,
           int64_t most) {
          return _fake_quantize(self, clone(quantized::along(self, detach(scale), axis)),
                                clone(quantized::along(self, detach(zero), axis)), least, most);
        })
        .function_only();

}  // namespace rushlight
