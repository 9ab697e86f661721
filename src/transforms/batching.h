// How an operator that was written for one sample runs on a whole batch.
#pragma once

#include "core/op.h"

namespace rushlight::transforms {

struct BatchedCall {
  const OpDef& op;
  // As one sample sees them: for shapes and dtypes only.
  Args samples;
  // A batched tensor has the batch as an extra first dimension here.
  Args values;
  int64_t size;

  bool is_batched(int argument, int64_t item = 0) const {
    return !values[argument].tensors().empty() && values[argument].tensors()[item].defined() &&
           values[argument].tensors()[item].dim() > samples[argument].tensors()[item].dim();
  }
};

bool has_batching_rule(const OpDef& op);
bool is_random(const OpDef& op);

// Each result has the batch first. Uses the operator's rule if it has one that fits the call, and
// otherwise loops.
Result run_on_batch(const BatchedCall& call);
// With `same_draws`, the generator starts from the same state for each sample.
Result loop_over_samples(const BatchedCall& call, bool same_draws);

}  // namespace rushlight::transforms
