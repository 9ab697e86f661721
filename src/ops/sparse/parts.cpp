#include "ops/sparse/parts.h"

#include <algorithm>

#include "core/deferred.h"
#include "ops/sparse/layer.h"

namespace rushlight::sparse {
namespace {

struct Payload final : RefCounted {
  explicit Payload(Parts parts) : parts(std::move(parts)) {}
  Parts parts;
};

const char* offsets_name(Layout layout) {
  return is_by_columns(layout) ? "ccol_indices" : "crow_indices";
}

const char* indices_name(Layout layout) {
  return is_by_columns(layout) ? "row_indices" : "col_indices";
}

void check_coo_shapes(const Parts& parts) {
  const Tensor& indices = parts.indices;
  check(indices.dim() == 2, "indices must have the shape (sparse_dim, nnz), but have {}",
        indices.sizes());
  check(indices.dtype() == DType::Int64, "indices must be torch.int64, but are {}",
        indices.dtype());
  check(parts.dense_dims() >= 0, "indices of shape {} have too many rows for the size {}",
        indices.sizes(), parts.sizes);
  const Dims expected = joined(parts.nnz(), Ints(parts.sizes).last(parts.dense_dims()));
  check(parts.values.sizes() == expected,
        "indices of shape {} and the size {} need values of shape {}, but got {}", indices.sizes(),
        parts.sizes, expected, parts.values.sizes());
}

void check_compressed_shapes(const Parts& parts) {
  const char* offsets = offsets_name(parts.layout);
  const char* indices = indices_name(parts.layout);
  const DType dtype = parts.indices.dtype();
  check(parts.offsets.dtype() == dtype && (dtype == DType::Int32 || dtype == DType::Int64),
        "{} and {} must both be torch.int32 or both torch.int64, but are {} and {}", offsets,
        indices, parts.offsets.dtype(), dtype);
  check(parts.indices.dim() > 0 && parts.offsets.dim() == parts.indices.dim(),
        "{} and {} need the same number of dimensions, at least 1, but have shapes {} and {}",
        offsets, indices, parts.offsets.sizes(), parts.indices.sizes());
  const int64_t block_dims = is_blocked(parts.layout) ? 2 : 0;
  check(parts.dense_dims() >= 0 && parts.values.dim() >= parts.indices.dim() + block_dims,
        "{} of shape {} need more dimensions than the size {} or values of shape {} have", indices,
        parts.indices.sizes(), parts.sizes, parts.values.sizes());

  const Ints batch = Ints(parts.sizes).first(parts.batch_dims());
  const Ints matrix = Ints(parts.sizes).drop_first(batch.size()).first(2);
  const BlockSize block = parts.block();
  check(block[0] > 0 && block[1] > 0 && matrix[0] % block[0] == 0 && matrix[1] % block[1] == 0,
        "blocks of size {} do not divide a matrix of size {}", Ints(block), matrix);
  const int along = is_by_columns(parts.layout) ? 1 : 0;
  const auto expect = [&](const char* name, const Tensor& part, Ints shape) {
    check(part.sizes() == shape, "for the size {}, {} must have the shape {}, but got {}",
          parts.sizes, name, shape, part.sizes());
  };
  expect(offsets, parts.offsets, joined(batch, checked_add(matrix[along] / block[along], 1)));
  expect(indices, parts.indices, joined(batch, parts.nnz()));
  expect("values", parts.values,
         joined(joined(parts.indices.sizes(), Ints(block).first(block_dims)),
                Ints(parts.sizes).last(parts.dense_dims())));
}

bool check_coo_indices(const Parts& parts) {
  const Tensor packed = contiguous(parts.indices);
  const int64_t* indices = packed.data<int64_t>();
  const int64_t nnz = parts.nnz();
  const int64_t dims = parts.sparse_dims();
  for (int64_t d = 0; d < dims; ++d) {
    const int64_t* row = indices + d * nnz;
    const auto size = static_cast<uint64_t>(parts.sizes[d]);
    const int64_t* bad =
        std::find_if(row, row + nnz, [&](int64_t i) { return static_cast<uint64_t>(i) >= size; });
    if (bad != row + nnz) {
      fail("index {} of entry {} is out of bounds for dimension {} with size {}", *bad, bad - row,
           d, size);
    }
  }
  const auto key_of = [&](int64_t e) {
    int64_t key = 0;
    for (int64_t d = 0; d < dims; ++d) key = key * parts.sizes[d] + indices[d * nnz + e];
    return key;
  };
  for (int64_t e = 0, previous = -1; e < nnz; ++e) {
    const int64_t key = key_of(e);
    if (key <= previous) return false;
    previous = key;
  }
  return true;
}

template <class Index>
bool check_matrix_indices(const Parts& parts, const Index* offsets, const Index* indices) {
  const int64_t lines = parts.lines();
  const int64_t length = parts.line_length();
  const char* name = offsets_name(parts.layout);
  check(offsets[0] == 0 && offsets[lines] == parts.nnz(),
        "{} must run from 0 to nnz = {}, but run from {} to {}", name, parts.nnz(), offsets[0],
        offsets[lines]);
  const Index* drop = std::is_sorted_until(offsets, offsets + lines + 1);
  if (drop != offsets + lines + 1) {
    fail("{} must not decrease, but {} follows {} at position {}", name, drop[0], drop[-1],
         drop - offsets);
  }
  bool ascending = true;
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t e = offsets[line], previous = -1; e < offsets[line + 1]; previous = indices[e++]) {
      if (indices[e] < 0 || indices[e] >= length) {
        fail("index {} at position {} of {} is out of bounds for size {}", indices[e], e,
             indices_name(parts.layout), length);
      }
      ascending &= indices[e] > previous;
    }
  }
  return ascending;
}

}  // namespace

