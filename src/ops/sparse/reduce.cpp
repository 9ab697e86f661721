// Sums, norms and softmax over the entries of a sparse tensor.
#include <limits>

#include "ops/sparse/entries.h"

namespace rushlight {
namespace {

using sparse::Entries;
using sparse::parts_of;
using MaybeDType = std::optional<DType>;

DType sum_dtype(const Tensor& self, MaybeDType asked) {
  return asked.value_or(is_inexact(self.dtype()) ? self.dtype() : DType::Int64);
}

// Duplicates stand for their sum in the tensor's own dtype.
Entries entries_as(const Tensor& self, DType dtype) {
  Entries entries =
      sparse::entries_of(dtype == self.dtype() ? self : sparse::without_duplicates(self));
  entries.values = cast(entries.values, dtype);
  return entries;
}

Tensor total_of(const Tensor& self, MaybeDType asked) {
  const DType dtype = sum_dtype(self, asked);
  return sum(entries_as(self, dtype).values, dtype);
}

// The keys that remain when these dimensions are left out.
Tensor keys_without(const Entries& entries, Ints dims) {
  Dims sizes = entries.sparse_sizes();
  const Tensor indices = clone(entries.indices);
  for (const int64_t d : dims) {
    if (d >= sizes.size()) continue;
    sizes[d] = 1;
    zero_(select(indices, 0, d));
  }
  return sparse::keys_of(indices, sizes);
}

// Strided if no sparse dimension remains.
Tensor summed(const Tensor& self, OptionalInts dim, bool keepdim, MaybeDType asked) {
  const Dims dims = dim->empty() ? all_dims(self.dim()) : wrap_dims(*dim, self.dim());
  if (self.dim() == 0) return total_of(self, asked);
  const DType dtype = sum_dtype(self, asked);
  const Entries entries = entries_as(self, dtype);
  const int64_t sparse_dims = entries.sparse_dims();
  Dims sizes;
  Dims sparse_sizes;
  Dims in_values;
  for (int64_t d = 0; d < self.dim(); ++d) {
    const bool reduces = Ints(dims).contains(d);
    if (reduces && d >= sparse_dims) in_values.push_back(d - sparse_dims + 1);
    if (reduces && !keepdim) continue;
    sizes.push_back(reduces ? 1 : self.size(d));
    if (d < sparse_dims) sparse_sizes.push_back(sizes.back());
  }
  const sparse::Parts parts = parts_of(self);
  const bool stays_compressed =
      keepdim && !parts.is_coo() && sparse_dims == 2 && !sparse::is_blocked(parts.layout);
  if (dims.size() - in_values.size() == sparse_dims && !stays_compressed) {
    return view(sum(entries.values, joined(0, in_values), false, dtype), sizes);
  }
  const Tensor values =
      in_values.empty() ? entries.values : sum(entries.values, in_values, keepdim, dtype);
  const sparse::Groups groups = sparse::group_keys(keys_without(entries, dims));
  const Entries result{sizes, sparse::coordinates_of(groups.keys, sparse_sizes),
                       sparse::sum_into_slots(values, groups.slots, groups.count(), groups.largest),
                       true};
  return sparse::stored_as(result, stays_compressed ? parts.format() : sparse::Format());
}

// The stored values, and one zero for all the unspecified elements.
Tensor representative_values(const Tensor& self) {
  const Tensor stored = flatten(values(sparse::without_duplicates(self)));
  return stored.numel() < self.numel() ? cat({stored, zeros(1, self.options())}, 0) : stored;
}

// For the reductions that cannot tell one zero from many.
template <class Reduce>
Tensor over_everything(const Tensor& self, OptionalInts dim, bool keepdim, const Reduce& reduce) {
  check<ErrorKind::NotImplemented>(
      dim->empty() || wrap_dims(*dim, self.dim()).size() >= self.dim(),
      "a sparse tensor is only reduced this way over all its dimensions, but got {}", *dim);
  const Tensor result = reduce(representative_values(self));
  return keepdim ? view(result, Dims(self.dim(), 1)) : result;
}

Tensor norm_of(const Tensor& self, const Scalar& ord, OptionalInts dim, bool keepdim,
               MaybeDType dtype) {
  return over_everything(self, dim, keepdim, [&](const Tensor& values) {
    return linalg_vector_norm(values, ord, {}, false, dtype);
  });
}

Tensor any_of(const Tensor& self, OptionalInts dim, bool keepdim) {
  return over_everything(self, dim, keepdim, [](const Tensor& values) { return any(values); });
}

// Unspecified elements count as minus infinity.
template <bool kLogarithm>
Tensor normalized(const Tensor& self, int64_t dim, MaybeDType asked) {
  const DType dtype = asked.value_or(self.dtype());
  if (!is_floating(dtype)) fail_unsupported(dtype);
  const int64_t d = wrap_dim(dim, self.dim());
  const Tensor pattern = sparse::without_duplicates(self);
  const Entries entries = entries_as(pattern, dtype);
  if (d >= entries.sparse_dims() && self.dim() > 0) {
    const int64_t along = d - entries.sparse_dims() + 1;
    return sparse::with_values(
        pattern, kLogarithm ? log_softmax(entries.values, along) : softmax(entries.values, along));
  }
  const sparse::Groups groups = sparse::group_keys(keys_without(entries, d));
  const auto spread = [&](const Tensor& each) { return index_select(each, 0, groups.slots); };
  const Tensor logits = cast(entries.values, promote(dtype, DType::Float32));
  const Tensor lowest = full(joined(groups.count(), entries.dense_sizes()),
                             -std::numeric_limits<double>::infinity(), logits.options());
  const Tensor shifted =
      logits - spread(index_reduce(lowest, 0, groups.slots, detach(logits), "amax"));
  const Tensor powers = exp(shifted);
  const Tensor sums = sparse::sum_into_slots(powers, groups.slots, groups.count(), groups.largest);
  const Tensor result = kLogarithm ? shifted - spread(log(sums)) : powers / spread(sums);
  return sparse::with_values(pattern, cast(result, dtype));
}

}  // namespace

const Rule sparse_sum_rule = rule(Layer::Sparse, "sum", total_of);
const Rule sparse_sum_dims_rule = rule(Layer::Sparse, "sum.dim_IntList", summed);
const Rule sparse_norm_rule = rule(Layer::Sparse, "linalg_vector_norm", norm_of);
const Rule sparse_any_rule = rule(Layer::Sparse, "any.dims", any_of);

// Unlike that of `sum`, the gradient of a total is sparse.
const Op sparse_sum_op =
    composite("_sparse_sum(Tensor self, int[1]? dim=None, *, ScalarType? dtype=None) -> Tensor",
              [](const Tensor& self, OptionalInts dim, MaybeDType dtype) {
                return summed(self, dim, false, dtype);
              })
        .function_only();

const Op sparse_softmax_op =
    composite("_sparse_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
              normalized<false>)
        .internal();

const Op sparse_log_softmax_op =
    composite("_sparse_log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor",
              normalized<true>)
        .internal();

}  // namespace rushlight
