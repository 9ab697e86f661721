#include "kernels/gemm_pairs.h"

#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

#include "kernels/gemm.h"
#include "kernels/target.h"

namespace rushlight::kernels {

// Small integers make every sum exact in any order, so the results must be equal.
bool agrees_with_float32(PairKernel kernel) {
  constexpr int64_t kRows = 2 * pairs::kRows + 1;
  constexpr int64_t kCols = pairs::kWidth + 19;
  constexpr int64_t kDepth = 37;
  std::vector<float> wide((kRows + kCols) * kDepth);
  for (size_t i = 0; i < wide.size(); ++i) wide[i] = static_cast<float>(i * i % 251) - 125;
  const std::vector<BFloat16> halves(wide.begin(), wide.end());
  std::vector<float> expected(kRows * kCols, 3);
  std::vector<float> found = expected;
  const Matrix<float> c{expected.data(), kCols, 1};
  gemm_serial<float>(
      {kRows, kCols, kDepth, {wide.data(), kDepth, 1}, {&wide[kRows * kDepth], kCols, 1}, c, c, 2});
  return kernel({kRows,
                 kCols,
                 kDepth,
                 {halves.data(), kDepth, 1},
                 {&halves[kRows * kDepth], kCols, 1},
                 {found.data(), kCols, 1},
                 2}) &&
         found == expected;
}

#if defined(__x86_64__)

#define RUSHLIGHT_AVX512_BF16 gnu::target("avx512f,avx512bw,avx512vl,avx512bf16")

namespace {

// No vector crosses a call, so the template is right even where it is not inlined.
struct Avx512Sums {
  __m512 lanes;

  [[RUSHLIGHT_AVX512_BF16]] void clear() { lanes = _mm512_setzero_ps(); }
  [[RUSHLIGHT_AVX512_BF16]] void add_products(uint32_t pair, const uint32_t* others) {
    lanes = _mm512_dpbf16_ps(lanes,
                             reinterpret_cast<__m512bh>(_mm512_set1_epi32(static_cast<int>(pair))),
                             reinterpret_cast<__m512bh>(_mm512_loadu_si512(others)));
  }
  [[RUSHLIGHT_AVX512_BF16]] void store(float* to) const { _mm512_storeu_ps(to, lanes); }
};

[[RUSHLIGHT_AVX512_BF16, gnu::flatten]] bool multiply_with_avx512(const PairProduct& product) {
  return pairs::multiply<Avx512Sums>(product);
}

}  // namespace

PairKernel hardware_pair_kernel() {
  if (active_target != Target::Avx512) return nullptr;
  static const bool works =
      __builtin_cpu_supports("avx512bf16") && agrees_with_float32(multiply_with_avx512);
  return works ? multiply_with_avx512 : nullptr;
}

#else

PairKernel hardware_pair_kernel() { return nullptr; }

#endif

}  // namespace rushlight::kernels
