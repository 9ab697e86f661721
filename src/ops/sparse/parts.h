// What a sparse tensor is made of, in each of the five layouts.
#pragma once

#include <array>

#include "ops/define.h"

namespace rushlight::sparse {

using BlockSize = std::array<int64_t, 2>;

constexpr bool is_blocked(Layout layout) {
  return layout == Layout::SparseBsr || layout == Layout::SparseBsc;
}
constexpr bool is_by_columns(Layout layout) {
  return layout == Layout::SparseCsc || layout == Layout::SparseBsc;
}
constexpr bool is_compressed(Layout layout) {
  return layout != Layout::Strided && layout != Layout::SparseCoo;
}

// All that it takes to store other entries the same way.
struct Format {
  Layout layout = Layout::SparseCoo;
  BlockSize block{1, 1};
  DType index_dtype = DType::Int64;
};

// The shapes of the parts always agree. What the indices hold is never trusted, since their
// owner can write to them at any time: whatever reads through them checks them on each call.
//
//               offsets               indices               values
//   COO         undefined             (sparse dims, nnz)    (nnz, dense...)
//   compressed  (batch..., lines + 1) (batch..., nnz)       (batch..., nnz, [block,] dense...)
struct Parts {
  Layout layout = Layout::SparseCoo;
  Dims sizes;
  Tensor offsets;
  Tensor indices;
  Tensor values;
  bool coalesced = false;

  bool is_coo() const { return layout == Layout::SparseCoo; }
  int64_t nnz() const { return indices.size(-1); }
  int64_t batch_dims() const { return is_coo() ? 0 : indices.dim() - 1; }
  int64_t sparse_dims() const { return is_coo() ? indices.size(0) : 2; }
  // The dimensions that have coordinates: batch and sparse ones.
  int64_t indexed_dims() const { return batch_dims() + sparse_dims(); }
  int64_t dense_dims() const { return sizes.size() - indexed_dims(); }
  BlockSize block() const;
  Format format() const { return {layout, block(), indices.dtype()}; }
  // For compressed layouts: how many rows or columns of blocks there are along the compressed
  // dimension, and how many along the other.
  int64_t lines() const { return offsets.size(-1) - 1; }
  int64_t line_length() const;
};

// Raises for a strided tensor.
Parts parts_of(const Tensor& tensor);
// A tensor with no history that shares the parts' memory. Raises if their shapes disagree.
Tensor tensor_of(Parts parts);
// The same, but a gradient flows back to the values.
Tensor assemble(const Parts& parts);

Tensor without_entries(Ints sizes, int64_t dense_dims, const Format& format,
                       const Options& options);
// A tensor with its own copy of the pattern's indices. The values may have any shape that holds
// the right number of elements, and a gradient flows back to them.
Tensor with_values(const Tensor& pattern, const Tensor& values);
// A copy if any other tensor can see its memory.
Tensor unshared(const Tensor& tensor);
bool have_same_pattern(const Parts& a, const Parts& b);
// Gives `self` the contents of `result`, which nothing else may use afterwards. If the pattern
// stays, the values are overwritten, so that aliases see the change.
void overwrite(const Tensor& self, const Tensor& result);

// Raises, naming the index, unless all are in bounds. Tells whether they ascend strictly too,
// which for a compressed layout means within each line.
bool check_indices(const Parts& parts);

}  // namespace rushlight::sparse
