// Dropout on the thread pool. Whether an element stays is a hash of the seed and its position.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// Draws `keep`, each false with probability p. Unless x is null, also sets out = x * keep * scale.
void dropout(uint64_t seed, double p, float scale, const float* x, int64_t n, bool* keep,
             float* out);

// out = x * keep * scale.
void apply_mask(const float* x, const bool* keep, float scale, int64_t n, float* out);

}  // namespace rushlight::kernels
