// The tensor: a shared handle to a strided view of a storage. Operators are free functions.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#include "core/layers.h"
#include "core/options.h"
#include "core/ref.h"
#include "core/scalar.h"
#include "core/shape.h"
#include "core/storage.h"

namespace rushlight {

// How a view came about, which decides whether autograd lets it be changed in place.
enum class ViewOrigin : uint8_t { Plain, NoGrad, MultiOutput, CustomFunction };

struct VersionCounter final : RefCounted {
  std::atomic<uint32_t> version{0};
};

// What Tensor handles point to. Operators use Tensor; layers and bindings reach in here.
struct TensorImpl final : RefCounted {
  TensorImpl(Ref<Storage> storage, DType dtype, Device device);

  // The caller has made sure that the storage is large enough.
  void set_geometry(Ints new_sizes, Ints new_strides, int64_t new_offset);
  // Takes on another tensor's elements, keeping its own identity, history and version.
  void set_data(const TensorImpl& source);
  std::atomic<uint32_t>& version() const {
    return own_version ? own_version->version : storage->version;
  }

  LayerSet layers = 0;
  DType dtype;
  Layout layout = Layout::Strided;
  Device device;
  bool contiguous = true;
  // A Python or C++ number in the guise of a tensor, which has the least say in promotion.
  bool is_number = false;
  ViewOrigin view_origin = ViewOrigin::Plain;
  bool is_inference = false;
  // Set while the host object lives only because this tensor does.
  bool owns_host_object = false;

  Ref<Storage> storage;
  int64_t offset = 0;
  int64_t numel = 1;
  Dims sizes;
  Dims strides;
  // Null where the storage's counter serves, as it does for all but `.data` and `set_`.
  Ref<VersionCounter> own_version;

  // The tensor at the root of a chain of views, and the version that `grad_fn` describes.
  Ref<TensorImpl> base;
  uint32_t view_version = 0;

  // These belong to later folders: an autograd::Node and an autograd::GradState.
  int32_t output_index = 0;
  Ref<RefCounted> grad_fn;
  Ref<RefCounted> grad_state;
  // The contents of a tensor that is not a dense block, such as a sparse one's indices and values.
  // Its storage is then empty. Aliases share the payload, so replace it rather than change it.
  Ref<RefCounted> payload;
  Ref<RefCounted> names;

  // The Python object that stands for this tensor, if there is one.
  void* host_object = nullptr;
  // Hands the last reference back to a host object that the tensor owned.
  static inline void (*release_host_object)(TensorImpl&) = nullptr;

 private:
  void destroy() override;
};

class Tensor {
 public:
  // An undefined tensor stands for None.
  constexpr Tensor() = default;
  explicit Tensor(Ref<TensorImpl> impl) : impl_(std::move(impl)) {}

  bool defined() const { return static_cast<bool>(impl_); }
  TensorImpl* impl() const { return impl_.get(); }
  bool is_same(const Tensor& other) const { return impl_ == other.impl_; }

  int64_t dim() const { return impl_->sizes.size(); }
  int64_t numel() const { return impl_->numel; }
  Ints sizes() const { return impl_->sizes; }
  Ints strides() const { return impl_->strides; }
  // These accept negative dimensions, and raise IndexError for a tensor of rank 0.
  int64_t size(int64_t d) const { return impl_->sizes[index_of(d)]; }
  int64_t stride(int64_t d) const { return impl_->strides[index_of(d)]; }
  int64_t offset() const { return impl_->offset; }

  DType dtype() const { return impl_->dtype; }
  int64_t itemsize() const { return size_of(dtype()); }
  Device device() const { return impl_->device; }
  Layout layout() const { return impl_->layout; }
  bool is_meta() const { return device().type == DeviceType::Meta; }
  bool is_quantized() const { return impl_->layers & bit(Layer::Quantized); }
  bool is_sparse() const { return layout() != Layout::Strided; }
  // The dtype and device, for making a strided tensor beside this one.
  Options options() const { return {dtype(), device()}; }
  Options options(DType other) const { return {other, device()}; }

