#include "kernels/int8/bytes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/int8/bytes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using int8::Code;
using Floats = simd::Vector<float>;
constexpr simd::Tag<float> kFloats;
constexpr simd::Tag<int32_t> kInts;
constexpr hn::Rebind<uint8_t, simd::Tag<float>> kBytes;
constexpr int64_t kLanes = simd::kLanesOf<float>;

// These two take at most one vector.
HWY_INLINE Floats decoded(const uint8_t* in, int64_t count, Code code) {
  const auto bytes = count >= kLanes ? hn::LoadU(kBytes, in) : simd::load_first(kBytes, in, count);
  const auto whole = hn::PromoteTo(kInts, hn::Xor(bytes, hn::Set(kBytes, code.flip)));
  return hn::Mul(hn::ConvertTo(kFloats, hn::Sub(whole, hn::Set(kInts, code.zero))),
                 hn::Set(kFloats, code.scale));
}

HWY_INLINE void store_encoded(Floats x, float inverse, Code code, uint8_t* out, int64_t count) {
  const Floats steps = hn::Mul(x, hn::Set(kFloats, inverse));
  const Floats least = hn::Set(kFloats, -256.0F);
  const Floats bounded =
      hn::Min(hn::IfThenElse(hn::Gt(steps, least), steps, least), hn::Set(kFloats, 256.0F));
  // Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
  const auto shifted = hn::BitCast(kInts, hn::Add(bounded, hn::Set(kFloats, 12582912.0F)));
  const auto whole = hn::Sub(shifted, hn::Set(kInts, 0x4B400000 - code.zero));
  const auto bytes = hn::Xor(hn::DemoteTo(kBytes, whole), hn::Set(kBytes, code.flip));
  if (count >= kLanes) return hn::StoreU(bytes, kBytes, out);
  simd::store_first(kBytes, out, bytes, count);
}

HWY_INLINE Floats load_floats(const float* in, int64_t count) {
  return count >= kLanes ? hn::LoadU(kFloats, in) : simd::load_first(kFloats, in, count);
}

HWY_INLINE void store_floats(Floats x, float* out, int64_t count) {
  if (count >= kLanes) return hn::StoreU(x, kFloats, out);
  simd::store_first(kFloats, out, x, count);
}

void encode_floats(const float* in, uint8_t* out, int64_t count, Code code) {
  const float inverse = 1 / code.scale;
  for (int64_t i = 0; i < count; i += kLanes) {
    store_encoded(load_floats(in + i, count - i), inverse, code, out + i, count - i);
  }
}

void decode_bytes(const uint8_t* in, float* out, int64_t count, Code code) {
  for (int64_t i = 0; i < count; i += kLanes) {
    store_floats(decoded(in + i, count - i, code), out + i, count - i);
  }
}

Code find_code(const float* in, int64_t count) {
  Floats lows = hn::Zero(kFloats), highs = lows, poison = lows;
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats x = load_floats(in + i, count - i);
    lows = hn::Min(lows, x);
    highs = hn::Max(highs, x);
    poison = hn::Or(poison, hn::Sub(x, x));
  }
  if (std::isnan(simd::across_lanes<simd::Add>(kFloats, poison))) {
    return {std::numeric_limits<float>::quiet_NaN(), 0, 0};
  }
  const float low = simd::across_lanes<simd::Smallest>(kFloats, lows);
  const float high = simd::across_lanes<simd::Largest>(kFloats, highs);
  const float scale = std::max(high / 255 - low / 255, std::numeric_limits<float>::min());
  return {scale, static_cast<int32_t>(std::nearbyint(-low / scale)), 0};
}

void stage_bytes(const uint8_t* HWY_RESTRICT in, void* HWY_RESTRICT out, int64_t count,
                 int8::Element element, uint8_t flip) {
  if (element == int8::Element::Int16) {
    for (int64_t i = 0; i < count; ++i) {
      static_cast<int16_t*>(out)[i] = static_cast<int16_t>(in[i] ^ flip);
    }
    return;
  }
  const uint8_t mask = element == int8::Element::UInt8 ? flip : flip ^ 0x80;
  for (int64_t i = 0; i < count; ++i) static_cast<uint8_t*>(out)[i] = in[i] ^ mask;
}

