// Counts of how many values fall in each bin.
#include <algorithm>
#include <cmath>
#include <vector>

#include "ops/define.h"
#include "ops/search.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// The totals of `bins` bins, as int64, or as float64 if there are weights. Places that are
// negative are left out.
Tensor tally(const Tensor& places, const Tensor& weights, int64_t bins) {
  const Tensor amounts = packed(weights, DType::Float64);
  const Tensor totals =
      zeros(bins, places.options(weights.defined() ? DType::Float64 : DType::Int64));
  if (!places.has_data()) return totals;
  visit<double, int64_t>(totals.dtype(), [&]<class T>() {
    const int64_t* place = places.data<int64_t>();
    const T* amount = amounts.data_or_null<T>();
    T* total = totals.data<T>();
    for (int64_t i = 0, count = places.numel(); i < count; ++i) {
      if (place[i] >= 0) total[place[i]] += amount ? amount[i] : 1;
    }
  });
  return totals;
}

Tensor count_values(const Tensor& self, const Tensor& weights, int64_t minlength) {
  if (!is_integer(self.dtype()) && self.numel() > 0) fail_unsupported(self.dtype());
  check(self.dim() == 1, "expected a vector, but got shape {}", self.sizes());
  check(minlength >= 0, "minlength cannot be negative, but got {}", minlength);
  if (self.numel() == 0) return zeros(minlength, self.options(DType::Int64));
  check(!weights.defined() || weights.sizes() == self.sizes(),
        "expected weights of shape {}, like the input", self.sizes());
  check<ErrorKind::NotImplemented>(
      !self.is_meta(), "the result's shape depends on the data, and a meta tensor has none");
  const Tensor places = packed(self, DType::Int64);
  const auto least = item(min(places)).to<int64_t>();
  check(least >= 0, "values cannot be negative, but got {}", least);
  const int64_t bins = std::max(checked_add(item(max(places)).to<int64_t>(), 1), minlength);
  const Tensor totals = tally(places, weights, bins);
  return weights.defined() && weights.dtype() == DType::Float32 ? cast(totals, DType::Float32)
                                                                : totals;
}

struct Range {
  double low = 0;
  double high = 1;

  static Range of(const Tensor& values) {
    if (!values.has_data()) return {};
    return {item(min(values)).to<double>(), item(max(values)).to<double>()};
  }

  // A single point gets a margin on either side.
  Range checked(double margin) const {
    check(std::isfinite(low) && std::isfinite(high), "the range [{}, {}] is not finite", low, high);
    check(low <= high, "the range [{}, {}] ends before it starts", low, high);
    return low < high ? *this : Range{low - margin, high + margin};
  }
};

void check_bins(int64_t bins) { check(bins > 0, "expected at least one bin, but got {}", bins); }

Tensor count_in_even_bins(const Tensor& self, int64_t bins, const Scalar& low, const Scalar& high) {
  if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
  check_bins(bins);
  Range range{low.to<double>(), high.to<double>()};
  if (range.low == range.high && self.has_data()) range = Range::of(self);
  range = range.checked(1);
  const Tensor values = packed(self, is_half(self.dtype()) ? DType::Float32 : self.dtype());
  const Tensor places = allocate(self.sizes(), self.options(DType::Int64));
  visit<float, double>(values.dtype(), [&]<class T>() {
    const auto first = static_cast<T>(range.low);
    const auto last = static_cast<T>(range.high);
    for_each_element<int64_t, const T>({places, values}, [=](int64_t& place, T x) {
      // The input's own precision decides on which side of an edge a value falls.
      double share = (x - first) * static_cast<T>(bins) / (last - first);
      if (!std::isfinite(share) || std::isinf(last - first)) {
        share = (x / 2.0 - range.low / 2) / (range.high / 2 - range.low / 2) *
                static_cast<double>(bins);
      }
      const bool is_inside = x >= first && x <= last;
      place = !is_inside                                        ? -1
              : share >= 0 && share < static_cast<double>(bins) ? static_cast<int64_t>(share)
                                                                : bins - 1;
    });
  });
  return cast(tally(places, {}, bins), self.dtype());
}

// One row for each point.
Tensor points_of(const Tensor& self, int64_t coordinates) {
  check(self.dim() >= 2,
        "expected points along the last of at least two dimensions, but got shape {}",
        self.sizes());
  check(self.size(-1) == coordinates, "got bins for {} coordinates, but the points have {}",
        coordinates, self.size(-1));
  if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
  return reshape(self, {product(self.sizes().drop_last()), coordinates});
}

