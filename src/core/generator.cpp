#include "core/generator.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <random>

#include "core/error.h"
#include "core/fork_gate.h"

namespace rushlight {
namespace {

// The layout of a saved state. The padding is spelled out so that equal states are equal bytes.
struct SavedState {
  uint64_t seed;
  int32_t unread_plus_one;
  int32_t is_seeded;
  uint64_t position;
  std::array<uint64_t, Twister::kWords> words;
  double unused0;
  double double_normal;
  double unused1;
  int32_t has_double_normal;
  int32_t unused2;
  float float_normal;
  uint8_t has_float_normal;
  std::array<uint8_t, 3> unused3;
};
static_assert(sizeof(SavedState) == 5056);

// 53 bits, so that the seed survives a trip through a double.
uint64_t system_seed() {
  std::random_device device;
  const uint64_t high = device();
  return (high << 32 | device()) & ((uint64_t{1} << 53) - 1);
}

}  // namespace

Twister::Twister(uint64_t seed) : seed_(seed) {
  words_[0] = static_cast<uint32_t>(seed);
  for (uint32_t i = 1; i < kWords; ++i) {
    words_[i] = 1812433253 * (words_[i - 1] ^ words_[i - 1] >> 30) + i;
  }
}

// The ring is cut where its indices wrap, so that each loop vectorises.
void Twister::twist() {
  constexpr int kLag = 397;
  const auto renew = [this](int i, int next, int lagged) {
    const uint32_t mixed = (words_[i] & 0x80000000) | (words_[next] & 0x7fffffff);
    words_[i] = words_[lagged] ^ mixed >> 1 ^ (-(mixed & 1) & 0x9908b0df);
  };
  for (int i = 0; i < kWords - kLag; ++i) renew(i, i + 1, i + kLag);
  for (int i = kWords - kLag; i < kWords - 1; ++i) renew(i, i + 1, i + kLag - kWords);
  renew(kWords - 1, 0, kLag - 1);
  position_ = 0;
  unread_ = kWords;
}

void Twister::fill(uint32_t* out, int64_t count) {
  while (count > 0) {
    if (unread_ == 0) twist();
    const auto run = static_cast<int32_t>(std::min<int64_t>(count, unread_));
    out = std::transform(&words_[position_], &words_[position_] + run, out, tempered);
    position_ += run;
    unread_ -= run;
    count -= run;
  }
}

void Generator::manual_seed(uint64_t seed) {
  const BriefLock lock(mutex_);
  twister_ = Twister(seed);
}

uint64_t Generator::seed() {
  const uint64_t fresh = system_seed();
  manual_seed(fresh);
  return fresh;
}

uint64_t Generator::initial_seed() const {
  const BriefLock lock(mutex_);
  return twister_.seed_;
}

uint64_t Generator::next64() {
  const BriefLock lock(mutex_);
  return twister_.next64();
}

std::vector<uint8_t> Generator::get_state() const {
  SavedState state{};
  const BriefLock lock(mutex_);
  state.seed = twister_.seed_;
  state.unread_plus_one = twister_.unread_ + 1;
  state.is_seeded = 1;
  state.position = twister_.position_;
  std::ranges::copy(twister_.words_, state.words.begin());
  state.double_normal = twister_.spare_double_normal.value_or(0);
  state.has_double_normal = twister_.spare_double_normal.has_value();
  state.float_normal = twister_.spare_float_normal.value_or(0);
  state.has_float_normal = twister_.spare_float_normal.has_value();
  const auto* bytes = reinterpret_cast<const uint8_t*>(&state);
  return {bytes, bytes + sizeof(state)};
}

void Generator::set_state(Span<uint8_t> bytes) {
  // Old states end before the spare float.
  check(bytes.size() == sizeof(SavedState) || bytes.size() == offsetof(SavedState, float_normal),
        "a generator's state has {} bytes, but got {}", sizeof(SavedState), bytes.size());
  SavedState state{};
  std::memcpy(&state, bytes.data(), bytes.size());
  check(state.is_seeded == 1 && state.unread_plus_one > 0 && state.position <= Twister::kWords &&
            state.position + state.unread_plus_one - 1 <= Twister::kWords,
        "these bytes are not the state of a generator");
  Twister restored(state.seed);
  restored.unread_ = state.unread_plus_one - 1;
  restored.position_ = static_cast<int32_t>(state.position);
  std::ranges::copy(state.words, restored.words_.begin());
  // A ring of zeros gives only zeros, on which a rejection sampler would never end.
  check(std::any_of(restored.words_.begin() + 1, restored.words_.end(), std::identity()),
        "these bytes are not the state of a generator: its words are all zero");
  if (state.has_double_normal) restored.spare_double_normal = state.double_normal;
  if (state.has_float_normal) restored.spare_float_normal = state.float_normal;
  const BriefLock lock(mutex_);
  twister_ = restored;
}

Generator& default_generator() {
  static auto& generator = *new Generator(system_seed());
  return generator;
}

}  // namespace rushlight
