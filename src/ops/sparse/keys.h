// Keys, which number the positions of a sparse tensor in row-major order: sorting, grouping and
// finding them. All tensors here are int64, and all coordinates are known to be in bounds.
#pragma once

#include "core/tensor.h"

namespace rushlight::sparse {

Tensor allocate_indices(Ints sizes);

// Between coordinates of shape (dimensions, count) and keys of shape (count).
Tensor keys_of(const Tensor& coordinates, Ints sizes);
Tensor coordinates_of(const Tensor& keys, Ints sizes);

struct Groups {
  // The distinct keys, ascending.
  Tensor keys;
  // For each key given, its place among the distinct ones.
  Tensor slots;
  // How often the commonest key occurs.
  int64_t largest = 1;
  // The keys given were distinct and ascending already.
  bool unchanged = false;

  int64_t count() const { return keys.numel(); }
};

// Takes time and memory in proportion to the number of keys, whatever their range.
Groups group_keys(const Tensor& keys);

// The place of each wanted key among the ascending ones, or the number of those if it is absent.
Tensor find_keys(const Tensor& ascending, const Tensor& wanted);

// A stable counting sort of numbers below `limit`.
struct Buckets {
  // Where each number's run starts in `order`, and then the total.
  Tensor offsets;
  Tensor order;
};
Buckets bucket_by(const Tensor& numbers, int64_t limit);

}  // namespace rushlight::sparse