  bool is_contiguous() const { return impl_->contiguous; }
  bool is_contiguous(MemoryFormat format) const;
  bool is_dense() const { return is_contiguous() || rushlight::is_dense(sizes(), strides()); }
  // The format that the strides resemble, which operators on images keep.
  MemoryFormat memory_format() const;

  // A view requires a gradient as soon as its base does.
  LayerSet layers() const {
    return impl_->layers | (impl_->base ? impl_->base->layers & bit(Layer::Autograd) : 0);
  }
  bool requires_grad() const { return layers() & bit(Layer::Autograd); }
  uint32_t version() const { return impl_->version().load(std::memory_order_relaxed); }
  void bump_version() const { impl_->version().store(version() + 1, std::memory_order_relaxed); }

  const Ref<Storage>& storage() const { return impl_->storage; }
  // False for an empty tensor and on the meta device: a kernel then has nothing to do.
  bool has_data() const { return numel() > 0 && !is_meta(); }
  // The first element. Raises for a meta or sparse tensor that is not empty.
  char* bytes() const {
    char* start = impl_->storage->data();
    if (!start && numel() > 0) fail_without_data();
    return start ? start + offset() * itemsize() : nullptr;
  }
  // Raises unless T is the tensor's dtype.
  template <class T>
  T* data() const {
    if (dtype() != dtype_of<T>()) fail_wrong_dtype(dtype_of<T>());
    return reinterpret_cast<T*>(bytes());
  }
  template <class T>
  T* data_or_null() const {
    return defined() ? data<T>() : nullptr;
  }

 private:
  int64_t index_of(int64_t d) const {
    if (d < -dim() || d >= dim()) fail_without_dim(d);
    return d < 0 ? d + dim() : d;
  }
  [[noreturn]] void fail_without_dim(int64_t d) const;
  [[noreturn]] void fail_without_data() const;
  [[noreturn]] void fail_wrong_dtype(DType expected) const;

  Ref<TensorImpl> impl_;
};

using Tensors = Span<Tensor>;

// What a tensor is like, without its elements.
struct Spec {
  Dims sizes;
  DType dtype = DType::Float32;
  Device device;
  Layout layout = Layout::Strided;

  Spec() = default;
  explicit Spec(const Tensor& tensor)
      : sizes(tensor.sizes()),
        dtype(tensor.dtype()),
        device(tensor.device()),
        layout(tensor.layout()) {}

  Options options() const { return {dtype, device}; }
};

// The functions below make tensors without the dispatch, and so are for kernels.

// Uninitialised strided tensors.
Tensor allocate(Ints sizes, const Options& options);
Tensor allocate(Ints sizes, const Options& options, MemoryFormat format);
Tensor allocate_strided(Ints sizes, Ints strides, const Options& options);
// Gapless strides that keep the order of the model's dimensions in memory.
Dims dense_strides_like(const Tensor& model);

// Raises unless the geometry is valid and stays inside the storage.
void check_in_bounds(const Storage& storage, DType dtype, Ints sizes, Ints strides, int64_t offset);
Tensor tensor_on(Ref<Storage> storage, DType dtype, Ints sizes, Ints strides, int64_t offset);

// New handles on the same elements and version counter, with no history. Bounds are not checked.
Tensor shallow_copy(const Tensor& source);
Tensor restrided(const Tensor& source, Ints sizes, Ints strides, int64_t offset);

// A tensor of rank 0 that promotes as the bare number would.
Tensor number(const Scalar& value);

// An argument that may be a tensor or a number.
struct Operand : Tensor {
  Operand(Tensor tensor) : Tensor(std::move(tensor)) {}
  template <std::convertible_to<Scalar> T>
  Operand(const T& value) : Tensor(number(value)) {}
};

}  // namespace rushlight
