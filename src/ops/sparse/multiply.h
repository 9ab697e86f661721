// The loops behind the sparse products. They record no gradient, and take operands of one dtype
// whose shapes have been checked.
#pragma once

#include "ops/sparse/entries.h"

namespace rushlight::sparse {

// A sparse matrix of any layout times a strided matrix.
Tensor times_dense(const Tensor& matrix, const Tensor& dense);

// The product of two sparse matrices, coalesced.
Entries times_sparse(const Entries& left, const Entries& right);

// For each column (i, j) of the coordinates, row i of `left` dot row j of `right`.
Tensor dot_rows(const Tensor& left, const Tensor& right, const Tensor& coordinates);

// The product with the largest term, or the least, in place of the sum. The entries are coalesced.
struct Extremes {
  Tensor values;
  // If asked for: each term's entry, or in an empty row the number of entries.
  Tensor chosen;
};
Extremes extreme_terms(const Entries& matrix, const Tensor& dense, bool largest, bool with_chosen);

}  // namespace rushlight::sparse
