// Operators that show the parts of a sparse tensor, and those that copy, clear or resize it.
#include <algorithm>

#include "ops/sparse/entries.h"

namespace rushlight {
namespace {

using sparse::Parts;
using sparse::parts_of;
using Format = std::optional<MemoryFormat>;

// A write through the part counts as a write to the tensor.
Tensor exposed(const Tensor& self, const Tensor& part) {
  Tensor shown = shallow_copy(part);
  shown.impl()->own_version = self.impl()->own_version;
  return shown;
}

Parts coo_parts(const Tensor& self) {
  check(self.layout() == Layout::SparseCoo, "expected the layout torch.sparse_coo, but got {}",
        self.layout());
  return parts_of(self);
}

Parts coalesced_parts(const Tensor& self) {
  Parts parts = coo_parts(self);
  check(parts.coalesced, "the tensor is uncoalesced: call .coalesce() first");
  return parts;
}

template <bool kByColumns, Tensor Parts::*kPart>
Tensor compressed_part(const Tensor& self) {
  check(sparse::is_compressed(self.layout()) && sparse::is_by_columns(self.layout()) == kByColumns,
        "expected a layout compressed by {}, but got {}", kByColumns ? "columns" : "rows",
        self.layout());
  return exposed(self, parts_of(self).*kPart);
}

template <const Op& kAccessor>
Tensor copy_of(const Tensor& self) {
  return clone(call_for_tensor(kAccessor.def(), {self}), MemoryFormat::Contiguous);
}

Scalar count_sparse_dims(const Tensor& self) {
  return self.is_sparse() ? parts_of(self).sparse_dims() : 0;
}

Scalar count_dense_dims(const Tensor& self) {
  return self.is_sparse() ? parts_of(self).dense_dims() : self.dim();
}

void replace(const Tensor& self, const Tensor& contents) {
  self.impl()->set_data(*contents.impl());
}

Tensor cleared(const Tensor& self, const Options& options) {
  const Parts parts = parts_of(self);
  return sparse::without_entries(self.sizes(), parts.dense_dims(), parts.format(),
                                 options.or_else(self.options()));
}

Tensor copied(const Tensor& self, const Options& options, Format format) {
  check(format.value_or(MemoryFormat::Preserve) == MemoryFormat::Preserve,
        "a tensor of layout {} has no memory format", self.layout());
  check(options.layout.value_or(self.layout()) == self.layout(),
        "cannot change the layout {}: use to_sparse or to_dense", self.layout());
  const DType dtype = options.dtype.value_or(self.dtype());
  // Duplicates must be added before they are rounded to a lower category.
  const bool sums_first = category_of(dtype) != category_of(self.dtype()) && !self.is_meta() &&
                          (!is_inexact(dtype) || self.dtype() == DType::Bool);
  Parts parts = parts_of(sums_first ? sparse::without_duplicates(self) : self);
  const Device device = options.device.value_or(self.device());
  for (Tensor* part : {&parts.offsets, &parts.indices, &parts.values}) {
    if (!part->defined()) continue;
    *part = _to_copy(*part, {part == &parts.values ? dtype : part->dtype(), device});
  }
  return sparse::tensor_of(std::move(parts));
}

// A compressed tensor keeps its pattern, as there is no other way to give it entries.
Tensor blank_like(const Tensor& self, const Options& options, Format format) {
  const Layout layout = options.layout.value_or(self.layout());
  if (layout != self.layout()) return empty(self.sizes(), options.or_else(self.options()), format);
  return layout == Layout::SparseCoo ? cleared(self, options) : copied(self, options, {});
}

void copy_any(const Tensor& self, const Tensor& src, bool /*non_blocking*/) {
  if (self.is_same(src)) return;
  if (!self.is_sparse()) {
    sparse::Entries entries = sparse::coalesced(sparse::entries_of(src));
    entries.values = clone(entries.values);
    entries = sparse::broadcast_entries(entries, self.sizes());
    sparse::add_entries(zero_(self), entries);
    return;
  }
  check(src.layout() == self.layout(), "cannot write a tensor of layout {} to one of layout {}",
        src.layout(), self.layout());
  sparse::overwrite(self, copied(src, self.options(), {}));
}

void check_split(Ints size, int64_t sparse_dim, int64_t dense_dim) {
  check(sparse_dim >= 0 && dense_dim >= 0 && size.size() - sparse_dim == dense_dim,
        "{} sparse and {} dense dimensions do not make up the size {}", sparse_dim, dense_dim,
        size);
}

void resize_and_clear(const Tensor& self, Ints size, int64_t sparse_dim, int64_t dense_dim) {
  coo_parts(self);
  check_split(size, sparse_dim, dense_dim);
  check(!self.requires_grad(), "cannot change the size of a tensor that requires grad");
  replace(self, sparse::without_entries(size, dense_dim, {}, self.options()));
  self.bump_version();
}

// The entries keep their coordinates, and new elements are zero.
void grow(const Tensor& self, Ints size, int64_t dense_dim) {
  check(!self.requires_grad(), "cannot change the size of a tensor that requires grad");
  const Parts parts = parts_of(self);
  self.bump_version();
  if (parts.nnz() == 0) {
    return replace(self, sparse::without_entries(size, dense_dim, parts.format(), self.options()));
  }
  check(size.size() == self.dim() && dense_dim == parts.dense_dims(),
        "cannot change the number of sparse or dense dimensions of a tensor with entries");
  check(std::ranges::equal(self.sizes(), size, std::less_equal()),
        "cannot shrink a tensor with entries from {} to {}", self.sizes(), size);
  sparse::Entries entries = sparse::entries_of(self);
  entries.sizes = size;
  const Tensor padded = zeros(joined(entries.count(), entries.dense_sizes()), self.options());
  copy_(as_strided(padded, entries.values.sizes(), padded.strides()), entries.values);
  entries.values = padded;
  replace(self, sparse::stored_as(entries, parts.format()));
}

}  // namespace

const Op values_op =
    composite("values(Tensor(a) self) -> Tensor(a)",
              [](const Tensor& self) {
                const bool is_coo = self.layout() == Layout::SparseCoo;
                return exposed(self, (is_coo ? coalesced_parts(self) : parts_of(self)).values);
              })
        .gradient(
            "self", "grad, self",
            [](const Tensor& grad, const Tensor& self) { return sparse::with_values(self, grad); })
        .method_only();

const Op indices_op = composite("indices(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
                        return exposed(self, coalesced_parts(self).indices);
                      }).method_only();

