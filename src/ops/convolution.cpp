// Convolutions. Three primitives are each other's derivatives, which gives gradients of any order:
// the convolution, its transpose, and the gradient of its weight.
#include "kernels/convolution.h"

#include <algorithm>
#include <tuple>

#include "core/function_ref.h"
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// One value for each axis, from a list that may give one for all.
Dims per_axis(std::string_view name, Ints values, int64_t axes, int64_t least) {
  check(values.size() == 1 || values.size() == axes,
        "expected {} to have 1 or {} values, but got {}", name, axes, values);
  for (const int64_t value : values) {
    check(value >= least, "{} must be at least {}, but got {}", name, least, values);
  }
  return values.size() == axes ? Dims(values) : Dims(axes, values[0]);
}

// How the windows lie, checked against the weight's sizes.
struct Windows {
  Windows(Ints weight, Ints stride, Ints padding, Ints dilation, int64_t groups)
      : weight(weight), axes(weight.size() - 2), groups(groups) {
    check(axes >= 1 && axes <= 3, "expected a weight of 3 to 5 dimensions, but got shape {}",
          weight);
    check(groups > 0, "groups must be positive, but got {}", groups);
    check(weight[0] >= groups && weight[0] % groups == 0,
          "a weight of shape {} cannot be divided into {} groups", weight, groups);
    for (const int64_t size : weight.last(axes)) {
      check(size > 0, "the kernel's sizes must be positive, but the weight has shape {}", weight);
    }
    this->stride = per_axis("stride", stride, axes, 1);
    this->padding = per_axis("padding", padding, axes, 0);
    this->dilation = per_axis("dilation", dilation, axes, 1);
  }

  int64_t span(int64_t axis) const {
    return checked_add(checked_mul(weight[2 + axis] - 1, dilation[axis]), 1);
  }
  // The channels on the input's side of a plain convolution, or on the output's.
  int64_t channels(bool of_output) const {
    return of_output ? weight[0] : checked_mul(weight[1], groups);
  }

  void check_images(const Tensor& images, bool of_output) const {
    check(images.dim() == axes + 2,
          "a weight of shape {} needs an input of {} dimensions, but got shape {}", weight,
          axes + 2, images.sizes());
    check(images.size(1) == channels(of_output),
          "a weight of shape {} with groups={} needs {} channels, but the input has shape {}",
          weight, groups, channels(of_output), images.sizes());
  }

  Dims output_size(const Tensor& input, bool transposed, Ints output_padding) const;
  kernels::ConvShape shape(const Tensor& input, const Tensor& output) const;

  Ints weight;
  int64_t axes;
  int64_t groups;
  Dims stride;
  Dims padding;
  Dims dilation;
};

Dims Windows::output_size(const Tensor& input, bool transposed, Ints output_padding) const {
  check_images(input, transposed);
  const Dims extra = transposed ? per_axis("output_padding", output_padding, axes, 0) : Dims();
  const bool is_empty = input.size(0) == 0 || input.size(1) == 0;
  Dims sizes;
  for (int64_t i = 0; i < axes; ++i) {
    const int64_t size = input.size(2 + i);
    check(size > 0 || is_empty, "only the batch or the channels may be empty, but got shape {}",
          input.sizes());
    const int64_t margins = checked_mul(2, padding[i]);
    if (!transposed) {
      const int64_t room = checked_add(size, margins) - span(i);
      check(room >= 0, "a kernel of size {} at dilation {} is larger than input {} with padding {}",
            weight.last(axes), dilation, input.sizes(), padding);
      sizes.push_back(room / stride[i] + 1);
      continue;
    }
    check(extra[i] < std::max(stride[i], dilation[i]),
          "output_padding {} must be smaller than stride {} or dilation {}", extra, stride,
          dilation);
    const int64_t reach = checked_add(checked_mul(size - 1, stride[i]), span(i));
    sizes.push_back(checked_add(checked_add(reach, extra[i]), -margins));
    check(sizes[i] > 0 || (is_empty && sizes[i] == 0),
          "padding {} leaves no output from an input of shape {}", padding, input.sizes());
  }
  return sizes;
}

