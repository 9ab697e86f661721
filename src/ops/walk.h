// Walks over the elements of several strided tensors together.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "core/function_ref.h"
#include "core/tensor.h"
#include "core/threads.h"
#include "kernels/cast.h"

namespace rushlight {

inline constexpr int kMaxWalked = 8;

// A rectangle of elements, in each of the tensors.
struct Block {
  int64_t rows;
  int64_t columns;
  std::array<kernels::Plane, kMaxWalked> planes;
};

class Walk {
 public:
  enum Order : uint8_t {
    // As the first tensor lies in memory.
    Fastest,
    // Last dimension first, as the elements are numbered.
    RowMajor,
  };

  // The other tensors must broadcast to the first one's sizes.
  explicit Walk(Tensors tensors, Order order = Fastest);

  // Zero on the meta device.
  int64_t count() const { return count_; }
  // Covers the elements from `begin` to `end` with blocks as large as the strides allow.
  void for_each_block(int64_t begin, int64_t end, FunctionRef<void(const Block&)> visit) const;

 private:
  struct Axis {
    int64_t size;
    std::array<int64_t, kMaxWalked> steps;
  };

  void add_axis(const Axis& axis);
  void bring_transposed_axis_in();

  // Innermost first; at least two.
  SmallVector<Axis, 4> axes_;
  Block first_;
  int64_t tensor_count_;
  int64_t count_;
};

template <class... Types, class Body>
void visit_elements(const Walk& walk, int64_t begin, int64_t end, const Body& body) {
  const auto visit_block = [&]<size_t... kIndex>(const Block& block,
                                                 std::index_sequence<kIndex...>) {
    const std::array planes{block.planes[kIndex]...};
    for (int64_t r = 0, rows = block.rows, columns = block.columns; r < rows; ++r) {
      for (int64_t c = 0; c < columns; ++c) {
        body(*reinterpret_cast<Types*>(planes[kIndex].data + r * planes[kIndex].row_step +
                                       c * planes[kIndex].column_step)...);
      }
    }
  };
  walk.for_each_block(begin, end, [&](const Block& block) {
    visit_block(block, std::index_sequence_for<Types...>());
  });
}

// Calls body(element&...) for every position, on the thread pool. Types are not checked against
// the dtypes, so that visit_by_size can be used.
template <class... Types, class Body>
void for_each_element(Tensors tensors, const Body& body, int64_t grain = kParallelGrain) {
  const Walk walk(tensors);
  parallel_for(walk.count(), grain, [&](int64_t begin, int64_t end) {
    visit_elements<Types...>(walk, begin, end, body);
  });
}

// The same on the calling thread, in row-major order.
template <class... Types, class Body>
void for_each_element_in_order(Tensors tensors, const Body& body) {
  const Walk walk(tensors, Walk::RowMajor);
  visit_elements<Types...>(walk, 0, walk.count(), body);
}

// The loops under copy_ and fill_, for kernels: no dispatch, and no check for overlap. The source
// must broadcast to the destination, and may have any dtype.
void copy_elements(const Tensor& destination, const Tensor& source);
void fill_elements(const Tensor& destination, const Scalar& value);

// For kernels, as it records no history: the tensor itself if it is contiguous and of this dtype,
// and otherwise a copy that is. An undefined tensor stays undefined.
Tensor packed(const Tensor& tensor, DType dtype);
Tensor packed(const Tensor& tensor);

}  // namespace rushlight
