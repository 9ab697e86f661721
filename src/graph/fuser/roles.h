// The part that each operator can play in a fused kernel.
#pragma once

#include "core/op.h"

namespace rushlight::graph::fuser {

enum class Role : uint8_t {
  None,
  Pointwise,
  Convert,
  // Over the last dimension.
  Sum,
  Mean,
  Max,
  Min,
  Variance,
  Deviation,
  // It only calls operators with the roles above, chosen by dtypes and numbers but never by sizes.
  Wrapper,
};

Role role_of(const OpDef& op);

inline bool is_reduction(Role role) { return role >= Role::Sum && role <= Role::Deviation; }

}  // namespace rushlight::graph::fuser
