// Resizing images: the band of weights that each filter gives along one axis.
#include <cmath>
#include <numbers>

#include "ops/layers/bands.h"

namespace rushlight {
namespace {

using kernels::Band;

enum class Filter : uint8_t { Nearest, NearestExact, Linear, Cubic, Lanczos };

Filter filter_named(std::string_view name) {
  constexpr std::array<std::string_view, 5> kNames{"nearest", "nearest-exact", "linear", "cubic",
                                                   "lanczos"};
  const auto* found = std::find(kNames.begin(), kNames.end(), name);
  check(found != kNames.end(), "there is no filter named '{}'", name);
  return static_cast<Filter>(found - kNames.begin());
}

int64_t radius_of(Filter filter) {
  return filter == Filter::Linear ? 1 : filter == Filter::Cubic ? 2 : 3;
}

double sinc(double x) {
  return x == 0 ? 1 : std::sin(std::numbers::pi * x) / (std::numbers::pi * x);
}

// The cubic is Keys's, with Pillow's parameter when antialiasing and OpenCV's otherwise.
double weight_at(Filter filter, bool antialias, double offset) {
  const double x = std::abs(offset), a = antialias ? -0.5 : -0.75;
  if (x >= static_cast<double>(radius_of(filter))) return 0;
  if (filter == Filter::Linear) return 1 - x;
  if (filter == Filter::Lanczos) return sinc(x) * sinc(x / 3);
  return x < 1 ? (x - 1) * (((a + 2) * x - 1) * x - 1) : a * (x - 1) * (x - 2) * (x - 2);
}

// Positions are worked out in T, as their rounding decides between neighbours.
template <class T>
class Resizing {
 public:
  Resizing(int64_t inputs, int64_t outputs, double factor, Filter filter, bool align_corners)
      : band_{inputs, {}, {}, 1},
        outputs_(outputs),
        filter_(filter),
        aligns_corners_(align_corners) {
    if (align_corners) {
      step_ = outputs > 1 ? static_cast<T>(inputs - 1) / static_cast<T>(outputs - 1) : 0;
    } else {
      step_ = factor > 0 ? static_cast<T>(1 / factor)
                         : static_cast<T>(inputs) / static_cast<T>(outputs);
    }
  }

  Band band(bool antialias) && {
    band_.runs.reserve(outputs_);
    for (int64_t i = 0; i < outputs_; ++i) {
      const bool stays = outputs_ == band_.inputs && (antialias || filter_ == Filter::Linear);
      if (stays) {
        add_single(i);
      } else if (filter_ <= Filter::NearestExact) {
        const double shift = filter_ == Filter::NearestExact ? 0.5 : 0;
        add_single(index_below(static_cast<float>((static_cast<double>(i) + shift) * step_)));
      } else {
        antialias ? add_stretched(static_cast<T>(i)) : add_plain(static_cast<T>(i));
      }
    }
    return std::move(band_);
  }

 private:
  int64_t index_below(double position) const {
    return static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(band_.inputs - 1)));
  }

  double* add_run(int64_t first, int64_t count) {
    band_.runs.push_back({first, count, std::ssize(band_.weights)});
    band_.weights.resize(band_.weights.size() + count);
    return band_.weights.data() + band_.runs.back().weights;
  }

  void add_single(int64_t index) { *add_run(index, 1) = 1; }

  // Neighbours beyond an edge repeat the edge.
  void add_plain(T i) {
    const double x = aligns_corners_ ? step_ * i : step_ * (i + T{0.5}) - T{0.5};
    const int64_t radius = radius_of(filter_);
    const double start = std::floor(x) + static_cast<double>(1 - radius);
    const int64_t first = index_below(start);
    double* weights =
        add_run(first, index_below(std::floor(x) + static_cast<double>(radius)) - first + 1);
    for (int64_t k = 0; k < 2 * radius; ++k) {
      const double at = start + static_cast<double>(k);
      weights[index_below(at) - first] += weight_at(filter_, false, at - x);
    }
  }

  // The filter widens with the step, and loses what lies beyond an edge.
  void add_stretched(T i) {
    const T width = std::max<T>(step_, 1), center = step_ * (i + T{0.5});
    const T reach = width * static_cast<T>(radius_of(filter_));
    const int64_t first = index_below(center - reach + 0.5);
    const int64_t count = std::max<int64_t>(index_below(center + reach - 0.5) - first + 1, 1);
    double *weights = add_run(first, count), total = 0;
    for (int64_t k = 0; k < count; ++k) {
      total += weights[k] =
          weight_at(filter_, true, (static_cast<double>(first + k) + 0.5 - center) / width);
    }
    for (int64_t k = 0; k < count && total != 0; ++k) weights[k] /= total;
  }

  Band band_;
  int64_t outputs_;
  Filter filter_;
  bool aligns_corners_;
  T step_;
};

Tensor resize(const Tensor& self, Ints input_size, Ints output_size, OptionalFloats factors,
              std::string_view filter_name, bool align_corners, bool antialias, bool transposed) {
  filter_named(filter_name);
  const int64_t axes = input_size.size();
  check_images(self, axes);
  check(output_size.size() == axes && (!factors || factors->size() == axes) &&
            self.sizes().drop_first(2) == (transposed ? output_size : input_size),
        "shape {} does not suit resizing from {} to {}", self.sizes(), input_size, output_size);
  check(product(input_size) > 0 && product(output_size) > 0,
        "cannot resize from {} to {}: sizes must be positive", input_size, output_size);
  const auto band_of = [&](int64_t d) {
    return resizing_band(self.dtype(), input_size[d], output_size[d], factors ? (*factors)[d] : 0,
                         filter_name, align_corners, antialias);
  };
  return resampled(self, transposed ? input_size : output_size, transposed, band_of);
}

}  // namespace

Band resizing_band(DType dtype, int64_t inputs, int64_t outputs, double factor,
                   std::string_view filter, bool align_corners, bool antialias) {
  check(std::isfinite(factor) && (factor <= 0 || factor > 1e-30), "cannot resize by a factor of {}",
        factor);
  const Filter chosen = filter_named(filter);
  if (dtype == DType::Float64 || (dtype == DType::UInt8 && chosen >= Filter::Linear)) {
    return Resizing<double>(inputs, outputs, factor, chosen, align_corners).band(antialias);
  }
  return Resizing<float>(inputs, outputs, factor, chosen, align_corners).band(antialias);
}

// A linear map from `input_size`, whose gradient is its own transpose.
const Op interpolate_op =
    primitive(
        "_interpolate(Tensor self, int[] input_size, int[] output_size, float[]? scale_factors, "
        "str filter, bool align_corners, bool antialias, bool transposed) -> Tensor",
        resize)
        .gradient("self",
                  "grad, input_size, output_size, scale_factors, filter, align_corners, antialias, "
                  "transposed",
                  [](const Tensor& grad, Ints input_size, Ints output_size, OptionalFloats factors,
                     std::string_view filter, bool align_corners, bool antialias, bool transposed) {
                    return _interpolate(grad, input_size, output_size, factors, filter,
                                        align_corners, antialias, !transposed);
                  })
        .internal();

}  // namespace rushlight