const Op raw_values_op = composite("_values(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
                           return exposed(self, coo_parts(self).values);
                         }).method_only();

const Op raw_indices_op =
    composite("_indices(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
      return exposed(self, coo_parts(self).indices);
    }).method_only();

const Op crow_indices_op =
    composite("crow_indices(Tensor(a) self) -> Tensor(a)", compressed_part<false, &Parts::offsets>)
        .method_only();
const Op col_indices_op =
    composite("col_indices(Tensor(a) self) -> Tensor(a)", compressed_part<false, &Parts::indices>)
        .method_only();
const Op ccol_indices_op =
    composite("ccol_indices(Tensor(a) self) -> Tensor(a)", compressed_part<true, &Parts::offsets>)
        .method_only();
const Op row_indices_op =
    composite("row_indices(Tensor(a) self) -> Tensor(a)", compressed_part<true, &Parts::indices>)
        .method_only();

const Op indices_copy_op =
    composite("indices_copy(Tensor self) -> Tensor", copy_of<indices_op>).function_only();
const Op values_copy_op =
    composite("values_copy(Tensor self) -> Tensor", copy_of<values_op>).function_only();
const Op crow_indices_copy_op =
    composite("crow_indices_copy(Tensor self) -> Tensor", copy_of<crow_indices_op>).function_only();
const Op col_indices_copy_op =
    composite("col_indices_copy(Tensor self) -> Tensor", copy_of<col_indices_op>).function_only();
const Op ccol_indices_copy_op =
    composite("ccol_indices_copy(Tensor self) -> Tensor", copy_of<ccol_indices_op>).function_only();
