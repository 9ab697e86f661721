// Max pooling with even, adaptive and fractional windows, and its inverse.
#include <cmath>

#include "ops/layers/windows.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using Pooled = std::tuple<Tensor, Tensor>;

// The results of one pooling, in the dtype and format of its loops.
class MaxPooling {
 public:
  MaxPooling(const Tensor& images, Ints spatial, MemoryFormat format, bool with_indices)
      : dtype_(images.dtype()), format_(format), spatial_(spatial) {
    const DType dtype = is_integer(dtype_) ? DType::Int64 : float_loop_dtype(dtype_);
    const Dims sizes = with_spatial_sizes(images, spatial);
    input_ = laid_out(images, dtype, format);
    values_ = allocate(sizes, input_.options(), format);
    if (with_indices) indices_ = allocate(sizes, images.options(DType::Int64), format);
  }

  bool has_work() const { return values_.has_data(); }

  kernels::PoolGrid grid(
      FunctionRef<kernels::PoolAxis(int64_t axis, int64_t size, int64_t outputs)> axis_of) const {
    kernels::PoolGrid grid;
    const int64_t axes = spatial_.size();
    grid.inner = format_ == MemoryFormat::Contiguous ? 1 : input_.size(1);
    grid.outer = product(input_.sizes().drop_last(axes)) / grid.inner;
    for (int64_t d = 0; d < axes; ++d) {
      grid.axes[3 - axes + d] = axis_of(d, input_.size(d - axes), spatial_[d]);
    }
    return grid;
  }

  kernels::PoolGrid listed_grid(
      FunctionRef<kernels::Window(int64_t axis, int64_t size, int64_t i)> window_of) const {
    return grid([&](int64_t d, int64_t size, int64_t outputs) {
      kernels::PoolAxis axis;
      axis.size = size;
      axis.outputs = outputs;
      for (int64_t i = 0; i < outputs; ++i) axis.listed.push_back(window_of(d, size, i));
      return axis;
    });
  }

  void run(const kernels::PoolGrid& grid, int64_t first_plane = 0) const {
    const int64_t from = first_plane * product(input_.sizes().last(spatial_.size()));
    const int64_t to = first_plane * product(spatial_);
    visit<float, double, int64_t>(input_.dtype(), [&]<class T>() {
      kernels::max_pool(grid, input_.data<T>() + from, values_.data<T>() + to,
                        indices_.defined() ? indices_.data<int64_t>() + to : nullptr);
    });
  }

  Pooled results() const { return {laid_out(values_, dtype_, format_), indices_}; }

 private:
  DType dtype_;
  MemoryFormat format_;
  Dims spatial_;
  Tensor input_;
  Tensor values_;
  Tensor indices_;
};

Pooled pool_evenly(const Tensor& self, const Windows& windows, bool with_indices) {
  const int64_t axes = windows.kernel.size();
  check(axes >= 1 && axes <= 3, "expected 1 to 3 spatial dimensions, but got {}", axes);
  check_images(self, axes);
  const MaxPooling pooling(self, windows.output_sizes(self.sizes()), image_format(self, axes),
                           with_indices);
  if (!pooling.has_work()) return pooling.results();
  pooling.run(pooling.grid([&](int64_t axis, int64_t size, int64_t outputs) {
    return windows.along(axis, size, outputs);
  }));
  return pooling.results();
}

template <int kAxes>
Pooled pool_with_indices(const Tensor& self, Ints kernel, Ints stride, Ints padding, Ints dilation,
                         bool ceil_mode) {
  return _max_pool(self, per_axis(kernel, kAxes, "kernel_size"), stride, padding, dilation,
                   ceil_mode);
}

