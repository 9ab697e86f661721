#include "io/zip_format.h"

#include <zlib.h>

#include <algorithm>
#include <array>

#include "core/threads.h"

namespace rushlight::io::zip {

uint32_t checksum(std::string_view bytes, const FunctionRef<void(int64_t, int64_t)>* fill) {
  constexpr int64_t kBlock = 256 << 10;
  // Between rounds, Ctrl-C is noticed.
  constexpr int64_t kBlocksPerRound = 256;
  const int64_t size = std::ssize(bytes);
  uLong total = 0;
  for (int64_t start = 0; start < size; start += kBlock * kBlocksPerRound) {
    const int64_t blocks = std::min(kBlocksPerRound, ceil_div(size - start, kBlock));
    const auto length = [&](int64_t block) {
      return std::min(kBlock, size - start - block * kBlock);
    };
    std::array<uLong, kBlocksPerRound> sums{};
    parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        const int64_t offset = start + block * kBlock;
        if (fill) (*fill)(offset, length(block));
        sums[block] =
            crc32(0, reinterpret_cast<const Bytef*>(bytes.data() + offset), length(block));
      }
    });
    for (int64_t block = 0; block < blocks; ++block) {
      total = crc32_combine(total, sums[block], length(block));
    }
    poll_interrupt();
  }
  return total;
}

}  // namespace rushlight::io::zip
