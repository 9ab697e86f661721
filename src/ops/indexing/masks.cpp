// Operators that find, take or replace the elements that a mask marks.
#include <vector>

#include "core/overlap.h"
#include "ops/define.h"
#include "ops/indexing/places.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

void check_mask(const Tensor& mask) {
  check(mask.dtype() == DType::Bool, "expected a mask of torch.bool, but got {}", mask.dtype());
}

// Each dimension's coordinates are packed, so that they can serve as an index.
Tensor nonzero_kernel(const Tensor& self) {
  const Tensor positions = nonzero_positions(self);
  const int64_t count = positions.numel();
  const int64_t rank = self.dim();
  if (rank == 1) return restrided(positions, {count, 1}, {1, count}, 0);
  Tensor out = allocate_strided({count, rank}, {1, count}, positions.options());
  if (!out.has_data()) return out;
  const int64_t* flat = positions.data<int64_t>();
  int64_t* coordinates = out.data<int64_t>();
  const Ints sizes = self.sizes();
  // Positions ascend, so only the first in each row needs dividing.
  parallel_for(count, kParallelGrain / 2, [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t width = sizes.back();
      int64_t row = flat[begin] / width;
      const int64_t row_start = row * width;
      int64_t* last = coordinates + (rank - 1) * count;
      int64_t next = begin;
      for (const int64_t stop = end; next < stop && flat[next] - row_start < width; ++next) {
        last[next] = flat[next] - row_start;
      }
      for (int64_t d = rank - 2; d >= 0; row /= sizes[d--]) {
        std::fill_n(coordinates + d * count + begin, next - begin, row % sizes[d]);
      }
      begin = next;
    }
  });
  return out;
}

Tensor nonzero_static_kernel(const Tensor& self, int64_t size, int64_t fill_value) {
  check(size >= 0, "the size cannot be negative, but it is {}", size);
  Tensor out = full({size, self.dim()}, fill_value, self.options(DType::Int64));
  if (!out.has_data()) return out;
  const Tensor found = slice(nonzero(self), 0, 0, size);
  copy_elements(slice(out, 0, 0, found.size(0)), found);
  return out;
}

Tensor masked_elements(const Tensor& self, const Tensor& mask) {
  check_mask(mask);
  if (self.sizes() == mask.sizes()) return index(self, mask);
  const Dims sizes = broadcast_sizes(self.sizes(), mask.sizes());
  return index(expand(self, sizes), expand(mask, sizes));
}

void scatter_by_mask(const Tensor& self, const Tensor& mask, const Tensor& source) {
  check_mask(mask);
  check(self.dtype() == source.dtype(), "cannot put values of {} in a tensor of {}", source.dtype(),
        self.dtype());
  check_writable(self);
  const Tensor marks = expand(mask, self.sizes());
  const int64_t count = self.is_meta() ? 0 : nonzero_positions(marks).numel();
  check(count <= source.numel(), "the mask marks {} elements, but the source has only {}", count,
        source.numel());
  index_put_(self, marks, slice(reshape(source, -1), 0, 0, count));
}

}  // namespace

const Op nonzero_op =
    primitive("nonzero(Tensor self) -> Tensor", nonzero_kernel).not_differentiable();

const Op argwhere_op =
    composite("argwhere(Tensor self) -> Tensor", [](const Tensor& self) { return nonzero(self); });

const Op where_condition_op =
    composite("where(Tensor condition) -> Tensor[]", [](const Tensor& condition) {
      return unbind(nonzero(condition.dim() == 0 ? unsqueeze(condition, 0) : condition), 1);
    });

const Op nonzero_static_op =
    primitive("nonzero_static(Tensor self, *, int size, int fill_value=-1) -> Tensor",
              nonzero_static_kernel)
        .not_differentiable();

const Op masked_select_op =
    composite("masked_select(Tensor self, Tensor mask) -> Tensor", masked_elements);

const Op masked_scatter_in_place_op =
    composite("masked_scatter_(Tensor(a!) self, Tensor mask, Tensor source) -> Tensor(a!)",
              scatter_by_mask)
        .method_only();

const Op masked_scatter_op =
    composite("masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor",
              [](const Tensor& self, const Tensor& mask, const Tensor& source) {
                const Tensor whole = expand(self, broadcast_sizes(self.sizes(), mask.sizes()));
                return masked_scatter_(clone(whole, MemoryFormat::Contiguous), mask, source);
              });

}  // namespace rushlight