template <int kAxes>
Op max_pooling(std::string_view schema) {
  return composite(schema,
                   [](const Tensor& self, Ints kernel, Ints stride, Ints padding, Ints dilation,
                      bool ceil_mode) {
                     return std::get<0>(pool_with_indices<kAxes>(self, kernel, stride, padding,
                                                                 dilation, ceil_mode));
                   })
      .kernel([](const Tensor& self, Ints kernel, Ints stride, Ints padding, Ints dilation,
                 bool ceil_mode) {
        return std::get<0>(
            pool_evenly(self, Windows(kAxes, kernel, stride, padding, dilation, ceil_mode), false));
      })
      .function_only();
}

Pooled pool_adaptively(const Tensor& self, Ints output_size) {
  const int64_t axes = output_size.size();
  check(axes >= 1 && axes <= 3, "expected 1 to 3 spatial dimensions, but got {}", axes);
  check_images(self, axes);
  const MemoryFormat format = axes == 2 ? image_format(self, axes) : MemoryFormat::Contiguous;
  const MaxPooling pooling(self, output_size, format, true);
  if (!pooling.has_work()) return pooling.results();
  pooling.run(pooling.listed_grid([&](int64_t axis, int64_t size, int64_t i) {
    return adaptive_window(size, output_size[axis], i);
  }));
  return pooling.results();
}

template <int kAxes>
Pooled adaptive_max(const Tensor& self, Ints output_size) {
  check_adaptive(self, output_size, kAxes);
  return _adaptive_max_pool(self, output_size);
}

// Samples outside [0, 1) only shift the sequence, until they swamp its precision.
constexpr double kLargestSample = 1e6;

// Graham's pseudo-random sequence, in the precision of the samples.
template <class T>
int64_t fractional_start(int64_t last_start, int64_t count, int64_t i, T sample) {
  if (i == count - 1) return last_start;
  const T step = static_cast<T>(last_start) / static_cast<T>(count - 1);
  const int64_t start = static_cast<int64_t>((static_cast<T>(i) + sample) * step) -
                        static_cast<int64_t>(sample * step);
  return std::clamp<int64_t>(start, 0, last_start);
}

Pooled pool_fractionally(const Tensor& self, Ints kernel, Ints output_size, const Tensor& samples) {
  const int64_t axes = kernel.size();
  check((axes == 2 || axes == 3) && output_size.size() == axes,
        "expected 2 or 3 spatial dimensions, but got kernel_size {} and output_size {}", kernel,
        output_size);
  check_images(self, axes);
  for (int64_t d = 0; d < axes; ++d) {
    check(kernel[d] > 0 && output_size[d] >= 0 &&
              output_size[d] - 1 <= self.size(d - axes) - kernel[d],
          "{} windows of size {} do not fit in shape {}", output_size, kernel, self.sizes());
  }
  const int64_t batch = self.dim() == axes + 2 ? self.size(0) : 1, channels = self.size(-axes - 1);
  check(samples.dtype() == self.dtype() && samples.dim() == 3 && samples.size(0) >= batch &&
            samples.size(1) == channels && samples.size(2) == axes,
        "expected random samples of {} and shape {}, but got {} and {}", self.dtype(),
        Ints({batch, channels, axes}), samples.dtype(), samples.sizes());
  const Tensor draws = packed(samples, float_loop_dtype(self.dtype()));
  const MaxPooling pooling(self, output_size, MemoryFormat::Contiguous, true);
  for (int64_t plane = 0; pooling.has_work() && plane < batch * channels; ++plane) {
    kernels::PoolGrid grid = pooling.listed_grid([&](int64_t axis, int64_t size, int64_t i) {
      return visit<float, double>(draws.dtype(), [&]<class T>() {
        // In two dimensions, the width has the first sample.
        const T sample = draws.data<T>()[plane * axes + (axes == 2 ? 1 - axis : axis)];
        check(std::abs(sample) < kLargestSample, "expected random samples from 0 to 1, but got {}",
              sample);
        return kernels::Window{fractional_start(size - kernel[axis], output_size[axis], i, sample),
                               kernel[axis]};
      });
    });
    grid.outer = 1;
    pooling.run(grid, plane);
  }
  return pooling.results();
}

