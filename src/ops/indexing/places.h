// What all indexing operators share: checked indices, and reads and writes through them.
#pragma once

#include "core/function_ref.h"
#include "core/tensor.h"
#include "kernels/indexed.h"
#include "ops/clauses.h"

namespace rushlight {

using kernels::Merge;

// Some of a tensor's elements, arranged in the shape of `base`: each lies `index * step` elements
// past the one that `base` shows.
struct Places {
  // Its stride is 0 along the dimensions that the index chooses.
  Tensor base;
  // Broadcasts to `base`. Its elements are int64 and known to be in [0, bound).
  Tensor index;
  int64_t step;
  int64_t bound;
};

// What an operator accepts as an index into a dimension, and what it raises otherwise.
struct Bounds {
  int64_t dim;
  int64_t size;
  bool counts_from_end = false;
  ErrorKind error = ErrorKind::Index;
};

inline bool is_index_dtype(DType dtype) { return dtype == DType::Int64 || dtype == DType::Int32; }

// The size of a dimension, where a tensor of rank 0 counts as a vector of one element.
inline int64_t length_of(const Tensor& tensor, int64_t dim) {
  return tensor.dim() == 0 ? 1 : tensor.size(dim);
}

// The index as int64 in [0, size), with its broadcast dimensions cut to size 1.
Tensor checked_index(const Tensor& index, const Bounds& bounds);

// The places in `self` whose coordinate along `dim` is given by a checked index, and whose other
// coordinates are those in a tensor of `sizes`.
Places places_along(const Tensor& self, int64_t dim, Ints sizes, Tensor index);

// `out` has the places' shape and dtype. It also takes an unchecked index, and is false if that has
// an element out of bounds.
bool read_places(const Tensor& out, const Places& places);

// Merges `values`, which broadcast to the places, into `self`. Values that share a place go in the
// order of their numbering, at any number of threads. `locate` finds the places in `self`, or in
// the wider copy in which narrow dtypes are merged.
void write_places(const Tensor& self, FunctionRef<Places(const Tensor&)> locate,
                  const Tensor& values, Merge merge);

// An input that writing to `self` cannot change. Raises for the overlaps that PyTorch refuses.
Tensor apart_from(const Tensor& self, const Tensor& input);

// The row-major positions of the elements that are not zero.
Tensor nonzero_positions(const Tensor& tensor);

}  // namespace rushlight
