#include "ops/layers/windows.h"

#include "core/threads.h"

namespace rushlight {
namespace {

Dims at_least(int64_t least, Ints values, int64_t axes, std::string_view name) {
  for (const int64_t value : values) {
    check(value >= least && value <= INT32_MAX, "{} must be from {} to {}, but got {}", name, least,
          INT32_MAX, values);
  }
  return per_axis(values, axes, name);
}

}  // namespace

Windows::Windows(int64_t axes, Ints kernel_size, Ints strides, Ints paddings, Ints dilations,
                 bool ceil_mode)
    : kernel(at_least(1, kernel_size, axes, "kernel_size")),
      stride(strides.empty() ? kernel : at_least(1, strides, axes, "stride")),
      padding(at_least(0, paddings, axes, "padding")),
      dilation(at_least(1, dilations, axes, "dilation")),
      rounds_up(ceil_mode) {
  for (int64_t d = 0; d < axes; ++d) {
    check(padding[d] <= kernel[d] / 2, "padding {} is more than half of the kernel size {}",
          paddings, kernel_size);
  }
}

Dims Windows::output_sizes(Ints input_sizes) const {
  Dims sizes;
  for (int64_t d = 0; d < kernel.size(); ++d) {
    const int64_t size = input_sizes.last(kernel.size())[d];
    check(size >= 0, "the sizes {} include the negative {}", input_sizes, size);
    const int64_t slack = checked_add(size, 2 * padding[d] + (rounds_up ? stride[d] - 1 : 0)) -
                          (dilation[d] * (kernel[d] - 1) + 1);
    check(slack >= 0,
          "a window of size {} and dilation {} does not fit in shape {} with padding {}",
          Ints(kernel), Ints(dilation), input_sizes, Ints(padding));
    // Rounding up adds no window that would start beyond the input.
    const int64_t steps = slack / stride[d];
    sizes.push_back(steps * stride[d] - padding[d] >= size && rounds_up ? steps
                                                                        : checked_add(steps, 1));
  }
  return sizes;
}

kernels::Window adaptive_window(int64_t size, int64_t count, int64_t i) {
  const int64_t first = checked_mul(i, size) / count;
  return {first, ceil_div(checked_mul(i + 1, size), count) - first};
}

void check_adaptive(const Tensor& images, Ints output_size, int64_t axes) {
  check(output_size.size() == axes, "expected an output_size of {} values, but got {}", axes,
        output_size);
  check(images.dim() > axes && !images.sizes().last(axes).contains(0),
        "expected channels and {} dimensions that are not empty, but got shape {}", axes,
        images.sizes());
}

}  // namespace rushlight
