#include "ops/walk.h"

#include <algorithm>
#include <cstring>

#include "ops/ops.h"

namespace rushlight {
namespace {

// Moving bytes is so cheap that a second thread pays only later.
constexpr int64_t kCopyGrain = 2 * kParallelGrain;

void cast_run(const Tensor& destination, kernels::Plane source) {
  const kernels::Plane target{destination.bytes(), destination.dtype(), destination.itemsize(), 0};
  parallel_for(destination.numel(), kCopyGrain, [&](int64_t begin, int64_t end) {
    kernels::Plane to = target;
    kernels::Plane from = source;
    to.data += begin * to.column_step;
    from.data += begin * from.column_step;
    kernels::cast_plane(to, from, 1, end - begin);
  });
}

}  // namespace

Walk::Walk(Tensors tensors, Order order)
    : tensor_count_(tensors.size()), count_(tensors[0].has_data() ? tensors[0].numel() : 0) {
  check(tensor_count_ <= kMaxWalked, "cannot walk {} tensors together", tensor_count_);
  if (count_ == 0) return;
  const Ints sizes = tensors[0].sizes();
  Dims dims = all_dims(sizes.size());
  std::reverse(dims.begin(), dims.end());
  if (order == Fastest && !tensors[0].is_contiguous()) {
    dims = memory_order(sizes, tensors[0].strides());
  }
  for (int64_t t = 0; t < tensor_count_; ++t) {
    check(broadcasts_to(tensors[t].sizes(), sizes), "cannot broadcast {} to {}", tensors[t].sizes(),
          sizes);
    first_.planes[t] = {tensors[t].bytes(), tensors[t].dtype(), 0, 0};
  }
  for (const int64_t d : dims) {
    if (sizes[d] == 1) continue;
    Axis axis{sizes[d], {}};
    for (int64_t t = 0; t < tensor_count_; ++t) {
      const Tensor& tensor = tensors[t];
      const int64_t own = d - (sizes.size() - tensor.dim());
      if (own >= 0 && tensor.sizes()[own] > 1) {
        axis.steps[t] = tensor.strides()[own] * tensor.itemsize();
      }
    }
    add_axis(axis);
  }
  if (order == Fastest) bring_transposed_axis_in();
  while (axes_.size() < 2) axes_.push_back({1, {}});
  for (int64_t t = 0; t < tensor_count_; ++t) {
    first_.planes[t].column_step = axes_[0].steps[t];
    first_.planes[t].row_step = axes_[1].steps[t];
  }
}

void Walk::add_axis(const Axis& axis) {
  bool continues = !axes_.empty();
  for (int64_t t = 0; continues && t < tensor_count_; ++t) {
    continues = axes_.back().steps[t] * axes_.back().size == axis.steps[t];
  }
  if (continues) {
    axes_.back().size *= axis.size;
  } else {
    axes_.push_back(axis);
  }
}

// With an input's own innermost axis as the rows, a block can be transposed within the cache.
void Walk::bring_transposed_axis_in() {
  for (int64_t t = 1; t < tensor_count_; ++t) {
    for (int64_t a = 2; a < axes_.size(); ++a) {
      if (axes_[a].steps[t] == size_of(first_.planes[t].dtype) && axes_[0].steps[t] != 0) {
        std::rotate(&axes_[1], &axes_[a], &axes_[a] + 1);
        return;
      }
    }
  }
}

void Walk::for_each_block(int64_t begin, int64_t end, FunctionRef<void(const Block&)> visit) const {
  if (begin >= end) return;
  Dims position(axes_.size());
  for (int64_t a = 0, rest = begin; rest > 0; rest /= axes_[a++].size) {
    position[a] = rest % axes_[a].size;
  }
  const int64_t width = axes_[0].size;
  Block block;
  std::copy_n(first_.planes.begin(), tensor_count_, block.planes.begin());
  for (int64_t left = end - begin; left > 0; left -= block.rows * block.columns) {
    block.columns = std::min(width - position[0], left);
    block.rows = block.columns < width ? 1 : axes_[1].size - position[1];
    if (block.rows * block.columns > left) block.rows = left / width;
    for (int64_t t = 0; t < tensor_count_; ++t) {
      char* data = first_.planes[t].data;
      for (int64_t a = 0; a < axes_.size(); ++a) data += position[a] * axes_[a].steps[t];
      block.planes[t].data = data;
    }
    visit(block);
    position[0] = 0;
    position[1] += block.rows;
    for (int64_t a = 1; a + 1 < axes_.size() && position[a] == axes_[a].size; ++a) {
      position[a] = 0;
      ++position[a + 1];
    }
  }
}

void copy_elements(const Tensor& destination, const Tensor& source) {
  if (!destination.has_data()) return;
  if (destination.is_contiguous() && source.is_contiguous() &&
      destination.sizes() == source.sizes()) {
    return cast_run(destination, {source.bytes(), source.dtype(), source.itemsize(), 0});
  }
  const std::array tensors{destination, source};
  const Walk walk(tensors);
  parallel_for(walk.count(), kParallelGrain, [&](int64_t begin, int64_t end) {
    walk.for_each_block(begin, end, [](const Block& block) {
      kernels::cast_plane(block.planes[0], block.planes[1], block.rows, block.columns);
    });
  });
}

void fill_elements(const Tensor& destination, const Scalar& value) {
  if (!destination.has_data()) return;
  if (destination.is_dense()) {
    alignas(Complex128) std::array<char, sizeof(Complex128)> element;
    value.store(element.data(), destination.dtype());
    const int64_t size = destination.itemsize();
    if (std::any_of(element.begin(), element.begin() + size, [](char byte) { return byte != 0; })) {
      return cast_run(destination, {element.data(), destination.dtype(), 0, 0});
    }
    // memset can claim whole cache lines without reading them first.
    char* bytes = destination.bytes();
    return parallel_for(destination.numel(), kCopyGrain, [&](int64_t begin, int64_t end) {
      std::memset(bytes + begin * size, 0, (end - begin) * size);
    });
  }
  const Tensor element = allocate({}, destination.options());
  value.store(element.bytes(), element.dtype());
  copy_elements(destination, element);
}

Tensor packed(const Tensor& tensor, DType dtype) {
  // Only its class can read a wrapper subclass, which a composite may be given as an index.
  if (tensor.defined() && (tensor.layers() & bit(Layer::PythonDispatch))) [[unlikely]] {
    if (!is_excluded(Layer::PythonDispatch)) {
      const NoGrad unrecorded;
      return copy_(allocate(tensor.sizes(), tensor.options(dtype)), tensor);
    }
  }
  if (!tensor.defined() || (tensor.is_contiguous() && tensor.dtype() == dtype)) return tensor;
  Tensor copy = allocate(tensor.sizes(), tensor.options(dtype));
  copy_elements(copy, tensor);
  return copy;
}

Tensor packed(const Tensor& tensor) {
  return tensor.defined() ? packed(tensor, tensor.dtype()) : tensor;
}

}  // namespace rushlight
