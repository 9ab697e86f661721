// Even tasks on cores that are not even, as when one is shared with another program.
#pragma once

#include <cstdint>

#include "core/function_ref.h"

namespace rushlight {

// Calls task(lane, i) for each lane below `lanes` and i below `count`. A thread goes up its own
// lane, and so meets the same data from one operator to the next. Then it helps the others, from
// their far ends.
void run_lanes(int64_t lanes, int64_t count, FunctionRef<void(int64_t, int64_t)> task);

}  // namespace rushlight
