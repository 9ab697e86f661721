// Limits that the readers of files share. docs/formats.md lists them all.
#pragma once

#include <cstdint>

#include "core/error.h"

namespace rushlight::io {

// Deflate can do no better: its longest match, 258 bytes, takes two bits.
inline constexpr int64_t kMaxDeflateRatio = 1032;

// Bounds the work of loading by the size of what is loaded. A file can refer to one part many
// times, or repeat one element along a stride of zero, and so describe far more than it holds.
// Work is counted in items: the elements that are copied, hashed or checked.
class Allowance {
 public:
  static constexpr int64_t kFreeItems = int64_t{1} << 24;
  static constexpr int64_t kItemsPerByte = 4;

  // For bytes that have really been read.
  void earn(int64_t bytes) { left_ = checked_add(left_, checked_mul(bytes, kItemsPerByte)); }

  // Called before the work.
  void spend(int64_t items) {
    check(items <= left_,
          "the file repeats its parts too often: loading would go through more than {} items, and "
          "{} more for each of its bytes",
          kFreeItems, kItemsPerByte);
    left_ -= items;
  }

 private:
  int64_t left_ = kFreeItems;
};

// Work on a tensor recurses over its dimensions, or takes time in the square of their number.
inline constexpr int64_t kMaxStoredRank = 200;

inline void check_stored_rank(int64_t rank) {
  check(rank <= kMaxStoredRank, "a tensor in a file has at most {} dimensions, but this one has {}",
        kMaxStoredRank, rank);
}

}  // namespace rushlight::io
