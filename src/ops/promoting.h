// Composites whose tensors all have a say in the dtype of the result.
#pragma once

#include "ops/define.h"

namespace rushlight {

// It computes in float32 and narrows the result only if its tensors promote to a half type. With a
// wider operand the decomposition sees the dtypes as they are, and promotes or refuses them.
// `computes_in_float32` is for operators whose first tensor alone decides.
Op promoting_composite(std::string_view schema, Function decomposition);

}  // namespace rushlight
