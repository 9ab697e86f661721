// The scales that the primitive transforms take as their `normalization`.
#pragma once

#include <cstdint>

namespace rushlight::fourier {

inline constexpr int64_t kUnscaled = 0;
inline constexpr int64_t kOverRootOfLength = 1;
inline constexpr int64_t kOverLength = 2;

}  // namespace rushlight::fourier
