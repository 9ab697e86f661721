// Finds which elements of a line hold given ranks, in linear time, on the calling thread.
//
// The order is stable, NaN is the largest value, and the two zeros are equal.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace rushlight::kernels {

enum class Pick : uint8_t {
  // The first k in order.
  FirstK,
  // The others each pick one element.
  Kth,
  // The lower median, or the first NaN if there is one.
  Median,
  MedianOfNumbers,
  // The last copy of the commonest value; of several such values, the least.
  Mode,
};

struct Ranking {
  Pick pick;
  // Counts from 1.
  int64_t k = 1;
  bool descending = false;
  DType dtype = DType::Float32;
  // At least 1, and at least k.
  int64_t length = 0;
  // In elements.
  int64_t stride = 1;

  int64_t scratch_bytes() const;
  // Returns the positions of the picked elements, which lie in the scratch space.
  const int64_t* run(const void* line, void* scratch) const;
};

}  // namespace rushlight::kernels
