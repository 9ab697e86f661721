// Products with a float32 matrix that is packed once, ending in an epilogue.
//
// A row of the result has the same bits whatever the other rows and the number of threads.
#pragma once

#include <cstdint>

#include "core/allocator.h"
#include "core/span.h"
#include "kernels/packed_tiles.h"

namespace rushlight::kernels {

// In panels for the SIMD target that is active when it is made. No size is zero.
class PackedMatrix {
 public:
  PackedMatrix(Matrix<const float> matrix, int64_t depth, int64_t cols);

  int64_t depth() const { return depth_; }
  int64_t cols() const { return cols_; }
  // The row `k` of the panel that starts at `col`.
  const float* panel(int64_t col, int64_t k = 0) const {
    return &values_[col * depth_ + k * width_];
  }

 private:
  int64_t depth_;
  int64_t cols_;
  int64_t width_;
  Scratch<float> values_;
};

// The left side of a product: contiguous rows, or gathered ones.
struct Rows {
  int64_t count = 0;
  Matrix<const float> values;
  Gather gather = {};
};

// c = epilogue(rows b). The rows of c are contiguous. It may be the addend, but overlaps no more.
struct PackedProduct {
  const PackedMatrix* b = nullptr;
  Matrix<float> c;
  Epilogue epilogue = {};
};

// The products have one depth, and the threads are woken once for all of them.
void multiply_packed(const Rows& rows, Span<PackedProduct> products);

}  // namespace rushlight::kernels
