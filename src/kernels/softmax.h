// Softmax and its logarithm, forward and backward, on the calling thread.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

inline constexpr int64_t kWidestSoftmax = 256;

// `count` lines of `length` elements. With a stride of 1 they are rows that follow one another.
// Otherwise they are adjacent columns, at most kWidestSoftmax, whose rows lie `stride` apart.
template <class T>
struct SoftmaxTile {
  T* out;
  // Going backward, the forward pass's result.
  const T* in;
  // Null going forward.
  const T* grad;
  int64_t count;
  int64_t length;
  int64_t stride;
};

void softmax(const SoftmaxTile<float>& tile, bool logarithm);
void softmax(const SoftmaxTile<double>& tile, bool logarithm);

}  // namespace rushlight::kernels