HWY_INLINE Floats load_from(const int8::Rows& rows, int64_t at, int64_t count) {
  return rows.is_coded ? decoded(static_cast<const uint8_t*>(rows.data) + at, count, rows.code)
                       : load_floats(static_cast<const float*>(rows.data) + at, count);
}

HWY_INLINE void store_to(const int8::Rows& rows, float inverse, int64_t at, Floats x,
                         int64_t count) {
  if (!rows.is_coded) return store_floats(x, static_cast<float*>(rows.data) + at, count);
  store_encoded(x, inverse, rows.code, static_cast<uint8_t*>(rows.data) + at, count);
}

// All but the activation, for the vector of columns at j.
template <bool kHasResidual, bool kIsWhole>
void finish_columns(const int8::Finish& given, const int32_t* sums, int64_t j, int8::Rows out) {
  const int8::Finish p = given;
  const int64_t count = kIsWhole ? kLanes : p.columns - j;
  const Floats low = hn::Set(kFloats, p.low), high = hn::Set(kFloats, p.high);
  const auto totals = hn::LoadU(kInts, p.totals + j);
  const Floats scales = hn::LoadU(kFloats, p.scales + j), biases = hn::LoadU(kFloats, p.biases + j);
  const float inverse = 1 / out.code.scale;
  auto offsets = hn::Mul(totals, hn::Set(kInts, p.inputs->zero));
  Floats factors = hn::Mul(scales, hn::Set(kFloats, p.inputs->scale));
  for (int64_t i = 0; i < p.rows; ++i) {
    if (p.input_step != 0) {
      offsets = hn::Mul(totals, hn::Set(kInts, p.inputs[i].zero));
      factors = hn::Mul(scales, hn::Set(kFloats, p.inputs[i].scale));
    }
    const auto exact = hn::Sub(hn::LoadU(kInts, sums + i * p.width + j), offsets);
    Floats x = hn::Add(hn::Mul(hn::ConvertTo(kFloats, exact), factors), biases);
    if constexpr (kHasResidual) {
      x = hn::Add(x, load_from(p.residual, i * p.residual.stride + j, count));
    }
    // In this order, x86 leaves NaN as it is. So do comparisons, anywhere.
    if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2) {
      x = hn::Min(high, hn::Max(low, x));
    } else {
      x = hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
    }
    store_to(out, inverse, i * out.stride + j, x, count);
  }
}

void finish_block(const int8::Finish& p, const int32_t* sums, float* values) {
  const int8::Rows out = p.activation ? int8::Rows{values, p.width, false, {}} : p.out;
  if (p.activation && p.columns < p.width) std::fill_n(values, p.rows * p.width, 0.0F);
  for (int64_t j = 0; j < p.columns; j += kLanes) {
    const bool is_whole = j + kLanes <= p.columns;
    if (p.residual.data) {
      (is_whole ? finish_columns<true, true> : finish_columns<true, false>)(p, sums, j, out);
    } else {
      (is_whole ? finish_columns<false, true> : finish_columns<false, false>)(p, sums, j, out);
    }
  }
  if (!p.activation) return;
  p.activation(values, &values, p.rows * p.width);
  const int8::Finish last = p;
  const float inverse = 1 / last.out.code.scale;
  for (int64_t i = 0; i < last.rows; ++i) {
    for (int64_t j = 0; j < last.columns; j += kLanes) {
      store_to(last.out, inverse, i * last.out.stride + j,
               hn::LoadU(kFloats, values + i * last.width + j), last.columns - j);
    }
  }
}

