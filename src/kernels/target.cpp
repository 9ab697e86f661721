#include "kernels/target.h"

#include <array>
#include <string>

#if defined(__aarch64__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "core/error.h"

namespace rushlight::kernels {

std::string_view name_of(Target target) {
  constexpr std::array<std::string_view, 4> kNames{"portable", "neon", "avx2", "avx512"};
  return kNames[static_cast<size_t>(target)];
}

// Each test lists the features that Highway compiles that target with.
std::vector<Target> supported_targets() {
  std::vector<Target> targets;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
    targets.push_back(Target::Avx512);
  }
  if (avx2) targets.push_back(Target::Avx2);
#elif defined(__aarch64__)
  if (getauxval(AT_HWCAP) & HWCAP_AES) targets.push_back(Target::Neon);
#endif
  targets.push_back(Target::Portable);
  return targets;
}

Target active_target = supported_targets().front();

void set_target(std::string_view name) {
  std::string known;
  for (const Target target : supported_targets()) {
    if (name_of(target) == name) {
      active_target = target;
      return;
    }
    known += format_text(known.empty() ? "{}" : ", {}", name_of(target));
  }
  fail<ErrorKind::Value>("this CPU has no SIMD target '{}': it has {}", name, known);
}

}  // namespace rushlight::kernels
