// Reductions of consecutive runs of elements, whose lengths are given.
#include <cmath>

#include "ops/define.h"

namespace rushlight {
namespace {

// For each element along the last dimension of `ends`, the segment that it is in. Those outside
// all segments get the one after the last.
Tensor segment_ids(const Tensor& first, const Tensor& ends, int64_t length) {
  const Tensor positions =
      expand(arange(Scalar(length), ends.options()), joined(ends.sizes().drop_last(), length));
  return where(positions < first, ends.size(-1), searchsorted(ends, positions, false, true));
}

Tensor reduce_segments(const Tensor& data, std::string_view reduce, const Tensor& lengths,
                       const Tensor& indices, const Tensor& offsets, int64_t axis, bool unsafe,
                       std::optional<Scalar> initial) {
  check(!indices.defined(), "indices= is not supported: pass lengths= or offsets=");
  check(lengths.defined() || offsets.defined(), "expected lengths= or offsets=");
  if (!is_floating(data.dtype())) fail_unsupported(data.dtype());
  const bool is_extreme = reduce == "max" || reduce == "min";
  check(is_extreme || reduce == "sum" || reduce == "mean" || reduce == "prod",
        "reduce must be max, min, sum, mean or prod, but got '{}'", reduce);
  const Tensor& given = offsets.defined() ? offsets : lengths;
  axis = wrap_dim(axis, data.dim());
  check(is_integer(given.dtype()) && data.dim() > 0 && given.dim() == axis + 1 &&
            given.sizes().drop_last() == data.sizes().first(axis),
        "segments of {} and shape {} do not suit axis {} of shape {}", given.dtype(), given.sizes(),
        axis, data.sizes());

  const Tensor counts = cast(offsets.defined() ? diff(offsets) : lengths, DType::Int64);
  const Tensor first = offsets.defined() ? narrow(offsets, -1, 0, 1) : number(0);
  const int64_t length = data.size(axis);
  if (counts.has_data()) {
    check(!item(any(counts < 0)).to<bool>(), "a segment cannot have a negative length");
    check(unsafe || offsets.defined() || item(all(sum(counts, -1) == length)).to<bool>(),
          "the lengths must add up to {}, the size of axis {}", length, axis);
  }
  const auto aligned = [&](const Tensor& x) {
    return reshape(x, joined(x.sizes(), Dims(data.dim() - axis - 1, 1)));
  };
  const Tensor ids = aligned(segment_ids(first, cumsum(counts, -1) + first, length));

  const double identity = reduce == "max"   ? -INFINITY
                          : reduce == "min" ? INFINITY
                                            : reduce == "prod";
  Dims sizes(data.sizes());
  sizes[axis] = counts.size(-1) + 1;
  const std::string how = is_extreme         ? format_text("a{}", reduce)
                          : reduce == "prod" ? "prod"
                                             : "sum";
  const Tensor totals = scatter_reduce(full(sizes, initial.value_or(identity), data.options()),
                                       axis, expand(ids, data.sizes()), data, how);
  const Tensor result = contiguous(narrow(totals, axis, 0, counts.size(-1)));
  if (reduce != "mean") return result;
  return result / aligned(initial ? clamp_min(counts, Scalar(1)) : counts);
}

}  // namespace

const Op segment_reduce_op = composite(
    "segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? indices=None, "
    "Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? initial=None) -> Tensor",
    reduce_segments);

}  // namespace rushlight
