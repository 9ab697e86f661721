#include "kernels/random.h"

#include <cmath>
#include <numbers>

#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/random.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

void uniform_floats(float* out, const uint32_t* words, int64_t count, float start, float width) {
  for (int64_t i = 0; i < count; ++i) out[i] = std::fma(unit_float(words[i]), width, start);
}

void uniform_doubles(double* out, const uint32_t* words, int64_t count, double start,
                     double width) {
  for (int64_t i = 0; i < count; ++i) {
    out[i] = std::fma(unit_double(words[2 * i], words[2 * i + 1]), width, start);
  }
}

// Box and Muller's method. The groups are taken apart, as a vector may be longer than their halves.
void normal_floats(float* out, const uint32_t* words, int64_t count, float mean, float std) {
  using namespace simd;
  constexpr int64_t kHalf = kNormalGroup / 2;
  float first[kRandomTile / 2 + kHalf];
  float second[kRandomTile / 2 + kHalf];
  const int64_t pairs = count / 2;
  for (int64_t start = 0; start < pairs; start += kHalf) {
    for (int64_t i = 0; i < kHalf; ++i) {
      first[start + i] = 1 - unit_float(words[2 * start + i]);
      second[start + i] = unit_float(words[2 * start + kHalf + i]);
    }
  }
  for (int64_t i = pairs; i < pairs + kHalf; ++i) first[i] = second[i] = 1;
  for (int64_t i = 0; i < pairs; i += kLanes) {
    const Floats radius = hn::Sqrt(splat(-2.0F) * simd::log(load(first + i)));
    const Floats angle = splat(2 * std::numbers::pi_v<float>) * load(second + i);
    store(first + i, hn::MulAdd(radius * simd::cos(angle), splat(std), splat(mean)));
    store(second + i, hn::MulAdd(radius * simd::sin(angle), splat(std), splat(mean)));
  }
  for (int64_t start = 0; start < pairs; start += kHalf) {
    for (int64_t i = 0; i < kHalf; ++i) {
      out[2 * start + i] = first[start + i];
      out[2 * start + kHalf + i] = second[start + i];
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void uniform_from_words(float* out, const uint32_t* words, int64_t count, float start,
                        float width) {
  RUSHLIGHT_DISPATCH(uniform_floats)(out, words, count, start, width);
}

void uniform_from_words(double* out, const uint32_t* words, int64_t count, double start,
                        double width) {
  RUSHLIGHT_DISPATCH(uniform_doubles)(out, words, count, start, width);
}

void normal_from_words(float* out, const uint32_t* words, int64_t count, float mean, float std) {
  RUSHLIGHT_DISPATCH(normal_floats)(out, words, count, mean, std);
}

void normal_from_words(double* out, const uint32_t* words, int64_t count, double mean, double std) {
  constexpr int64_t kHalf = kNormalGroup / 2;
  uniform_from_words(out, words, count, 0, 1);
  for (double* group = out; group < out + count; group += kNormalGroup) {
    for (int64_t i = 0; i < kHalf; ++i) {
      const double radius = std::sqrt(-2 * std::log(1 - group[i]));
      const double angle = 2 * std::numbers::pi * group[kHalf + i];
      group[i] = radius * std::cos(angle) * std + mean;
      group[kHalf + i] = radius * std::sin(angle) * std + mean;
    }
  }
}

}  // namespace rushlight::kernels
#endif
