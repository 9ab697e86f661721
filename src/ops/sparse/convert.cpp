// Conversions between layouts, coalescing, and masking by a sparse pattern.
#include <algorithm>

#include "ops/sparse/entries.h"

namespace rushlight {
namespace {

using sparse::Entries;
using sparse::Format;
using sparse::parts_of;
using Count = std::optional<int64_t>;

Entries nonzero_entries(const Tensor& dense, int64_t sparse_dims) {
  const Ints sparse_sizes = dense.sizes().first(sparse_dims);
  const Ints dense_sizes = dense.sizes().drop_first(sparse_dims);
  const int64_t positions = product(sparse_sizes);
  Tensor held = reshape(dense != 0, {positions, product(dense_sizes)});
  if (held.size(1) != 1) held = any(held, 1);
  const Tensor keys = flatten(nonzero(flatten(held)));
  Entries entries{dense.sizes(), sparse::coordinates_of(keys, sparse_sizes), {}, true};
  entries.values = dense.is_contiguous()
                       ? index_select(view(dense, joined(positions, dense_sizes)), 0, keys)
                       : sparse::values_at(dense, entries.indices);
  return entries;
}

Format format_asked(const Tensor& self, std::optional<Layout> layout, OptionalInts blocksize) {
  Format format{layout.value_or(Layout::SparseCoo)};
  check(format.layout != Layout::Strided, "expected a sparse layout, but got {}", format.layout);
  if (sparse::is_compressed(self.layout()) && sparse::is_compressed(format.layout)) {
    format.index_dtype = parts_of(self).indices.dtype();
  }
  if (!sparse::is_blocked(format.layout)) {
    check(!blocksize, "{} has no block size, but got {}", format.layout, *blocksize);
  } else if (blocksize) {
    check(blocksize->size() == 2 && std::ranges::min(*blocksize) > 0,
          "the block size must be 2 positive numbers, but is {}", *blocksize);
    format.block = {blocksize->front(), blocksize->back()};
  } else {
    check(sparse::is_blocked(self.layout()), "{} needs a block size", format.layout);
    format.block = parts_of(self).block();
  }
  return format;
}

Tensor converted(const Tensor& self, std::optional<Layout> layout, OptionalInts blocksize,
                 Count dense_dim) {
  const Format format = format_asked(self, layout, blocksize);
  if (self.is_sparse()) {
    const Entries entries = sparse::entries_of(self);
    const bool sorts_itself = sparse::is_compressed(format.layout);
    return sparse::stored_as(sorts_itself ? entries : sparse::coalesced(entries), format);
  }
  const int64_t dense_dims = dense_dim.value_or(0);
  check(dense_dims >= 0 && dense_dims <= self.dim(),
        "a tensor of shape {} cannot have {} dense dimensions", self.sizes(), dense_dims);
  if (self.is_meta()) {
    return sparse::without_entries(self.sizes(), dense_dims, format, self.options());
  }
  return sparse::stored_as(nonzero_entries(self, self.dim() - dense_dims), format);
}

Tensor in_layout(const Tensor& self, std::optional<Layout> layout, OptionalInts blocksize,
                 Count dense_dim) {
  if (self.is_sparse()) {
    const sparse::Parts parts = parts_of(self);
    check(dense_dim.value_or(parts.dense_dims()) == parts.dense_dims(),
          "cannot change the number of dense dimensions from {} to {}", parts.dense_dims(),
          dense_dim.value_or(0));
    const Format format = format_asked(self, layout, blocksize);
    if (format.layout == parts.layout && format.block == parts.block()) return self;
    return _sparse_to_sparse(self, layout, blocksize, dense_dim);
  }
  return _dense_to_sparse(self, layout, blocksize, dense_dim);
}

// A gradient in the layout of the sparse tensor that it belongs to.
Tensor stored_like(const Tensor& grad, const Tensor& model) {
  const sparse::Parts parts = parts_of(model);
  // The matrices of a batch may not come out with equal numbers of entries.
  if (parts.batch_dims() > 0) return sparse_mask(grad, model);
  const sparse::BlockSize block = parts.block();
  return to_sparse(grad, parts.layout,
                   sparse::is_blocked(parts.layout) ? OptionalInts(block) : OptionalInts(),
                   grad.is_sparse() ? Count() : parts.dense_dims());
}

Tensor densified(const Tensor& self, std::optional<DType> dtype, std::optional<bool> /*masked*/) {
  const Tensor dense = zeros(self.sizes(), self.options());
  if (!self.is_meta())
    sparse::add_entries(dense, sparse::entries_of(sparse::without_duplicates(self)));
  return cast(dense, dtype.value_or(self.dtype()));
}

Tensor masked(const Tensor& self, const Tensor& mask) {
  check(self.sizes() == mask.sizes(), "the tensor has shape {}, but the mask has shape {}",
        self.sizes(), mask.sizes());
  const Tensor coordinates = sparse::stored_coordinates(parts_of(mask));
  return sparse::with_values(mask, sparse::values_at(self, coordinates));
}

Tensor compress_rows(const Tensor& rows, int64_t size, bool out_int32) {
  check(rows.dim() == 1 && is_integer(rows.dtype()),
        "expected a vector of integers, but got {} of shape {}", rows.dtype(), rows.sizes());
  const Tensor wide = cast(rows, DType::Int64);
  sparse::check_indices(parts_of(_sparse_coo_tensor_unsafe(unsqueeze(wide, 0), wide, size)));
  return cast(sparse::bucket_by(wide, size).offsets, out_int32 ? DType::Int32 : DType::Int64);
}

Tensor expand_rows(const Tensor& offsets, const Tensor& columns, bool out_int32, bool transpose) {
  Options options;
  options.layout = Layout::SparseCsr;
  const Tensor pattern = sparse_compressed_tensor(offsets, columns, columns, options);
  const Tensor coordinates =
      sparse::stored_coordinates(parts_of(transpose ? mT(pattern) : pattern));
  return cast(coordinates, out_int32 ? DType::Int32 : DType::Int64);
}

template <Layout kLayout>
Tensor in_plain_layout(const Tensor& self, Count dense_dim) {
  return in_layout(self, kLayout, {}, dense_dim);
}

template <Layout kLayout>
Tensor in_blocked_layout(const Tensor& self, Ints blocksize, Count dense_dim) {
  return in_layout(self, kLayout, blocksize, dense_dim);
}

}  // namespace

// Saving a strided input only to learn its layout would keep it alive, hence two operators.
const Op dense_to_sparse_op =
    composite(
        "_dense_to_sparse(Tensor self, Layout? layout, int[]? blocksize, int? dense_dim) -> Tensor",
        converted)
        .gradient("self", "grad", [](const Tensor& grad) { return to_dense(grad); })
        .internal();

const Op sparse_to_sparse_op =
    composite(
        "_sparse_to_sparse(Tensor self, Layout? layout, int[]? blocksize, int? dense_dim) -> "
        "Tensor",
        converted)
        .gradient("self", "grad, self", stored_like)
        .internal();

const Op to_sparse_op =
    composite(
        "to_sparse(Tensor(a) self, *, Layout? layout=None, int[2]? blocksize=None, int? "
        "dense_dim=None) -> Tensor(a)",
        in_layout)
        .method_only();

const Op to_sparse_dims_op =
    composite("to_sparse.sparse_dim(Tensor(a) self, int sparse_dim) -> Tensor(a)",
              [](const Tensor& self, int64_t sparse_dim) {
                check(sparse_dim >= (self.dim() > 0 ? 1 : 0) && sparse_dim <= self.dim(),
                      "a tensor of shape {} cannot have {} sparse dimensions", self.sizes(),
                      sparse_dim);
                return in_layout(self, {}, {}, self.dim() - sparse_dim);
              })
        .method_only();

const Op to_sparse_coo_op =
    composite("to_sparse_coo(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
      return in_layout(self, {}, {}, {});
    }).method_only();

