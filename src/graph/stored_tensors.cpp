#include "graph/stored_tensors.h"

#include "autograd/history.h"
#include "graph/codes.h"
#include "ops/quantized/tensor.h"

namespace rushlight::graph {
namespace {

std::string storage_record(int64_t number) { return format_text("storages/{}", number); }

Datum sparse_entry(const Tensor& tensor) {
  const NoGrad unrecorded;
  const Layout layout = tensor.layout();
  const bool by_rows = layout == Layout::SparseCsr || layout == Layout::SparseBsr;
  const Data parts = layout == Layout::SparseCoo ? Data{_indices(tensor), _values(tensor)}
                     : by_rows ? Data{crow_indices(tensor), col_indices(tensor), values(tensor)}
                               : Data{ccol_indices(tensor), row_indices(tensor), values(tensor)};
  return Datum::tuple({"sparse", code_of(layout), Datum::ints(tensor.sizes()), Datum::list(parts),
                       tensor.requires_grad()});
}

Dims stored_sizes(const Datum& field) {
  io::check_stored_rank(std::ssize(field.items()));
  return field.ints();
}

const Tensor& dense_part(const Datum& field) {
  const Tensor& part = field.tensor();
  check(!part.is_sparse() && !part.is_quantized(),
        "the parts of a sparse or quantized tensor must be plain tensors");
  return part;
}

Tensor sparse_from(const Data& fields, io::Allowance& allowance) {
  Options options;
  options.layout = layout_coded(fields[1].integer());
  const bool is_coo = options.layout == Layout::SparseCoo;
  const Data& parts = fields_of(fields[3], is_coo ? 2 : 3);
  const Dims sizes = stored_sizes(fields[2]);
  dense_part(parts.back());
  for (const Datum& indices : Span<Datum>(parts).drop_last()) {
    allowance.spend(dense_part(indices).numel());
  }
  Tensor tensor =
      is_coo ? _sparse_coo_tensor_unsafe(parts[0].tensor(), parts[1].tensor(), sizes, options)
             : sparse_compressed_tensor(parts[0].tensor(), parts[1].tensor(), parts[2].tensor(),
                                        sizes, options);
  _check_sparse_invariants(tensor);
  return tensor;
}

// The plain weights: how they are packed depends on the processor that loads them.
Datum quantized_entry(const Tensor& tensor) {
  const quantized::Parameters& p = quantized::parameters_of(tensor);
  const Tensor integers = quantized::integers_of(tensor);
  if (!p.is_per_channel()) {
    return Datum::tuple({"quantized", integers, p.scale, p.zero_point, Datum(), false});
  }
  // In a small model, wide scales and zeros would be a fair share of the file.
  const Tensor narrow = cast(p.scales, DType::Float32);
  const bool is_symmetric = !p.has_fractions() && !is_nonzero(any(p.zero_points));
  return Datum::tuple({"quantized", integers,
                       equal(cast(narrow, p.scales.dtype()), p.scales) ? narrow : p.scales,
                       is_symmetric ? Datum() : Datum(p.zero_points), p.axis, false});
}

Tensor quantized_from(const Data& fields, io::Allowance& allowance) {
  const Tensor& integers = fields[1].tensor();
  check(integers.layers() == 0, "the integers of a quantized tensor must be a plain tensor");
  if (fields[4].is_none()) {
    return quantized::with_parameters(
        integers,
        quantized::checked_per_tensor(fields[2].real(), fields[3].integer(), integers.dtype()));
  }
  const Tensor& scales = fields[2].tensor();
  check(scales.is_contiguous() && scales.layers() == 0, "the scales must be a plain tensor");
  allowance.spend(scales.numel());
  const Tensor zero_points = fields[3].is_none()
                                 ? broadcast_zeros(scales.sizes(), scales.options(DType::Int64))
                                 : dense_part(fields[3]);
  return quantized::with_parameters(
      integers, quantized::checked_per_channel(scales, zero_points, fields[4].integer(),
                                               integers.sizes(), integers.dtype()));
}

}  // namespace

const Data& fields_of(const Datum& entry, size_t count) {
  check(entry.items().size() == count, "expected {} fields, but got {}", count,
        entry.items().size());
  return entry.items();
}

int64_t TensorWriter::number_of(const Ref<Storage>& storage) {
  const auto [found, is_new] = numbers_.try_emplace(storage.get(), kept_.size());
  if (is_new) {
    zip_.add(storage_record(found->second),
             {storage->data(), static_cast<size_t>(storage->nbytes())});
    kept_.push_back(storage);
  }
  return found->second;
}

Datum TensorWriter::entry_for(const Tensor& tensor) {
  io::check_stored_rank(tensor.dim());
  if (tensor.is_sparse()) return sparse_entry(tensor);
  if (tensor.is_quantized()) return quantized_entry(tensor);
  check<ErrorKind::NotImplemented>(
      tensor.device().type == DeviceType::CPU && !tensor.impl()->payload,
      "only plain tensors on the CPU can be saved, unlike this one on {}", tensor.device());
  return Datum::tuple({"tensor", code_of(tensor.dtype()), number_of(tensor.storage()),
                       tensor.offset(), Datum::ints(tensor.sizes()), Datum::ints(tensor.strides()),
                       tensor.requires_grad()});
}

Tensor TensorReader::tensor_from(const Datum& entry) {
  const std::string& kind = entry.items()[0].text();
  Tensor tensor;
  if (kind == "sparse") {
    tensor = sparse_from(fields_of(entry, 5), allowance_);
  } else if (kind == "quantized") {
    tensor = quantized_from(fields_of(entry, 6), allowance_);
  } else {
    check(kind == "tensor", "there is no entry of the kind '{}'", kind);
    const Data& fields = fields_of(entry, 7);
    Ref<Storage>& storage = storages_[fields[2].integer()];
    if (!storage) {
      storage = zip_.read_storage(folder_ + storage_record(fields[2].integer()));
      allowance_.earn(storage->nbytes());
    }
    tensor = tensor_on(storage, dtype_coded(fields[1].integer()), stored_sizes(fields[4]),
                       fields[5].ints(), fields[3].integer());
  }
  return entry.items().back().boolean() ? autograd::set_requires_grad(tensor) : tensor;
}

}  // namespace rushlight::graph
