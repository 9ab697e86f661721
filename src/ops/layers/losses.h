// What the losses share: their promotion, and how they reduce their elements.
#pragma once

#include "ops/define.h"

namespace rushlight {

// The values of a schema's `int reduction`.
enum LossReduction : int64_t { kNoReduction = 0, kMeanReduction = 1, kSumReduction = 2 };

// A composite whose tensors promote together. It computes in float32 and narrows the result only
// if that gives a half type: a half prediction against a float32 target has a float32 loss.
Op comparison_of(std::string_view schema, Function decomposition);

inline void check_reduction(int64_t reduction) {
  check(reduction >= kNoReduction && reduction <= kSumReduction,
        "expected a reduction of 0 (none), 1 (mean) or 2 (sum), but got {}", reduction);
}

inline Tensor reduced_loss(const Tensor& loss, int64_t reduction) {
  check_reduction(reduction);
  if (reduction == kNoReduction) return loss;
  return reduction == kMeanReduction ? mean(loss) : sum(loss);
}

inline Tensor weighted(const Tensor& loss, const Tensor& weight) {
  return weight.defined() ? loss * weight : loss;
}

}  // namespace rushlight
