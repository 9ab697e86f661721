// Operators that make or keep the diagonals and triangles of matrices.
#include <algorithm>
#include <cstring>
#include <utility>

#include "core/overlap.h"
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

enum class Triangle : uint8_t { Lower, Upper };

// The columns that a triangle has in one row.
template <Triangle kTriangle>
std::pair<int64_t, int64_t> columns_in(int64_t row, int64_t columns, int64_t diagonal) {
  const int64_t edge = row + std::clamp(diagonal, -row - 1, columns);
  if (kTriangle == Triangle::Lower) return {0, std::min(edge + 1, columns)};
  return {std::clamp<int64_t>(edge, 0, columns), columns};
}

// Both tensors are contiguous, and may be the same.
template <Triangle kTriangle>
void keep_triangle(const Tensor& out, const Tensor& self, int64_t diagonal) {
  check(self.dim() >= 2, "expected at least 2 dimensions, but got shape {}", self.sizes());
  if (!out.has_data()) return;
  const int64_t rows = self.size(-2);
  const int64_t columns = self.size(-1);
  const int64_t itemsize = self.itemsize();
  parallel_for(out.numel() / columns, grain_for(columns / 2), [&](int64_t begin, int64_t end) {
    for (int64_t line = begin, row = begin % rows; line < end; ++line) {
      const auto [first, last] = columns_in<kTriangle>(row, columns, diagonal);
      char* to = out.bytes() + line * columns * itemsize;
      const char* from = self.bytes() + line * columns * itemsize;
      if (to != from)
        std::memcpy(to + first * itemsize, from + first * itemsize, (last - first) * itemsize);
      std::memset(first > 0 ? to : to + last * itemsize, 0, (columns - last + first) * itemsize);
      if (++row == rows) row = 0;
    }
  });
}

template <Triangle kTriangle>
Tensor triangle_kernel(const Tensor& self, int64_t diagonal) {
  Tensor out = allocate(self.sizes(), self.options());
  keep_triangle<kTriangle>(out, packed(self), diagonal);
  return out;
}

template <Triangle kTriangle>
void triangle_in_place(const Tensor& self, int64_t diagonal) {
  check_writable(self);
  const Tensor target = packed(self);
  keep_triangle<kTriangle>(target, target, diagonal);
  if (!target.is_same(self)) copy_elements(self, target);
}

Tensor lower_gradient(const Tensor& grad, int64_t diagonal) { return tril(grad, diagonal); }
Tensor upper_gradient(const Tensor& grad, int64_t diagonal) { return triu(grad, diagonal); }

template <Triangle kTriangle>
Tensor triangle_indices(int64_t rows, int64_t columns, int64_t offset, const Options& asked) {
  const int64_t area = product({rows, columns});
  // Only the rows that reach the triangle are visited.
  offset = std::clamp(offset, -rows, columns);
  const int64_t top = kTriangle == Triangle::Lower ? std::max<int64_t>(-offset, 0) : 0;
  const int64_t bottom = area == 0                      ? 0
                         : kTriangle == Triangle::Lower ? rows
                                                        : std::min(rows, columns - offset);
  const Options options = asked.or_else(DType::Int64);
  // Each such row has an element, so a hopeless request fails here rather than in a long count.
  allocate(std::max<int64_t>(bottom - top, 0), options);
  int64_t count = 0;
  for (int64_t row = top; row < bottom; ++row) {
    const auto [first, last] = columns_in<kTriangle>(row, columns, offset);
    count += last - first;
  }
  const Tensor out = allocate({2, count}, options.with(DType::Int64));
  int64_t* next = out.has_data() ? out.data<int64_t>() : nullptr;
  for (int64_t row = top; next && row < bottom; ++row) {
    const auto [first, last] = columns_in<kTriangle>(row, columns, offset);
    for (int64_t column = first; column < last; ++column, ++next) {
      next[0] = row;
      next[count] = column;
    }
  }
  return packed(out, *options.dtype);
}

Tensor on_diagonal(const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
  const int64_t side = checked_add(self.size(-1), offset < 0 ? checked_mul(offset, -1) : offset);
  const int64_t rows = wrap_dim(dim1, self.dim() + 1);
  const int64_t columns = wrap_dim(dim2, self.dim() + 1);
  check(rows != columns, "the dimensions {} and {} are the same", dim1, dim2);
  Dims sizes(self.sizes().drop_last());
  sizes.insert_at(std::min(rows, columns), side);
  sizes.insert_at(std::max(rows, columns), side);
  Tensor out = zeros(sizes, self.options());
  copy_elements(diagonal(out, offset, rows, columns), self);
  return out;
}

