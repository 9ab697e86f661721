// Single-threaded loops that turn random words into uniform and normal numbers, as PyTorch does.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

// Normals are made in groups: the first half gives the radii, and the second the angles.
inline constexpr int64_t kNormalGroup = 16;
inline constexpr int64_t kRandomTile = 64 * kNormalGroup;

// Numbers in [0, 1), from the low bits.
inline float unit_float(uint32_t word) {
  return static_cast<float>(static_cast<int32_t>(word & 0xffffff)) * 0x1p-24F;
}
inline double unit_double(uint32_t high, uint32_t low) {
  return (static_cast<int32_t>(high & 0x1fffff) * 0x1p32 + low) * 0x1p-53;
}

// out[i] = start + width * unit, rounded once. A double takes two words.
void uniform_from_words(float* out, const uint32_t* words, int64_t count, float start, float width);
void uniform_from_words(double* out, const uint32_t* words, int64_t count, double start,
                        double width);

// `count` is a multiple of kNormalGroup, and at most kRandomTile.
void normal_from_words(float* out, const uint32_t* words, int64_t count, float mean, float std);
void normal_from_words(double* out, const uint32_t* words, int64_t count, double mean, double std);

}  // namespace rushlight::kernels