const Op to_sparse_csr_op =
    composite("to_sparse_csr(Tensor(a) self, int? dense_dim=None) -> Tensor(a)",
              in_plain_layout<Layout::SparseCsr>)
        .method_only();

const Op to_sparse_csc_op =
    composite("to_sparse_csc(Tensor(a) self, int? dense_dim=None) -> Tensor(a)",
              in_plain_layout<Layout::SparseCsc>)
        .method_only();

const Op to_sparse_bsr_op =
    composite("to_sparse_bsr(Tensor(a) self, int[2] blocksize, int? dense_dim=None) -> Tensor(a)",
              in_blocked_layout<Layout::SparseBsr>)
        .method_only();

const Op to_sparse_bsc_op =
    composite("to_sparse_bsc(Tensor(a) self, int[2] blocksize, int? dense_dim=None) -> Tensor(a)",
              in_blocked_layout<Layout::SparseBsc>)
        .method_only();

const Op sparse_to_dense_op =
    composite("_to_dense(Tensor self, ScalarType? dtype=None, bool? masked_grad=None) -> Tensor",
              densified)
        .gradient("self", "grad, self, masked_grad",
                  [](const Tensor& grad, const Tensor& self, std::optional<bool> masked_grad) {
                    if (!masked_grad.value_or(true)) return stored_like(grad, self);
                    return sparse_mask(grad, sparse::without_duplicates(detach(self)));
                  })
        .method_only();

const Op to_dense_op =
    composite(
        "to_dense(Tensor(a) self, ScalarType? dtype=None, *, bool? masked_grad=None) -> Tensor(a)",
        [](const Tensor& self, std::optional<DType> dtype, std::optional<bool> masked_grad) {
          if (self.is_sparse()) return _to_dense(self, dtype, masked_grad);
          return cast(self, dtype.value_or(self.dtype()));
        })
        .method_only();

const Op coalesce_copy_op = composite("_coalesce(Tensor self) -> Tensor", [](const Tensor& self) {
                              if (self.is_meta()) return _coalesced_(clone(self), true);
                              return sparse::stored_as(sparse::coalesced(sparse::entries_of(self)));
                            }).gradient("self", "grad", [](const Tensor& grad) {
                                return grad;
                              }).function_only();

const Op coalesce_op = composite("coalesce(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
                         return is_coalesced(self) ? self : _coalesce(self);
                       }).method_only();

const Op convert_indices_to_csr_op = composite(
                                         "_convert_indices_from_coo_to_csr(Tensor self, int size, "
                                         "*, bool out_int32=False) -> Tensor",
                                         compress_rows)
                                         .function_only();

const Op convert_indices_to_coo_op = composite(
    "_convert_indices_from_csr_to_coo(Tensor crow_indices, Tensor col_indices, *, bool "
    "out_int32=False, bool transpose=False) -> Tensor",
    expand_rows);

const Op sparse_mask_op =
    composite("sparse_mask(Tensor self, Tensor mask) -> Tensor", masked).method_only();

}  // namespace rushlight
