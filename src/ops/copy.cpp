// Operators that copy, convert, fill or resize a tensor.
#include "core/deferred.h"
#include "core/overlap.h"
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using Format = std::optional<MemoryFormat>;

Tensor overwritten(const Tensor& grad) {
  return grad.is_sparse() ? zeros_like(grad) : broadcast_zeros(grad.sizes(), grad.options());
}

void check_no_grad_history(const Tensor& self) {
  check(!self.requires_grad(), "cannot change the size or storage of a tensor that requires grad");
}

// Only lazy devices have indices that matter.
bool is_on(const Tensor& self, Device device) {
  return device.type == self.device().type &&
         (!is_lazy(device.type) || device.index < 0 || device.index == self.device().index);
}

Tensor converted(const Tensor& self, const Options& options, bool copy, Format format) {
  const bool same_kind = options.dtype.value_or(self.dtype()) == self.dtype() &&
                         is_on(self, options.device.value_or(self.device())) &&
                         options.layout.value_or(self.layout()) == self.layout();
  const bool same_format =
      !format || format == MemoryFormat::Preserve || format == self.memory_format();
  if (same_kind && same_format && !copy) return self;
  return _to_copy(self, options, false, format);
}

void grow_storage(Storage& storage, const Tensor& self, int64_t offset, int64_t elements) {
  const int64_t needed = checked_mul(checked_add(offset, elements), self.itemsize());
  if (elements > 0 && needed > storage.nbytes()) storage.resize(needed);
}

void resize_kernel(const Tensor& self, Ints size, Format format) {
  if (self.sizes() == size && !format) return;
  check_no_grad_history(self);
  grow_storage(*self.storage(), self, self.offset(), product(size));
  self.impl()->set_geometry(size, strides_for(size, format.value_or(MemoryFormat::Contiguous)),
                            self.offset());
}

void set_storage(const Tensor& self, Storage* source, int64_t offset, Ints size, Ints stride) {
  check_no_grad_history(self);
  const Dims strides = stride.empty() ? contiguous_strides(size) : Dims(stride);
  if (source->resizable() && offset >= 0 && size.size() == strides.size() && product(size) > 0) {
    grow_storage(*source, self, offset, extent(size, strides));
  }
  self.impl()->set_data(
      *tensor_on(Ref<Storage>(source), self.dtype(), size, strides, offset).impl());
  self.impl()->base = {};
}

void set_to_tensor(const Tensor& self, const Tensor& source) {
  check(self.dtype() == source.dtype(), "cannot set a tensor of {} to one of {}", self.dtype(),
        source.dtype());
  if (self.is_same(source)) return;
  self.impl()->set_data(*source.impl());
  self.impl()->base = {};
}

void copy_kernel(const Tensor& self, const Tensor& src, bool /*non_blocking*/) {
  check(broadcasts_to(src.sizes(), self.sizes()), "cannot copy shape {} to shape {}", src.sizes(),
        self.sizes());
  if (self.is_same(src)) return;
  check_writable(self);
  if (is_complex(src.dtype()) && !is_complex(self.dtype()) && self.dtype() != DType::Bool) {
    warn("casting complex values to real discards the imaginary part");
  }
  const bool overlaps = must_read_first(self, src) || may_overlap(self, src);
  copy_elements(self, overlaps ? clone(src) : src);
}

void fill_kernel(const Tensor& self, const Scalar& value) {
  value.check_fits(self.dtype());
  fill_elements(self, value);
}

}  // namespace

const Op copy_op =
    primitive("copy_(Tensor(a!) self, Tensor src, bool non_blocking=False) -> Tensor(a!)",
              copy_kernel)
        .gradient("self", "grad", overwritten)
        .gradient("src", "grad", same_gradient)
        .takes_numbers()
        .method_only();

// The one operator whose tensors may be on different devices.
const Rule copy_across_devices = rule(Layer::Meta, "copy_", copy_kernel);

const Op clone_op = primitive("clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor",
                              [](const Tensor& self, Format format) {
                                Tensor copy = empty_like(self, {}, format);
                                copy_elements(copy, self);
                                return copy;
                              })
                        .gradient("self", "grad", same_gradient);

const Op contiguous_op =
    composite(
        "contiguous(Tensor(a) self, *, MemoryFormat memory_format=contiguous_format) -> Tensor(a)",
        [](const Tensor& self, MemoryFormat format) {
          if (self.is_contiguous(format)) return self;
          check(format != MemoryFormat::Preserve, "{} is not a contiguous format", format);
          return clone(self, format);
        })
        .method_only();

const Op to_copy_op =
    primitive(
        "_to_copy(Tensor self, *, Options options, bool non_blocking=False, MemoryFormat? "
        "memory_format=None) -> Tensor",
        [](const Tensor& self, const Options& options, bool /*non_blocking*/, Format format) {
          return copy_(empty_like(self, options, format), self);
        })
        .gradient("self", "grad", same_gradient)
        .internal();

