// Arithmetic on sizes, strides and dimensions.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/options.h"
#include "core/small_vector.h"

namespace rushlight {

std::string to_text(Ints values);  // "(2, 3)"

// Turns a dimension that may count from the end into an index, or raises IndexError. As in
// PyTorch, a tensor of rank 0 accepts the dimensions 0 and -1.
inline int64_t wrap_dim(int64_t dim, int64_t rank) {
  const int64_t count = rank > 0 ? rank : 1;
  check<ErrorKind::Index>(dim >= -count && dim < count,
                          "dimension {} is out of range: expected one from {} to {}", dim, -count,
                          count - 1);
  return dim < 0 ? dim + count : dim;
}

// Wraps each one, keeping their order, and raises if one appears twice.
Dims wrap_dims(Ints dims, int64_t rank);

// The number of elements. Raises for a negative size and on overflow.
int64_t product(Ints sizes);

Dims joined(Ints first, Ints second);
// 0, 1, ..., count - 1.
Dims all_dims(int64_t count);

Dims contiguous_strides(Ints sizes);
Dims strides_for(Ints sizes, MemoryFormat format);
// Gapless strides that lay dimensions out in `order`, innermost first.
Dims strides_in_order(Ints sizes, Ints order);
// The dimensions from innermost to outermost. Each list of strides settles the ties and the
// broadcasts that the lists before it leave.
Dims memory_order(Ints sizes, Span<Ints> strides);

// Whether the elements fill a block of memory exactly, in some order.
bool is_dense(Ints sizes, Ints strides);
// How many elements lie from the first to the last, both included. Raises on overflow.
int64_t extent(Ints sizes, Ints strides);

Dims broadcast_sizes(Ints a, Ints b);
bool broadcasts_to(Ints from, Ints to);
// The strides that read a tensor as if it had the sizes `to`, to which it must broadcast.
Dims broadcast_strides(Ints sizes, Ints strides, Ints to);

// Replaces a -1 among the sizes so that they hold `numel` elements.
Dims infer_sizes(Ints sizes, int64_t numel);
// The strides that show the same elements under new sizes, if any do.
std::optional<Dims> view_strides(Ints sizes, Ints strides, Ints new_sizes);

}  // namespace rushlight
