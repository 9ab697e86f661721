// Makes the term for one call of an operator.
#pragma once

#include "core/function_ref.h"
#include "lazy/term.h"

namespace rushlight::lazy {

// Calls the operator on stand-ins for the tensors that `is_replaced` picks, and with meta for
// any device. Raises what the call would for those shapes and dtypes.
Result results_like(const OpDef& op, Args args, FunctionRef<bool(const Tensor&)> is_replaced);

// A stand-in with no gaps, in the tensor's order of dimensions.
Tensor layout_like(const Tensor& tensor);

// Bit i of `written` is set if the tensors of argument i get new values. `value_of` is asked about
// each tensor that is not a number.
std::vector<Operand> operands_for(const OpDef& op, Args args, uint32_t written,
                                  const Backend& target,
                                  FunctionRef<Handle(const Tensor&)> value_of);

}  // namespace rushlight::lazy
