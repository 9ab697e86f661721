// The Castagnoli CRC, by the processor's own instruction where it has one.
#pragma once

#include <cstdint>
#include <string_view>

namespace rushlight::io {

uint32_t crc32c(std::string_view bytes);

}  // namespace rushlight::io
