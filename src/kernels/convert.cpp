#include "kernels/convert.h"

#include <algorithm>
#include <cstring>

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convert.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;
using HalfTag = hn::Rebind<uint16_t, FloatTag>;

// x86 and NEON convert float16 exactly in hardware. Highway's portable code does not.
#undef RUSHLIGHT_HAS_FLOAT16
#define RUSHLIGHT_HAS_FLOAT16 (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

HWY_INLINE Ints load_halves(const uint16_t* in) {
  return hn::PromoteTo(IntTag(), hn::LoadU(HalfTag(), in));
}

HWY_INLINE Ints select(Mask mask, Ints yes, Ints no) {
  return hn::IfThenElse(hn::RebindMask(IntTag(), mask), yes, no);
}

// Drops the low bits, rounding ties to even.
template <int kBits>
HWY_INLINE Ints round_off(Ints bits) {
  const Ints odd = hn::And(hn::ShiftRight<kBits>(bits), splat_int(1));
  return hn::ShiftRight<kBits>(bits + splat_int((1 << (kBits - 1)) - 1) + odd);
}

HWY_INLINE Ints half_sign(Floats x) {
  return hn::And(hn::ShiftRight<16>(bits_of(x)), splat_int(0x8000));
}

HWY_INLINE void from_float16(float* out, const uint16_t* in) {
#if RUSHLIGHT_HAS_FLOAT16
  const hn::Rebind<hwy::float16_t, FloatTag> tag;
  store(out,
        hn::PromoteTo(FloatTag(), hn::LoadU(tag, reinterpret_cast<const hwy::float16_t*>(in))));
#else
  const Ints bits = load_halves(in);
  const Ints fields = hn::ShiftLeft<13>(hn::And(bits, splat_int(0x7FFF)));
  const Floats finite = from_bits(fields) * splat(0x1p112F);
  const Floats magnitude = hn::IfThenElse(hn::Lt(finite, splat(65536.0F)), finite,
                                          hn::Or(from_bits(fields), splat(kInfinity)));
  store(out, hn::Or(magnitude, sign_bit(from_bits(hn::ShiftLeft<16>(bits)))));
#endif
}

HWY_INLINE void to_float16(uint16_t* out, const float* in) {
  const Floats x = load(in);
  // Highway asks x86 for round-to-nearest, and NEON uses the default mode, which is that too.
#if RUSHLIGHT_HAS_FLOAT16
  const hn::Rebind<hwy::float16_t, FloatTag> tag;
  hn::StoreU(hn::DemoteTo(tag, x), tag, reinterpret_cast<hwy::float16_t*>(out));
#else
  const Floats magnitude = at_most(abs(x), splat(65536.0F));
  const Ints normal = round_off<13>(bits_of(magnitude) - splat_int(112 << 23));
  // The floats next to 0.5 are as far apart as float16's denormals.
  const Ints denormal = bits_of(magnitude + splat(0.5F)) - bits_of(splat(0.5F));
  const Ints number = select(hn::Lt(magnitude, splat(0x1p-14F)), denormal, normal);
  const Ints halves = hn::Or(select(is_nan(x), splat_int(0x7E00), number), half_sign(x));
  hn::StoreU(hn::DemoteTo(HalfTag(), halves), HalfTag(), out);
#endif
}

HWY_INLINE void from_bfloat16(float* out, const uint16_t* in) {
  store(out, from_bits(hn::ShiftLeft<16>(load_halves(in))));
}

HWY_INLINE void to_bfloat16(uint16_t* out, const float* in) {
  const Floats x = load(in);
  // The shift keeps the sign, so the halves are signed.
  const hn::Rebind<int16_t, FloatTag> tag;
  const Ints halves = select(hn::Eq(x, x), round_off<16>(bits_of(x)), splat_int(0x7FC0));
  hn::StoreU(hn::DemoteTo(tag, halves), tag, reinterpret_cast<int16_t*>(out));
}

