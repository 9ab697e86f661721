// What reductions share: their dimensions, their result's shape, and the walk over their input.
#pragma once

#include "kernels/fold.h"
#include "ops/define.h"

namespace rushlight {

using kernels::Fold;

// The reduction of a shape over some of its dimensions. An empty list stands for all of them.
class Reduction {
 public:
  Reduction(Ints sizes, Ints dims, bool keepdim);

  bool reduces(int64_t dim) const { return reduced_[dim]; }
  // How many elements go into each result.
  int64_t count() const { return count_; }
  Dims result_sizes() const { return sizes_with(keepdim_); }
  // Raises for the reductions that have no result for nothing, such as a maximum.
  void check_not_empty() const;

  // For kernels: a new contiguous tensor. The elements are folded as `as`, and the result has the
  // dtype of the loops for that. `center` is contiguous, with one element for each result. The
  // work is cut by shape alone.
  Tensor fold(const Tensor& self, Fold fold, DType as, const Tensor& center = {}) const;

  // A result, or its gradient, with the reduced dimensions back in place at size 1.
  Tensor restore(const Tensor& result) const;
  // The same, expanded to the input's sizes.
  Tensor spread(const Tensor& result) const;
  // Divides a result's gradient evenly among the elements that equal the result.
  Tensor share(const Tensor& grad, const Tensor& self, const Tensor& result) const;
  // The input with the reduced dimensions merged into a last one, and the way back.
  Tensor gather_last(const Tensor& self) const;
  Tensor scatter_last(const Tensor& merged) const;

 private:
  Dims sizes_with(bool keepdim) const;
  Dims kept_then_reduced() const;

  Dims sizes_;
  SmallVector<bool, 8> reduced_;
  int64_t count_ = 1;
  bool keepdim_;
};

// For reductions of one dimension or all.
inline Ints listed(const std::optional<int64_t>& dim) { return dim ? Ints(*dim) : Ints(); }

// Sums and products of integers and bool are int64, unless a dtype is asked for.
inline DType accumulation_dtype(const Tensor& self, std::optional<DType> asked) {
  return asked.value_or(is_inexact(self.dtype()) ? self.dtype() : DType::Int64);
}

// For kernels: rounds the elements to `dtype` if that can change them. Loops widen by themselves.
Tensor rounded_to(const Tensor& self, DType dtype);

}  // namespace rushlight