std::vector<Tensor> even_edges(const Tensor& self, Ints bins, OptionalFloats limits) {
  const Tensor points = points_of(self, bins.size());
  check(!limits || limits->size() == 2 * bins.size(), "expected {} numbers in range, but got {}",
        2 * bins.size(), limits->size());
  std::vector<Tensor> edges;
  for (int64_t d = 0; d < bins.size(); ++d) {
    check_bins(bins[d]);
    const Range range =
        (limits ? Range{(*limits)[2 * d], (*limits)[2 * d + 1]} : Range::of(select(points, 1, d)))
            .checked(0.5);
    edges.push_back(
        linspace(Scalar(range.low), Scalar(range.high), checked_add(bins[d], 1), self.options()));
  }
  return edges;
}

// Narrows each point's place down by one more coordinate. The last bin includes its upper edge.
template <class T>
void refine_places(const Tensor& places, const Tensor& coordinates, const Tensor& edge_tensor) {
  const T* edges = edge_tensor.data<T>();
  const int64_t bins = edge_tensor.numel() - 1;
  const double scale = static_cast<double>(bins) / (double{edges[bins]} - edges[0]);
  for_each_element<int64_t, const T>({places, coordinates}, [=](int64_t& place, T x) {
    if (place < 0 || !(x >= edges[0] && x <= edges[bins])) {
      place = -1;
      return;
    }
    // Most edges are evenly spaced, and then this guess is right.
    const double share = (x - edges[0]) * scale;
    int64_t bin = share >= 0 && share < static_cast<double>(bins) ? static_cast<int64_t>(share) : 0;
    if (x < edges[bin] || x >= edges[bin + 1]) find_buckets<true, 1>(&bin, &x, edges + 1, bins - 1);
    place = place * bins + bin;
  });
}

Tensor count_between_edges(const Tensor& self, Tensors edges, const Tensor& weight, bool density) {
  const DType dtype = is_half(self.dtype()) ? DType::Float32 : self.dtype();
  const Tensor points = cast(points_of(self, edges.size()), dtype);
  Dims bins;
  for (const Tensor& edge : edges) {
    check(edge.dtype() == self.dtype() && edge.dim() == 1,
          "expected edges in a vector of {}, but got shape {} and {}", self.dtype(), edge.sizes(),
          edge.dtype());
    check_bins(edge.numel() - 1);
    bins.push_back(edge.numel() - 1);
  }
  if (weight.defined()) {
    check(weight.dtype() == self.dtype() && weight.sizes() == self.sizes().drop_last(),
          "expected weights of {} and shape {}, but got {} and {}", self.dtype(),
          self.sizes().drop_last(), weight.dtype(), weight.sizes());
  }
  const int64_t total = product(bins);
  const Tensor places = zeros(points.size(0), self.options(DType::Int64));
  for (int64_t d = 0; d < edges.size() && places.has_data(); ++d) {
    visit<float, double>(dtype, [&]<class T>() {
      refine_places<T>(places, select(points, 1, d), packed(edges[d], dtype));
    });
  }
  Tensor counts = view(cast(tally(places, weight, total), DType::Float64), bins);
  if (density) {
    counts = counts / sum(counts);
    for (int64_t d = 0; d < edges.size(); ++d) {
      counts = counts / view(diff(edges[d]), joined(bins[d], Dims(edges.size() - d - 1, 1)));
    }
  }
  return cast(counts, self.dtype());
}

Tensor as_column(const Tensor& self) { return reshape(self, {self.numel(), 1}); }

std::tuple<Tensor, Tensor> histogram_between(const Tensor& self, const Tensor& edges,
                                             const Tensor& weight, bool density) {
  const Tensor weights = weight.defined() ? reshape(weight, weight.numel()) : weight;
  return {count_between_edges(as_column(self), edges, weights, density), clone(edges)};
}

}  // namespace

const Op bincount_op = primitive(
    "bincount(Tensor self, Tensor? weights=None, int minlength=0) -> Tensor", count_values);

const Op histc_op =
    primitive("histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
              count_in_even_bins)
        .not_differentiable();

const Op histogram_op = primitive(
    "histogram.bins_tensor(Tensor self, Tensor bins, *, Tensor? weight=None, bool density=False) "
    "-> (Tensor hist, Tensor bin_edges)",
    histogram_between);
const Op histogram_even_op = primitive(
    "histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, Tensor? weight=None, bool "
    "density=False) -> (Tensor hist, Tensor bin_edges)",
    [](const Tensor& self, int64_t bins, OptionalFloats range, const Tensor& weight, bool density) {
      return histogram_between(self, even_edges(as_column(self), bins, range)[0], weight, density);
    });

const Op histogramdd_edges_op =
    primitive("_histogramdd_bin_edges(Tensor self, int[] bins, *, float[]? range=None) -> Tensor[]",
              even_edges)
        .not_differentiable()
        .internal();
const Op histogramdd_op = primitive(
                              "_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, "
                              "Tensor? weight=None, bool density=False) -> Tensor",
                              count_between_edges)
                              .internal();

}  // namespace rushlight
