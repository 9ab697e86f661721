// The two 16-bit floating-point storage types. Arithmetic on them happens in float.
#pragma once

#include <bit>
#include <cstdint>

namespace rushlight {

struct Float16 {
  uint16_t bits;

  Float16() = default;

  explicit Float16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const uint32_t magnitude = word & 0x7fffffffU;
    uint32_t rounded = 0;
    if (magnitude > 0x7f800000U) {
      rounded = 0x7e00;
    } else if (magnitude >= 0x477ff000U) {  // 65520, the first value that rounds to infinity
      rounded = 0x7c00;
    } else if (magnitude < 0x38800000U) {
      // The last place of 0.5 is that of a denormal half, so the addition does the rounding.
      rounded = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - 0x3f000000U;
    } else {
      rounded = (magnitude - kExponentGap + 0xfffU + (magnitude >> 13 & 1U)) >> 13;
    }
    bits = static_cast<uint16_t>((word >> 16 & 0x8000U) | rounded);
  }

  operator float() const {
    const uint32_t magnitude = bits & 0x7fffU;
    uint32_t word = (magnitude << 13) + kExponentGap;
    if (magnitude >= 0x7c00U) {
      word |= 0x7f800000U;
    } else if (magnitude < 0x400U) {
      word = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    }
    return std::bit_cast<float>(word | (bits & 0x8000U) << 16);
  }

 private:
  static constexpr uint32_t kExponentGap = (127U - 15U) << 23;
};

struct BFloat16 {
  uint16_t bits;

  BFloat16() = default;

  explicit BFloat16(float value) {
    const auto word = std::bit_cast<uint32_t>(value);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;
    bits = is_nan ? 0x7fc0 : static_cast<uint16_t>((word + 0x7fffU + (word >> 16 & 1U)) >> 16);
  }

  operator float() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

}  // namespace rushlight