kernels::ConvShape Windows::shape(const Tensor& input, const Tensor& output) const {
  kernels::ConvShape shape{input.size(0), groups, weight[1], weight[0] / groups, {}};
  for (int64_t i = 0; i < axes; ++i) {
    // The kernels' own arithmetic on positions stays below this.
    checked_add(checked_add(checked_mul(output.size(2 + i) - 1, stride[i]), span(i)),
                checked_add(padding[i], input.size(2 + i)));
    shape.axes[3 - axes + i] = {input.size(2 + i), output.size(2 + i), weight[2 + i],
                                stride[i],         padding[i],         dilation[i]};
  }
  return shape;
}

template <class T>
kernels::Images<T> images_of(const Tensor& tensor) {
  kernels::Images<T> images{tensor.data<T>(), tensor.stride(0), tensor.stride(1)};
  std::ranges::copy(tensor.strides().drop_first(2), images.step.end() - (tensor.dim() - 2));
  return images;
}

template <class T>
kernels::Filters<T> filters_of(const Tensor& weight, int64_t groups) {
  const kernels::Images<T> all = images_of<T>(weight);
  return {all.data, all.sample * (weight.size(0) / groups), all.sample, all.channel, all.step};
}

MemoryFormat format_of(const Tensor& first, const Tensor& second) {
  const MemoryFormat format = first.memory_format();
  return format == MemoryFormat::Contiguous ? second.memory_format() : format;
}

// Any of the three primitives, on operands of a dtype that has a kernel.
using Bilinear = FunctionRef<Tensor(const Tensor&, const Tensor&, const Tensor& bias)>;

Tensor in_any_dtype(const Tensor& a, const Tensor& b, const Tensor& bias, Bilinear compute) {
  const DType dtype = a.dtype();
  check(b.dtype() == dtype, "the input is {} and the weight {}, but they should be the same", dtype,
        b.dtype());
  if (bias.defined()) {
    check(bias.dtype() == dtype, "the input is {} and the bias {}, but they should be the same",
          dtype, bias.dtype());
  }
  if (is_half(dtype) || is_integer(dtype)) {
    const DType wide = is_half(dtype) ? DType::Float32 : DType::Int64;
    return cast(compute(cast(a, wide), cast(b, wide), cast(bias, wide)), dtype);
  }
  if (!is_complex(dtype)) return compute(a, b, bias);
  const Tensor real_part =
      compute(real(a), real(b), bias.defined() ? real(bias) : bias) - compute(imag(a), imag(b), {});
  const Tensor imaginary_part =
      compute(real(a), imag(b), bias.defined() ? imag(bias) : bias) + compute(imag(a), real(b), {});
  Tensor result = cast(real_part, dtype);
  copy_elements(imag(result), imaginary_part);
  return result;
}

template <class T>
void run_convolution(const Windows& windows, const Tensor& input, const Tensor& weight,
                     const Tensor& bias, bool transposed, const Tensor& out) {
  const auto filters = filters_of<const T>(weight, windows.groups);
  if (transposed) {
    kernels::convolve_input_gradient(windows.shape(out, input), images_of<const T>(input), filters,
                                     bias.data_or_null<const T>(), images_of<T>(out));
  } else {
    kernels::convolve(windows.shape(input, out), images_of<const T>(input), filters,
                      bias.data_or_null<const T>(), images_of<T>(out));
  }
}

Tensor convolve_to_size(const Tensor& input, const Tensor& weight, const Tensor& bias, Ints stride,
                        Ints padding, Ints dilation, bool transposed, Ints size, int64_t groups) {
  const Windows windows(weight.sizes(), stride, padding, dilation, groups);
  windows.check_images(input, transposed);
  const int64_t channels = windows.channels(!transposed);
  if (bias.defined()) {
    check(bias.sizes() == Ints(channels), "expected a bias of {} values, but got shape {}",
          channels, bias.sizes());
  }
  const Dims sizes = joined({input.size(0), channels}, per_axis("size", size, windows.axes, 0));
  const MemoryFormat format = format_of(input, weight);
  return in_any_dtype(input, weight, bias, [&](const Tensor& x, const Tensor& w, const Tensor& b) {
    Tensor out = allocate(sizes, x.options(), format);
    visit<float, double, int64_t>(x.dtype(), [&]<class T>() {
      if (!out.has_data()) return;
      if (x.numel() > 0) return run_convolution<T>(windows, x, w, packed(b), transposed, out);
      if (!b.defined()) return fill_elements(out, 0);
      copy_elements(out, view(b, joined(channels, Dims(windows.axes, 1))));
    });
    return out;
  });
}

