#include "ops/layers/images.h"

#include "ops/walk.h"

namespace rushlight {
namespace {

bool is_identity(const kernels::Band& band) {
  if (band.inputs != band.outputs()) return false;
  for (int64_t i = 0; i < band.inputs; ++i) {
    const kernels::Band::Run& run = band.runs[i];
    if (run.first != i || run.count != 1 || band.weight(run, 0) != 1) return false;
  }
  return true;
}

Tensor resampled_along(const Tensor& x, int64_t dim, const kernels::Band& band,
                       MemoryFormat format) {
  Dims sizes(x.sizes());
  sizes[dim] = band.outputs();
  Tensor out = allocate(sizes, x.options(), format);
  const int64_t channels = format == MemoryFormat::Contiguous ? 1 : x.size(1);
  const int64_t inner = channels * product(x.sizes().drop_first(dim + 1));
  const int64_t outer = x.numel() / inner / band.inputs;
  visit<float, double, uint8_t>(x.dtype(), [&]<class T>() {
    kernels::resample(band, outer, inner, x.data<T>(), out.data<T>());
  });
  return out;
}

// The last axis is the slowest to do, so it goes where the data is smallest. Bytes are rounded
// after each axis, and so keep to PyTorch's order.
Dims order_of_axes(Ints from, Ints to, bool is_bytes) {
  Dims order;
  for (int64_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] < from[axis] && !is_bytes) order.push_back(axis);
  }
  for (int64_t axis = to.size() - 1; axis >= 0; --axis) {
    if (to[axis] >= from[axis] || is_bytes) order.push_back(axis);
  }
  return order;
}

}  // namespace

Dims per_axis(Ints values, int64_t count, std::string_view name) {
  check(values.size() == 1 || values.size() == count, "expected 1 or {} values for {}, but got {}",
        count, name, values);
  return values.size() == count ? Dims(values) : Dims(count, values[0]);
}

void check_images(const Tensor& images, int64_t spatial_dims) {
  check(images.dim() == spatial_dims + 1 || images.dim() == spatial_dims + 2,
        "expected an input of {} or {} dimensions, but got shape {}", spatial_dims + 1,
        spatial_dims + 2, images.sizes());
  check(!images.sizes().last(spatial_dims + 1).contains(0),
        "only the batch may be empty, but got shape {}", images.sizes());
}

MemoryFormat image_format(const Tensor& images, int64_t spatial_dims) {
  return images.dim() == spatial_dims + 2 ? images.memory_format() : MemoryFormat::Contiguous;
}

Dims with_spatial_sizes(const Tensor& images, Ints spatial) {
  return joined(images.sizes().drop_last(spatial.size()), spatial);
}

Tensor laid_out(const Tensor& tensor, DType dtype, MemoryFormat format) {
  if (tensor.dtype() == dtype && tensor.is_contiguous(format)) return tensor;
  Tensor copy = allocate(tensor.sizes(), tensor.options(dtype), format);
  copy_elements(copy, tensor);
  return copy;
}

DType float_loop_dtype(DType dtype) {
  if (!is_floating(dtype)) fail_unsupported(dtype);
  return dtype == DType::Float64 ? dtype : DType::Float32;
}

Tensor resampled(const Tensor& images, Ints spatial, bool transposed,
                 FunctionRef<kernels::Band(int64_t axis)> band_of) {
  const bool is_bytes = images.dtype() == DType::UInt8;
  const DType dtype = is_bytes ? DType::UInt8 : float_loop_dtype(images.dtype());
  const int64_t axes = spatial.size(), lead = images.dim() - axes;
  const MemoryFormat format = image_format(images, axes);
  // Allocating first raises for a hopeless size before any band is built.
  Tensor x = allocate(with_spatial_sizes(images, spatial), images.options(), format);
  if (!x.has_data() || !images.has_data()) return zero_(x);

  x = laid_out(images, dtype, format);
  for (const int64_t axis : order_of_axes(images.sizes().last(axes), spatial, is_bytes)) {
    const kernels::Band band = transposed ? band_of(axis).transposed() : band_of(axis);
    if (!is_identity(band)) x = resampled_along(x, lead + axis, band, format);
  }
  return x.is_same(images) ? clone(x, format) : laid_out(x, images.dtype(), format);
}

}  // namespace rushlight
