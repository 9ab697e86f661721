// The int8 tiles of this processor, and the whole product on imitations of the others'
// instructions.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "kernels/int8/product.h"

namespace rushlight::kernels::int8 {
namespace {

// That of NEON's sdot.
struct DotShape {
  using Input = int8_t;
  static constexpr Element kElement = Element::Int8Less128;
  static constexpr int64_t kGroup = 4, kLanes = 4, kVectors = 4;
};

// What AVX2's vpmaddubsw would do.
struct Saturating : PlainUnit<VnniShape> {
  static void add_products(Sums& sums, Inputs a, Weights b) {
    for (int64_t at = 0; at < kLanes * kGroup; at += 2) {
      sums[at / 4] += std::clamp(a[at % 4] * b[at] + a[at % 4 + 1] * b[at + 1], -32768, 32767);
    }
  }
};

template <class Unit>
constexpr TileKernel kImitation = kernel_of<Unit>("imitation", multiply_tile<Unit>);

std::vector<const TileKernel*> all_kernels() {
  std::vector<const TileKernel*> kernels = supported_tile_kernels();
  kernels.push_back(&kImitation<PlainUnit<VnniShape>>);
  kernels.push_back(&kImitation<PlainUnit<DotShape>>);
  return kernels;
}

TEST(Int8, TheSelfCheckTellsExactTilesFromSaturatingOnes) {
  for (const TileKernel* kernel : all_kernels()) EXPECT_TRUE(is_exact(*kernel)) << kernel->name;
  EXPECT_FALSE(is_exact(kImitation<Saturating>));
}

TEST(Int8, EveryKernelGivesTheExactConvolution) {
  constexpr int64_t kLength = 61, kInputs = 5, kOutputs = 70, kTaps = 3, kZero = 9;
  std::mt19937 random(0);  // NOLINT(cert-msc51-cpp)
  std::vector<uint8_t> x(kLength * kInputs);
  std::vector<int8_t> w(kOutputs * kTaps * kInputs);
  for (uint8_t& value : x) value = static_cast<uint8_t>(random());
  for (int8_t& value : w) value = static_cast<int8_t>(random());
  const std::vector<float> scales(kOutputs, 1);
  ConvShape shape{1, 1, kInputs, kOutputs, {}};
  shape.axes[2] = {kLength, kLength, kTaps, 1, 1, 1};

  for (const int32_t weight_zero : {0, -7}) {
    std::vector<float> expected(kLength * kOutputs);
    for (int64_t at = 0; at < kLength * kOutputs; ++at) {
      for (int64_t k = 0; k < kTaps * kInputs; ++k) {
        const int64_t place = (at / kOutputs - 1) * kInputs + k;
        if (place < 0 || place >= kLength * kInputs) continue;
        expected[at] += static_cast<float>((x[place] - kZero) *
                                           (w[at % kOutputs * kTaps * kInputs + k] - weight_zero));
      }
    }
    const std::vector<int32_t> zeros(kOutputs, weight_zero);
    for (const TileKernel* kernel : all_kernels()) {
      const PackedWeights packed(
          {w.data(), scales.data(), zeros.data(), 1, kOutputs, kTaps, kInputs, kTaps}, *kernel);
      std::vector<float> found(expected.size());
      Epilogue epilogue;
      epilogue.out = {found.data(), kOutputs, false, {}};
      convolve(shape, x.data(), Code{1, kZero, 0}, packed, epilogue);
      EXPECT_EQ(found, expected) << kernel->name;
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels::int8