BlockSize Parts::block() const {
  if (!is_blocked(layout)) return {1, 1};
  return {values.size(indices.dim()), values.size(indices.dim() + 1)};
}

int64_t Parts::line_length() const {
  const int across = is_by_columns(layout) ? 0 : 1;
  return sizes[batch_dims() + across] / block()[across];
}

Parts parts_of(const Tensor& tensor) {
  check(tensor.is_sparse(), "expected a sparse tensor, but got one of layout {}", tensor.layout());
  return static_cast<const Payload&>(*tensor.impl()->payload).parts;
}

Tensor tensor_of(Parts parts) {
  install();
  check(parts.layout != Layout::Strided, "expected a sparse layout, but got {}", parts.layout);
  check(parts.is_coo() != parts.offsets.defined(), "these are not the parts of {}", parts.layout);
  const Device device = parts.values.device();
  check<ErrorKind::NotImplemented>(!is_lazy(device.type), "the {} device holds only dense tensors",
                                   name_of(device.type));
  for (Tensor* part : {&parts.offsets, &parts.indices, &parts.values}) {
    if (!part->defined()) continue;
    check(!part->is_sparse(), "indices and values must be strided, but got {}", part->layout());
    check(part->device().type == device.type, "the indices are on {}, but the values on {}",
          part->device(), device);
    // A handle of its own keeps its shape whatever happens to the caller's.
    *part = shallow_copy(*part);
  }
  product(parts.sizes);
  (parts.is_coo() ? check_coo_shapes : check_compressed_shapes)(parts);
  // Positions are numbered even if the dense dimensions are empty.
  product(Ints(parts.sizes).first(parts.indexed_dims()));

  auto impl = make_ref<TensorImpl>(make_ref<Storage>(0, device), parts.values.dtype(), device);
  impl->set_geometry(parts.sizes, Dims(parts.sizes.size(), 0), 0);
  impl->contiguous = false;
  impl->layout = parts.layout;
  impl->layers |= bit(Layer::Sparse);
  impl->own_version = make_ref<VersionCounter>();
  impl->payload = make_ref<Payload>(std::move(parts));
  return Tensor(std::move(impl));
}