// With `wrap`, a tall matrix's diagonal starts again after a row's gap.
void fill_main_diagonal(const Tensor& self, const Scalar& value, bool wrap) {
  check(self.dim() >= 2, "expected at least 2 dimensions, but got shape {}", self.sizes());
  check(self.dim() == 2 || std::ranges::count(self.sizes(), self.size(0)) == self.dim(),
        "beyond 2 dimensions all sizes must be equal, but they are {}", self.sizes());
  Tensor line = self;
  while (line.dim() > 1) line = diagonal(line);
  fill_(line, value);
  if (!wrap || self.dim() > 2 || self.numel() == 0) return;
  for (int64_t row = self.size(1) + 1; row < self.size(0); row += self.size(1) + 1) {
    fill_(diagonal(self, -row), value);
  }
}

Tensor diagonal_blocks(Tensors tensors) {
  if (tensors.empty()) return empty({1, 0});
  Dims sizes{0, 0};
  DType dtype = tensors[0].dtype();
  const auto height = [](const Tensor& block) { return block.dim() == 2 ? block.size(0) : 1; };
  const auto width = [](const Tensor& block) { return block.dim() > 0 ? block.size(-1) : 1; };
  for (const Tensor& block : tensors) {
    check(block.dim() <= 2, "a block may have 2 dimensions, but got shape {}", block.sizes());
    sizes = {checked_add(sizes[0], height(block)), checked_add(sizes[1], width(block))};
    dtype = promote(dtype, block.dtype());
  }
  Tensor out = zeros(sizes, tensors[0].options(dtype));
  for (int64_t row = 0, column = 0; const Tensor& block : tensors) {
    copy_(narrow(narrow(out, 0, row, height(block)), 1, column, width(block)), block);
    row += height(block);
    column += width(block);
  }
  return out;
}

}  // namespace

const Op tril_op =
    primitive("tril(Tensor self, int diagonal=0) -> Tensor", triangle_kernel<Triangle::Lower>)
        .gradient("self", "grad, diagonal", lower_gradient);

const Op tril_in_place_op = primitive("tril_(Tensor(a!) self, int diagonal=0) -> Tensor(a!)",
                                      triangle_in_place<Triangle::Lower>)
                                .gradient("self", "grad, diagonal", lower_gradient)
                                .method_only();

const Op triu_op =
    primitive("triu(Tensor self, int diagonal=0) -> Tensor", triangle_kernel<Triangle::Upper>)
        .gradient("self", "grad, diagonal", upper_gradient);

const Op triu_in_place_op = primitive("triu_(Tensor(a!) self, int diagonal=0) -> Tensor(a!)",
                                      triangle_in_place<Triangle::Upper>)
                                .gradient("self", "grad, diagonal", upper_gradient)
                                .method_only();

const Op tril_indices_op =
    primitive("tril_indices(int row, int col, int offset=0, *, Options options) -> Tensor",
              triangle_indices<Triangle::Lower>);

const Op triu_indices_op =
    primitive("triu_indices(int row, int col, int offset=0, *, Options options) -> Tensor",
              triangle_indices<Triangle::Upper>);

const Op eye_op = composite("eye(int n, *, Options options) -> Tensor",
                            [](int64_t n, const Options& options) { return eye(n, n, options); });

const Op eye_rectangle_op = primitive("eye.m(int n, int m, *, Options options) -> Tensor",
                                      [](int64_t n, int64_t m, const Options& options) {
                                        Tensor out = allocate({n, m}, options);
                                        fill_elements(out, 0);
                                        fill_elements(restrided(out, std::min(n, m), m + 1, 0), 1);
                                        return out;
                                      });

const Op diag_embed_op =
    primitive("diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
              on_diagonal)
        .gradient("self", "grad, offset, dim1, dim2",
                  [](const Tensor& grad, int64_t offset, int64_t dim1, int64_t dim2) {
                    return diagonal(grad, offset, dim1, dim2);
                  });

const Op diag_op = composite(
    "diag(Tensor self, int diagonal=0) -> Tensor", [](const Tensor& self, int64_t offset) {
      check(self.dim() == 1 || self.dim() == 2, "expected a vector or a matrix, but got shape {}",
            self.sizes());
      return self.dim() == 1 ? diag_embed(self, offset)
                             : clone(diagonal(self, offset), MemoryFormat::Contiguous);
    });

const Op diagflat_op = composite(
    "diagflat(Tensor self, int offset=0) -> Tensor",
    [](const Tensor& self, int64_t offset) { return diag_embed(reshape(self, -1), offset); });

const Op fill_diagonal_op =
    composite("fill_diagonal_(Tensor(a!) self, Scalar fill_value, bool wrap=False) -> Tensor(a!)",
              fill_main_diagonal)
        .method_only();

const Op block_diag_op =
    composite("block_diag(Tensor[] tensors) -> Tensor", diagonal_blocks).internal();

}  // namespace rushlight
