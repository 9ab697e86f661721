// Constructors of sparse tensors, and the checks of their invariants.
#include <algorithm>
#include <vector>

#include "ops/sparse/entries.h"

namespace rushlight {
namespace {

using sparse::Parts;

Tensor values_gradient(const Tensor& grad, const Tensor& offsets, const Tensor& indices,
                       Ints values_sizes, Ints size, Layout layout) {
  const Parts parts{layout, size, offsets, indices, broadcast_zeros(values_sizes, grad.options())};
  return reshape(sparse::values_at(grad, sparse::stored_coordinates(parts)), values_sizes);
}

Tensor converted(const Tensor& part, const Options& options) {
  return part.defined() ? to(part, options.device, options.dtype) : part;
}

Tensor constructed(Parts parts, const Options& options) {
  check(options.layout.value_or(parts.layout) == parts.layout, "expected the layout {}, but got {}",
        parts.layout, options.layout.value_or(parts.layout));
  parts.values = converted(parts.values, options);
  Options beside_values;
  beside_values.device = parts.values.device();
  parts.offsets = converted(parts.offsets, beside_values);
  parts.indices = converted(parts.indices, beside_values);
  return sparse::assemble(parts);
}

// One more than the largest index.
int64_t size_to_hold(const Tensor& indices) {
  if (indices.numel() == 0) return 0;
  const Tensor packed = contiguous(cast(indices, DType::Int64));
  const auto range = std::ranges::minmax(Ints(packed.data<int64_t>(), packed.numel()));
  check(range.min >= 0, "found the negative index {}", range.min);
  return checked_add(range.max, 1);
}

Tensor coo_tensor(const Tensor& indices, const Tensor& values, Ints size, const Options& options,
                  std::optional<bool> is_coalesced) {
  const Tensor listed = values.dim() == 0 ? unsqueeze(values, 0) : values;
  const bool coalesced = is_coalesced.value_or(listed.size(0) < 2);
  return constructed({Layout::SparseCoo, size, {}, indices, listed, coalesced}, options);
}

Tensor coo_tensor_to_fit(const Tensor& indices, const Tensor& values, const Options& options,
                         std::optional<bool> is_coalesced) {
  check(indices.dim() == 2, "indices must have the shape (sparse_dim, nnz), but have {}",
        indices.sizes());
  Dims size;
  for (const Tensor& row : unbind(indices, 0)) size.push_back(size_to_hold(row));
  if (values.dim() > 0) size.append(values.sizes().drop_first());
  return coo_tensor(indices, values, size, options, is_coalesced);
}

Layout compressed_layout(const Options& options) {
  const Layout layout = options.layout.value_or(Layout::Strided);
  check(sparse::is_compressed(layout), "expected a compressed sparse layout, but got {}", layout);
  return layout;
}

Tensor compressed_tensor(const Tensor& offsets, const Tensor& indices, const Tensor& values,
                         Ints size, const Options& options) {
  return constructed({compressed_layout(options), size, offsets, indices, values}, options);
}

Tensor compressed_tensor_to_fit(const Tensor& offsets, const Tensor& indices, const Tensor& values,
                                const Options& options) {
  const Parts parts{compressed_layout(options), {}, offsets, indices, values};
  const int64_t leading = indices.dim() + (sparse::is_blocked(parts.layout) ? 2 : 0);
  check(offsets.dim() > 0 && offsets.size(-1) > 0 && indices.dim() > 0 && values.dim() >= leading,
        "indices of shapes {} and {} and values of shape {} do not make a tensor of {}",
        offsets.sizes(), indices.sizes(), values.sizes(), parts.layout);
  sparse::BlockSize matrix{parts.lines(), size_to_hold(indices)};
  if (sparse::is_by_columns(parts.layout)) std::swap(matrix[0], matrix[1]);
  Dims size = indices.sizes().drop_last();
  for (const int d : {0, 1}) size.push_back(checked_mul(matrix[d], parts.block()[d]));
  size.append(values.sizes().drop_first(leading));
  return compressed_tensor(offsets, indices, values, size, options);
}

void check_invariants(const Tensor& self) {
  const Parts parts = sparse::parts_of(self);
  if (self.is_meta() || sparse::check_indices(parts)) return;
  check(parts.is_coo(), "the indices within each {} must be sorted and distinct",
        sparse::is_by_columns(parts.layout) ? "column" : "row");
  check(!parts.coalesced, "is_coalesced is set, but the indices are not sorted and distinct");
}

Tensor from_diagonals(const Tensor& diagonals, const Tensor& offsets, Ints shape,
                      std::optional<Layout> layout) {
  check(diagonals.dim() == 1 || diagonals.dim() == 2,
        "the diagonals must be a vector or a matrix, but have shape {}", diagonals.sizes());
  check(offsets.dim() <= 1 && offsets.dtype() == DType::Int64,
        "the offsets must be a vector of torch.int64, but are {} of shape {}", offsets.dtype(),
        offsets.sizes());
  check(shape.size() == 2, "the shape must have 2 dimensions, but is {}", shape);
  product(shape);
  const sparse::Format format{layout.value_or(Layout::SparseCoo)};
  check(format.layout != Layout::Strided && !sparse::is_blocked(format.layout),
        "the layout must be COO, CSR or CSC, but is {}", format.layout);
  const Tensor lines = diagonals.dim() == 1 ? unsqueeze(diagonals, 0) : diagonals;
  const Tensor shifts = contiguous(offsets);
  check(lines.size(0) == shifts.numel(), "there are {} diagonals, but {} offsets", lines.size(0),
        shifts.numel());
  Dims sorted = Ints(shifts.data<int64_t>(), shifts.numel());
  std::ranges::sort(sorted);
  const int64_t* repeated = std::ranges::adjacent_find(sorted);
  if (repeated != sorted.end()) fail("the offset {} appears twice", *repeated);

  // Element j of a diagonal goes to column j.
  const int64_t width = std::min(lines.size(1), shape[1]);
  const Tensor columns = expand(arange(width, shifts.options()), {lines.size(0), width});
  const Tensor rows = columns - view(shifts, {lines.size(0), 1});
  const Tensor inside = flatten(nonzero(flatten((rows >= 0) * (rows < shape[0]))));
  const sparse::Entries all{shape, stack({flatten(rows), flatten(columns)}, 0),
                            flatten(narrow(lines, 1, 0, width))};
  return sparse::stored_as(sparse::picked(all, inside), format);
}

}  // namespace

const Op sparse_assemble_op =
    composite(
        "_sparse_assemble(Tensor? offsets, Tensor indices, Tensor values, int[] size, Layout "
        "layout, bool coalesced) -> Tensor",
        [](const Tensor& offsets, const Tensor& indices, const Tensor& values, Ints size,
           Layout layout, bool coalesced) {
          return sparse::tensor_of({layout, size, offsets, indices, values, coalesced});
        })
        .gradient("values", "grad, offsets, indices, values.sizes, size, layout", values_gradient)
        .internal();

const Op sparse_empty_op =
    composite("_sparse_empty(int[] size, *, Options options) -> Tensor",
              [](Ints size, const Options& options) {
                const Layout layout = options.layout.value_or(Layout::SparseCoo);
                check(!sparse::is_blocked(layout), "{} needs a block size: use to_sparse", layout);
                return sparse::without_entries(size, 0, {layout}, options);
              })
        .internal();

const Op sparse_coo_tensor_unsafe_op =
    composite(
        "_sparse_coo_tensor_unsafe(Tensor indices, Tensor values, int[] size, *, Options options, "
        "bool? is_coalesced=None) -> Tensor",
        coo_tensor)
        .internal();

const Op sparse_coo_tensor_sized_op =
    composite(
        "sparse_coo_tensor.indices_size(Tensor indices, Tensor values, int[] size, *, Options "
        "options, bool? is_coalesced=None) -> Tensor",
        coo_tensor)
        .internal();

const Op sparse_coo_tensor_op =
    composite(
        "sparse_coo_tensor.indices(Tensor indices, Tensor values, *, Options options, bool? "
        "is_coalesced=None) -> Tensor",
        coo_tensor_to_fit)
        .internal();

const Op sparse_compressed_tensor_sized_op =
    composite(
        "sparse_compressed_tensor.comp_plain_value_size(Tensor compressed_indices, Tensor "
        "plain_indices, Tensor values, int[] size, *, Options options) -> Tensor",
        compressed_tensor)
        .internal();

const Op sparse_compressed_tensor_op =
    composite(
        "sparse_compressed_tensor.comp_plain_value(Tensor compressed_indices, Tensor "
        "plain_indices, Tensor values, *, Options options) -> Tensor",
        compressed_tensor_to_fit)
        .internal();

const Op check_sparse_invariants_op =
    composite("_check_sparse_invariants(Tensor self) -> ()", check_invariants).internal();

const Op validate_sparse_coo_op = composite(
    "_validate_sparse_coo_tensor_args(Tensor indices, Tensor values, int[] size, bool? "
    "is_coalesced=None, bool? check_pinning=None) -> ()",
    [](const Tensor& indices, const Tensor& values, Ints size, std::optional<bool> is_coalesced,
       std::optional<bool> /*check_pinning*/) {
      check_invariants(coo_tensor(indices, values, size, {}, is_coalesced));
    });

const Op validate_sparse_compressed_op = composite(
    "_validate_sparse_compressed_tensor_args(Tensor compressed_indices, Tensor plain_indices, "
    "Tensor values, int[] size, Layout layout, bool? check_pinning=None) -> ()",
    [](const Tensor& offsets, const Tensor& indices, const Tensor& values, Ints size, Layout layout,
       std::optional<bool> /*check_pinning*/) {
      check_invariants(sparse::tensor_of({layout, size, offsets, indices, values}));
    });

const Op spdiags_op =
    composite(
        "_spdiags(Tensor diagonals, Tensor offsets, int[] shape, Layout? layout=None) -> Tensor",
        from_diagonals)
        .internal();

}  // namespace rushlight