const Op row_indices_copy_op =
    composite("row_indices_copy(Tensor self) -> Tensor", copy_of<row_indices_op>).function_only();

const Op nnz_op = composite("_nnz(Tensor self) -> int", [](const Tensor& self) {
                    return Scalar(parts_of(self).nnz());
                  }).method_only();
const Op sparse_dim_op =
    composite("sparse_dim(Tensor self) -> int", count_sparse_dims).alias("_dimI").method_only();
const Op dense_dim_op =
    composite("dense_dim(Tensor self) -> int", count_dense_dims).alias("_dimV").method_only();

const Op is_coalesced_op = composite("is_coalesced(Tensor self) -> bool", [](const Tensor& self) {
                             return Scalar(coo_parts(self).coalesced);
                           }).method_only();

const Op set_coalesced_op =
    composite("_coalesced_(Tensor(a!) self, bool coalesced) -> Tensor(a!)", [](const Tensor& self,
                                                                               bool coalesced) {
      Parts parts = coo_parts(self);
      parts.coalesced = coalesced;
      replace(self, sparse::tensor_of(parts));
    }).method_only();

const Op sparse_resize_and_clear_op =
    composite(
        "sparse_resize_and_clear_(Tensor(a!) self, int[] size, int sparse_dim, int dense_dim) -> "
        "Tensor(a!)",
        resize_and_clear)
        .method_only();

const Op sparse_resize_op =
    composite(
        "sparse_resize_(Tensor(a!) self, int[] size, int sparse_dim, int dense_dim) -> Tensor(a!)",
        [](const Tensor& self, Ints size, int64_t sparse_dim, int64_t dense_dim) {
          coo_parts(self);
          check_split(size, sparse_dim, dense_dim);
          grow(self, size, dense_dim);
        })
        .method_only();

const Op resize_as_sparse_op =
    composite("resize_as_sparse_(Tensor(a!) self, Tensor the_template) -> Tensor(a!)",
              [](const Tensor& self, const Tensor& model) {
                check(self.layout() == model.layout(), "the layouts {} and {} differ",
                      self.layout(), model.layout());
                if (self.layout() == Layout::SparseCoo) {
                  grow(self, model.sizes(), parts_of(model).dense_dims());
                } else {
                  copy_(self, detach(model));
                }
              });

const Rule sparse_resize_rule =
    rule(Layer::Sparse, "resize_", [](const Tensor& self, Ints size, Format /*format*/) {
      grow(self, size, parts_of(self).dense_dims());
    });

const Rule sparse_alias_rule = rule(Layer::Sparse, "alias", shallow_copy);
const Rule sparse_detach_rule = rule(Layer::Sparse, "detach", shallow_copy);
const Rule sparse_copy_rule = rule(Layer::Sparse, "copy_", copy_any);
const Rule sparse_empty_like_rule = rule(Layer::Sparse, "empty_like", blank_like);

const Rule sparse_clone_rule = rule(Layer::Sparse, "clone", [](const Tensor& self, Format format) {
  return copied(self, {}, format);
});

const Rule sparse_to_copy_rule =
    rule(Layer::Sparse, "_to_copy",
         [](const Tensor& self, const Options& options, bool /*non_blocking*/, Format format) {
           return copied(self, options, format);
         });

const Rule sparse_zero_rule =
    rule(Layer::Sparse, "zero_", [](const Tensor& self) { replace(self, cleared(self, {})); });

const Rule sparse_fill_rule =
    rule(Layer::Sparse, "fill_.Scalar", [](const Tensor& self, const Scalar& value) {
      check<ErrorKind::NotImplemented>(sparse::is_compressed(self.layout()),
                                       "filling is not implemented for the layout {}",
                                       self.layout());
      fill_(parts_of(self).values, value);
    });

const Rule sparse_item_rule = rule(Layer::Sparse, "item", [](const Tensor& self) {
  check(self.numel() == 1, "a tensor with {} elements cannot be converted to a number",
        self.numel());
  return item(to_dense(self));
});

}  // namespace rushlight
