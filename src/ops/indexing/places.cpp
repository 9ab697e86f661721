#include "ops/indexing/places.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "core/overlap.h"
#include "ops/ops.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// Threads that write closer together than this would fight over cache lines.
constexpr int64_t kLeastPartBytes = 512;
// With rows this long, it pays for each thread to scan the whole index for its own rows.
constexpr int64_t kLeastOwnedRow = 16;

Tensor without_repeats(const Tensor& tensor) {
  if (tensor.is_contiguous()) return tensor;
  Dims sizes(tensor.sizes());
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (tensor.stride(d) == 0) sizes[d] = std::min<int64_t>(sizes[d], 1);
  }
  return restrided(tensor, sizes, tensor.strides(), tensor.offset());
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = allocate(tensor.sizes(), tensor.options());
  copy_elements(copy, tensor);
  return copy;
}

kernels::IndexedBlock indexed(const Block& block, int64_t step) {
  const auto& planes = block.planes;
  return {planes[0],  planes[1],    planes[2], step * size_of(planes[1].dtype),
          block.rows, block.columns};
}

// The part of a broadcast tensor from `begin` to `end` along a dimension of the full shape.
Tensor part_of(const Tensor& tensor, Ints sizes, int64_t dim, int64_t begin, int64_t end) {
  const Dims strides = broadcast_strides(tensor.sizes(), tensor.strides(), sizes);
  Dims part(sizes);
  part[dim] = end - begin;
  return restrided(tensor, part, strides, tensor.offset() + begin * strides[dim]);
}

// One thread's share of a write.
struct Share {
  Walk walk;
  int64_t low;
  int64_t high;
};

Walk walk_for_write(const Tensor& values, const Tensor& base, const Tensor& index) {
  int64_t chosen_dims = 0;
  for (int64_t d = 0; d < base.dim(); ++d) chosen_dims += base.size(d) > 1 && base.stride(d) == 0;
  const Dims strides = broadcast_strides(values.sizes(), values.strides(), base.sizes());
  const std::array tensors{restrided(values, base.sizes(), strides, values.offset()), base, index};
  return Walk(tensors, chosen_dims > 1 ? Walk::RowMajor : Walk::Fastest);
}

// No two shares write to one place: they are cut along a dimension that the index does not
// choose, or else each takes a range of indices.
std::vector<Share> share_out(const Places& places, const Tensor& values, int64_t threads) {
  const Tensor& base = places.base;
  std::vector<Share> shares;
  int64_t widest = 0;
  const auto reach = [&](int64_t d) {
    return base.size(d) > 1 ? base.size(d) * base.stride(d) : 0;
  };
  for (int64_t d = 0; d < base.dim(); ++d) widest = reach(d) > reach(widest) ? d : widest;
  const int64_t parts =
      std::min({threads, base.size(widest), reach(widest) * base.itemsize() / kLeastPartBytes});
  const bool has_rows = base.size(-1) >= kLeastOwnedRow && length_of(places.index, -1) == 1;
  if (parts > 1) {
    for (int64_t i = 0, size = base.size(widest); i < parts; ++i) {
      const auto cut = [&](const Tensor& tensor) {
        return part_of(tensor, base.sizes(), widest, size * i / parts, size * (i + 1) / parts);
      };
      shares.push_back(
          {walk_for_write(cut(values), cut(base), cut(places.index)), 0, places.bound});
    }
    return shares;
  }
  const bool is_packed =
      has_rows && base.stride(-1) == 1 && length_of(values, -1) > 1 && values.stride(-1) == 1;
  const int64_t range = ceil_div(places.bound, is_packed ? threads : 1);
  for (int64_t low = 0; low < places.bound; low += range) {
    shares.push_back({walk_for_write(values, base, places.index), low, low + range});
  }
  return shares;
}

void merge_into(const Tensor& self, const Places& places, const Tensor& values, Merge merge) {
  if (!places.base.has_data()) return;
  const auto run = [&](const Share& share) {
    share.walk.for_each_block(0, share.walk.count(), [&](const Block& block) {
      kernels::write_indexed(indexed(block, places.step), merge, share.low, share.high);
    });
  };
  const int64_t threads = std::min<int64_t>(num_threads(), places.base.numel() / kParallelGrain);
  // The elements of a tensor that is not dense might be one another's.
  if (threads < 2 || !self.is_dense()) {
    return run({walk_for_write(values, places.base, places.index), 0, places.bound});
  }
  const std::vector<Share> shares = share_out(places, values, threads);
  parallel_for(std::ssize(shares), 1, [&](int64_t begin, int64_t end) {
    std::for_each(shares.begin() + begin, shares.begin() + end, run);
  });
}

