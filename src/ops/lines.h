// Tensors seen as sets of lines along one dimension, as scans, sorts and softmax see them.
#pragma once

#include "core/function_ref.h"
#include "ops/define.h"

namespace rushlight {

// A contiguous tensor as `outer` blocks, each of `length` rows of `inner` elements. The lines are
// the blocks' columns. A tensor of rank 0 is one line of one element.
struct Lines {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  Lines(Ints sizes, int64_t dim);

  // Calls visit(offset, count) on the thread pool, for bands of lines: any number that follow one
  // another if `inner` is 1, and otherwise up to `widest` that lie side by side. `cost` is the work
  // for one element.
  void for_each_band(int64_t widest, int64_t cost, FunctionRef<void(int64_t, int64_t)> visit) const;
};

inline int64_t line_length(const Tensor& self, int64_t dim) {
  dim = wrap_dim(dim, self.dim());
  return self.dim() == 0 ? 1 : self.size(dim);
}

// The gradient of picking, from each line of a tensor of these sizes, the elements at `indices`.
// `grad` and `indices` may lack the dimension.
Tensor picked_gradient(const Tensor& grad, Ints sizes, int64_t dim, const Tensor& indices);

}  // namespace rushlight
