// What the layers that work on (batch, channels, space...) tensors share.
#pragma once

#include <string_view>

#include "core/function_ref.h"
#include "kernels/layers/resample.h"
#include "ops/define.h"

namespace rushlight {

// One value for each of `count` axes; a single value serves for all.
Dims per_axis(Ints values, int64_t count, std::string_view name);

// Raises unless the tensor is (batch, channels, space...), with or without the batch, and empty
// along no dimension but the batch.
void check_images(const Tensor& images, int64_t spatial_dims);

// The format that a layer keeps: channels last only if the images come in a batch.
MemoryFormat image_format(const Tensor& images, int64_t spatial_dims);

// The tensor's sizes, with the last ones replaced.
Dims with_spatial_sizes(const Tensor& images, Ints spatial);

// For kernels: the tensor itself if it has this dtype and format, and otherwise a copy that does.
Tensor laid_out(const Tensor& tensor, DType dtype, MemoryFormat format);

// The dtype in which floating-point loops run. Raises for the other categories.
DType float_loop_dtype(DType dtype);

// For kernels: maps the last dimensions to `spatial`, with the band that `band_of` gives for each.
// Transposed, it applies the transposes of those bands, which is the gradient.
Tensor resampled(const Tensor& images, Ints spatial, bool transposed,
                 FunctionRef<kernels::Band(int64_t axis)> band_of);

}  // namespace rushlight