HWY_INLINE void from_bytes(float* out, const uint8_t* in) {
  const hn::Rebind<uint8_t, FloatTag> tag;
  store(out, hn::ConvertTo(FloatTag(), hn::PromoteTo(IntTag(), hn::LoadU(tag, in))));
}

template <auto kOneVector, class Out, class In>
HWY_INLINE void convert(Out* out, const In* in, int64_t n) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) kOneVector(out + i, in + i);
  if (i >= n) return;
  In from[kLanes] = {};
  Out to[kLanes];
  std::copy(in + i, in + n, from);
  kOneVector(to, from);
  std::copy_n(to, n - i, out + i);
}

void widen_float16(float* out, const uint16_t* in, int64_t n) { convert<from_float16>(out, in, n); }
void narrow_float16(uint16_t* out, const float* in, int64_t n) { convert<to_float16>(out, in, n); }
void widen_bfloat16(float* out, const uint16_t* in, int64_t n) {
  convert<from_bfloat16>(out, in, n);
}
void narrow_bfloat16(uint16_t* out, const float* in, int64_t n) {
  convert<to_bfloat16>(out, in, n);
}
void widen_bytes(float* out, const uint8_t* in, int64_t n) { convert<from_bytes>(out, in, n); }

void widen_floats(double* out, const float* in, int64_t n) {
  const hn::ScalableTag<double> wide;
  const hn::Rebind<float, decltype(wide)> narrow;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(wide));
  int64_t i = 0;
  for (; i + kStep <= n; i += kStep) {
    hn::StoreU(hn::PromoteTo(wide, hn::LoadU(narrow, in + i)), wide, out + i);
  }
  for (; i < n; ++i) out[i] = in[i];
}

void reverse(float* out, const float* in, int64_t n) {
  int64_t i = 0;
  for (; i + kLanes <= n; i += kLanes) {
    store(out + i, hn::Reverse(FloatTag(), load(in - (i + kLanes - 1))));
  }
  for (; i < n; ++i) std::memcpy(out + i, in - i, sizeof(float));
}

HWY_INLINE void transpose_elements(float* out, int64_t out_stride, const float* in,
                                   int64_t in_stride, int64_t rows, int64_t columns) {
  for (int64_t c = 0; c < columns; ++c) {
    for (int64_t r = 0; r < rows; ++r) {
      std::memcpy(out + c * out_stride + r, in + r * in_stride + c, sizeof(float));
    }
  }
}

// A tile has kLanes rows and four columns, and becomes four vectors.
constexpr int64_t kTileColumns = 4;

#if HWY_TARGET == HWY_SCALAR
HWY_INLINE void transpose_tile(float* out, int64_t out_stride, const float* in, int64_t in_stride) {
  transpose_elements(out, out_stride, in, in_stride, kLanes, kTileColumns);
}
#else
// Four elements from every fourth row, so that the shuffles stay within 128-bit blocks.
template <class Tag>
HWY_INLINE hn::Vec<Tag> load_blocks(Tag tag, const float* in, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, in);
  } else {
    const hn::Half<Tag> half;
    constexpr auto kRows = static_cast<int64_t>(hn::MaxLanes(hn::Half<Tag>()));
    return hn::Combine(tag, load_blocks(half, in + kRows * stride, stride),
                       load_blocks(half, in, stride));
  }
}

HWY_INLINE void transpose_tile(float* out, int64_t out_stride, const float* in, int64_t in_stride) {
  const FloatTag tag;
  const Floats a = load_blocks(tag, in, in_stride);
  const Floats b = load_blocks(tag, in + in_stride, in_stride);
  const Floats c = load_blocks(tag, in + 2 * in_stride, in_stride);
  const Floats d = load_blocks(tag, in + 3 * in_stride, in_stride);
  const Floats ac_low = hn::InterleaveLower(tag, a, c);
  const Floats bd_low = hn::InterleaveLower(tag, b, d);
  const Floats ac_high = hn::InterleaveUpper(tag, a, c);
  const Floats bd_high = hn::InterleaveUpper(tag, b, d);
  store(out, hn::InterleaveLower(tag, ac_low, bd_low));
  store(out + out_stride, hn::InterleaveUpper(tag, ac_low, bd_low));
  store(out + 2 * out_stride, hn::InterleaveLower(tag, ac_high, bd_high));
  store(out + 3 * out_stride, hn::InterleaveUpper(tag, ac_high, bd_high));
}
#endif

