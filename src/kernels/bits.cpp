#include "kernels/bits.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bits.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/target.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

// The compiler vectorises this for each target.
template <Bitwise kOperation>
void combine_bytes(uint8_t* out, const uint8_t* a, const uint8_t* b, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = combined<kOperation>(a[i], b[i]);
}

void run_bits(Bitwise operation, uint8_t* out, const uint8_t* a, const uint8_t* b, int64_t count) {
  switch (operation) {
    case Bitwise::And:
      return combine_bytes<Bitwise::And>(out, a, b, count);
    case Bitwise::Or:
      return combine_bytes<Bitwise::Or>(out, a, b, count);
    case Bitwise::Xor:
      return combine_bytes<Bitwise::Xor>(out, a, b, count);
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void combine_bits(Bitwise operation, void* out, const void* a, const void* b, int64_t bytes) {
  const auto run = RUSHLIGHT_DISPATCH(run_bits);
  run(operation, static_cast<uint8_t*>(out), static_cast<const uint8_t*>(a),
      static_cast<const uint8_t*>(b), bytes);
}

}  // namespace rushlight::kernels
#endif
