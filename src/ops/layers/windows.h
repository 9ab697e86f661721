// Where the windows of a pooling layer lie.
#pragma once

#include "kernels/layers/max_pool.h"
#include "ops/layers/images.h"

namespace rushlight {

// Evenly spaced windows. Each list has one value per axis.
struct Windows {
  // Expands the lists as users may write them, and raises for values that make no window.
  Windows(int64_t axes, Ints kernel_size, Ints strides, Ints paddings, Ints dilations,
          bool ceil_mode);

  // Raises if no window fits.
  Dims output_sizes(Ints input_sizes) const;
  kernels::PoolAxis along(int64_t axis, int64_t size, int64_t outputs) const {
    return {size, outputs, kernel[axis], stride[axis], padding[axis], dilation[axis], {}};
  }

  Dims kernel;
  Dims stride;
  Dims padding;
  Dims dilation;
  bool rounds_up;
};

// Window `i` of the `count` that together cover an axis.
kernels::Window adaptive_window(int64_t size, int64_t count, int64_t i);
void check_adaptive(const Tensor& images, Ints output_size, int64_t axes);

}  // namespace rushlight