Tensor weight_gradient(const Tensor& input, const Tensor& grad, Ints sizes, Ints stride,
                       Ints padding, Ints dilation, int64_t groups, MemoryFormat format) {
  const Windows windows(sizes, stride, padding, dilation, groups);
  windows.check_images(input, false);
  windows.check_images(grad, true);
  check(input.size(0) == grad.size(0), "the batches of {} and {} differ", input.sizes(),
        grad.sizes());
  return in_any_dtype(
      input, grad, {}, [&](const Tensor& x, const Tensor& g, const Tensor& /*bias*/) {
        Tensor out = allocate(sizes, x.options(), format);
        visit<float, double>(x.dtype(), [&]<class T>() {
          if (!out.has_data()) return;
          if (x.numel() == 0 || g.numel() == 0) return fill_elements(out, 0);
          kernels::convolve_filter_gradient(windows.shape(x, g), images_of<const T>(x),
                                            images_of<const T>(g), filters_of<T>(out, groups));
        });
        return out;
      });
}

Tensor gradient_of_input(const Tensor& grad, const Tensor& weight, Ints input_sizes, Ints stride,
                         Ints padding, Ints dilation, bool transposed, int64_t groups) {
  return _convolve_to_size(grad, conj(weight), {}, stride, padding, dilation, !transposed,
                           input_sizes.drop_first(2), groups);
}

Tensor gradient_of_weight(const Tensor& grad, const Tensor& input, Ints sizes, Ints strides,
                          Ints stride, Ints padding, Ints dilation, bool transposed,
                          int64_t groups) {
  const MemoryFormat last =
      sizes.size() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  const bool is_last = sizes.size() > 3 && strides == strides_for(sizes, last);
  const Tensor seen = conj(input);
  return _convolve_weight_gradient(transposed ? grad : seen, transposed ? seen : grad, sizes,
                                   stride, padding, dilation, groups,
                                   is_last ? last : MemoryFormat::Contiguous);
}

Tensor gradient_of_bias(const Tensor& grad) {
  Dims others = all_dims(grad.dim());
  others.erase_at(1);
  return sum(grad, others);
}

Op convolution_primitive(std::string_view schema, Function kernel) {
  return primitive(schema, kernel)
      .gradient("input", "grad, weight, input.sizes, stride, padding, dilation, transposed, groups",
                gradient_of_input)
      .gradient("weight",
                "grad, input, weight.sizes, weight.strides, stride, padding, dilation, transposed, "
                "groups",
                gradient_of_weight)
      .gradient("bias", "grad", gradient_of_bias);
}

// Lets an input without a batch dimension through.
Tensor with_batch(int64_t axes, const Tensor& input, FunctionRef<Tensor(const Tensor&)> compute) {
  check(input.dim() == axes + 1 || input.dim() == axes + 2,
        "expected an input of {} dimensions, or {} with a batch, but got shape {}", axes + 1,
        axes + 2, input.sizes());
  return input.dim() == axes + 2 ? compute(input) : squeeze(compute(unsqueeze(input, 0)), 0);
}

template <int kAxes>
Tensor plain(const Tensor& input, const Tensor& weight, const Tensor& bias, Ints stride,
             Ints padding, Ints dilation, int64_t groups) {
  return with_batch(kAxes, input, [&](const Tensor& batch) {
    return convolution(batch, weight, bias, stride, padding, dilation, false, 0, groups);
  });
}

