#include "io/crc32c.h"

#include <array>
#include <cstring>

#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "kernels/target.h"

namespace rushlight::io {
namespace {

// With its bits reversed.
constexpr uint32_t kPolynomial = 0x82f63b78;

// Entry [k][b] is the CRC of the byte b followed by k zeros.
constexpr auto kTables = [] {
  std::array<std::array<uint32_t, 256>, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t crc = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? kPolynomial : 0);
      table[byte] = crc;
    }
  }
  return tables;
}();

uint64_t word_at(const char* words, size_t index) {
  uint64_t word = 0;
  std::memcpy(&word, words + 8 * index, 8);
  return word;
}

uint32_t add_words_by_table(uint32_t crc, const char* words, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const uint64_t word = word_at(words, i) ^ crc;
    crc = 0;
#pragma GCC unroll 8
    for (int k = 0; k < 8; ++k) crc ^= kTables[7 - k][word >> (8 * k) & 0xff];
  }
  return crc;
}

#if defined(__x86_64__)

bool has_instruction() { return __builtin_cpu_supports("sse4.2"); }

[[gnu::target("sse4.2")]] uint32_t add_words_by_instruction(uint32_t crc, const char* words,
                                                            size_t count) {
  uint64_t wide = crc;
  for (size_t i = 0; i < count; ++i) wide = __builtin_ia32_crc32di(wide, word_at(words, i));
  return static_cast<uint32_t>(wide);
}

#else

bool has_instruction() { return getauxval(AT_HWCAP) & HWCAP_CRC32; }

uint32_t add_words_by_instruction(uint32_t crc, const char* words, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    asm(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word_at(words, i)));
  }
  return crc;
}

#endif

}  // namespace

uint32_t crc32c(std::string_view bytes) {
  static const bool kHasInstruction = has_instruction();
  const bool by_instruction =
      kHasInstruction && kernels::active_target != kernels::Target::Portable;
  const size_t words = bytes.size() / 8;
  uint32_t crc = (by_instruction ? add_words_by_instruction : add_words_by_table)(
      ~uint32_t{0}, bytes.data(), words);
  for (const char byte : bytes.substr(8 * words)) {
    crc = crc >> 8 ^ kTables[0][(crc ^ static_cast<uint8_t>(byte)) & 0xff];
  }
  return ~crc;
}

}  // namespace rushlight::io
