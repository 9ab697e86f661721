// The table of all operators, by name.
#pragma once

#include <string_view>
#include <vector>

#include "ops/define.h"

namespace rushlight {

// Functional and in-place forms, in the order in which they are written. The first call also
// attaches every Rule to its operator.
const std::vector<const OpDef*>& all_ops();

// By full name, as in "add.Tensor". Null if there is none.
const OpDef* find_op(std::string_view full_name);

// Generated. An explicit list, because a static link drops objects that nothing refers to.
Span<const Op*> written_ops();
Span<const Rule*> written_rules();

}  // namespace rushlight
