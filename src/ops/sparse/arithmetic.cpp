// Sums and elementwise products with a sparse operand. Being linear, they need not coalesce.
#include "core/overlap.h"
#include "core/promotion.h"
#include "ops/forms.h"
#include "ops/sparse/entries.h"
#include "ops/sparse/layer.h"

namespace rushlight {
namespace {

using sparse::Entries;
using sparse::Parts;
using sparse::parts_of;

// Duplicates stand for their sum in their own dtype, which integers wrap and bools saturate.
Tensor ready_for(const Tensor& operand, DType result) {
  const bool may_stay = is_inexact(operand.dtype()) || operand.dtype() == result;
  return may_stay ? operand : sparse::without_duplicates(operand);
}

Entries broadcast_operand(const Tensor& operand, Ints sizes, DType result) {
  Entries entries = sparse::entries_of(ready_for(operand, result));
  entries.values = cast(entries.values, result);
  return sparse::broadcast_entries(entries, sizes);
}

void check_same_split(const Entries& a, const Entries& b) {
  check(a.sparse_dims() == b.sparse_dims(),
        "sparse operands need equal numbers of dense dimensions, but have {} and {}",
        a.dense_sizes().size(), b.dense_sizes().size());
}

template <bool kSubtracts>
Tensor combined(const Tensor& a, const Tensor& b, const Scalar& alpha) {
  return kSubtracts ? sub(a, b, alpha) : add(a, b, alpha);
}

// The second operand's share of the result. The strided operator checks alpha and the dtypes.
template <bool kSubtracts>
Entries second_term(const Tensor& self, const Tensor& other, const Scalar& alpha, Ints sizes) {
  const DType dtype = common_dtype({self, other});
  combined<kSubtracts>(allocate(0, self.options()), allocate(0, other.options()), alpha);
  Entries term = broadcast_operand(other, sizes, dtype);
  if (kSubtracts || !alpha.equals(1)) {
    term.values = combined<kSubtracts>(zeros({}, term.values.options()), term.values, alpha);
  }
  return term;
}

template <bool kSubtracts>
Tensor sum_of_sparse(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  check(self.sizes() == other.sizes(), "sparse operands need the same shape, but have {} and {}",
        self.sizes(), other.sizes());
  const Parts a = parts_of(self);
  const Parts b = parts_of(other);
  if (self.dtype() == other.dtype() && sparse::have_same_pattern(a, b)) {
    return sparse::with_values(self, combined<kSubtracts>(a.values, b.values, alpha));
  }
  const Entries second = second_term<kSubtracts>(self, other, alpha, self.sizes());
  const Entries first = broadcast_operand(self, self.sizes(), second.values.dtype());
  check_same_split(first, second);
  const Entries both{first.sizes, cat({first.indices, second.indices}, 1),
                     cat({first.values, second.values}, 0)};
  // Merging now keeps a running sum, such as a momentum, from growing without bound.
  return sparse::stored_as(a.is_coo() ? sparse::coalesced(both) : both, a.format());
}

template <bool kSubtracts>
Tensor sum_of(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  if (self.is_sparse() && other.is_sparse()) return sum_of_sparse<kSubtracts>(self, other, alpha);
  const Tensor& dense = self.is_sparse() ? other : self;
  if (dense.impl()->is_number || (dense.dim() == 0 && self.dim() + other.dim() > 0)) {
    return sparse::map_stored_values(kSubtracts ? sub_op.def() : add_op.def(),
                                     {self, other, alpha});
  }
  const Dims sizes = broadcast_sizes(self.sizes(), other.sizes());
  const DType dtype = common_dtype({self, other});
  if (self.is_sparse()) {
    Tensor result = combined<kSubtracts>(broadcast_zeros(sizes, self.options()), other, alpha);
    sparse::add_entries(result, broadcast_operand(self, sizes, dtype));
    return result;
  }
  Tensor result = _to_copy(expand(self, sizes), dtype);
  sparse::add_entries(result, second_term<kSubtracts>(self, other, alpha, sizes));
  return result;
}

template <bool kSubtracts>
void sum_in_place(const Tensor& self, const Tensor& other, const Scalar& alpha) {
  check_output_dtype(self, common_dtype({self, other}));
  check_in_place_sizes(self, broadcast_sizes(self.sizes(), other.sizes()));
  if (self.is_sparse()) {
    check(other.is_sparse(), "cannot add a strided tensor or a number to a sparse one in place");
    return sparse::overwrite(self, sum_of_sparse<kSubtracts>(self, other, alpha));
  }
  check_writable(self);
  Entries term = second_term<kSubtracts>(self, other, alpha, self.sizes());
  if (may_overlap(self, term.values)) term.values = clone(term.values);
  if (may_overlap(self, term.indices)) term.indices = clone(term.indices);
  sparse::add_entries(self, term);
}

// Only where both have an entry.
Tensor product_of_sparse(const Tensor& self, const Tensor& other) {
  const Dims sizes = broadcast_sizes(self.sizes(), other.sizes());
  const DType dtype = common_dtype({self, other});
  const Entries a = sparse::coalesced(broadcast_operand(self, sizes, dtype));
  const Entries b = sparse::coalesced(broadcast_operand(other, sizes, dtype));
  check_same_split(a, b);
  const Tensor places = sparse::find_keys(b.keys(), a.keys());
  const Tensor shared = flatten(nonzero(places < b.count()));
  Entries result = sparse::picked(a, shared);
  result.values = result.values * index_select(b.values, 0, index_select(places, 0, shared));
  result.coalesced = true;
  return sparse::stored_as(result, parts_of(self).format());
}

Tensor product_of(const Tensor& self, const Tensor& other) {
  if (self.is_sparse() && other.is_sparse()) return product_of_sparse(self, other);
  const Tensor& dense = self.is_sparse() ? other : self;
  const DType dtype = common_dtype({self, other});
  const Tensor pattern = ready_for(self.is_sparse() ? self : other, dtype);
  if (dense.dim() == 0) {
    return sparse::with_values(pattern, cast(parts_of(pattern).values * dense, dtype));
  }
  const Dims sizes = broadcast_sizes(self.sizes(), other.sizes());
  // A gradient is taken of the coalesced tensor, whose pattern the result must then have.
  const bool records = pattern.requires_grad() && is_grad_enabled();
  const Tensor source = records ? sparse::without_duplicates(pattern) : pattern;
  Entries entries = broadcast_operand(source, sizes, dtype);
  entries.values = entries.values * sparse::values_at(expand(dense, sizes), entries.indices);
  if (source.sizes() == sizes) return sparse::with_values(source, entries.values);
  return sparse::stored_as(entries, parts_of(source).format());
}

Tensor quotient_of(const Tensor& self, const Tensor& other) {
  check(self.is_sparse() && !other.is_sparse() && other.dim() == 0,
        "a sparse tensor can only be divided by a number or a strided tensor of 0 dimensions");
  const Tensor pattern = ready_for(self, inexact_dtype(self.dtype()));
  return sparse::with_values(pattern, parts_of(pattern).values / other);
}

}  // namespace

const Rule sparse_add_rule = rule(Layer::Sparse, "add.Tensor", sum_of<false>);
const Rule sparse_sub_rule = rule(Layer::Sparse, "sub.Tensor", sum_of<true>);
const Rule sparse_add_in_place_rule = rule(Layer::Sparse, "add_.Tensor", sum_in_place<false>);
const Rule sparse_sub_in_place_rule = rule(Layer::Sparse, "sub_.Tensor", sum_in_place<true>);
const Rule sparse_mul_rule = rule(Layer::Sparse, "mul.Tensor", product_of);
const Rule sparse_div_rule = rule(Layer::Sparse, "div.Tensor", quotient_of);

const Rule sparse_neg_rule = rule(Layer::Sparse, "neg", [](const Tensor& self) {
  return sparse::with_values(self, -parts_of(self).values);
});

const Rule sparse_conj_rule = rule(Layer::Sparse, "conj_physical", [](const Tensor& self) {
  return sparse::with_values(self, conj_physical(parts_of(self).values));
});

}  // namespace rushlight
