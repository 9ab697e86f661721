#include "kernels/int8/tiles.h"

#include <cstring>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "kernels/target.h"

namespace rushlight::kernels::int8 {
namespace {

struct PortableShape {
  using Input = int16_t;
  static constexpr Element kElement = Element::Int16;
  static constexpr int64_t kGroup = 1, kLanes = 16, kVectors = 1;
};
using Portable = PlainUnit<PortableShape>;
constexpr TileKernel kPortable = kernel_of<Portable>("portable", multiply_tile<Portable>);

template <class Word>
Word word_at(const void* from) {
  Word word;
  std::memcpy(&word, from, sizeof(word));
  return word;
}

#if defined(__x86_64__)

#define RUSHLIGHT_AVX2 gnu::target("avx2")
#define RUSHLIGHT_VNNI gnu::target("avx2,avx512f,avx512bw,avx512vl,avx512vnni")

// vpmaddwd, on values widened to 16 bits.
struct Avx2 {
  using Input = int16_t;
  using Sums = __m256i;
  using Weights = __m256i;
  using Inputs = __m256i;
  static constexpr Element kElement = Element::Int16;
  static constexpr int64_t kGroup = 2, kLanes = 8, kVectors = 2;

  [[RUSHLIGHT_AVX2]] static void clear(Sums& sums) { sums = _mm256_setzero_si256(); }
  [[RUSHLIGHT_AVX2]] static void load(Weights& weights, const int8_t* from) {
    weights = _mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
  [[RUSHLIGHT_AVX2]] static void broadcast(Inputs& inputs, const Input* from) {
    inputs = _mm256_set1_epi32(word_at<int32_t>(from));
  }
  [[RUSHLIGHT_AVX2]] static void add_products(Sums& sums, const Inputs& a, const Weights& b) {
    // All 16 registers are taken, and left to itself GCC spills sums to make the products first.
    __m256i products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(a), "x"(b));
  }
  [[RUSHLIGHT_AVX2]] static void store(const Sums& sums, int32_t* to) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), sums);
  }
};

struct Vnni : VnniShape {
  using Sums = __m512i;
  using Weights = __m512i;
  using Inputs = __m512i;

  [[RUSHLIGHT_VNNI]] static void clear(Sums& sums) { sums = _mm512_setzero_si512(); }
  [[RUSHLIGHT_VNNI]] static void load(Weights& weights, const int8_t* from) {
    weights = _mm512_loadu_si512(from);
  }
  [[RUSHLIGHT_VNNI]] static void broadcast(Inputs& inputs, const Input* from) {
    inputs = _mm512_set1_epi32(word_at<int32_t>(from));
  }
  [[RUSHLIGHT_VNNI]] static void add_products(Sums& sums, const Inputs& a, const Weights& b) {
    // GCC copies each sum to another register and back around the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
  }
  [[RUSHLIGHT_VNNI]] static void store(const Sums& sums, int32_t* to) {
    _mm512_storeu_si512(to, sums);
  }
};

[[RUSHLIGHT_AVX2, gnu::flatten]] void multiply_with_avx2(const Tile& tile) {
  multiply_tile<Avx2>(tile);
}
[[RUSHLIGHT_VNNI, gnu::flatten]] void multiply_with_vnni(const Tile& tile) {
  multiply_tile<Vnni>(tile);
}

constexpr TileKernel kUsual = kernel_of<Avx2>("avx2", multiply_with_avx2);
constexpr TileKernel kRare = kernel_of<Vnni>("avx512-vnni", multiply_with_vnni);
constexpr Target kTargetOfRare = Target::Avx512;

bool has_rare_instruction() { return __builtin_cpu_supports("avx512vnni"); }

#elif defined(__aarch64__)

struct NeonSums {
  using Input = int8_t;
  using Sums = int32x4_t;
  static constexpr Element kElement = Element::Int8Less128;
  static constexpr int64_t kLanes = 4, kVectors = 4;

  static void clear(Sums& sums) { sums = vdupq_n_s32(0); }
  static void store(const Sums& sums, int32_t* to) { vst1q_s32(to, sums); }
};

