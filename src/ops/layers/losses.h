// What the losses share: how they reduce their elements.
#pragma once

#include "ops/promoting.h"

namespace rushlight {

// The values of a schema's `int reduction`.
enum LossReduction : int64_t { kNoReduction = 0, kMeanReduction = 1, kSumReduction = 2 };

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
