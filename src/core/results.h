// What run_kernel does to results, for layers that make results of their own.
#pragma once

#include "core/op.h"

namespace rushlight {

void mark_as_view(TensorImpl& view, const Tensor& parent);
// Replaces the results with the arguments that the operator wrote to.
void add_written_results(const OpDef& op, Args args, Result& result);

}  // namespace rushlight
