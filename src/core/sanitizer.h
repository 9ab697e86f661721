// What the code needs to know about a build with a sanitizer.
#pragma once

// Clang 14 does not define gcc's macro.
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define RUSHLIGHT_ADDRESS_SANITIZER
#endif
#endif

namespace rushlight {

// AddressSanitizer sees an overrun or a use after free only in a block that has its exact size and
// goes straight back to the system.
#if defined(RUSHLIGHT_ADDRESS_SANITIZER) || defined(__SANITIZE_ADDRESS__)
inline constexpr bool kReusesMemory = false;
#else
inline constexpr bool kReusesMemory = true;
#endif

}  // namespace rushlight
