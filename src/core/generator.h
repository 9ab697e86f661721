// The source of random bits: a Mersenne Twister that gives PyTorch's CPU sequence for a seed.
#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "core/span.h"

namespace rushlight {

// MT19937. It is not thread-safe: reach it through a RandomStream.
class Twister {
 public:
  static constexpr int kWords = 624;

  explicit Twister(uint64_t seed);

  uint32_t next32() {
    if (unread_ == 0) twist();
    --unread_;
    return tempered(words_[position_++]);
  }
  uint64_t next64() {
    const uint64_t high = next32();
    return high << 32 | next32();
  }
  // The same as `count` calls of next32, a block at a time.
  void fill(uint32_t* out, int64_t count);

  // Box and Muller's method makes normals in pairs, and the second waits here.
  std::optional<float> spare_float_normal;
  std::optional<double> spare_double_normal;

 private:
  friend class Generator;

  static uint32_t tempered(uint32_t word) {
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680;
    word ^= word << 15 & 0xefc60000;
    return word ^ word >> 18;
  }
  void twist();

  uint64_t seed_;
  std::array<uint32_t, kWords> words_;
  int32_t position_ = 0;
  int32_t unread_ = 0;
};

class Generator {
 public:
  static constexpr uint64_t kDefaultSeed = 67280421310721;

  explicit Generator(uint64_t seed = kDefaultSeed) : twister_(seed) {}

  void manual_seed(uint64_t seed);
  // Seeds from the operating system's entropy, and returns that seed.
  uint64_t seed();
  uint64_t initial_seed() const;

  // The bytes that PyTorch's CPU generator reads and writes.
  std::vector<uint8_t> get_state() const;
  void set_state(Span<uint8_t> bytes);

  // One draw, such as the key of a counter-based stream.
  uint64_t next64();

 private:
  friend class RandomStream;

  mutable std::mutex mutex_;
  Twister twister_;
};

// Seeded from the operating system until manual_seed is called.
Generator& default_generator();

// Holds a generator (the default one for null) for a run of consecutive draws. Do not use the
// thread pool or call operators meanwhile: the pool gives up the host's lock, and a thread that
// took it could then wait here for ever.
class RandomStream {
 public:
  explicit RandomStream(Generator* generator)
      : generator_(generator ? *generator : default_generator()), lock_(generator_.mutex_) {}

  Twister& operator*() const { return generator_.twister_; }
  Twister* operator->() const { return &generator_.twister_; }

 private:
  Generator& generator_;
  std::lock_guard<std::mutex> lock_;
};

}  // namespace rushlight
