// Single-threaded SIMD loops between floats and the bytes that stand for them.
#pragma once

#include <cstdint>

#include "kernels/int8/tiles.h"

namespace rushlight::kernels::int8 {

// A byte b stands for ((b ^ flip) - zero) * scale. A flip of 0x80 reads int8 as uint8.
struct Code {
  float scale = 1;
  int32_t zero = 0;
  uint8_t flip = 0;
};

// Rounds halves to even, and saturates. NaN becomes the least value.
void encode(const float* in, uint8_t* out, int64_t count, Code code);
void decode(const uint8_t* in, float* out, int64_t count, Code code);
// The uint8 code that spans the values and zero. Its scale is NaN unless all are finite.
Code code_spanning(const float* in, int64_t count);

// Writes bytes, after the flip, as a tile wants them.
void stage(const uint8_t* in, void* out, int64_t count, Element element, uint8_t flip);

// Rows of floats, or of bytes if they have a code.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;
  bool is_coded = false;
  Code code;

  Rows from(int64_t row, int64_t column) const {
    const int64_t offset = (row * stride + column) * (is_coded ? 1 : 4);
    return {data ? static_cast<char*>(data) + offset : nullptr, stride, is_coded, code};
  }
};

using Activation = void (*)(float* out, const float* const* in, int64_t count);

// What becomes of a block of sums: out = activation(clamp(value + residual, low, high)), where
// value = (sum - input.zero * total) * (input.scale * scale) + bias.
struct Finish {
  int64_t rows;
  int64_t columns;
  // Of the rows of sums, and of the three arrays below: a multiple of 16.
  int64_t width;
  const int32_t* totals;
  const float* scales;
  const float* biases;
  // Row i's is inputs[i * input_step].
  const Code* inputs;
  int64_t input_step;
  Rows residual;
  float low;
  float high;
  Activation activation;
  Rows out;
};
// Overwrites `values`, which is as large as `sums`.
void finish(const Finish& plan, const int32_t* sums, float* values);

// A tile in which column j reads the activations j further on, and b is (run, width) of int16.
inline constexpr int64_t kDepthwiseWidth = 32;
void multiply_depthwise(const Tile& tile);

// The maximum or the sum, for each of `count` channels, of the pixels at those offsets.
void take_maxima(const uint8_t* in, Span<int64_t> pixels, int64_t count, uint8_t flip,
                 uint8_t* out);
void take_sums(const uint8_t* in, Span<int64_t> pixels, int64_t count, Code code, float* out);

}  // namespace rushlight::kernels::int8