template <int kAxes>
Pooled fractional_max(const Tensor& self, Ints kernel, Ints output_size, const Tensor& samples) {
  return _fractional_max_pool(self, per_axis(kernel, kAxes, "kernel_size"), output_size,
                              detach(samples));
}

// The arrays have the shapes (outer, count, inner) and, for `out`, (outer, size, inner).
template <class T>
void scatter_values(const T* values, const int64_t* indices, int64_t outer, int64_t count,
                    int64_t size, int64_t inner, bool accumulate, T* out) {
  parallel_for(outer, grain_for((size + 4 * count) * inner), [&](int64_t begin, int64_t end) {
    for (int64_t p = begin; p < end; ++p) {
      T* plane = out + p * size * inner;
      std::fill_n(plane, size * inner, T{0});
      const auto put = [=](int64_t i, int64_t stride, int64_t channel) {
        if (indices[i] < 0 || indices[i] >= size)
          fail("index {} lies outside an output of {} positions", indices[i], size);
        T& slot = plane[indices[i] * stride + channel];
        slot = accumulate ? slot + values[i] : values[i];
      };
      const int64_t first = p * count, last = first + count;
      for (int64_t i = first; inner == 1 && i < last; ++i) put(i, 1, 0);
      for (int64_t i = first; inner > 1 && i < last; ++i) {
        for (int64_t c = 0; c < inner; ++c) put(i * inner + c, inner, c);
      }
    }
  });
}

Tensor scatter_to_planes(const Tensor& self, const Tensor& indices, Ints size, bool accumulate) {
  const int64_t axes = size.size();
  check(indices.dtype() == DType::Int64 && indices.sizes() == self.sizes() && axes < self.dim(),
        "expected indices of torch.int64 and shape {}, but got {} and {}", self.sizes(),
        indices.dtype(), indices.sizes());
  const MemoryFormat format = image_format(accumulate ? indices : self, axes);
  const Tensor values = laid_out(self, float_loop_dtype(self.dtype()), format);
  const Tensor positions = laid_out(indices, DType::Int64, format);
  const Tensor out = allocate(with_spatial_sizes(self, size), values.options(), format);
  if (out.has_data()) {
    const int64_t inner = format == MemoryFormat::Contiguous ? 1 : self.size(1);
    visit<float, double>(out.dtype(), [&]<class T>() {
      scatter_values(values.data<T>(), positions.data<int64_t>(),
                     out.numel() / product(size) / inner, product(self.sizes().last(axes)),
                     product(size), inner, accumulate, out.data<T>());
    });
  }
  return laid_out(out, self.dtype(), format);
}

Tensor route_to_maxima(const Tensor& grad, const Tensor& indices, Ints sizes, Ints per_axis_list) {
  return _scatter_planes(grad, indices, sizes.last(per_axis_list.size()), true);
}

Tensor unpool(const Tensor& self, const Tensor& indices, Ints output_size, int64_t axes) {
  check_images(self, axes);
  check(output_size.size() == axes, "expected an output_size of {} values, but got {}", axes,
        output_size);
  return _scatter_planes(self, indices, output_size, false);
}

}  // namespace

// In these three, the length of the first list is the number of spatial dimensions.
const Op max_pool_op =
    primitive(
        "_max_pool(Tensor self, int[] kernel_size, int[] stride, int[] padding, int[] dilation, "
        "bool ceil_mode) -> (Tensor, Tensor)",
        [](const Tensor& self, Ints kernel, Ints stride, Ints padding, Ints dilation,
           bool ceil_mode) {
          return pool_evenly(
              self, Windows(kernel.size(), kernel, stride, padding, dilation, ceil_mode), true);
        })
        .gradient("self", "grad, result1, self.sizes, kernel_size", route_to_maxima)
        .internal();