void convert_places(const Tensor& target, const Places& to, const Places& from) {
  const Tensor elements = allocate(from.base.sizes(), from.base.options());
  read_places(elements, from);
  merge_into(target, to, packed(elements, target.dtype()), Merge::Assign);
}

}  // namespace

Tensor checked_index(const Tensor& index, const Bounds& bounds) {
  Tensor checked = packed(without_repeats(index), DType::Int64);
  if (!checked.has_data()) return checked;
  std::atomic<bool> is_plain = true;
  const int64_t* given = checked.data<int64_t>();
  parallel_for(checked.numel(), 2 * kParallelGrain, [&](int64_t begin, int64_t end) {
    if (!kernels::all_below(given + begin, end - begin, bounds.size)) is_plain = false;
  });
  if (is_plain) return checked;

  Tensor wrapped = allocate(checked.sizes(), checked.options());
  std::transform(given, given + checked.numel(), wrapped.data<int64_t>(), [&](int64_t i) {
    if (i < (bounds.counts_from_end ? -bounds.size : 0) || i >= bounds.size) {
      raise_error(bounds.error, "index {} is out of bounds for dimension {} with size {}",
                  {i, bounds.dim, bounds.size});
    }
    return i < 0 ? i + bounds.size : i;
  });
  return wrapped;
}

Places places_along(const Tensor& self, int64_t dim, Ints sizes, Tensor index) {
  if (self.dim() == 0 || sizes.empty()) {
    return {restrided(self, sizes, Dims(sizes.size(), 0), self.offset()), std::move(index),
            self.dim() == 0 ? 0 : self.stride(0), length_of(self, 0)};
  }
  Dims strides(self.strides());
  strides[dim] = 0;
  return {restrided(self, sizes, strides, self.offset()), std::move(index), self.stride(dim),
          self.size(dim)};
}

bool read_places(const Tensor& out, const Places& places) {
  const std::array tensors{out, places.base, places.index};
  const Walk walk(tensors);
  std::atomic<bool> is_whole = true;
  parallel_for(walk.count(), kParallelGrain / 2, [&](int64_t begin, int64_t end) {
    walk.for_each_block(begin, end, [&](const Block& block) {
      if (!kernels::read_indexed(indexed(block, places.step), places.bound)) is_whole = false;
    });
  });
  return is_whole;
}

void write_places(const Tensor& self, FunctionRef<Places(const Tensor&)> locate,
                  const Tensor& values, Merge merge) {
  const DType dtype = kernels::merging_dtype(self.dtype(), merge);
  const Places places = locate(self);
  if (dtype == self.dtype()) return merge_into(self, places, values, merge);
  const Tensor wide = allocate(self.sizes(), self.options(dtype));
  const Places wide_places = locate(wide);
  // A small update to a large tensor converts only the elements that it touches.
  const bool is_small = places.base.numel() < self.numel() / 4;
  is_small ? convert_places(wide, wide_places, places) : copy_elements(wide, self);
  merge_into(wide, wide_places, packed(without_repeats(values), dtype), merge);
  is_small ? convert_places(self, places, wide_places) : copy_elements(self, wide);
}

Tensor apart_from(const Tensor& self, const Tensor& input) {
  if (!input.defined() || !may_overlap(self, input)) return input;
  check(self.storage() != input.storage() || !self.is_dense() || !input.is_dense(),
        "some elements of an input and of the written tensor refer to a single memory location: "
        "clone() the input first");
  return copy_of(input);
}

Tensor nonzero_positions(const Tensor& tensor) {
  check<ErrorKind::NotImplemented>(
      !tensor.is_meta(), "the result's shape depends on elements, which a meta tensor lacks");
  const Tensor mask = packed(tensor, tensor.itemsize() == 1 ? tensor.dtype() : DType::Bool);
  const auto* bytes = reinterpret_cast<const uint8_t*>(mask.bytes());
  const int64_t blocks = ceil_div(mask.numel(), kParallelGrain);
  const auto start_of = [&](int64_t b) { return std::min(b * kParallelGrain, mask.numel()); };

  Dims before(blocks + 1);
  parallel_for(blocks, 8, [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) {
      before[b + 1] = kernels::count_true(bytes + start_of(b), start_of(b + 1) - start_of(b));
    }
  });
  std::partial_sum(before.begin(), before.end(), before.begin());

  Tensor positions = allocate(before.back(), tensor.options(DType::Int64));
  int64_t* out = positions.data<int64_t>();
  parallel_for(blocks, 1, [&](int64_t begin, int64_t end) {
    kernels::list_true(bytes, start_of(begin), start_of(end), out + before[begin],
                       before[end] - before[begin]);
  });
  return positions;
}

}  // namespace rushlight
