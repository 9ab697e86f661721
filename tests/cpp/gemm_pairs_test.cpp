// The bfloat16 pair kernel, run on a scalar emulation of vdpbf16ps and on the hardware if present.
#include "kernels/gemm_pairs.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

namespace rushlight::kernels {
namespace {

// As Intel specifies it: the upper halves first, each step fused, and denormals flushed both ways.
struct EmulatedSums {
  float lanes[pairs::kLanes];

  static float flushed(float x) {
    return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x;
  }
  static float upper(uint32_t pair) { return flushed(std::bit_cast<float>(pair & 0xffff0000U)); }

  void clear() { std::fill_n(lanes, pairs::kLanes, 0.0F); }
  void add_products(uint32_t pair, const uint32_t* others) {
    for (int i = 0; i < pairs::kLanes; ++i) {
      lanes[i] = flushed(std::fma(upper(pair), upper(others[i]), lanes[i]));
      lanes[i] = flushed(std::fma(upper(pair << 16), upper(others[i] << 16), lanes[i]));
    }
  }
  void store(float* to) const { std::copy_n(lanes, pairs::kLanes, to); }
};

struct CrossedSums : EmulatedSums {
  void add_products(uint32_t pair, const uint32_t* others) {
    EmulatedSums::add_products(std::rotl(pair, 16), others);
  }
};

std::vector<PairKernel> kernels_here() {
  std::vector<PairKernel> found{pairs::multiply<EmulatedSums>};
  if (const PairKernel hardware = hardware_pair_kernel()) found.push_back(hardware);
  return found;
}

std::vector<BFloat16> random_values(int64_t count) {
  std::mt19937 engine(count);
  std::uniform_real_distribution<float> uniform(-1, 1);
  std::vector<BFloat16> values(count);
  for (BFloat16& value : values) value = BFloat16(uniform(engine));
  return values;
}

Matrix<const BFloat16> laid_out(const std::vector<BFloat16>& values, int64_t rows, int64_t cols,
                                bool by_columns) {
  return {values.data(), by_columns ? 1 : cols, by_columns ? rows : 1};
}

void expect_product(PairKernel kernel, int64_t rows, int64_t cols, int64_t depth, int layouts) {
  const std::vector<BFloat16> left = random_values(rows * depth);
  const std::vector<BFloat16> right = random_values(depth * cols);
  const auto a = laid_out(left, rows, depth, (layouts & 1) != 0);
  const auto b = laid_out(right, depth, cols, (layouts & 2) != 0);
  std::vector<float> sums(rows * (cols + 1), 5);
  const Matrix<float> c{sums.data(), cols + 1, 1};
  ASSERT_TRUE(kernel({rows, cols, depth, a, b, c, 0.5F}));
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < cols; ++j) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += double{a(i, k)} * double{b(k, j)};
      ASSERT_NEAR(c(i, j), 5 + 0.5 * sum, 1e-5) << rows << " x " << depth << " x " << cols;
    }
    ASSERT_EQ(c(i, cols), 5);
  }
}

TEST(PairKernel, MatchesDoublePrecisionInEveryLayout) {
  for (const PairKernel kernel : kernels_here()) {
    for (int layouts = 0; layouts < 4; ++layouts) {
      expect_product(kernel, 1, 1, 1, layouts);
      expect_product(kernel, 6, 64, 32, layouts);
      expect_product(kernel, 7, 65, 33, layouts);
      expect_product(kernel, 35, 150, 101, layouts);
    }
  }
}

// The result, which stays -1 if the kernel declines.
float times(PairKernel kernel, float left, float right) {
  const BFloat16 a(left);
  const BFloat16 b(right);
  float c = 0;
  return kernel({1, 1, 1, {&a}, {&b}, {&c}, 1}) ? c : c - 1;
}

TEST(PairKernel, DeclinesWhatItCouldFlush) {
  for (const PairKernel kernel : kernels_here()) {
    EXPECT_EQ(times(kernel, 0x1p-130F, 0x1p100F), -1);
    EXPECT_EQ(times(kernel, 0x1p100F, -0x1p-130F), -1);
    EXPECT_EQ(times(kernel, 0x1p-70F, 0x1p-70F), -1);
    EXPECT_EQ(times(kernel, 0x1p-56F, 0x1p-56F), 0x1p-112F);
    EXPECT_EQ(times(kernel, -0.0F, 3), 0);
  }
}

TEST(PairKernel, KeepsInfinitiesAndNaN) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const PairKernel kernel : kernels_here()) {
    EXPECT_EQ(times(kernel, kInfinity, -2), -kInfinity);
    EXPECT_TRUE(std::isnan(times(kernel, kInfinity, 0)));
  }
}

TEST(PairKernel, TheCheckAtFirstUseTellsRightFromWrong) {
  EXPECT_TRUE(agrees_with_float32(pairs::multiply<EmulatedSums>));
  EXPECT_FALSE(agrees_with_float32(pairs::multiply<CrossedSums>));
}

}  // namespace
}  // namespace rushlight::kernels
