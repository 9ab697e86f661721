// The layer of the dispatch that takes every call with a sparse tensor.
#pragma once

#include "core/op.h"

namespace rushlight::sparse {

// Called before the first sparse tensor exists.
void install();

// Whether autograd should follow the operators that the layer calls for `op`, in place of the
// formulas written for strided tensors.
bool brings_own_gradient(const OpDef& op, Args args);

// The rule for a pointwise operator that maps zeros to zero: it works on the stored values alone.
// Raises for any other.
Tensor map_stored_values(const OpDef& op, Args args);

}  // namespace rushlight::sparse
