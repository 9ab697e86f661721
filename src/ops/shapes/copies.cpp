// Views as functions without aliasing: NAME_copy reads a view, and NAME_scatter replaces one.
#include <vector>

#include "ops/define.h"

namespace rushlight {
namespace {

using Bound = std::optional<int64_t>;

Tensor copied(const Tensor& view) { return clone(view, MemoryFormat::Contiguous); }

std::vector<Tensor> copied(std::vector<Tensor> views) {
  for (Tensor& view : views) view = copied(view);
  return views;
}

// A copy of `self` in which `src` stands for the part that `part_of` shows.
template <class Part>
Tensor replaced(const Tensor& self, const Tensor& src, const Part& part_of) {
  Tensor whole = clone(self);
  const Tensor part = part_of(whole);
  check(part.sizes() == src.sizes(), "src has shape {}, but the part that it replaces has {}",
        src.sizes(), part.sizes());
  copy_(part, src);
  return whole;
}

// The strides describe the storage, so the copy has to keep the layout of all of that.
Tensor replaced_by_strides(const Tensor& self, const Tensor& src, Ints size, Ints stride,
                           Bound offset) {
  const Tensor line = zeros(self.storage()->nbytes() / self.itemsize(), self.options());
  const auto own_part = [&] {
    return as_strided(line, self.sizes(), self.strides(), self.offset());
  };
  const bool repeats = self.numel() > 1 && self.strides().contains(0);
  const Tensor whole = repeats ? copied(self) : copy_(own_part(), self);
  const Tensor part = as_strided(whole, size, stride, offset);
  check(part.sizes() == src.sizes(), "src has shape {}, but the part that it replaces has {}",
        src.sizes(), part.sizes());
  copy_(part, src);
  return whole;
}

}  // namespace

const Op slice_scatter_op = composite(
    "slice_scatter(Tensor self, Tensor src, int dim=0, int? start=None, int? end=None, int step=1) "
    "-> Tensor",
    [](const Tensor& self, const Tensor& src, int64_t dim, Bound start, Bound end, int64_t step) {
      return replaced(self, src, [&](const Tensor& t) { return slice(t, dim, start, end, step); });
    });

const Op select_scatter_op =
    composite("select_scatter(Tensor self, Tensor src, int dim, int index) -> Tensor",
              [](const Tensor& self, const Tensor& src, int64_t dim, int64_t index) {
                return replaced(self, src, [&](const Tensor& t) { return select(t, dim, index); });
              });

const Op diagonal_scatter_op = composite(
    "diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) -> Tensor",
    [](const Tensor& self, const Tensor& src, int64_t offset, int64_t dim1, int64_t dim2) {
      return replaced(self, src, [&](const Tensor& t) { return diagonal(t, offset, dim1, dim2); });
    });

const Op as_strided_scatter_op = composite(
    "as_strided_scatter(Tensor self, Tensor src, int[] size, int[] stride, int? "
    "storage_offset=None) -> Tensor",
    replaced_by_strides);

const Op alias_copy_op = composite("alias_copy(Tensor self) -> Tensor", [](const Tensor& self) {
                           return copied(alias(self));
                         }).function_only();

const Op detach_copy_op = composite("detach_copy(Tensor self) -> Tensor", [](const Tensor& self) {
                            return copied(detach(self));
                          }).function_only();

const Op t_copy_op = composite("t_copy(Tensor self) -> Tensor", [](const Tensor& self) {
                       return copied(t(self));
                     }).function_only();

const Op view_as_real_copy_op =
    composite("view_as_real_copy(Tensor self) -> Tensor", [](const Tensor& self) {
      return copied(view_as_real(self));
    }).function_only();

const Op view_as_complex_copy_op =
    composite("view_as_complex_copy(Tensor self) -> Tensor", [](const Tensor& self) {
      return copied(view_as_complex(self));
    }).function_only();

const Op as_strided_copy_op =
    composite(
        "as_strided_copy(Tensor self, int[] size, int[] stride, int? storage_offset=None) -> "
        "Tensor",
        [](const Tensor& self, Ints size, Ints stride, Bound storage_offset) {
          return copied(as_strided(self, size, stride, storage_offset));
        })
        .function_only();

const Op diagonal_copy_op =
    composite("diagonal_copy(Tensor self, int offset=0, int dim1=0, int dim2=1) -> Tensor",
              [](const Tensor& self, int64_t offset, int64_t dim1, int64_t dim2) {
                return copied(diagonal(self, offset, dim1, dim2));
              })
        .function_only();

const Op expand_copy_op =
    composite("expand_copy(Tensor self, int[] size, *, bool implicit=False) -> Tensor",
              [](const Tensor& self, Ints size, bool implicit) {
                return copied(expand(self, size, implicit));
              })
        .function_only();

const Op narrow_copy_op =
    composite("narrow_copy(Tensor self, int dim, int start, int length) -> Tensor",
              [](const Tensor& self, int64_t dim, int64_t start, int64_t length) {
                check(dim < self.dim(), "the shape {} has no dimension {}", self.sizes(), dim);
                return copied(narrow(self, dim, start, length));
              });

const Op permute_copy_op =
    composite("permute_copy(Tensor self, int[] dims) -> Tensor", [](const Tensor& self, Ints dims) {
      return copied(permute(self, dims));
    }).function_only();

const Op select_copy_op =
    composite("select_copy.int(Tensor self, int dim, int index) -> Tensor", [](const Tensor& self,
                                                                               int64_t dim,
                                                                               int64_t index) {
      return copied(select(self, dim, index));
    }).function_only();

const Op slice_copy_op =
    composite(
        "slice_copy.Tensor(Tensor self, int dim=0, int? start=None, int? end=None, int step=1) -> "
        "Tensor",
        [](const Tensor& self, int64_t dim, Bound start, Bound end, int64_t step) {
          return copied(slice(self, dim, start, end, step));
        })
        .function_only();

const Op squeeze_copy_op = composite("squeeze_copy(Tensor self) -> Tensor", [](const Tensor& self) {
                             return copied(squeeze(self));
                           }).function_only();

const Op squeeze_dim_copy_op =
    composite("squeeze_copy.dim(Tensor self, int dim) -> Tensor", [](const Tensor& self,
                                                                     int64_t dim) {
      return copied(squeeze(self, dim));
    }).function_only();

const Op squeeze_dims_copy_op =
    composite("squeeze_copy.dims(Tensor self, int[] dim) -> Tensor", [](const Tensor& self,
                                                                        Ints dim) {
      return copied(squeeze(self, dim));
    }).function_only();

const Op unsqueeze_copy_op =
    composite("unsqueeze_copy(Tensor self, int dim) -> Tensor", [](const Tensor& self,
                                                                   int64_t dim) {
      return copied(unsqueeze(self, dim));
    }).function_only();

const Op transpose_copy_op =
    composite("transpose_copy.int(Tensor self, int dim0, int dim1) -> Tensor",
              [](const Tensor& self, int64_t dim0, int64_t dim1) {
                return copied(transpose(self, dim0, dim1));
              })
        .function_only();

const Op unfold_copy_op =
    composite("unfold_copy(Tensor self, int dimension, int size, int step) -> Tensor",
              [](const Tensor& self, int64_t dimension, int64_t size, int64_t step) {
                return copied(unfold(self, dimension, size, step));
              })
        .function_only();

const Op view_copy_op =
    composite("view_copy(Tensor self, int[] size) -> Tensor", [](const Tensor& self, Ints size) {
      return copied(view(self, size));
    }).function_only();

const Op view_dtype_copy_op =
    composite("view_copy.dtype(Tensor self, ScalarType dtype) -> Tensor", [](const Tensor& self,
                                                                             DType dtype) {
      return copied(view(self, dtype));
    }).function_only();

const Op split_copy_op =
    composite("split_copy.Tensor(Tensor self, int split_size, int dim=0) -> Tensor[]",
              [](const Tensor& self, int64_t split_size, int64_t dim) {
                return copied(split(self, split_size, dim));
              })
        .function_only();

const Op split_with_sizes_copy_op =
    composite("split_with_sizes_copy(Tensor self, int[] split_sizes, int dim=0) -> Tensor[]",
              [](const Tensor& self, Ints split_sizes, int64_t dim) {
                return copied(split_with_sizes(self, split_sizes, dim));
              })
        .function_only();

const Op unbind_copy_op =
    composite("unbind_copy.int(Tensor self, int dim=0) -> Tensor[]", [](const Tensor& self,
                                                                        int64_t dim) {
      return copied(unbind(self, dim));
    }).function_only();

}  // namespace rushlight
