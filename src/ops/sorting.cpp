// Sorting, and the statistics that depend on order.
#include <cmath>

#include "kernels/ranking.h"
#include "ops/lines.h"
#include "ops/reduction.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using kernels::Pick;
using kernels::Ranking;
using Picked = std::tuple<Tensor, Tensor>;

Tensor line_starts(const Tensor& x, int64_t dim) {
  Dims sizes(x.sizes());
  if (!sizes.empty()) sizes[dim] = 1;
  return restrided(x, sizes, x.strides(), x.offset());
}

// Fills `values`, which has the input's rank, with what the ranking picks from each line.
Picked pick_into(const Tensor& values, const Tensor& self, int64_t dim, Ranking ranking) {
  check(!is_complex(self.dtype()), "complex numbers have no order, but got {}", self.dtype());
  const Tensor indices =
      allocate_strided(values.sizes(), values.strides(), values.options(DType::Int64));
  if (!values.has_data()) return {values, indices};
  dim = wrap_dim(dim, self.dim());
  ranking.dtype = self.dtype();
  ranking.length = line_length(self, dim);
  ranking.stride = self.dim() > 0 ? self.stride(dim) : 1;
  const int64_t count = line_length(values, dim);
  const int64_t step = self.dim() > 0 ? values.stride(dim) : 1;
  const Walk walk({line_starts(values, dim), line_starts(indices, dim), line_starts(self, dim)});
  parallel_for(walk.count(), grain_for(8 * ranking.length + 64), [&](int64_t begin, int64_t end) {
    const Scratch<char> scratch(ranking.scratch_bytes());
    const auto pick = [&](char& first_value, int64_t& first_index, const char& line) {
      const int64_t* positions = ranking.run(&line, scratch.data());
      for (int64_t i = 0; i < count; ++i) (&first_index)[i * step] = positions[i];
      visit_by_size(ranking.dtype, [&]<class T>() {
        T* out = reinterpret_cast<T*>(&first_value);
        const T* in = reinterpret_cast<const T*>(&line);
        for (int64_t i = 0; i < count; ++i) out[i * step] = in[positions[i] * ranking.stride];
      });
    };
    visit_elements<char, int64_t, const char>(walk, begin, end, pick);
  });
  return {values, indices};
}

Picked sorted_along(const Tensor& self, int64_t dim, bool descending) {
  const Tensor values = allocate_strided(self.sizes(), dense_strides_like(self), self.options());
  return pick_into(values, self, dim, {Pick::FirstK, line_length(self, dim), descending});
}

Picked top_k(const Tensor& self, int64_t k, int64_t dim, bool largest, bool /*sorted*/) {
  const int64_t length = line_length(self, dim);
  check(k >= 0 && k <= length, "k={} is out of range for a dimension of size {}", k, length);
  Dims sizes(self.sizes());
  if (!sizes.empty()) sizes[wrap_dim(dim, self.dim())] = k;
  return pick_into(allocate(sizes, self.options()), self, dim,
                   {Pick::FirstK, sizes.empty() ? 1 : k, largest});
}

Picked one_per_line(const Tensor& self, int64_t dim, bool keepdim, Ranking ranking) {
  const Reduction reduction(self.sizes(), dim, true);
  reduction.check_not_empty();
  check(ranking.k >= 1 && ranking.k <= reduction.count(),
        "k={} is out of range for a dimension of size {}", ranking.k, reduction.count());
  const auto [values, indices] =
      pick_into(allocate(reduction.result_sizes(), self.options()), self, dim, ranking);
  if (keepdim) return {values, indices};
  return {squeeze(values, dim), squeeze(indices, dim)};
}

template <Pick kPick>
Picked statistic(const Tensor& self, int64_t dim, bool keepdim) {
  return one_per_line(self, dim, keepdim, {kPick});
}

template <Pick kPick>
Tensor overall_median(const Tensor& self) {
  if (self.numel() == 0)
    return cast(scalar_tensor(NAN, self.options(DType::Float64)), self.dtype());
  return std::get<0>(statistic<kPick>(reshape(self, self.numel()), 0, false));
}

Tensor overall_gradient(const Tensor& grad, const Tensor& self, const Tensor& result) {
  return Reduction(self.sizes(), {}, false).share(grad, self, result);
}

// The values at fractional ranks of sorted rows.
Tensor at_ranks(const Tensor& sorted, const Tensor& ranks, std::string_view interpolation) {
  const auto at = [&](const Tensor& whole) {
    return gather(sorted, -1, cast(whole, DType::Int64));
  };
  if (interpolation == "lower") return at(floor(ranks));
  if (interpolation == "higher") return at(ceil(ranks));
  if (interpolation == "nearest") return at(round(ranks));
  if (interpolation == "midpoint") return lerp(at(floor(ranks)), at(ceil(ranks)), Scalar(0.5));
  check(interpolation == "linear",
        "interpolation must be linear, lower, higher, midpoint or nearest, but got '{}'",
        interpolation);
  const Tensor below = floor(detach(ranks));
  return lerp(at(below), at(ceil(ranks)), cast(ranks - below, sorted.dtype()));
}