template <int kAxes>
Tensor padded_by_name(const Tensor& input, const Tensor& weight, const Tensor& bias, Ints stride,
                      std::string_view padding, Ints dilation, int64_t groups) {
  if (padding == "valid") return plain<kAxes>(input, weight, bias, stride, 0, dilation, groups);
  check(padding == "same", "expected padding 'same' or 'valid', but got '{}'", padding);
  const Windows windows(weight.sizes(), stride, 0, dilation, groups);
  check(windows.stride == Dims(windows.axes, 1),
        "padding='same' is not supported for strided convolutions, and the stride is {}", stride);
  // Of an odd amount of padding, the larger half goes after the input.
  Dims before;
  for (int64_t i = 0; i < windows.axes; ++i) before.push_back((windows.span(i) - 1) / 2);
  return with_batch(kAxes, input, [&](const Tensor& batch) {
    return _convolve_to_size(batch, weight, bias, stride, before, dilation, false,
                             batch.sizes().drop_first(2), groups);
  });
}

template <int kAxes>
Tensor transposed(const Tensor& input, const Tensor& weight, const Tensor& bias, Ints stride,
                  Ints padding, Ints output_padding, int64_t groups, Ints dilation) {
  return with_batch(kAxes, input, [&](const Tensor& batch) {
    return convolution(batch, weight, bias, stride, padding, dilation, true, output_padding,
                       groups);
  });
}

std::tuple<Tensor, Tensor, Tensor> all_gradients(const Tensor& grad, const Tensor& input,
                                                 const Tensor& weight, OptionalInts /*bias_sizes*/,
                                                 Ints stride, Ints padding, Ints dilation,
                                                 bool transposed, Ints output_padding,
                                                 int64_t groups, Ints wanted) {
  check(wanted.size() == 3, "expected an output_mask of 3 values, but got {}", wanted.size());
  const Windows windows(weight.sizes(), stride, padding, dilation, groups);
  const Dims size = windows.output_size(input, transposed, output_padding);
  const Dims sizes = joined({input.size(0), windows.channels(!transposed)}, size);
  check(grad.sizes() == sizes, "expected a gradient of shape {}, but got {}", sizes, grad.sizes());
  return {wanted[0] ? gradient_of_input(grad, weight, input.sizes(), stride, padding, dilation,
                                        transposed, groups)
                    : Tensor(),
          wanted[1] ? gradient_of_weight(grad, input, weight.sizes(), weight.strides(), stride,
                                         padding, dilation, transposed, groups)
                    : Tensor(),
          wanted[2] ? gradient_of_bias(grad) : Tensor()};
}

}  // namespace

const Op convolution_op = convolution_primitive(
    "convolution(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, int[] "
    "dilation, bool transposed, int[] output_padding, int groups) -> Tensor",
    [](const Tensor& input, const Tensor& weight, const Tensor& bias, Ints stride, Ints padding,
       Ints dilation, bool transposed, Ints output_padding, int64_t groups) {
      const Dims size = Windows(weight.sizes(), stride, padding, dilation, groups)
                            .output_size(input, transposed, output_padding);
      return convolve_to_size(input, weight, bias, stride, padding, dilation, transposed, size,
                              groups);
    });

// `padding` goes before the input, and whatever the output's size calls for goes after it.
const Op convolve_to_size_op =
    convolution_primitive(
        "_convolve_to_size(Tensor input, Tensor weight, Tensor? bias, int[] stride, int[] padding, "
        "int[] dilation, bool transposed, int[] size, int groups) -> Tensor",
        convolve_to_size)
        .internal();

const Op convolve_weight_gradient_op =
    primitive(
        "_convolve_weight_gradient(Tensor input, Tensor output, int[] size, int[] stride, int[] "
        "padding, int[] dilation, int groups, MemoryFormat memory_format) -> Tensor",
        weight_gradient)
        .gradient("input", "grad, output, input.sizes, stride, padding, dilation, groups",
                  [](const Tensor& grad, const Tensor& output, Ints sizes, Ints stride,
                     Ints padding, Ints dilation, int64_t groups) {
                    return _convolve_to_size(conj(output), grad, {}, stride, padding, dilation,
                                             true, sizes.drop_first(2), groups);
                  })
        .gradient("output", "grad, input, output.sizes, stride, padding, dilation, groups",
                  [](const Tensor& grad, const Tensor& input, Ints sizes, Ints stride, Ints padding,
                     Ints dilation, int64_t groups) {
                    return _convolve_to_size(conj(input), grad, {}, stride, padding, dilation,
                                             false, sizes.drop_first(2), groups);
                  })
        .internal();

