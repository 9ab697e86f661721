// Keeps the multipliers as busy as they can be, to measure the CPU's limit.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// Works in registers on the calling thread, and returns how many float32 operations that was.
double spin_multipliers(int64_t rounds);

}  // namespace rushlight::kernels
