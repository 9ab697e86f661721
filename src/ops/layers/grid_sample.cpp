// Sampling images at the points of a grid, and the grid of an affine map.
#include "kernels/layers/grid_sample.h"

#include "ops/layers/images.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

constexpr int64_t kLargestFloat32Area = int64_t{1} << 24;
constexpr int64_t kHighestOrder = 64;

kernels::GridSampling describe(const Tensor& self, const Tensor& grid, Ints image_size,
                               int64_t filter, int64_t padding, bool align_corners, Ints orders) {
  const int64_t axes = image_size.size();
  check((axes == 2 || axes == 3) && self.dim() == axes + 2 && grid.dim() == self.dim() &&
            grid.size(0) == self.size(0) && grid.size(-1) == axes && orders.size() == axes,
        "a grid of shape {} does not suit an input of shape {}: expected (N, H, W, 2) for 4 "
        "dimensions, or (N, D, H, W, 3) for 5",
        grid.sizes(), self.sizes());
  check(product(image_size) > 0, "cannot sample images of size {}", image_size);
  check(grid.dtype() == self.dtype(), "expected a grid of {}, but got {}", self.dtype(),
        grid.dtype());
  check(filter >= 0 && filter <= 2 && padding >= 0 && padding <= 2,
        "expected modes from 0 to 2, but got {} and {}", filter, padding);
  kernels::GridSampling sampling{self.size(0),
                                 self.size(1),
                                 product(grid.sizes().drop_first().drop_last()),
                                 axes,
                                 {1, 1, 1},
                                 {},
                                 static_cast<kernels::GridFilter>(filter),
                                 static_cast<kernels::GridPadding>(padding),
                                 align_corners};
  check(axes == 2 || sampling.filter != kernels::GridFilter::Cubic,
        "bicubic sampling needs an input of 4 dimensions");
  for (const int64_t order : orders) {
    check(order >= 0 && order <= kHighestOrder, "expected orders from 0 to {}, but got {}",
          kHighestOrder, orders);
  }
  std::reverse_copy(image_size.begin(), image_size.end(), sampling.sizes.begin());
  std::copy(orders.begin(), orders.end(), sampling.orders.begin());
  return sampling;
}

Tensor sample(const Tensor& self, const Tensor& grid, Ints image_size, int64_t filter,
              int64_t padding, bool align_corners, Ints orders, bool transposed) {
  const kernels::GridSampling sampling =
      describe(self, grid, image_size, filter, padding, align_corners, orders);
  const Ints grid_size = grid.sizes().drop_first().drop_last();
  check(self.sizes().drop_first(2) == (transposed ? grid_size : image_size),
        "shape {} does not suit sampling images of {} at {} points", self.sizes(), image_size,
        grid_size);
  const DType usual = float_loop_dtype(self.dtype());
  const DType dtype = product(image_size) > kLargestFloat32Area ? DType::Float64 : usual;
  const Tensor out =
      allocate(with_spatial_sizes(self, transposed ? image_size : grid_size), self.options(dtype));
  if (transposed) fill_elements(out, 0);
  if (out.has_data() && self.has_data()) {
    const Tensor in = packed(self, dtype), points = packed(grid, dtype);
    visit<float, double>(dtype, [&]<class T>() {
      kernels::grid_sample(sampling, points.data<T>(), transposed, in.data<T>(), out.data<T>());
    });
  }
  return packed(out, self.dtype());
}

Tensor grid_gradient(const Tensor& grad, const Tensor& self, const Tensor& grid, Ints image_size,
                     int64_t filter, int64_t padding, bool align_corners, Ints orders,
                     bool transposed) {
  std::vector<Tensor> slopes;
  for (int64_t d = 0; d < orders.size(); ++d) {
    Dims higher(orders);
    ++higher[d];
    const Tensor change = _grid_sample(transposed ? grad : self, grid, image_size, filter, padding,
                                       align_corners, higher, false);
    slopes.push_back(sum(change * (transposed ? self : grad), 1));
  }
  return stack(slopes, -1);
}

// With kAxes of 0, as many as the input has.
template <int kAxes>
Tensor sample_values(const Tensor& input, const Tensor& grid, int64_t filter, int64_t padding,
                     bool align_corners) {
  check(input.dim() >= 2 && (kAxes == 0 || input.dim() == kAxes + 2),
        "cannot sample an input of shape {}", input.sizes());
  return _grid_sample(input, grid, input.sizes().drop_first(2), filter, padding, align_corners,
                      Dims(input.dim() - 2, 0), false);
}

Tensor affine_points(const Tensor& theta, Ints size, bool align_corners) {
  const int64_t axes = size.size() - 2;
  check((axes == 2 || axes == 3) && theta.sizes() == Ints({size[0], axes, axes + 1}),
        "a theta of shape {} does not suit the size {}", theta.sizes(), size);
  const Ints spatial = size.drop_first(2);
  std::vector<Tensor> coordinates;
  for (int64_t d = axes - 1; d >= 0; --d) {
    const auto count = static_cast<double>(spatial[d]);
    const double reach = align_corners && count > 1 ? 1 : (count - 1) / count;
    const Tensor line = linspace(-reach, reach, spatial[d], theta.options());
    coordinates.push_back(expand(view(line, joined(spatial[d], Dims(axes - 1 - d, 1))), spatial));
  }
  coordinates.push_back(ones(spatial, theta.options()));
  const Tensor points =
      matmul(view(stack(coordinates, -1), {1, product(spatial), axes + 1}), mT(theta));
  return reshape(contiguous(points), joined(joined(size[0], spatial), axes));
}

}  // namespace

// Samples a derivative of the interpolated images, of the given order by each coordinate. With its
// transpose, that is all that its own gradients need.
const Op grid_sample_op =
    primitive(
        "_grid_sample(Tensor self, Tensor grid, int[] image_size, int interpolation_mode, int "
        "padding_mode, bool align_corners, int[] orders, bool transposed) -> Tensor",
        sample)
        .gradient("self",
                  "grad, grid, image_size, interpolation_mode, padding_mode, align_corners, "
                  "orders, transposed",
                  [](const Tensor& grad, const Tensor& grid, Ints image_size, int64_t filter,
                     int64_t padding, bool align_corners, Ints orders, bool transposed) {
                    return _grid_sample(grad, grid, image_size, filter, padding, align_corners,
                                        orders, !transposed);
                  })
        .gradient("grid",
                  "grad, self, grid, image_size, interpolation_mode, padding_mode, align_corners, "
                  "orders, transposed",
                  grid_gradient)
        .internal();

const Op grid_sampler_op = composite(
    "grid_sampler(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool "
    "align_corners) -> Tensor",
    sample_values<0>);

const Op grid_sampler_2d_op = composite(
    "grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool "
    "align_corners) -> Tensor",
    sample_values<2>);

const Op grid_sampler_3d_op = composite(
    "grid_sampler_3d(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, bool "
    "align_corners) -> Tensor",
    sample_values<3>);

const Op affine_grid_generator_op =
    composite("affine_grid_generator(Tensor theta, int[] size, bool align_corners) -> Tensor",
              affine_points)
        .computes_in_float32();

}  // namespace rushlight
