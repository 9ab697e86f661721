// Lowerings of reductions, running totals, sorting and softmax.
#include "export/stablehlo/lowering.h"

namespace rushlight::stablehlo {
namespace {

// The dimensions that an operator's `dim` argument names. None, and an empty list, mean all.
Dims dims_of(const Call& call) {
  const int argument = call.op.schema.index_of("dim");
  if (argument >= 0 && call.args[argument].type() == ArgType::Int) return {call.dim(argument)};
  if (argument < 0 || call.ints(argument).empty()) return all_dims(call[0].dim());
  return call.ints(argument);
}

double count_of(const Call& call) {
  double count = 1;
  for (const int64_t d : dims_of(call)) count *= static_cast<double>(call[0].size(d));
  return count;
}

// The input is first rounded to the dtype that was asked for.
Array input_of(const Call& call) {
  return cast(cast(call[0], call.results[0].element), call.dtype());
}

template <bool kAll>
Array holds(const Call& call) {
  const bool has_no_dims = call.args[1].type() == ArgType::Ints && call.ints(1).empty();
  return reduce(cast(call[0], DType::Bool), has_no_dims ? Dims() : dims_of(call), kAll,
                kAll ? Combine(operator&) : operator|);
}

template <bool kLargest>
Array index_of_extreme(const Call& call) {
  return call.has(1) ? extreme(call[0], call.dim(1), kLargest)[1]
                     : extreme(flatten(call[0]), 0, kLargest)[1];
}

// The second pass also mends the rounding of the mean, so that nothing cancels.
template <bool kRoot>
Arrays spread_and_mean(const Call& call) {
  const Dims dims = dims_of(call);
  const double count = count_of(call);
  const Array mean = sum(call[0], dims) / count;
  Array gap = call[0] - mean;
  gap = gap - sum(gap, dims) / count;
  const double freedom = std::max(count - (call.has(2) ? call.real(2) : 1), 0.0);
  const Array variance = sum(real(gap * conj(gap)), dims) / freedom;
  return {kRoot ? sqrt(variance) : variance, mean};
}

template <Combine kCombine>
Array running(const Call& call) {
  return scan({input_of(call)}, call.dim(1),
              [](const Arrays& pair) { return Arrays{kCombine(pair[0], pair[1])}; })[0];
}

// Of equal elements the latest counts, and NaN beats all others.
template <bool kLargest>
Arrays running_extreme(const Call& call) {
  return scan({call[0], iota_like(call[0], call.dim(1))}, call.dim(1), [](const Arrays& in) {
    const Array is_new = (kLargest ? in[2] >= in[0] : in[2] <= in[0]) | isnan(in[2]);
    return Arrays{where(is_new, in[2], in[0]), where(is_new, in[3], in[1])};
  });
}

// Each step is the map y -> value + link y, and such maps compose.
Array linear_recurrence(const Call& call) {
  const int64_t dim = call.dim(2);
  const auto ordered = [&](Array x) { return call.flag(3) ? flip(x, dim) : x; };
  const Array links = pad_along(ordered(call.as_result(1)), dim, 1, 0);
  return ordered(scan({ordered(call[0]), links}, dim, [](const Arrays& in) {
    return Arrays{in[2] + in[3] * in[0], in[1] * in[3]};
  })[0]);
}

Arrays at_ranks(const Arrays& order, int64_t dim, Array ranks) {
  if (ranks.dim() == 0) return order;
  const Places places = Places::elements(dim, ranks);
  return {gather(order[0], places), gather(order[1], places)};
}

Arrays ranked(const Call& call, int64_t dim, bool descending, int64_t first, int64_t count) {
  const Arrays order = sorted(call[0], dim, descending);
  return {narrow(order[0], dim, first, count), narrow(order[1], dim, first, count)};
}

// NaNs sort last. Unless they are skipped, the first of them is the median.
Arrays median(Array x, int64_t dim, bool skips_nan) {
  if (x.numel() == 0) return {x.builder().scalar(kNan, DType::Float64)};
  const Array numbers = sum(cast(~isnan(x), DType::Int64), dim);
  const Array middle = maximum(numbers - 1, 0) / 2;
  const Array ranks =
      skips_nan ? middle : where(numbers < like(numbers, x.size(dim)), numbers, middle);
  return at_ranks(sorted(x, dim), dim, ranks);
}

// The last element of the first longest run of equal ones.
Arrays mode(const Call& call) {
  const int64_t dim = call.dim(1);
  const Arrays order = sorted(call[0], dim);
  if (call[0].dim() == 0) return order;
  const Array index = iota_like(order[0], dim);
  const Array is_new = order[0] != pad_along(order[0], dim, 1, -1);
  const Array starts = scan({where(is_new, index, 0)}, dim, [](const Arrays& pair) {
    return Arrays{maximum(pair[0], pair[1])};
  })[0];
  return at_ranks(order, dim, extreme(index - starts, dim, true)[1]);
}

}  // namespace

Array softmax_weights(Array x, int64_t dim) {
  const Array weights = exp(x - amax(x, dim));
  return weights / sum(weights, dim);
}

Lowerings reduction_lowerings() {
  using C = const Call&;
  return {
      {"sum sum.dim_IntList", [](C c) { return sum(input_of(c), dims_of(c)); }},
      {"mean mean.dim", [](C c) { return sum(input_of(c), dims_of(c)) / count_of(c); }},
      {"nansum", [](C c) { return sum(where(isnan(c[0]), 0, input_of(c)), dims_of(c)); }},
      {"prod prod.dim_int", [](C c) { return reduce(input_of(c), dims_of(c), 1, operator*); }},
      {"amax max", [](C c) { return amax(c[0], dims_of(c)); }},
      {"amin min", [](C c) { return amin(c[0], dims_of(c)); }},
      {"max.dim", [](C c) { return extreme(c[0], c.dim(1), true); }},
      {"min.dim", [](C c) { return extreme(c[0], c.dim(1), false); }},
      {"argmax", index_of_extreme<true>},
      {"argmin", index_of_extreme<false>},
      {"any.dim any.dims", holds<false>},
      {"all.dim all.dims", holds<true>},
      {"var.correction var_mean.correction", spread_and_mean<false>, kFixedNumbers},
      {"std.correction std_mean.correction", spread_and_mean<true>, kFixedNumbers},
      {"linalg_vector_norm",
       [](C c) {
         const Array x =
             cast(c[0], is_complex(c[0].dtype()) ? complex_dtype(c.dtype()) : c.dtype());
         return vector_norm(x, c.real(1), dims_of(c));
       },
       kFixedNumbers},
      {"cumsum", running<(operator+)>},
      {"cumprod", running<(operator*)>},
      {"logcumsumexp", running<logaddexp>},
      {"_reversed_cumsum",
       [](C c) { return flip(cumsum(flip(c[0], c.dim(1)), c.dim(1)), c.dim(1)); }},
      {"_linear_recurrence", linear_recurrence},
      {"cummax", running_extreme<true>},
      {"cummin", running_extreme<false>},
      {"sort", [](C c) { return sorted(c[0], c.dim(1), c.flag(2)); }},
      {"topk", [](C c) { return ranked(c, c.dim(2), c.flag(3), 0, c.integer(1)); }},
      {"kthvalue", [](C c) { return ranked(c, c.dim(2), false, c.integer(1) - 1, 1); }},
      {"median", [](C c) { return median(flatten(c[0]), 0, false); }},
      {"nanmedian", [](C c) { return median(flatten(c[0]), 0, true); }},
      {"median.dim", [](C c) { return median(c[0], c.dim(1), false); }},
      {"nanmedian.dim", [](C c) { return median(c[0], c.dim(1), true); }},
      {"mode", mode},
      {"_softmax", [](C c) { return softmax_weights(c[0], c.dim(1)); }},
      {"_log_softmax",
       [](C c) {
         const Array shifted = c[0] - amax(c[0], c.dim(1));
         return shifted - log(sum(exp(shifted), c.dim(1)));
       }},
  };
}

}  // namespace rushlight::stablehlo