void depthwise_tile(const int8::Tile& tile) {
  constexpr int64_t kWidth = int8::kDepthwiseWidth, kVectors = kWidth / kLanes;
  constexpr hn::Rebind<int16_t, simd::Tag<float>> kShorts;
  int32_t* out = tile.sums;
  for (const int64_t row : tile.rows) {
    simd::Vector<int32_t> sums[kVectors];
    RUSHLIGHT_UNROLLED for (int64_t v = 0; v < kVectors; ++v) sums[v] = hn::Zero(kInts);
    const auto* b = reinterpret_cast<const int16_t*>(tile.b);
    for (const int64_t run : tile.runs) {
      const int16_t* a = static_cast<const int16_t*>(tile.a) + row + run;
      RUSHLIGHT_UNROLLED for (int64_t v = 0; v < kVectors; ++v, a += kLanes, b += kLanes) {
        // A uint8 times an int8 fits 16 bits.
        const auto products = hn::Mul(hn::LoadU(kShorts, a), hn::LoadU(kShorts, b));
        sums[v] = hn::Add(sums[v], hn::PromoteTo(kInts, products));
      }
    }
    RUSHLIGHT_UNROLLED for (int64_t v = 0; v < kVectors; ++v, out += kLanes) {
      hn::StoreU(sums[v], kInts, out);
    }
  }
}

void maxima_of(const uint8_t* in, Span<int64_t> pixels, int64_t count, uint8_t flip, uint8_t* out) {
  constexpr hn::CappedTag<uint8_t, 16> kChannels;
  constexpr auto kStep = static_cast<int64_t>(hn::MaxLanes(kChannels));
  const auto flips = hn::Set(kChannels, flip);
  int64_t c = 0;
  for (; c + kStep <= count; c += kStep) {
    auto most = hn::Zero(kChannels);
    for (const int64_t pixel : pixels) {
      most = hn::Max(most, hn::Xor(hn::LoadU(kChannels, in + pixel + c), flips));
    }
    hn::StoreU(hn::Xor(most, flips), kChannels, out + c);
  }
  for (; c < count; ++c) {
    uint8_t most = 0;
    for (const int64_t pixel : pixels) most = std::max<uint8_t>(most, in[pixel + c] ^ flip);
    out[c] = most ^ flip;
  }
}

void sums_of(const uint8_t* in, Span<int64_t> pixels, int64_t count, Code code, float* out) {
  constexpr int64_t kChannels = 64;
  for (int64_t first = 0; first < count; first += kChannels) {
    const int64_t n = std::min(kChannels, count - first);
    int64_t sums[kChannels] = {};
    for (const int64_t pixel : pixels) {
      for (int64_t c = 0; c < n; ++c) sums[c] += in[pixel + first + c] ^ code.flip;
    }
    for (int64_t c = 0; c < n; ++c) {
      out[first + c] = static_cast<float>(sums[c] - code.zero * pixels.size()) * code.scale;
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels::int8 {

void encode(const float* in, uint8_t* out, int64_t count, Code code) {
  RUSHLIGHT_DISPATCH(encode_floats)(in, out, count, code);
}

void decode(const uint8_t* in, float* out, int64_t count, Code code) {
  RUSHLIGHT_DISPATCH(decode_bytes)(in, out, count, code);
}

Code code_spanning(const float* in, int64_t count) {
  return RUSHLIGHT_DISPATCH(find_code)(in, count);
}

void stage(const uint8_t* in, void* out, int64_t count, Element element, uint8_t flip) {
  RUSHLIGHT_DISPATCH(stage_bytes)(in, out, count, element, flip);
}

void finish(const Finish& plan, const int32_t* sums, float* values) {
  RUSHLIGHT_DISPATCH(finish_block)(plan, sums, values);
}

void multiply_depthwise(const Tile& tile) { RUSHLIGHT_DISPATCH(depthwise_tile)(tile); }

void take_maxima(const uint8_t* in, Span<int64_t> pixels, int64_t count, uint8_t flip,
                 uint8_t* out) {
  RUSHLIGHT_DISPATCH(maxima_of)(in, pixels, count, flip, out);
}

void take_sums(const uint8_t* in, Span<int64_t> pixels, int64_t count, Code code, float* out) {
  RUSHLIGHT_DISPATCH(sums_of)(in, pixels, count, code, out);
}

}  // namespace rushlight::kernels::int8
#endif
