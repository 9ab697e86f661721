// And, or and exclusive or, which treat all integers and bool as plain bytes.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

enum class Bitwise : uint8_t { And, Or, Xor };

template <Bitwise kOperation>
constexpr uint8_t combined(uint8_t a, uint8_t b) {
  if constexpr (kOperation == Bitwise::And) return a & b;
  return kOperation == Bitwise::Or ? a | b : a ^ b;
}

// `out` may be one of the inputs. Runs on the calling thread.
void combine_bits(Bitwise operation, void* out, const void* a, const void* b, int64_t bytes);

}  // namespace rushlight::kernels