const Op adaptive_max_pool_op =
    primitive("_adaptive_max_pool(Tensor self, int[] output_size) -> (Tensor, Tensor)",
              pool_adaptively)
        .gradient("self", "grad, result1, self.sizes, output_size", route_to_maxima)
        .internal();

const Op fractional_max_pool_op =
    primitive(
        "_fractional_max_pool(Tensor self, int[] kernel_size, int[] output_size, Tensor "
        "random_samples) -> (Tensor, Tensor)",
        pool_fractionally)
        .gradient("self", "grad, result1, self.sizes, kernel_size", route_to_maxima)
        .internal();

// Puts each value at its index in a plane of zeros of the given size.
const Op scatter_planes_op =
    primitive("_scatter_planes(Tensor self, Tensor indices, int[] size, bool accumulate) -> Tensor",
              scatter_to_planes)
        .gradient("self", "grad, indices, size",
                  [](const Tensor& grad, const Tensor& indices, Ints size) {
                    const Tensor picked =
                        gather(flatten(grad, -size.size()), -1, flatten(indices, -size.size()));
                    return reshape(picked, indices.sizes());
                  })
        .internal();

const Op max_pool1d_op = max_pooling<1>(
    "max_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=0, int[1] "
    "dilation=1, bool ceil_mode=False) -> Tensor");

const Op max_pool1d_with_indices_op =
    composite(
        "max_pool1d_with_indices(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] "
        "padding=0, int[1] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
        pool_with_indices<1>)
        .function_only();

const Op adaptive_max_pool1d_op =
    composite("adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)",
              adaptive_max<1>)
        .function_only();

const Op max_pool2d_op = max_pooling<2>(
    "max_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, int[2] "
    "dilation=1, bool ceil_mode=False) -> Tensor");

const Op max_pool2d_with_indices_op =
    composite(
        "max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] "
        "padding=0, int[2] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
        pool_with_indices<2>)
        .internal();

const Op adaptive_max_pool2d_op =
    composite("adaptive_max_pool2d(Tensor self, int[2] output_size) -> (Tensor, Tensor)",
              adaptive_max<2>)
        .internal();

const Op fractional_max_pool2d_op =
    composite(
        "fractional_max_pool2d(Tensor self, int[2] kernel_size, int[2] output_size, Tensor "
        "random_samples) -> (Tensor, Tensor)",
        fractional_max<2>)
        .internal();

const Op max_pool3d_op = max_pooling<3>(
    "max_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, int[3] "
    "dilation=1, bool ceil_mode=False) -> Tensor");

const Op max_pool3d_with_indices_op =
    composite(
        "max_pool3d_with_indices(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] "
        "padding=0, int[3] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
        pool_with_indices<3>)
        .internal();

const Op adaptive_max_pool3d_op =
    composite("adaptive_max_pool3d(Tensor self, int[3] output_size) -> (Tensor, Tensor)",
              adaptive_max<3>)
        .internal();

const Op fractional_max_pool3d_op =
    composite(
        "fractional_max_pool3d(Tensor self, int[3] kernel_size, int[3] output_size, Tensor "
        "random_samples) -> (Tensor, Tensor)",
        fractional_max<3>)
        .internal();

const Op max_unpool2d_op =
    composite("max_unpool2d(Tensor self, Tensor indices, int[2] output_size) -> Tensor",
              [](const Tensor& self, const Tensor& indices, Ints output_size) {
                return unpool(self, indices, output_size, 2);
              })
        .internal();

const Op max_unpool3d_op =
    composite(
        "max_unpool3d(Tensor self, Tensor indices, int[3] output_size, int[3] stride, int[3] "
        "padding) -> Tensor",
        [](const Tensor& self, const Tensor& indices, Ints output_size, Ints /*stride*/,
           Ints /*padding*/) { return unpool(contiguous(self), indices, output_size, 3); })
        .internal();

}  // namespace rushlight
