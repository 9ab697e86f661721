// Single-threaded conversions between float32 and other types, and moves of four-byte elements.
//
// Narrowing rounds to nearest, ties to even. NaN, infinities and denormals follow IEEE 754.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

void widen_float16(float* out, const uint16_t* in, int64_t n);
void narrow_float16(uint16_t* out, const float* in, int64_t n);
void widen_bfloat16(float* out, const uint16_t* in, int64_t n);
void narrow_bfloat16(uint16_t* out, const float* in, int64_t n);
void widen_bytes(float* out, const uint8_t* in, int64_t n);
void widen_floats(double* out, const float* in, int64_t n);

// out[i] = in[-i], for four-byte elements that do not overlap.
void reverse_32bit(float* out, const float* in, int64_t n);

// out[c * out_stride + r] = in[r * in_stride + c], for four-byte elements that do not overlap.
void transpose_32bit(void* out, int64_t out_stride, const void* in, int64_t in_stride, int64_t rows,
                     int64_t columns);

// out[r * out_stride + c] = in[r * in_stride], for four-byte elements and at least 16 columns.
void spread_32bit(void* out, int64_t out_stride, const void* in, int64_t in_stride, int64_t rows,
                  int64_t columns);

}  // namespace rushlight::kernels
