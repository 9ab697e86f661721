// How a call of a pointwise operator settles its dtypes, for the engines that run its loops.
#pragma once

#include "kernels/arithmetic.h"
#include "ops/pointwise.h"

namespace rushlight {

struct PointwiseTypes {
  DType common = DType::Bool;
  // What the loop takes its operands as.
  DType compute = DType::Bool;
  DType result = DType::Bool;
  Loop loop;
};

// Raises for what the operator refuses.
PointwiseTypes pointwise_types(const PointwiseRule& rule, Args args);

// The operation, if the operator is one of the four that have loops on planes.
std::optional<kernels::Arithmetic> arithmetic_of(const OpDef& op);

// Writes a number, or the element of a tensor without dimensions, as the loop takes it.
void store_operand(const PointwiseTypes& types, Scalar value, void* element);

}  // namespace rushlight
