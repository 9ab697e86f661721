#include "core/tensor.h"

#include <algorithm>

#include "core/deferred.h"
#include "core/host_copy.h"

namespace rushlight {
namespace {

bool fills_in_order(Ints sizes, Ints strides, Ints order) {
  int64_t expected = 1;
  for (const int64_t d : order) {
    if (sizes[d] == 1) continue;
    if (strides[d] != expected) return false;
    expected *= sizes[d];
  }
  return true;
}

// Empty unless the format suits the rank.
Dims channels_last_order(int64_t rank, MemoryFormat format) {
  if (rank == 4 && format == MemoryFormat::ChannelsLast) return {1, 3, 2, 0};
  if (rank == 5 && format == MemoryFormat::ChannelsLast3d) return {1, 4, 3, 2, 0};
  return {};
}

Ref<TensorImpl> on_new_storage(int64_t elements, const Options& options) {
  check<ErrorKind::NotImplemented>(options.layout.value_or(Layout::Strided) == Layout::Strided,
                                   "only torch.strided is supported as the layout");
  const DType dtype = options.dtype ? *options.dtype : default_dtype();
  auto storage = make_ref<Storage>(checked_mul(elements, size_of(dtype)),
                                   options.device ? *options.device : default_device());
  const Device device = storage->device();
  return make_ref<TensorImpl>(std::move(storage), dtype, device);
}

void check_strides(Ints sizes, Ints strides) {
  check(sizes.size() == strides.size(), "the sizes {} and the strides {} differ in length", sizes,
        strides);
  check(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }),
        "strides cannot be negative, but they are {}", strides);
  product(sizes);
}

LayerSet layers_of(Device device) {
  if (device.type == DeviceType::Meta) return bit(Layer::Meta);
  return is_lazy(device.type) ? bit(Layer::Lazy) : 0;
}

Ref<TensorImpl> sharing_with(const TensorImpl& source) {
  auto impl = make_ref<TensorImpl>(source.storage, source.dtype, source.device);
  impl->own_version = source.own_version;
  impl->is_inference = source.is_inference;
  return impl;
}

}  // namespace

TensorImpl::TensorImpl(Ref<Storage> storage, DType dtype, Device device)
    : layers(layers_of(device)),
      dtype(dtype),
      device(device),
      is_inference(thread_layers.inference_mode),
      storage(std::move(storage)) {}

void TensorImpl::set_geometry(Ints new_sizes, Ints new_strides, int64_t new_offset) {
  numel = product(new_sizes);
  offset = new_offset;
  // Either list may be borrowed from this very tensor.
  if (sizes.empty()) {
    sizes.append(new_sizes);
    strides.append(new_strides);
  } else {
    Dims copied_strides(new_strides);
    sizes = Dims(new_sizes);
    strides = std::move(copied_strides);
  }
  contiguous = true;
  for (int64_t d = sizes.size() - 1, expected = 1; d >= 0 && numel > 0; expected *= sizes[d--]) {
    contiguous &= sizes[d] == 1 || strides[d] == expected;
  }
}

void TensorImpl::set_data(const TensorImpl& source) {
  if (!own_version && storage != source.storage) {
    own_version = make_ref<VersionCounter>();
    own_version->version = storage->version.load();
  }
  constexpr LayerSet kOfContents = bit(Layer::Transforms) | bit(Layer::Functionalization) |
                                   bit(Layer::Lazy) | bit(Layer::Quantized) | bit(Layer::Sparse) |
                                   bit(Layer::Meta);
  layers = (layers & ~kOfContents) | (source.layers & kOfContents);
  dtype = source.dtype;
  layout = source.layout;
  device = source.device;
  storage = source.storage;
  payload = source.payload;
  set_geometry(source.sizes, source.strides, source.offset);
  contiguous = source.contiguous;
}

void TensorImpl::destroy() {
  if (owns_host_object) return release_host_object(*this);
  delete this;
}

bool Tensor::is_contiguous(MemoryFormat format) const {
  if (format == MemoryFormat::Contiguous || format == MemoryFormat::Preserve) {
    return is_contiguous();
  }
  const Dims order = channels_last_order(dim(), format);
  return !order.empty() && fills_in_order(sizes(), strides(), order);
}

