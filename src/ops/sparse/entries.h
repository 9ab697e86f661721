// The one form in which operators see any sparse layout: a list of coordinates with their values.
//
// Values are only ever touched through public operators, so whatever is written with these
// functions has derivatives of every order, which are sparse in the pattern of its inputs.
#pragma once

#include "ops/sparse/keys.h"
#include "ops/sparse/parts.h"

namespace rushlight::sparse {

// Batch dimensions count as sparse ones, and each element of a block is an entry.
struct Entries {
  Dims sizes;
  // (sparse dims, count), int64 and in bounds.
  Tensor indices;
  // (count, dense...)
  Tensor values;
  // Known to be distinct and in row-major order.
  bool coalesced = false;

  int64_t count() const { return indices.size(1); }
  int64_t sparse_dims() const { return indices.size(0); }
  Ints sparse_sizes() const { return Ints(sizes).first(sparse_dims()); }
  Ints dense_sizes() const { return Ints(sizes).drop_first(sparse_dims()); }
  Tensor keys() const { return keys_of(indices, sparse_sizes()); }
  Tensor along(int64_t dim) const { return select(indices, 0, dim); }
};

// Checked coordinates, in the order in which the values are stored.
Tensor stored_coordinates(const Parts& parts);
// In that order too, unless a gradient is wanted of an uncoalesced tensor.
Entries entries_of(const Tensor& tensor);
// The tensor itself unless it is COO and not coalesced.
Tensor without_duplicates(const Tensor& tensor);

Entries coalesced(const Entries& entries);
// The entries at these places in the list.
Entries picked(const Entries& entries, const Tensor& places);
Entries broadcast_entries(const Entries& entries, Ints sizes);
// The same entries with their sparse dimensions regrouped, as by reshape.
Entries with_sparse_sizes(const Entries& entries, Ints sparse_sizes);
// Turns leading dense dimensions into sparse ones.
Entries with_sparse_dims(const Entries& entries, int64_t sparse_dims);

// A tensor that shares no memory with the source of the entries.
Tensor stored_as(const Entries& entries, const Format& format = {});

// One row for each of `count` slots: the sum of the values that go there. No slot receives more
// than `largest` of them.
Tensor sum_into_slots(const Tensor& values, const Tensor& slots, int64_t count, int64_t largest);
// What a strided or sparse tensor holds at these coordinates of its leading dimensions.
Tensor values_at(const Tensor& source, const Tensor& coordinates);
// Adds to a strided tensor in place, touching only the entries' elements.
void add_entries(const Tensor& dense, const Entries& entries);

}  // namespace rushlight::sparse
