// Tables whose rows are made from the elements of vectors.
#include <algorithm>

#include "ops/define.h"

namespace rushlight {
namespace {

Tensor all_tuples(Tensors axes) {
  for (const Tensor& axis : axes) {
    check(axis.dim() == 1, "expected vectors, but got shape {}", axis.sizes());
  }
  return axes.size() == 1 ? axes[0] : flatten(stack(meshgrid(axes, "ij"), -1), 0, -2);
}

int64_t choices(int64_t n, int64_t r) {
  int64_t count = r <= n ? 1 : 0;
  for (int64_t i = 0; i < std::min(r, n - r); ++i) count = checked_mul(count, n - i) / (i + 1);
  return count;
}

// Lists only the ascending tuples, so that the work is that of the result.
Tensor combinations_of(const Tensor& self, int64_t r, bool with_replacement) {
  check(self.dim() == 1, "expected a vector, but got shape {}", self.sizes());
  check(r >= 0, "r cannot be negative, but it is {}", r);
  if (r == 0) return empty(0, self.options());
  const int64_t n = self.numel();
  const int64_t gap = with_replacement ? 0 : 1;
  const int64_t count = choices(with_replacement ? checked_add(n, r - 1) : n, r);
  const Tensor positions = allocate({count, r}, self.options(DType::Int64));
  for (int64_t row = 0; positions.has_data() && row < count; ++row) {
    int64_t* tuple = positions.data<int64_t>() + row * r;
    int64_t raised = 0;
    tuple[0] = 0;
    if (row > 0) {
      std::copy_n(tuple - r, r, tuple);
      for (raised = r - 1; tuple[raised] == n - 1 - gap * (r - 1 - raised);) --raised;
      ++tuple[raised];
    }
    for (int64_t i = raised + 1; i < r; ++i) tuple[i] = tuple[i - 1] + gap;
  }
  return index(self, positions);
}

Tensor powers_of(const Tensor& x, std::optional<int64_t> columns, bool increasing) {
  check(x.dim() == 1, "expected a vector, but got shape {}", x.sizes());
  const int64_t count = columns.value_or(x.size(0));
  check(count >= 0, "N cannot be negative, but it is {}", count);
  Tensor powers = ones({x.size(0), count}, x.options(promote(x.dtype(), DType::Int64)));
  if (count > 1) {
    copy_(slice(powers, 1, 1), cumprod(expand(unsqueeze(x, 1), {x.size(0), count - 1}), 1));
  }
  return increasing ? powers : flip(powers, 1);
}

}  // namespace

const Op cartesian_prod_op =
    composite("cartesian_prod(Tensor[] tensors) -> Tensor", all_tuples).internal();

const Op combinations_op =
    composite("combinations(Tensor self, int r=2, bool with_replacement=False) -> Tensor",
              combinations_of)
        .function_only();

const Op vander_op =
    composite("vander(Tensor x, int? N=None, bool increasing=False) -> Tensor", powers_of);

}  // namespace rushlight