const Op to_dtype_op = composite(
                           "to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, "
                           "bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
                           [](const Tensor& self, DType dtype, bool /*non_blocking*/, bool copy,
                              Format format) { return converted(self, dtype, copy, format); })
                           .method_only();

const Op to_device_op =
    composite(
        "to.device(Tensor(a) self, Device? device=None, ScalarType? dtype=None, bool "
        "non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
        [](const Tensor& self, std::optional<Device> device, std::optional<DType> dtype,
           bool /*non_blocking*/, bool copy, Format format) {
          return converted(self, {dtype.value_or(self.dtype()), device.value_or(self.device())},
                           copy, format);
        })
        .method_only();

const Op to_other_op =
    composite(
        "to.other(Tensor(a) self, Tensor other, bool non_blocking=False, bool copy=False, "
        "MemoryFormat? memory_format=None) -> Tensor(a)",
        [](const Tensor& self, const Tensor& other, bool /*non_blocking*/, bool copy,
           Format format) { return converted(self, other.options(), copy, format); })
        .method_only();

const Op type_as_op =
    composite("type_as(Tensor(a) self, Tensor other) -> Tensor(a)", [](const Tensor& self,
                                                                       const Tensor& other) {
      return converted(self, other.options(), false, {});
    }).method_only();

const Op fill_op =
    primitive("fill_.Scalar(Tensor(a!) self, Scalar value) -> Tensor(a!)", fill_kernel)
        .gradient("self", "grad", overwritten)
        .with_functional();

const Op fill_tensor_op =
    composite("fill_.Tensor(Tensor(a!) self, Tensor value) -> Tensor(a!)", [](const Tensor& self,
                                                                              const Tensor& value) {
      check(value.dim() == 0, "expected a value with 0 dimensions, but got shape {}",
            value.sizes());
      copy_(self, clone(value));
    }).with_functional();

const Op zero_op = primitive("zero_(Tensor(a!) self) -> Tensor(a!)", [](const Tensor& self) {
                     fill_elements(self, 0);
                   }).gradient("self", "grad", overwritten);

const Op item_op =
    primitive("item(Tensor self) -> Scalar",
              [](const Tensor& self) {
                check(self.numel() == 1,
                      "a tensor with {} elements cannot be converted to a number", self.numel());
                return Scalar::load(self.bytes(), self.dtype());
              })
        .not_differentiable()
        .method_only();

const Op is_nonzero_op = composite("is_nonzero(Tensor self) -> bool", [](const Tensor& self) {
  check(self.numel() == 1,
        "the truth of a tensor with {} elements is ambiguous: use any() or all()", self.numel());
  return Scalar(item(self).to<bool>());
});

const Op resize_op =
    composite(
        "resize_(Tensor(a!) self, int[] size, *, MemoryFormat? memory_format=None) -> Tensor(a!)",
        [](const Tensor& self, Ints size, Format format) {
          const bool changes = self.sizes() != size;
          resize_kernel(self, size, format);
          if (changes) self.bump_version();
        })
        .method_only();

const Op resize_as_op = composite(
    "resize_as_(Tensor(a!) self, Tensor the_template, *, MemoryFormat? memory_format=None) -> "
    "Tensor(a!)",
    [](const Tensor& self, const Tensor& model, Format format) {
      resize_(self, model.sizes(),
              format == MemoryFormat::Preserve ? model.memory_format() : format);
    });

const Op set_empty_op = primitive("set_(Tensor(a!) self) -> Tensor(a!)", [](const Tensor& self) {
                          set_to_tensor(self, allocate(0, self.options()));
                        }).method_only();

const Op set_storage_op =
    primitive("set_.source_Storage(Tensor(a!) self, Storage source) -> Tensor(a!)",
              [](const Tensor& self, Storage* source) {
                set_storage(self, source, 0, source->nbytes() / self.itemsize(), {});
              })
        .method_only();

const Op set_storage_offset_op =
    primitive(
        "set_.source_Storage_storage_offset(Tensor(a!) self, Storage source, int storage_offset, "
        "int[] size, int[] stride=[]) -> Tensor(a!)",
        set_storage)
        .method_only();

const Op set_tensor_op =
    primitive("set_.source_Tensor(Tensor(a!) self, Tensor source) -> Tensor(a!)", set_to_tensor)
        .method_only();

const Op set_tensor_offset_op =
    primitive(
        "set_.source_Tensor_storage_offset(Tensor(a!) self, Tensor source, int storage_offset, "
        "int[] size, int[] stride=[]) -> Tensor(a!)",
        [](const Tensor& self, const Tensor& source, int64_t offset, Ints size, Ints stride) {
          set_storage(self, source.storage().get(), checked_add(source.offset(), offset), size,
                      stride);
        })
        .method_only();

}  // namespace rushlight
