// Which SIMD instruction set the kernels use, and the macro that calls a kernel's copy for it.
//
// Only Highway's headers are used: choosing the target here spares us its shared library.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace rushlight::kernels {

enum class Target : uint8_t { Portable, Neon, Avx2, Avx512 };

// The best that the CPU has, until set_target is called.
extern Target active_target;

std::string_view name_of(Target target);
// Best first.
std::vector<Target> supported_targets();
// Raises if the name is unknown or the CPU lacks the target. No kernel may be running.
void set_target(std::string_view name);

}  // namespace rushlight::kernels

// The active target's copy of `function`, which is defined in namespace HWY_NAMESPACE.
#if defined(__x86_64__)
#define RUSHLIGHT_DISPATCH(function)                                                               \
  (::rushlight::kernels::active_target == ::rushlight::kernels::Target::Avx512 ? &N_AVX3::function \
   : ::rushlight::kernels::active_target == ::rushlight::kernels::Target::Avx2                     \
       ? &N_AVX2::function                                                                         \
       : HWY_CHOOSE_FALLBACK(function))
#else
#define RUSHLIGHT_DISPATCH(function)                                         \
  (::rushlight::kernels::active_target == ::rushlight::kernels::Target::Neon \
       ? HWY_CHOOSE_NEON(function)                                           \
       : HWY_CHOOSE_FALLBACK(function))
#endif