void transpose(float* out, int64_t out_stride, const float* in, int64_t in_stride, int64_t rows,
               int64_t columns) {
  // A block reads whole cache lines before it moves on, and writes runs of several lines.
  constexpr int64_t kBlockRows = 32;
  constexpr int64_t kBlockColumns = 64;
  const int64_t tiled_rows = rows - rows % kLanes;
  const int64_t tiled_columns = columns - columns % kTileColumns;
  for (int64_t left = 0; left < tiled_columns; left += kBlockColumns) {
    const int64_t right = std::min(left + kBlockColumns, tiled_columns);
    for (int64_t top = 0; top < tiled_rows; top += kBlockRows) {
      const int64_t bottom = std::min(top + kBlockRows, tiled_rows);
      for (int64_t c = left; c < right; c += kTileColumns) {
        for (int64_t r = top; r < bottom; r += kLanes) {
          transpose_tile(out + c * out_stride + r, out_stride, in + r * in_stride + c, in_stride);
        }
      }
    }
  }
  if (tiled_rows < rows) {
    transpose_elements(out + tiled_rows, out_stride, in + tiled_rows * in_stride, in_stride,
                       rows - tiled_rows, tiled_columns);
  }
  if (tiled_columns < columns) {
    transpose_elements(out + tiled_columns * out_stride, out_stride, in + tiled_columns, in_stride,
                       rows, columns - tiled_columns);
  }
}

void spread(float* out, int64_t out_stride, const float* in, int64_t in_stride, int64_t rows,
            int64_t columns) {
  for (int64_t r = 0; r < rows; ++r, out += out_stride) {
    int32_t bits = 0;
    std::memcpy(&bits, in + r * in_stride, sizeof(bits));
    const Floats value = from_bits(splat_int(bits));
    for (int64_t c = 0; c < columns - kLanes; c += kLanes) store(out + c, value);
    store(out + columns - kLanes, value);
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void widen_float16(float* out, const uint16_t* in, int64_t n) {
  RUSHLIGHT_DISPATCH(widen_float16)(out, in, n);
}

void narrow_float16(uint16_t* out, const float* in, int64_t n) {
  RUSHLIGHT_DISPATCH(narrow_float16)(out, in, n);
}

void widen_bfloat16(float* out, const uint16_t* in, int64_t n) {
  RUSHLIGHT_DISPATCH(widen_bfloat16)(out, in, n);
}

void narrow_bfloat16(uint16_t* out, const float* in, int64_t n) {
  RUSHLIGHT_DISPATCH(narrow_bfloat16)(out, in, n);
}

void widen_bytes(float* out, const uint8_t* in, int64_t n) {
  RUSHLIGHT_DISPATCH(widen_bytes)(out, in, n);
}

void widen_floats(double* out, const float* in, int64_t n) {
  RUSHLIGHT_DISPATCH(widen_floats)(out, in, n);
}

void reverse_32bit(float* out, const float* in, int64_t n) {
  RUSHLIGHT_DISPATCH(reverse)(out, in, n);
}

void transpose_32bit(void* out, int64_t out_stride, const void* in, int64_t in_stride, int64_t rows,
                     int64_t columns) {
  const auto transpose = RUSHLIGHT_DISPATCH(transpose);
  transpose(static_cast<float*>(out), out_stride, static_cast<const float*>(in), in_stride, rows,
            columns);
}

void spread_32bit(void* out, int64_t out_stride, const void* in, int64_t in_stride, int64_t rows,
                  int64_t columns) {
  const auto spread = RUSHLIGHT_DISPATCH(spread);
  spread(static_cast<float*>(out), out_stride, static_cast<const float*>(in), in_stride, rows,
         columns);
}

}  // namespace rushlight::kernels
#endif
