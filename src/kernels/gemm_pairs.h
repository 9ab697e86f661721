// Products through an instruction that adds two bfloat16 products to each float32 lane.
//
// The kernel is a template over that instruction, so that tests can run it on any processor.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/allocator.h"
#include "core/half.h"
#include "core/threads.h"
#include "kernels/matrix.h"

namespace rushlight::kernels {

// c += alpha * a b, where the rows of c are contiguous. Both operands are copied whole.
struct PairProduct {
  int64_t rows;
  int64_t cols;
  int64_t depth;
  Matrix<const BFloat16> a;
  Matrix<const BFloat16> b;
  Matrix<float> c;
  float alpha;
};

// Returns false, leaving c as it was, if the instruction might flush a denormal to zero.
using PairKernel = bool (*)(const PairProduct& product);

// Null unless the active target is AVX-512, has AVX512-BF16, and agrees with float32.
PairKernel hardware_pair_kernel();
// Whether the kernel gives the float32 product's result on a small product with ragged edges.
bool agrees_with_float32(PairKernel kernel);

namespace pairs {

inline constexpr int kLanes = 16;
inline constexpr int kRows = 6;
inline constexpr int kVectors = 4;
inline constexpr int kWidth = kVectors * kLanes;

// Values of 2^-56 or more are multiples of 2^-63, so all sums of their products are multiples of
// 2^-126, the least normal number.
inline bool has_tiny_values(const uint32_t* pairs, int64_t count) {
  constexpr uint32_t kLeastSafe = (127U - 56U) << 7;
  // Zero wraps around, and so is safe.
  const auto is_tiny = [](uint32_t bits) { return (bits & 0x7fffU) - 1 < kLeastSafe - 1 ? 1 : 0; };
  int found = 0;
  for (int64_t i = 0; i < count; ++i) found |= is_tiny(pairs[i]) | is_tiny(pairs[i] >> 16);
  return found != 0;
}

inline uint32_t pair_of(BFloat16 first, BFloat16 second) {
  return first.bits | uint32_t{second.bits} << 16;
}

// to(i, k) holds from(i, 2k) and from(i, 2k + 1). An odd depth ends with a zero.
inline void pack(Matrix<const BFloat16> from, int64_t lines, int64_t depth, Matrix<uint32_t> to) {
  const int64_t whole = depth / 2;
  if (from.col_stride == 1) {
    for (int64_t i = 0; i < lines; ++i) {
      const BFloat16* const line = &from(i, 0);
      for (int64_t k = 0; k < whole; ++k) to(i, k) = pair_of(line[2 * k], line[2 * k + 1]);
    }
  } else {
    for (int64_t k = 0; k < whole; ++k) {
      for (int64_t i = 0; i < lines; ++i) to(i, k) = pair_of(from(i, 2 * k), from(i, 2 * k + 1));
    }
  }
  for (int64_t i = 0; depth % 2 != 0 && i < lines; ++i) to(i, whole) = from(i, depth - 1).bits;
}

// kRows packed rows of a against a panel of b.
template <class Sums>
void multiply_tile(const uint32_t* a, const uint32_t* b, int64_t steps, float* tile) {
  Sums sums[kRows][kVectors];
  RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
    RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v) sums[i][v].clear();
  }
  for (int64_t k = 0; k < steps; ++k, b += kWidth) {
    RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
      RUSHLIGHT_UNROLLED for (int64_t v = 0; v < kVectors; ++v) {
        sums[i][v].add_products(a[i * steps + k], b + v * kLanes);
      }
    }
  }
  RUSHLIGHT_UNROLLED for (int i = 0; i < kRows; ++i) {
    RUSHLIGHT_UNROLLED for (int v = 0; v < kVectors; ++v, tile += kLanes) sums[i][v].store(tile);
  }
}

// A PairKernel. Sums is a vector of kLanes floats with clear(), store(float*), and
// add_products(pair, pairs), which multiplies one pair with each of kLanes others.
template <class Sums>
bool multiply(const PairProduct& p) {
  const int64_t steps = ceil_div(p.depth, 2);
  const int64_t a_size = round_up(p.rows, kRows) * steps;
  const int64_t b_size = round_up(p.cols, kWidth) * steps;
  const Scratch<uint32_t> space(a_size + b_size);
  uint32_t* const b = space.data();
  uint32_t* const a = b + b_size;
  std::fill_n(space.data(), a_size + b_size, 0);
  pack(p.a, p.rows, p.depth, {a, steps, 1});
  for (int64_t col = 0; col < p.cols; col += kWidth) {
    pack(p.b.from(0, col).transposed(), std::min<int64_t>(kWidth, p.cols - col), p.depth,
         {b + col * steps, 1, kWidth});
  }
  if (has_tiny_values(space.data(), a_size + b_size)) return false;

  const float alpha = p.alpha;
  for (int64_t col = 0; col < p.cols; col += kWidth) {
    const int64_t cols = std::min<int64_t>(kWidth, p.cols - col);
    for (int64_t row = 0; row < p.rows; row += kRows) {
      float tile[kRows * kWidth];
      multiply_tile<Sums>(a + row * steps, b + col * steps, steps, tile);
      for (int64_t i = 0; i < std::min<int64_t>(kRows, p.rows - row); ++i) {
        float* const c = &p.c(row + i, col);
        for (int64_t j = 0; j < cols; ++j) c[j] += alpha * tile[i * kWidth + j];
      }
    }
  }
  return true;
}

}  // namespace pairs
}  // namespace rushlight::kernels