MemoryFormat Tensor::memory_format() const {
  const MemoryFormat format =
      dim() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
  const Dims order = channels_last_order(dim(), format);
  if (order.empty() || numel() == 0 || stride(1) == 0) return MemoryFormat::Contiguous;
  int64_t least = stride(1);
  for (const int64_t d : order) {
    // With a single value per image, both formats describe the tensor, and the plain one wins.
    if (stride(d) < least || (d == 0 && least == stride(1))) return MemoryFormat::Contiguous;
    least = stride(d) * size(d);
  }
  return format;
}

void Tensor::fail_without_dim(int64_t d) const {
  fail<ErrorKind::Index>("dimension {} is out of range for a tensor of shape {}", d, sizes());
}

void Tensor::fail_without_data() const {
  check<ErrorKind::NotImplemented>(!is_meta(), "a meta tensor has no data to read");
  check<ErrorKind::NotImplemented>(is_sparse(),
                                   "a wrapper subclass, or a tensor inside vmap or functionalize, "
                                   "has no data of its own to read");
  fail("a tensor of layout {} has no dense block of data", layout());
}

void Tensor::fail_wrong_dtype(DType expected) const {
  fail("expected a tensor of {}, but got one of {}", expected, dtype());
}

Tensor allocate(Ints sizes, const Options& options) {
  const int64_t numel = product(sizes);
  Ref<TensorImpl> impl = on_new_storage(numel, options);
  impl->numel = numel;
  impl->sizes.append(sizes);
  impl->strides.append(sizes);
  for (int64_t d = sizes.size() - 1, stride = 1; d >= 0; --d) {
    impl->strides[d] = stride;
    stride *= std::max<int64_t>(sizes[d], 1);
  }
  return Tensor(std::move(impl));
}

Tensor allocate(Ints sizes, const Options& options, MemoryFormat format) {
  if (format == MemoryFormat::Contiguous) return allocate(sizes, options);
  return allocate_strided(sizes, strides_for(sizes, format), options);
}

Tensor allocate_strided(Ints sizes, Ints strides, const Options& options) {
  check_strides(sizes, strides);
  Ref<TensorImpl> impl = on_new_storage(extent(sizes, strides), options);
  impl->set_geometry(sizes, strides, 0);
  return Tensor(std::move(impl));
}

Dims dense_strides_like(const Tensor& model) {
  if (model.is_dense()) return model.strides();
  return strides_in_order(model.sizes(), memory_order(model.sizes(), model.strides()));
}

void check_in_bounds(const Storage& storage, DType dtype, Ints sizes, Ints strides,
                     int64_t offset) {
  check_strides(sizes, strides);
  check(offset >= 0, "the storage offset cannot be negative, but it is {}", offset);
  const int64_t reach = extent(sizes, strides);
  const int64_t needed = checked_mul(checked_add(offset, reach), size_of(dtype));
  check(reach == 0 || needed <= storage.nbytes(),
        "sizes {}, strides {} and offset {} need {} bytes of {}, but the storage has {}", sizes,
        strides, offset, needed, dtype, storage.nbytes());
}

Tensor tensor_on(Ref<Storage> storage, DType dtype, Ints sizes, Ints strides, int64_t offset) {
  check_in_bounds(*storage, dtype, sizes, strides, offset);
  const Device device = storage->device();
  auto impl = make_ref<TensorImpl>(std::move(storage), dtype, device);
  impl->set_geometry(sizes, strides, offset);
  return Tensor(std::move(impl));
}

Tensor shallow_copy(const Tensor& source) {
  if ((source.impl()->layers & bit(Layer::PythonDispatch)) && !is_excluded(Layer::PythonDispatch)) {
    return copy_through_host(source);
  }
  Ref<TensorImpl> impl = sharing_with(*source.impl());
  impl->set_data(*source.impl());
  impl->is_number = source.impl()->is_number;
  return Tensor(std::move(impl));
}

Tensor restrided(const Tensor& source, Ints sizes, Ints strides, int64_t offset) {
  Ref<TensorImpl> impl = sharing_with(*source.impl());
  impl->set_geometry(sizes, strides, offset);
  return Tensor(std::move(impl));
}

Tensor number(const Scalar& value) {
  Tensor tensor = allocate({}, {value.exact_dtype(), DeviceType::CPU});
  tensor.impl()->is_number = true;
  tensor.impl()->is_inference = false;
  value.store(tensor.bytes(), tensor.dtype());
  return tensor;
}

}  // namespace rushlight
