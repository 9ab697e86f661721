#include "kernels/layers/row_norm64.h"

#include <algorithm>
#include <cmath>

#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/row_norm64.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<double> kWide;
constexpr hn::CappedTag<double, 1> kSingle;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(kWide));
constexpr int64_t kBlock = 1024;

template <int kPower, class Tag>
HWY_INLINE auto deviation(Tag tag, const double* x, double center) {
  const auto difference = hn::LoadU(tag, x) - hn::Set(tag, center);
  return kPower == 1 ? difference : difference * difference;
}

// The sum of (x - center)^kPower, pairwise over blocks.
template <int kPower>
double moment(const double* x, int64_t n, double center) {
  if (n > kBlock) {
    return moment<kPower>(x, n / 2, center) + moment<kPower>(x + n / 2, n - n / 2, center);
  }
  auto even = hn::Zero(kWide);
  auto odd = hn::Zero(kWide);
  int64_t i = 0;
  for (; i + 2 * kLanes <= n; i += 2 * kLanes) {
    even += deviation<kPower>(kWide, x + i, center);
    odd += deviation<kPower>(kWide, x + i + kLanes, center);
  }
  double total = hn::GetLane(hn::SumOfLanes(kWide, even + odd));
  for (; i < n; ++i) total += hn::GetLane(deviation<kPower>(kSingle, x + i, center));
  return total;
}

template <class Tag>
HWY_INLINE void write_part(Tag tag, const RowNorm64& norm, int64_t start, int64_t column,
                           double center, double scale) {
  auto y = deviation<1>(tag, norm.input + start + column, center) * hn::Set(tag, scale);
  if (norm.weight) y *= hn::LoadU(tag, norm.weight + column);
  if (norm.bias) y += hn::LoadU(tag, norm.bias + column);
  hn::StoreU(y, tag, norm.out + start + column);
}

void normalize_rows64(const RowNorm64 norm, double eps, int64_t begin, int64_t end) {
  const int64_t n = norm.columns;
  const auto count = static_cast<double>(n);
  for (int64_t row = begin; row < end; ++row) {
    const double* x = norm.input + row * n;
    double center = 0;
    if (norm.mean) {
      center = moment<1>(x, n, 0) / count;
      // Takes out the rounding of the first sum, so that a constant row gives exactly zero.
      if (std::isfinite(center)) center += moment<1>(x, n, center) / count;
      norm.mean[row] = center;
    }
    const double scale = 1 / std::sqrt(moment<2>(x, n, center) / count + eps);
    norm.inverse_deviation[row] = scale;
    int64_t i = 0;
    for (; i + kLanes <= n; i += kLanes) write_part(kWide, norm, row * n, i, center, scale);
    for (; i < n; ++i) write_part(kSingle, norm, row * n, i, center, scale);
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void row_norm(const RowNorm64& norm, double eps) {
  parallel_for(norm.rows, grain_for(2 * norm.columns + 32), [&](int64_t begin, int64_t end) {
    RUSHLIGHT_DISPATCH(normalize_rows64)(norm, eps, begin, end);
  });
}

}  // namespace rushlight::kernels
#endif