// One product fits 16 bits, and pairs of them are widened as they are added.
struct Neon : NeonSums {
  using Weights = int8x8_t;
  using Inputs = int8x8_t;
  static constexpr int64_t kGroup = 2;

  static void load(Weights& weights, const int8_t* from) { weights = vld1_s8(from); }
  static void broadcast(Inputs& inputs, const Input* from) {
    inputs = vreinterpret_s8_s16(vdup_n_s16(word_at<int16_t>(from)));
  }
  static void add_products(Sums& sums, const Inputs& a, const Weights& b) {
    sums = vpadalq_s16(sums, vmull_s8(a, b));
  }
};

struct NeonDot : NeonSums {
  using Weights = int8x16_t;
  using Inputs = int8x16_t;
  static constexpr int64_t kGroup = 4;

  static void load(Weights& weights, const int8_t* from) { weights = vld1q_s8(from); }
  static void broadcast(Inputs& inputs, const Input* from) {
    inputs = vreinterpretq_s8_s32(vdupq_n_s32(word_at<int32_t>(from)));
  }
  static void add_products(Sums& sums, const Inputs& a, const Weights& b) {
    // Not every compiler offers the intrinsic to a file that is built for plain ARMv8.
    asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(a), "w"(b));
  }
};

constexpr TileKernel kUsual = kernel_of<Neon>("neon", multiply_tile<Neon>);
constexpr TileKernel kRare = kernel_of<NeonDot>("neon-dotprod", multiply_tile<NeonDot>);
constexpr Target kTargetOfRare = Target::Neon;

bool has_rare_instruction() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }

#endif

template <class Input>
bool is_exact_on(const TileKernel& kernel) {
  constexpr int64_t kLength = 12;
  const std::vector<int64_t> rows{0, 13, 1, 40, 27, 64};
  const std::vector<int64_t> runs{0, 35};
  // Most values are extreme, in stretches, so that neighbouring products overflow 16 bits.
  const auto byte_at = [](size_t i) { return i % 23 < 9 ? 255 : i % 23 < 17 ? 0 : i * i % 256; };
  std::vector<Input> a(128);
  std::vector<int8_t> b(2 * kLength * kernel.width);
  for (size_t i = 0; i < a.size(); ++i) {
    a[i] = static_cast<Input>(byte_at(i) - (kernel.element == Element::Int8Less128 ? 128 : 0));
  }
  for (size_t i = 0; i < b.size(); ++i) b[i] = static_cast<int8_t>(byte_at(i) - 128);
  for (int64_t count = 1; count <= kTileRows; ++count) {
    std::vector<int32_t> sums(count * kernel.width);
    kernel.multiply({a.data(), {rows.data(), count}, runs, kLength, b.data(), sums.data()});
    for (int64_t at = 0; at < std::ssize(sums); ++at) {
      const int64_t row = rows[at / kernel.width], column = at % kernel.width;
      for (int64_t k = 0; k < 2 * kLength; ++k) {
        sums[at] -= a[row + runs[k / kLength] + k % kLength] *
                    b[(k / kernel.group * kernel.width + column) * kernel.group + k % kernel.group];
      }
      if (sums[at] != 0) return false;
    }
  }
  return true;
}

}  // namespace

bool is_exact(const TileKernel& kernel) {
  if (kernel.element == Element::Int16) return is_exact_on<int16_t>(kernel);
  return kernel.element == Element::UInt8 ? is_exact_on<uint8_t>(kernel)
                                          : is_exact_on<int8_t>(kernel);
}

std::vector<const TileKernel*> supported_tile_kernels() {
  const Target best = supported_targets().front();
  std::vector<const TileKernel*> kernels;
  if (best == kTargetOfRare && has_rare_instruction()) kernels.push_back(&kRare);
  if (best != Target::Portable) kernels.push_back(&kUsual);
  kernels.push_back(&kPortable);
  return kernels;
}

const TileKernel& tile_kernel() {
  if (active_target == Target::Portable) return kPortable;
  if (active_target != kTargetOfRare) return kUsual;
  static const bool works = has_rare_instruction() && is_exact(kRare);
  return works ? kRare : kUsual;
}

}  // namespace rushlight::kernels::int8
