#include "kernels/layers/grid_sample.h"

#include <algorithm>

#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/grid_sample.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/layers/parts-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

// The weight of each neighbour, as a polynomial in the distance from the one before the point.
struct Filter {
  int taps;
  double coefficients[4][4];
};

Filter filter_for(GridFilter kind, int64_t order) {
  constexpr double kA = -0.75;
  constexpr Filter kFilters[] = {{2, {{1, -1}, {0, 1}}},
                                 {1, {{1}}},
                                 {4,
                                  {{0, kA, -2 * kA, kA},
                                   {1, 0, -kA - 3, kA + 2},
                                   {0, -kA, 2 * kA + 3, -kA - 2},
                                   {0, 0, kA, -kA}}}};
  Filter filter = kFilters[static_cast<int>(kind)];
  for (int64_t step = 0; step < std::min<int64_t>(order, 4); ++step) {
    for (double* terms : filter.coefficients) {
      for (int i = 0; i < 4; ++i) terms[i] = i < 3 ? (i + 1) * terms[i + 1] : 0;
    }
  }
  return filter;
}

// The neighbours of one vector of points.
template <class T>
class Neighbours {
 public:
  using Tag = hn::ScalableTag<T>;
  using Vector = hn::Vec<Tag>;
  using IndexTag = hn::RebindToSigned<Tag>;
  static constexpr int64_t kLanes = hn::MaxLanes(Tag());

  explicit Neighbours(const GridSampling& sampling) : sampling_(sampling) {
    for (int d = 0; d < 3; ++d) filters_[d] = filter_for(sampling.filter, sampling.orders[d]);
  }

  void locate(const T* grid, int64_t points) {
    count_ = 1;
    hn::StoreU(splat(1), Tag(), weights_[0]);
    hn::StoreU(splat(0), Tag(), positions_[0]);
    for (int64_t d = 0, stride = 1; d < sampling_.axes; stride *= sampling_.sizes[d++]) {
      hn::TFromD<IndexTag> offsets[kLanes];
      for (int i = 0; i < kLanes; ++i)
        offsets[i] = i < points ? i * static_cast<int>(sampling_.axes) : 0;
      add_axis(d, stride, simd::gather(Tag(), grid + d, offsets));
    }
    for (int k = 0; k < count_; ++k) {
      hn::StoreU(hn::ConvertTo(IndexTag(), hn::Max(hn::LoadU(Tag(), positions_[k]), splat(0))),
                 IndexTag(), indices_[k]);
    }
  }

  HWY_INLINE void read(const T* image, T* samples, int64_t points) const {
    Vector total = splat(0);
    for (int k = 0; k < count_; ++k) {
      const Vector x = simd::gather(Tag(), image, indices_[k]);
      const auto inside = hn::Ge(hn::LoadU(Tag(), positions_[k]), splat(0));
      total = hn::MulAdd(hn::IfThenElseZero(inside, x), hn::LoadU(Tag(), weights_[k]), total);
    }
    T lanes[kLanes];
    hn::StoreU(total, Tag(), points == kLanes ? samples : lanes);
    if (points < kLanes) std::copy_n(lanes, points, samples);
  }

  // Point by point, so that the order of each sum does not depend on the vector's width.
  HWY_INLINE void add(const T* samples, T* image, int64_t points) const {
    for (int64_t i = 0; i < points; ++i) {
      const T sample = samples[i];
      for (int k = 0; k < count_; ++k) {
        if (positions_[k][i] >= 0) image[indices_[k][i]] += weights_[k][i] * sample;
      }
    }
  }

 private:
  static HWY_INLINE Vector splat(double x) { return hn::Set(Tag(), static_cast<T>(x)); }

  // Brings a coordinate into the image as the padding says, and applies the chain rule to `slope`.
  HWY_INLINE Vector padded(Vector x, double size, Vector& slope) const {
    if (sampling_.padding == GridPadding::Zeros) return x;
    if (sampling_.padding == GridPadding::Reflection && size > 1) {
      const Vector edge = splat(sampling_.aligns_corners ? 0 : -0.5);
      const Vector period = splat(2 * (sampling_.aligns_corners ? size - 1 : size));
      const Vector distance = hn::Abs(x - edge);
      const Vector forth = distance - hn::Floor(distance / period) * period, back = period - forth;
      const auto is_mirrored = hn::Xor(hn::Lt(x, edge), hn::Gt(forth, back));
      slope = hn::IfThenElse(is_mirrored, hn::Neg(slope), slope);
      x = hn::Min(forth, back) + edge;
    }
    const auto above = hn::Gt(x, splat(0)), below = hn::Lt(x, splat(size - 1));
    slope = hn::IfThenElseZero(hn::And(above, below), slope);
    return hn::IfThenElseZero(above, hn::IfThenElse(below, x, splat(size - 1)));
  }

