// Combining the elements that several ranks hold.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/dtype.h"
#include "core/span.h"

namespace rushlight::distributed {

// Numbered as torch.distributed.ReduceOp is.
enum class ReduceOp : uint8_t { Sum, Average, Product, Min, Max, And, Or, Xor };

std::string_view name_of(ReduceOp op);
// Raises if the operation has no meaning for the dtype.
void check_reducible(ReduceOp op, DType dtype);

// Combines the sources in their order, so the result does not depend on how a tensor was cut up.
// Half types are rounded once, at the end. `result` may be one of the sources.
void combine(ReduceOp op, DType dtype, Span<const char*> sources, char* result, int64_t count);

}  // namespace rushlight::distributed
