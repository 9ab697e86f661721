#include "ops/packed.h"

#include <algorithm>
#include <array>

#include "ops/walk.h"

namespace rushlight {
namespace {

// Within this, no arithmetic on positions can overflow.
constexpr int64_t kLargestWindow = 1 << 20;

bool holds_floats(const Tensor& tensor) {
  return tensor.dtype() == DType::Float32 && !tensor.is_sparse() && tensor.has_data();
}

bool is_plain_weight(const Tensor& weight) { return weight.layers() == 0 && holds_floats(weight); }

kernels::Epilogue epilogue_of(const Finish& finish, int64_t channels) {
  return {finish.bias->data_or_null<const float>(),
          {finish.residual->data_or_null<const float>(), channels, 1},
          finish.activation};
}

}  // namespace

bool is_plain_float(const Tensor& tensor) {
  const LayerSet unseen = thread_layers.excluded | bit(Layer::Observers);
  return ((tensor.layers() | thread_layers.included) & ~unseen) == 0 && holds_floats(tensor);
}

bool PackedLinear::suits(const Tensor& weight) {
  // A few long dot products fill the lanes better than a panel that is nearly empty.
  return weight.dim() == 2 && is_plain_weight(weight) &&
         (weight.size(0) > 4 || weight.size(1) <= 64);
}

PackedLinear::PackedLinear(const Tensor& weight)
    : PackedWeight(weight),
      matrix_({weight.data<const float>(), weight.stride(1), weight.stride(0)}, weight.size(1),
              weight.size(0)) {}

bool PackedLinear::takes(const Tensor& input) const {
  return is_current() && is_plain_float(input) && input.dim() > 0 &&
         input.size(-1) == matrix_.depth();
}

Dims PackedLinear::result_sizes(const Tensor& input) const {
  Dims sizes = input.sizes();
  sizes.back() = matrix_.cols();
  return sizes;
}

SmallVector<Tensor, PackedLinear::kMostUses> PackedLinear::apply(const Tensor& input,
                                                                 Span<Use> uses) {
  SmallVector<Tensor, kMostUses> results;
  std::array<kernels::PackedProduct, kMostUses> products;
  for (const Use& use : uses) {
    const kernels::PackedMatrix& matrix = use.layer->matrix_;
    Tensor result = use.finish.is_spare ? *use.finish.residual
                                        : allocate(use.layer->result_sizes(input), input.options());
    products.at(results.size()) = {
        &matrix, {result.data<float>(), matrix.cols(), 1}, epilogue_of(use.finish, matrix.cols())};
    results.push_back(std::move(result));
  }
  const int64_t depth = input.size(-1);
  const Tensor rows = packed(input);
  kernels::multiply_packed({input.numel() / depth, {rows.data<const float>(), depth, 1}},
                           {products.data(), uses.size()});
  return results;
}

Dims channels_last_strides(Ints sizes) {
  Dims strides(sizes.size(), 1);
  int64_t stride = sizes[1];
  for (int64_t d = sizes.size() - 1; d >= 2; --d) {
    strides[d] = stride;
    stride = checked_mul(stride, sizes[d]);
  }
  strides[0] = stride;
  return strides;
}

bool PackedConvolution::suits(const Tensor& weight, const ConvolutionWindows& windows) {
  const int64_t axes = weight.dim() - 2;
  const auto is_valid = [&](Ints values, int64_t least) {
    return values.size() == axes && std::all_of(values.begin(), values.end(), [&](int64_t value) {
             return value >= least && value <= kLargestWindow;
           });
  };
  return axes >= 1 && axes <= 3 && is_plain_weight(weight) && windows.groups > 0 &&
         weight.size(0) % windows.groups == 0 && is_valid(weight.sizes().last(axes), 1) &&
         is_valid(windows.stride, 1) && is_valid(windows.dilation, 1) &&
         is_valid(windows.padding_before, 0) && is_valid(windows.padding_after, 0);
}

PackedConvolution::PackedConvolution(const Tensor& weight, ConvolutionWindows windows)
    : PackedWeight(weight),
      windows_(std::move(windows)),
      contiguous_(packed(weight)),
      filters_(filter_shape(), contiguous_.data<const float>()) {}

kernels::ConvShape PackedConvolution::filter_shape() const {
  const Ints sizes = weight().sizes();
  const int64_t axes = sizes.size() - 2;
  kernels::ConvShape shape{1, windows_.groups, sizes[1], sizes[0] / windows_.groups, {}};
  for (int64_t i = 0; i < axes; ++i) {
    shape.axes[3 - axes + i] = {
        1, 1, sizes[2 + i], windows_.stride[i], windows_.padding_before[i], windows_.dilation[i]};
  }
  return shape;
}

bool PackedConvolution::takes(const Tensor& input) const {
  if (!is_current() || !is_plain_float(input) || input.dim() != weight().dim() ||
      input.size(1) != weight().size(1) * windows_.groups) {
    return false;
  }
  return !Ints(result_sizes(input)).contains(0);
}

// A size is zero if the window is larger than the padded input.
Dims PackedConvolution::result_sizes(const Tensor& input) const {
  Dims sizes{input.size(0), weight().size(0)};
  for (int64_t i = 0; i < input.dim() - 2; ++i) {
    const int64_t span = (weight().size(2 + i) - 1) * windows_.dilation[i] + 1;
    const int64_t room = checked_add(input.size(2 + i),
                                     windows_.padding_before[i] + windows_.padding_after[i] - span);
    sizes.push_back(room < 0 ? 0 : room / windows_.stride[i] + 1);
  }
  return sizes;
}

Tensor PackedConvolution::apply(const Tensor& input, const Finish& finish) const {
  const Dims sizes = result_sizes(input);
  kernels::ConvShape shape = filter_shape();
  Tensor result = finish.is_spare && filters_.may_overwrite_addend(shape)
                      ? *finish.residual
                      : allocate_strided(sizes, channels_last_strides(sizes), input.options());
  shape.batch = sizes[0];
  kernels::Images<const float> images{input.data<const float>(), input.stride(0), input.stride(1)};
  for (int64_t d = 2; d < input.dim(); ++d) {
    const int64_t axis = 3 - input.dim() + d;
    shape.axes[axis].input = input.size(d);
    shape.axes[axis].output = sizes[d];
    images.step[axis] = input.stride(d);
  }
  filters_.convolve(shape, images, epilogue_of(finish, sizes[1]), result.data<float>());
  return result;
}

}  // namespace rushlight