  void add_axis(int64_t d, int64_t stride, Vector coordinate) {
    const auto size = static_cast<double>(sampling_.sizes[d]);
    const bool is_cubic = sampling_.filter == GridFilter::Cubic;
    Vector slope = splat((sampling_.aligns_corners ? size - 1 : size) / 2), unused = slope;
    Vector x = (coordinate + splat(1)) * slope - splat(sampling_.aligns_corners ? 0 : 0.5);
    if (!is_cubic) x = padded(x, size, slope);
    const Vector whole = sampling_.filter == GridFilter::Nearest ? hn::Round(x) : hn::Floor(x);
    const Filter& filter = filters_[d];
    for (int tap = filter.taps - 1; tap >= 0; --tap) {
      Vector weight = splat(filter.coefficients[tap][filter.taps - 1]);
      for (int i = filter.taps - 2; i >= 0; --i) {
        weight = hn::MulAdd(weight, x - whole, splat(filter.coefficients[tap][i]));
      }
      for (int64_t i = 0; i < sampling_.orders[d]; ++i) weight = weight * slope;
      const Vector at =
          is_cubic ? padded(whole + splat(tap - 1), size, unused) : whole + splat(tap);
      const auto inside = hn::And(hn::Ge(at, splat(0)), hn::Lt(at, splat(size)));
      for (int k = 0; k < count_; ++k) {
        const Vector before = hn::LoadU(Tag(), positions_[k]);
        const Vector position = hn::MulAdd(at, splat(static_cast<double>(stride)), before);
        hn::StoreU(hn::IfThenElse(hn::And(inside, hn::Ge(before, splat(0))), position, splat(-1)),
                   Tag(), positions_[tap * count_ + k]);
        hn::StoreU(hn::LoadU(Tag(), weights_[k]) * weight, Tag(), weights_[tap * count_ + k]);
      }
    }
    count_ *= filter.taps;
  }

  static constexpr int kMostTaps = 16;

  const GridSampling sampling_;
  Filter filters_[3];
  int count_ = 0;
  HWY_ALIGN T weights_[kMostTaps][kLanes];
  // -1 outside the image, where the index is 0.
  HWY_ALIGN T positions_[kMostTaps][kLanes];
  HWY_ALIGN hn::TFromD<IndexTag> indices_[kMostTaps][kLanes];
};

// The range counts the points of all images or, transposed, their channels: what is written.
template <class T>
void sample_range(const GridSampling& sampling, const T* grid, bool transposed, const T* in, T* out,
                  int64_t begin, int64_t end) {
  Neighbours<T> neighbours(sampling);
  const int64_t area = sampling.sizes[0] * sampling.sizes[1] * sampling.sizes[2];
  const int64_t points = sampling.points, channels = sampling.channels;
  const int64_t per_image = transposed ? channels : points;
  for (int64_t image = begin / per_image; image * per_image < end; ++image) {
    const int64_t first = std::max<int64_t>(begin - image * per_image, 0);
    const int64_t last = std::min(end - image * per_image, per_image);
    const int64_t last_point = transposed ? points : last;
    for (int64_t p = transposed ? 0 : first; p < last_point; p += neighbours.kLanes) {
      const int64_t count = std::min(neighbours.kLanes, last_point - p);
      neighbours.locate(grid + (image * points + p) * sampling.axes, count);
      for (int64_t c = transposed ? first : 0; c < (transposed ? last : channels); ++c) {
        const int64_t plane = image * channels + c;
        transposed ? neighbours.add(in + plane * points + p, out + plane * area, count)
                   : neighbours.read(in + plane * area, out + plane * points + p, count);
      }
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

template <class T>
void grid_sample(const GridSampling& sampling, const T* grid, bool transposed, const T* in,
                 T* out) {
  const int64_t written = transposed ? sampling.channels : sampling.points;
  const int64_t work = 4 * (transposed ? sampling.points : sampling.channels + 2);
  parallel_for(sampling.batch * written, grain_for(work), [&](int64_t begin, int64_t end) {
    RUSHLIGHT_DISPATCH(sample_range<T>)(sampling, grid, transposed, in, out, begin, end);
  });
}

template void grid_sample(const GridSampling&, const float*, bool, const float*, float*);
template void grid_sample(const GridSampling&, const double*, bool, const double*, double*);

}  // namespace rushlight::kernels
#endif