Tensor assemble(const Parts& parts) {
  return _sparse_assemble(parts.offsets, parts.indices, parts.values, parts.sizes, parts.layout,
                          parts.coalesced);
}

Tensor without_entries(Ints sizes, int64_t dense_dims, const Format& format,
                       const Options& options) {
  check(format.layout != Layout::Strided, "expected a sparse layout, but got {}", format.layout);
  const int64_t indexed = sizes.size() - dense_dims;
  check(dense_dims >= 0 && indexed >= (is_compressed(format.layout) ? 2 : 0),
        "the size {} has too few dimensions for {} with {} dense ones", sizes, format.layout,
        dense_dims);
  product(sizes);
  Options strided = options;
  strided.layout = Layout::Strided;
  const Options for_indices = strided.with(format.index_dtype);
  Parts parts{format.layout, sizes, {}, {}, {}, true};
  Dims leading{0};
  if (parts.is_coo()) {
    parts.indices = allocate({indexed, 0}, for_indices);
  } else {
    const Ints batch = sizes.first(indexed - 2);
    const int along = is_by_columns(format.layout) ? 1 : 0;
    const int64_t lines = sizes[batch.size() + along] / format.block[along];
    parts.offsets = zeros(joined(batch, checked_add(lines, 1)), for_indices);
    leading = joined(batch, 0);
    parts.indices = allocate(leading, for_indices);
    if (is_blocked(format.layout)) leading.append(format.block);
  }
  parts.values = allocate(joined(leading, sizes.last(dense_dims)), strided);
  return tensor_of(std::move(parts));
}

Tensor with_values(const Tensor& pattern, const Tensor& values) {
  Parts parts = parts_of(pattern);
  if (parts.offsets.defined()) parts.offsets = clone(parts.offsets);
  parts.indices = clone(parts.indices);
  const Dims shape = parts.values.sizes();
  parts.values = unshared(values);
  if (values.sizes() != shape) parts.values = reshape(parts.values, shape);
  return assemble(parts);
}

Tensor unshared(const Tensor& tensor) {
  return tensor.storage()->use_count() == 1 && tensor.is_dense() ? tensor : clone(tensor);
}

bool have_same_pattern(const Parts& a, const Parts& b) {
  const auto same = [](const Tensor& x, const Tensor& y) {
    if (x.sizes() != y.sizes() || x.dtype() != y.dtype() || x.is_meta() || y.is_meta())
      return false;
    const Tensor left = contiguous(x);
    const Tensor right = contiguous(y);
    return std::equal(left.bytes(), left.bytes() + x.numel() * x.itemsize(), right.bytes());
  };
  return a.layout == b.layout && Ints(a.sizes) == b.sizes && a.block() == b.block() &&
         same(a.indices, b.indices) && (a.is_coo() || same(a.offsets, b.offsets));
}

void overwrite(const Tensor& self, const Tensor& result) {
  const Parts old = parts_of(self);
  const Parts fresh = parts_of(result);
  if (old.values.is_dense() && have_same_pattern(old, fresh)) {
    copy_(old.values, fresh.values);
  } else {
    self.impl()->set_data(*cast(result, self.dtype()).impl());
  }
}

bool check_indices(const Parts& parts) {
  if (parts.is_coo()) return check_coo_indices(parts);
  const Tensor offsets = contiguous(parts.offsets);
  const Tensor indices = contiguous(parts.indices);
  const int64_t batches = product(indices.sizes().drop_last());
  bool ascending = true;
  visit<int32_t, int64_t>(indices.dtype(), [&]<class Index>() {
    for (int64_t b = 0; b < batches; ++b) {
      ascending &= check_matrix_indices(parts, offsets.data<Index>() + b * (parts.lines() + 1),
                                        indices.data<Index>() + b * parts.nnz());
    }
  });
  return ascending;
}

}  // namespace rushlight::sparse
