// What the zip reader and writer share: the format's constants, and its checksum.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/function_ref.h"

namespace rushlight::io::zip {

inline constexpr std::string_view kLocalHeader = "PK\3\4";
inline constexpr std::string_view kDirectoryEntry = "PK\1\2";
inline constexpr std::string_view kEnd = "PK\5\6";
inline constexpr std::string_view kEnd64 = "PK\6\6";
inline constexpr std::string_view kEnd64Locator = "PK\6\7";

inline constexpr int64_t kLocalHeaderSize = 30;
inline constexpr int64_t kEndSize = 22;
inline constexpr int64_t kEnd64Size = 56;
inline constexpr int64_t kEnd64LocatorSize = 20;

// A field with all its bits set says that the value is in a ZIP64 structure.
inline constexpr int64_t kFull16 = 0xffff;
inline constexpr int64_t kFull32 = 0xffffffff;
inline constexpr int kZip64Field = 1;

inline constexpr int kStored = 0;
inline constexpr int kDeflated = 8;

// The CRC-32, computed in blocks on all threads. If there is a `fill`, fill(offset, count) produces
// each block just before it is summed, while it is in the cache.
uint32_t checksum(std::string_view bytes,
                  const FunctionRef<void(int64_t, int64_t)>* fill = nullptr);

}  // namespace rushlight::io::zip
