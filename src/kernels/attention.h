// Scaled dot-product attention in tiles, for float and double: the scores are never stored whole.
#pragma once

#include <cstdint>

#include "kernels/matrix.h"

namespace rushlight::kernels {

// A matrix for each head of each sample.
template <class T>
struct Heads {
  Matrix<T> first;
  int64_t sample = 0;
  int64_t head = 0;

  Matrix<T> at(int64_t sample_index, int64_t head_index) const {
    return first.moved(sample_index * sample + head_index * head);
  }
};

// softmax(scale * query key' + mask) value, where a query that can see no key gives zeros.
// Consecutive heads of the query share each of the `key_heads`. No size is zero.
// With T = float, the keys and values may be `Stored` in a half type.
template <class T, class Stored = T>
struct Attention {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  Heads<const T> query;
  Heads<const Stored> key;
  Heads<const Stored> value;
  // May be absent.
  Heads<const T> mask;
  T scale = 1;
  // Query i sees the keys up to i.
  bool causal = false;
};

// `statistics` receives two values for each sample, head and query: what was subtracted from its
// scores, and the reciprocal of its softmax's sum. (A logsumexp would lose the second in a row that
// is masked by a huge finite number.) The rows of `result` are contiguous.
template <class T, class Stored>
void attend(const Attention<T, Stored>& attention, Heads<T> result, T* statistics);

template <class T>
struct AttentionGradients {
  Heads<const T> result;
  Heads<T> query;
  Heads<T> key;
  Heads<T> value;
};

template <class T>
void attend_backward(const Attention<T>& attention, Heads<const T> result, const T* statistics,
                     const AttentionGradients<T>& gradients);

}  // namespace rushlight::kernels