template <bool kSkipsNan>
Tensor quantiles(const Tensor& self, const Tensor& q, std::optional<int64_t> dim, bool keepdim,
                 std::string_view interpolation) {
  check(self.numel() > 0, "expected a tensor with elements, but got shape {}", self.sizes());
  check(q.dim() <= 1, "expected q to be a number or a vector, but got shape {}", q.sizes());
  check(self.dtype() == DType::Float32 || self.dtype() == DType::Float64,
        "expected float32 or float64 input, but got {}", self.dtype());
  check(q.dtype() == self.dtype(), "q is {}, but the input is {}", q.dtype(), self.dtype());
  check(!q.has_data() || item(all(logical_and(q >= 0, q <= 1))).to<bool>(),
        "q must lie in the range [0, 1]");
  const Reduction reduction(self.sizes(), listed(dim), keepdim);
  const Tensor sorted = std::get<0>(sort(reduction.gather_last(self)));
  const int64_t last = reduction.count() - 1;
  // Past 2^24, float32 cannot tell neighbouring ranks apart.
  const Tensor fractions =
      cast(reshape(q, q.numel()), last < (1 << 24) ? q.dtype() : DType::Float64);
  // NaN sorts last.
  const Tensor ranks = kSkipsNan
                           ? fractions * clamp_min(last - sum(isnan(sorted), -1, true), Scalar(0))
                           : where(isnan(narrow(sorted, -1, last, 1)), last, fractions * last);
  const Tensor values = at_ranks(sorted, ranks, interpolation);
  if (q.dim() == 0) return reshape(values, reduction.result_sizes());
  return reshape(movedim(values, -1, 0), joined(q.numel(), reduction.result_sizes()));
}

template <bool kSkipsNan>
Tensor one_quantile(const Tensor& self, double q, std::optional<int64_t> dim, bool keepdim,
                    std::string_view interpolation) {
  check(q >= 0 && q <= 1, "q must lie in the range [0, 1], but got {}", q);
  return quantiles<kSkipsNan>(self, scalar_tensor(q, self.options()), dim, keepdim, interpolation);
}

}  // namespace

// Every sort is stable.
const Op sort_op =
    primitive(
        "sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor indices)",
        sorted_along)
        .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);
const Op sort_stable_op = composite(
    "sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> (Tensor "
    "values, Tensor indices)",
    [](const Tensor& self, std::optional<bool> /*stable*/, int64_t dim, bool descending) {
      return sort(self, dim, descending);
    });

const Op argsort_op = composite("argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor",
                                [](const Tensor& self, int64_t dim, bool descending) {
                                  const NoGrad no_grad;
                                  return std::get<1>(sort(self, dim, descending));
                                });
const Op argsort_stable_op = composite(
    "argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> Tensor",
    [](const Tensor& self, bool /*stable*/, int64_t dim, bool descending) {
      return argsort(self, dim, descending);
    });

const Op msort_op = composite("msort(Tensor self) -> Tensor", [](const Tensor& self) {
  return std::get<0>(sort(self, int64_t{0}));
});

const Op topk_op = primitive(
                       "topk(Tensor self, int k, int dim=-1, bool largest=True, bool sorted=True) "
                       "-> (Tensor values, Tensor indices)",
                       top_k)
                       .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);

const Op kthvalue_op = primitive(
                           "kthvalue(Tensor self, int k, int dim=-1, bool keepdim=False) -> "
                           "(Tensor values, Tensor indices)",
                           [](const Tensor& self, int64_t k, int64_t dim, bool keepdim) {
                             return one_per_line(self, dim, keepdim, {Pick::Kth, k});
                           })
                           .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);

const Op median_op = primitive("median(Tensor self) -> Tensor", overall_median<Pick::Median>)
                         .gradient("self", "grad, self, result", overall_gradient);
const Op median_dim_op =
    primitive(
        "median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        statistic<Pick::Median>)
        .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);

const Op nanmedian_op =
    primitive("nanmedian(Tensor self) -> Tensor", overall_median<Pick::MedianOfNumbers>)
        .gradient("self", "grad, self, result", overall_gradient);
const Op nanmedian_dim_op =
    primitive(
        "nanmedian.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor "
        "indices)",
        statistic<Pick::MedianOfNumbers>)
        .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);

const Op mode_op =
    primitive(
        "mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
        statistic<Pick::Mode>)
        .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);

const Op quantile_op = composite(
    "quantile(Tensor self, Tensor q, int? dim=None, bool keepdim=False, *, str "
    "interpolation='linear') -> Tensor",
    quantiles<false>);
const Op quantile_scalar_op = composite(
    "quantile.scalar(Tensor self, float q, int? dim=None, bool keepdim=False, *, str "
    "interpolation='linear') -> Tensor",
    one_quantile<false>);
const Op nanquantile_op = composite(
    "nanquantile(Tensor self, Tensor q, int? dim=None, bool keepdim=False, *, str "
    "interpolation='linear') -> Tensor",
    quantiles<true>);
const Op nanquantile_scalar_op = composite(
    "nanquantile.scalar(Tensor self, float q, int? dim=None, bool keepdim=False, *, str "
    "interpolation='linear') -> Tensor",
    one_quantile<true>);

}  // namespace rushlight
