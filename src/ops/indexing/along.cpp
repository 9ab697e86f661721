// Operators whose index is a list: of slices along one dimension, or of numbered elements.
#include "core/overlap.h"
#include "ops/define.h"
#include "ops/indexing/places.h"

namespace rushlight {
namespace {

void check_index_vector(const Tensor& index) {
  check<ErrorKind::Index>(index.dim() <= 1, "the index must be a vector, but has shape {}",
                          index.sizes());
  check(is_index_dtype(index.dtype()), "expected an index of int32 or int64, but got {}",
        index.dtype());
}

void check_int64(const Tensor& index) {
  check(index.dtype() == DType::Int64, "expected an index of int64, but got {}", index.dtype());
}

Tensor index_select_kernel(const Tensor& self, int64_t dim, const Tensor& index) {
  const int64_t d = wrap_dim(dim, self.dim());
  check_index_vector(index);
  check(self.dim() > 0 || index.numel() == 1,
        "a tensor with 0 dimensions takes one index, but got {}", index.numel());
  Dims sizes(self.sizes());
  if (!sizes.empty()) sizes[d] = index.numel();
  const Tensor checked = checked_index(index, {d, length_of(self, d)});
  Tensor out = allocate(sizes, self.options());
  if (!out.has_data()) return out;
  Dims column(sizes.size() - d, 1);
  if (!column.empty()) column[0] = checked.numel();
  const Tensor aligned = restrided(checked, column, Dims(column.size(), 1), checked.offset());
  read_places(out, places_along(self, d, sizes, aligned));
  return out;
}

// The index that makes a scatter place whole slices of `source`.
Tensor slice_index(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  const int64_t d = wrap_dim(dim, self.dim());
  check_index_vector(index);
  Dims slices(self.sizes());
  if (!slices.empty()) slices[d] = source.dim() == self.dim() ? source.size(d) : 1;
  const bool are_scalars = std::min(self.dim(), source.dim()) == 0 && self.dim() + source.dim() < 2;
  check(source.sizes() == slices || are_scalars,
        "a source of shape {} does not match the shape {} outside dimension {}", source.sizes(),
        self.sizes(), d);
  check(index.numel() == length_of(source, d), "got {} indices for a source of {} slices",
        index.numel(), length_of(source, d));
  checked_index(index, {d, length_of(self, d)});
  Dims column(source.dim() - d, 1);
  if (!column.empty()) column[0] = index.numel();
  return expand(view(index, column), source.sizes());
}

void add_slices(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                const Scalar& alpha) {
  scatter_add_(self, dim, slice_index(self, dim, index, source),
               alpha.equals(1) ? source : source * full({}, alpha, source.options()));
}

void copy_slices(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source) {
  check_int64(index);
  const int64_t d = wrap_dim(dim, self.dim());
  check<ErrorKind::Index>((source.dim() == self.dim() || source.dim() == 0 || self.dim() == 0) &&
                              index.numel() == length_of(source, d),
                          "{} indices cannot place a source of shape {} in shape {}", index.numel(),
                          source.sizes(), self.sizes());
  scatter_(self, dim, slice_index(self, dim, index, source), source);
}

void reduce_slices(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& source,
                   std::string_view name, bool include_self) {
  check(name == "prod" || name == "mean" || name == "amax" || name == "amin",
        "reduce must be prod, mean, amax or amin, but it is '{}'", name);
  scatter_reduce_(self, dim, slice_index(self, dim, index, source), source, name, include_self);
}

void fill_slices(const Tensor& self, int64_t dim, const Tensor& index, const Scalar& value) {
  check<ErrorKind::Index>(index.dtype() == DType::Int64, "expected an index of int64, but got {}",
                          index.dtype());
  check(index.dim() <= 1, "the index must be a vector, but has shape {}", index.sizes());
  check(!value.is_complex() || is_complex(self.dtype()), "cannot fill a tensor of {} with {}",
        self.dtype(), value);
  SmallVector<Tensor, 4> indices(wrap_dim(dim, self.dim()));
  indices.push_back(index);
  index_put_(self.dim() == 0 ? unsqueeze(self, 0) : self, indices, full({}, value, self.options()));
}

// Goes through a mask, so that a slice which is named twice adds to the value's gradient once.
void fill_slices_from(const Tensor& self, int64_t dim, const Tensor& index, const Tensor& value) {
  const int64_t d = wrap_dim(dim, self.dim());
  Dims column(self.dim() - d, 1);
  if (!column.empty()) column[0] = self.size(d);
  masked_fill_(self, index_fill_(zeros(column, self.options(DType::Bool)), 0, index, Scalar(true)),
               value);
}

Tensor take_numbered(const Tensor& self, const Tensor& positions) {
  check_int64(positions);
  return contiguous(index(reshape(self, -1), positions));
}

void put_numbered(const Tensor& self, const Tensor& index, const Tensor& source, bool accumulate) {
  check_int64(index);
  check<ErrorKind::Index>(index.numel() == source.numel(), "got {} indices for {} values",
                          index.numel(), source.numel());
  check_writable(self);
  const Tensor line = reshape(self, -1);
  index_put_(line, reshape(index, -1), reshape(source, -1), accumulate);
  if (line.storage() != self.storage()) copy_(self, view(line, self.sizes()));
}

Tensor take_along(const Tensor& self, const Tensor& indices, std::optional<int64_t> dim) {
  check_int64(indices);
  if (!dim) return gather(reshape(self, -1), 0, reshape(indices, -1));
  check(self.dim() == indices.dim(), "the shapes {} and {} need as many dimensions", self.sizes(),
        indices.sizes());
  const int64_t d = wrap_dim(*dim, self.dim());
  if (self.dim() == 0) return gather(self, 0, indices);
  Dims sizes(self.sizes());
  sizes[d] = 1;
  sizes = broadcast_sizes(sizes, indices.sizes());
  const Tensor wrapped = expand(where(indices < 0, indices + self.size(d), indices), sizes);
  sizes[d] = self.size(d);
  return gather(expand(self, sizes), d, wrapped);
}

}  // namespace

const Op index_select_op =
    primitive("index_select(Tensor self, int dim, Tensor index) -> Tensor", index_select_kernel)
        .gradient("self", "grad, self.sizes, dim, index",
                  [](const Tensor& grad, Ints sizes, int64_t dim, const Tensor& index) {
                    return index_add_(zeros(sizes, grad.options()), dim, index, grad);
                  });

const Op index_add_op = composite(
                            "index_add_(Tensor(a!) self, int dim, Tensor index, Tensor source, *, "
                            "Scalar alpha=1) -> Tensor(a!)",
                            add_slices)
                            .with_functional(MemoryFormat::Contiguous);

const Op index_copy_op =
    composite("index_copy_(Tensor(a!) self, int dim, Tensor index, Tensor source) -> Tensor(a!)",
              copy_slices)
        .with_functional(MemoryFormat::Contiguous);

const Op index_reduce_op = composite(
                               "index_reduce_(Tensor(a!) self, int dim, Tensor index, Tensor "
                               "source, str reduce, *, bool include_self=True) -> Tensor(a!)",
                               reduce_slices)
                               .with_functional(MemoryFormat::Contiguous);

const Op index_fill_tensor_op = composite(
                                    "index_fill_.int_Tensor(Tensor(a!) self, int dim, Tensor "
                                    "index, Tensor value) -> Tensor(a!)",
                                    fill_slices_from)
                                    .with_functional();

const Op index_fill_op = composite(
                             "index_fill_.int_Scalar(Tensor(a!) self, int dim, Tensor index, "
                             "Scalar value) -> Tensor(a!)",
                             fill_slices)
                             .with_functional();

const Op take_op = composite("take(Tensor self, Tensor index) -> Tensor", take_numbered);

const Op put_op =
    composite(
        "put_(Tensor(a!) self, Tensor index, Tensor source, bool accumulate=False) -> Tensor(a!)",
        put_numbered)
        .with_functional();

const Op take_along_dim_op =
    composite("take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along);

}  // namespace rushlight