const Op convolution_backward_op =
    composite(
        "convolution_backward(Tensor grad_output, Tensor input, Tensor weight, int[]? bias_sizes, "
        "int[] stride, int[] padding, int[] dilation, bool transposed, int[] output_padding, int "
        "groups, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
        all_gradients)
        .internal();

const Op conv1d_op =
    composite(
        "conv1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=[1], int[1] "
        "padding=[0], int[1] dilation=[1], int groups=1) -> Tensor",
        plain<1>)
        .also_in_nn();
const Op conv1d_padding_op =
    composite(
        "conv1d.padding(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=[1], str "
        "padding='valid', int[1] dilation=[1], int groups=1) -> Tensor",
        padded_by_name<1>)
        .also_in_nn();
const Op conv_transpose1d_op =
    composite(
        "conv_transpose1d(Tensor input, Tensor weight, Tensor? bias=None, int[1] stride=[1], "
        "int[1] padding=[0], int[1] output_padding=[0], int groups=1, int[1] dilation=[1]) -> "
        "Tensor",
        transposed<1>)
        .also_in_nn();

const Op conv2d_op =
    composite(
        "conv2d(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=[1, 1], int[2] "
        "padding=[0, 0], int[2] dilation=[1, 1], int groups=1) -> Tensor",
        plain<2>)
        .also_in_nn();
const Op conv2d_padding_op =
    composite(
        "conv2d.padding(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=[1, 1], str "
        "padding='valid', int[2] dilation=[1, 1], int groups=1) -> Tensor",
        padded_by_name<2>)
        .also_in_nn();
const Op conv_transpose2d_op =
    composite(
        "conv_transpose2d.input(Tensor input, Tensor weight, Tensor? bias=None, int[2] stride=[1, "
        "1], int[2] padding=[0, 0], int[2] output_padding=[0, 0], int groups=1, int[2] "
        "dilation=[1, 1]) -> Tensor",
        transposed<2>)
        .also_in_nn();

const Op conv3d_op =
    composite(
        "conv3d(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=[1, 1, 1], int[3] "
        "padding=[0, 0, 0], int[3] dilation=[1, 1, 1], int groups=1) -> Tensor",
        plain<3>)
        .also_in_nn();
const Op conv3d_padding_op =
    composite(
        "conv3d.padding(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=[1, 1, 1], "
        "str padding='valid', int[3] dilation=[1, 1, 1], int groups=1) -> Tensor",
        padded_by_name<3>)
        .also_in_nn();
const Op conv_transpose3d_op =
    composite(
        "conv_transpose3d.input(Tensor input, Tensor weight, Tensor? bias=None, int[3] stride=[1, "
        "1, 1], int[3] padding=[0, 0, 0], int[3] output_padding=[0, 0, 0], int groups=1, int[3] "
        "dilation=[1, 1, 1]) -> Tensor",
        transposed<3>)
        .also_in_nn();

// The input is (time, batch, channels), and the weight (time, input channels, output channels).
const Op conv_tbc_op =
    composite("conv_tbc(Tensor self, Tensor weight, Tensor bias, int pad=0) -> Tensor",
              [](const Tensor& self, const Tensor& weight, const Tensor& bias, int64_t pad) {
                check(self.dim() == 3 && weight.dim() == 3,
                      "expected an input and a weight of 3 dimensions, but got shapes {} and {}",
                      self.sizes(), weight.sizes());
                const Tensor result =
                    convolution(permute(self, {1, 2, 0}), permute(weight, {2, 1, 0}), bias, 1, pad,
                                1, false, 0, 1);
                return contiguous(permute(result, {2, 0, 1}));
              })
        .function_only()
        .also_in_nn();

}  // namespace rushlight
