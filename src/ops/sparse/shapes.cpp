// Rearranging, joining and taking parts of sparse tensors.
#include <algorithm>
#include <numeric>
#include <vector>

#include "ops/sparse/entries.h"

namespace rushlight {
namespace {

using sparse::Entries;
using sparse::Parts;
using sparse::parts_of;

// Where a dense dimension of the tensor is among those of the values.
int64_t in_values(const Entries& entries, int64_t dim) { return dim - entries.sparse_dims() + 1; }

// The model's layout if that can hold the entries, and otherwise COO.
Tensor stored_beside(const Entries& entries, const Tensor& model) {
  const Parts parts = parts_of(model);
  const bool fits = entries.sparse_dims() == 2 && !sparse::is_blocked(parts.layout);
  return sparse::stored_as(entries, fits ? parts.format() : sparse::Format());
}

Tensor rows_of(const Tensor& indices, Ints rows) {
  const Tensor list = sparse::allocate_indices(rows.size());
  std::ranges::copy(rows, list.data<int64_t>());
  return index_select(indices, 0, list);
}

Layout transposed(Layout layout) {
  if (sparse::is_blocked(layout)) {
    return layout == Layout::SparseBsr ? Layout::SparseBsc : Layout::SparseBsr;
  }
  return layout == Layout::SparseCsr ? Layout::SparseCsc : Layout::SparseCsr;
}

// A compressed tensor gives a view, and a COO one a copy.
Tensor permuted(const Tensor& self, Ints dims) {
  check(dims.size() == self.dim(), "the order {} does not fit the shape {}", dims, self.sizes());
  const Dims order = wrap_dims(dims, self.dim());
  Parts parts = parts_of(self);
  const int64_t batch = parts.batch_dims();
  const int64_t indexed = parts.indexed_dims();
  for (int64_t d = 0; d < order.size(); ++d) {
    check((d < batch) == (order[d] < batch) && (d < indexed) == (order[d] < indexed),
          "the order {} mixes the {} batch, {} sparse and {} dense dimensions", dims, batch,
          parts.sparse_dims(), parts.dense_dims());
    parts.sizes[d] = self.size(order[d]);
  }
  Dims values_order = joined(Ints(order).first(batch), batch);
  if (parts.is_coo()) {
    parts.indices = rows_of(parts.indices, Ints(order).first(indexed));
    parts.values = clone(parts.values);
    parts.coalesced = parts.nnz() < 2 ||
                      (parts.coalesced && std::is_sorted(order.begin(), order.begin() + indexed));
  } else {
    parts.offsets = permute(parts.offsets, values_order);
    parts.indices = permute(parts.indices, values_order);
    if (sparse::is_blocked(parts.layout))
      values_order.append({order[batch] + 1, order[batch + 1] + 1});
    if (order[batch] != batch) parts.layout = transposed(parts.layout);
  }
  const int64_t shift = values_order.size() - indexed;
  for (const int64_t d : Ints(order).drop_first(indexed)) values_order.push_back(d + shift);
  parts.values = permute(parts.values, values_order);
  Tensor result = sparse::tensor_of(parts);
  if (!parts.is_coo()) result.impl()->own_version = self.impl()->own_version;
  return result;
}

Tensor swapped(const Tensor& self, int64_t dim0, int64_t dim1) {
  const int64_t a = wrap_dim(dim0, self.dim());
  const int64_t b = wrap_dim(dim1, self.dim());
  if (a == b) return shallow_copy(self);
  Dims order = all_dims(self.dim());
  std::swap(order[a], order[b]);
  return permuted(self, order);
}

Entries with_new_dim(Entries entries, int64_t d) {
  if (d <= entries.sparse_dims()) {
    Dims sizes = entries.sparse_sizes();
    sizes.insert_at(d, 1);
    return sparse::with_sparse_sizes(entries, sizes);
  }
  entries.values = unsqueeze(entries.values, in_values(entries, d));
  entries.sizes.insert_at(d, 1);
  return entries;
}

Entries narrowed(Entries entries, int64_t d, int64_t start, int64_t length) {
  if (d >= entries.sparse_dims()) {
    entries.values = narrow(entries.values, in_values(entries, d), start, length);
  } else {
    const Tensor along = entries.along(d);
    const bool coalesced = entries.coalesced;
    entries =
        sparse::picked(entries, flatten(nonzero((along >= start) * (along < start + length))));
    entries.coalesced = coalesced;
    sub_(entries.along(d), start);
  }
  entries.sizes[d] = length;
  return entries;
}

int64_t dim_of(const Tensor& self, int64_t dim) {
  check<ErrorKind::Index>(self.dim() > 0, "cannot take a part of a tensor with 0 dimensions");
  return wrap_dim(dim, self.dim());
}

int64_t position_of(int64_t index, int64_t d, int64_t size) {
  check<ErrorKind::Index>(index >= -size && index < size,
                          "index {} is out of bounds for dimension {} with size {}", index, d,
                          size);
  return index < 0 ? index + size : index;
}

// Batch and dense dimensions of a compressed tensor are plain dimensions of its parts.
Tensor selected_in_parts(const Tensor& self, int64_t d, int64_t index) {
  Parts parts = parts_of(self);
  const bool in_batch = d < parts.batch_dims();
  parts.values = select(values(self), in_batch ? d : d - self.dim(), index);
  if (in_batch) {
    parts.offsets = select(parts.offsets, d, index);
    parts.indices = select(parts.indices, d, index);
  }
  parts.sizes.erase_at(d);
  return sparse::assemble(parts);
}

Tensor selected(const Tensor& self, int64_t dim, int64_t index) {
  const int64_t d = dim_of(self, dim);
  const int64_t position = position_of(index, d, self.size(d));
  const Parts parts = parts_of(self);
  if (!parts.is_coo() && (d < parts.batch_dims() || d >= parts.indexed_dims())) {
    return selected_in_parts(self, d, position);
  }
  Entries entries = narrowed(sparse::entries_of(self), d, position, 1);
  if (d >= entries.sparse_dims()) {
    entries.values = squeeze(entries.values, in_values(entries, d));
    entries.sizes.erase_at(d);
    return sparse::stored_as(entries);
  }
  if (entries.sparse_dims() == 1) return sum(entries.values, {0}, false, self.dtype());
  Dims sizes = entries.sparse_sizes();
  sizes.erase_at(d);
  entries = sparse::with_sparse_sizes(entries, sizes);
  return sparse::stored_as(parts.is_coo() ? entries : sparse::coalesced(entries));
}

// Each entry is repeated for every place at which the list names its coordinate.
Entries gathered(const Entries& entries, int64_t d, const Tensor& positions) {
  const sparse::Groups wanted = sparse::group_keys(positions);
  const sparse::Buckets places = sparse::bucket_by(wanted.slots, wanted.count() + 1);
  const Tensor groups = sparse::find_keys(wanted.keys, entries.along(d));
  const int64_t* group = groups.data<int64_t>();
  const int64_t* offsets = places.offsets.data<int64_t>();
  const int64_t* order = places.order.data<int64_t>();
  int64_t count = 0;
  for (int64_t e = 0; e < entries.count(); ++e) {
    count = checked_add(count, offsets[group[e] + 1] - offsets[group[e]]);
  }
  const Tensor pairs = sparse::allocate_indices({2, count});
  int64_t* source = pairs.data<int64_t>();
  for (int64_t e = 0; e < entries.count(); ++e) {
    for (int64_t i = offsets[group[e]]; i < offsets[group[e] + 1]; ++i, ++source) {
      source[0] = e;
      source[count] = order[i];
    }
  }
  Entries result = sparse::picked(entries, select(pairs, 0, 0));
  copy_(result.along(d), select(pairs, 0, 1));
  return result;
}

Tensor index_selected(const Tensor& self, int64_t dim, const Tensor& index) {
  const int64_t d = dim_of(self, dim);
  check<ErrorKind::Index>(!index.is_sparse() && index.dim() <= 1 &&
                              (index.dtype() == DType::Int64 || index.dtype() == DType::Int32),
                          "expected a strided vector of int32 or int64, but got {} of shape {}",
                          index.dtype(), index.sizes());
  const Tensor positions = _to_copy(flatten(index), DType::Int64, false, MemoryFormat::Contiguous);
  int64_t* first = positions.data<int64_t>();
  std::transform(first, first + positions.numel(), first,
                 [&](int64_t i) { return position_of(i, d, self.size(d)); });
  Entries entries = sparse::entries_of(self);
  if (d < entries.sparse_dims()) {
    entries = gathered(entries, d, positions);
  } else {
    entries.values = index_select(entries.values, in_values(entries, d), positions);
  }
  entries.sizes[d] = positions.numel();
  return stored_beside(entries, self);
}

Tensor narrow_copied(const Tensor& self, int64_t dim, int64_t start, int64_t length) {
  const int64_t d = dim_of(self, dim);
  check(start >= 0 && length >= 0 && length <= self.size(d) - start,
        "start {} and length {} do not fit a dimension of size {}", start, length, self.size(d));
  return stored_beside(narrowed(sparse::entries_of(self), d, start, length), self);
}

Entries concatenated(const std::vector<Entries>& list, int64_t d) {
  Entries result = list[0];
  result.sizes[d] = 0;
  for (const Entries& part : list) {
    Dims expected = list[0].sizes;
    if (d < part.sizes.size()) expected[d] = part.sizes[d];
    check(Ints(part.sizes) == expected && part.sparse_dims() == result.sparse_dims(),
          "cannot join the shapes {} and {}, with {} and {} sparse dimensions, along dimension {}",
          list[0].sizes, part.sizes, result.sparse_dims(), part.sparse_dims(), d);
    result.sizes[d] = checked_add(result.sizes[d], part.sizes[d]);
  }
  std::vector<Tensor> indices;
  std::vector<Tensor> values;
  for (int64_t start = 0; const Entries& part : list) {
    if (d < result.sparse_dims()) {
      indices.push_back(clone(part.indices));
      add_(select(indices.back(), 0, d), start);
      values.push_back(part.values);
    } else {
      indices.push_back(part.indices);
      values.push_back(zeros(joined(part.count(), result.dense_sizes()), part.values.options()));
      copy_(narrow(values.back(), in_values(part, d), start, part.sizes[d]), part.values);
    }
    start += part.sizes[d];
  }
  return {result.sizes, cat(indices, 1), cat(values, 0)};
}

template <bool kStacks>
Tensor joined_along(Tensors tensors, int64_t dim) {
  check(kStacks || tensors[0].dim() > 0, "cannot join tensors with 0 dimensions");
  const int64_t d = wrap_dim(dim, tensors[0].dim() + (kStacks ? 1 : 0));
  std::vector<Entries> list;
  for (const Tensor& tensor : tensors) {
    check(tensor.is_sparse(), "cannot join sparse tensors with strided ones");
    check(!kStacks || tensor.sizes() == tensors[0].sizes(), "cannot stack the shapes {} and {}",
          tensors[0].sizes(), tensor.sizes());
    const Entries entries = sparse::entries_of(tensor);
    list.push_back(kStacks ? with_new_dim(entries, d) : entries);
  }
  return stored_beside(concatenated(list, d), tensors[0]);
}

template <bool kToReal>
Tensor reinterpreted(const Tensor& self) {
  const Tensor source = sparse::without_duplicates(self);
  Parts parts = parts_of(source);
  if (kToReal) {
    parts.values = view_as_real(values(source));
    parts.sizes.push_back(2);
  } else {
    check(parts.dense_dims() > 0, "the last dimension must be a dense one");
    parts.values = view_as_complex(contiguous(values(source)));
    parts.sizes.pop_back();
  }
  return sparse::assemble(parts);
}

}  // namespace

const Op sparse_broadcast_to_op =
    composite("_sparse_broadcast_to(Tensor self, int[] size) -> Tensor", [](const Tensor& self,
                                                                            Ints size) {
      return stored_beside(sparse::broadcast_entries(sparse::entries_of(self), size), self);
    }).function_only();

const Rule sparse_permute_rule = rule(Layer::Sparse, "permute", permuted);
const Rule sparse_transpose_rule = rule(Layer::Sparse, "transpose.int", swapped);
const Rule sparse_swapaxes_rule = rule(Layer::Sparse, "swapaxes", swapped);
const Rule sparse_select_rule = rule(Layer::Sparse, "select.int", selected);
const Rule sparse_index_select_rule = rule(Layer::Sparse, "index_select", index_selected);
const Rule sparse_narrow_copy_rule = rule(Layer::Sparse, "narrow_copy", narrow_copied);
const Rule sparse_cat_rule = rule(Layer::Sparse, "cat", joined_along<false>);
const Rule sparse_stack_rule = rule(Layer::Sparse, "stack", joined_along<true>);
const Rule sparse_view_as_real_rule = rule(Layer::Sparse, "view_as_real", reinterpreted<true>);
const Rule sparse_view_as_complex_rule =
    rule(Layer::Sparse, "view_as_complex", reinterpreted<false>);

const Rule sparse_t_rule = rule(Layer::Sparse, "t", [](const Tensor& self) {
  check(self.dim() <= 2, "expected at most 2 dimensions, but got shape {}", self.sizes());
  return swapped(self, 0, -1);
});

const Rule sparse_unsqueeze_rule =
    rule(Layer::Sparse, "unsqueeze", [](const Tensor& self, int64_t dim) {
      const int64_t d = wrap_dim(dim, self.dim() + 1);
      return stored_beside(with_new_dim(sparse::entries_of(self), d), self);
    });

const Rule sparse_unbind_rule =
    rule(Layer::Sparse, "unbind.int", [](const Tensor& self, int64_t dim) {
      std::vector<Tensor> parts;
      for (int64_t i = 0; i < self.size(dim); ++i) parts.push_back(selected(self, dim, i));
      return parts;
    });

}  // namespace rushlight
