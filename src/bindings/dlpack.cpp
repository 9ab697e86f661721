// Shares memory with other array libraries through DLPack capsules, old and versioned.
#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "bindings/buffers.h"
#include "bindings/casters.h"

namespace rushlight::python {
namespace {

// In the order of DType.
constexpr std::array<DLDataTypeCode, kDTypeCount> kCodes{
    kDLBool,  kDLUInt,   kDLInt,   kDLInt,   kDLInt,     kDLInt,
    kDLFloat, kDLBfloat, kDLFloat, kDLFloat, kDLComplex, kDLComplex};

template <class Managed>
constexpr bool kIsVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <class Managed>
constexpr const char* kFresh = kIsVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <class Managed>
constexpr const char* kUsed = kIsVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

template <class Managed>
nb::object to_capsule(const Tensor& tensor, bool is_copy) {
  struct Export {
    Managed managed;
    Tensor tensor;
  };
  check_exportable(tensor);
  tensor.storage()->pin_address();
  auto held = std::make_unique<Export>(Export{{}, shallow_copy(tensor)});
  Managed& managed = held->managed;
  if constexpr (kIsVersioned<Managed>) {
    managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    managed.flags = is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
  }
  managed.manager_ctx = held.get();
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  managed.dl_tensor = {.data = tensor.has_data() ? tensor.bytes() : nullptr,
                       .device = {kDLCPU, 0},
                       .ndim = static_cast<int32_t>(tensor.dim()),
                       .dtype = {static_cast<uint8_t>(kCodes[static_cast<int>(tensor.dtype())]),
                                 static_cast<uint8_t>(8 * tensor.itemsize()), 1},
                       .shape = held->tensor.impl()->sizes.data(),
                       .strides = held->tensor.impl()->strides.data(),
                       .byte_offset = 0};
  nb::object capsule = owned(PyCapsule_New(&managed, kFresh<Managed>, [](PyObject* self) {
    // A consumer renames the capsule when it takes the tensor over.
    if (!PyCapsule_IsValid(self, kFresh<Managed>)) return;
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(self, kFresh<Managed>));
    unused->deleter(unused);
  }));
  static_cast<void>(held.release());
  return capsule;
}

DType dtype_from(DLDataType type) {
  for (int i = 0; i < kDTypeCount; ++i) {
    const auto dtype = static_cast<DType>(i);
    if (type.code == kCodes[i] && type.bits == 8 * size_of(dtype) && type.lanes == 1) return dtype;
  }
  fail("from_dlpack: no dtype has code {}, {} bits and {} lanes", type.code, type.bits, type.lanes);
}

template <class Managed>
Tensor from_capsule(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kFresh<Managed>));
  if constexpr (kIsVersioned<Managed>) {
    check(managed->version.major == DLPACK_MAJOR_VERSION, "from_dlpack: DLPack {} is not supported",
          managed->version.major);
  }
  const DLTensor& source = managed->dl_tensor;
  check(source.device.device_type == kDLCPU,
        "from_dlpack: the array is on device type {}, not on the CPU",
        static_cast<int>(source.device.device_type));
  const DType dtype = dtype_from(source.dtype);
  const Ints sizes(source.shape, source.ndim);
  const Dims strides =
      source.strides ? Dims(Ints(source.strides, source.ndim)) : contiguous_strides(sizes);
  check(std::ranges::all_of(strides, [](int64_t stride) { return stride >= 0; }),
        "from_dlpack: the strides {} include a negative one: pass a copy", Ints(strides));
  const int64_t bytes = checked_mul(extent(sizes, strides), size_of(dtype));

  PyCapsule_SetName(capsule.ptr(), kUsed<Managed>);
  const std::shared_ptr<void> owner(managed, [](Managed* done) {
    if (done->deleter && Py_IsInitialized()) done->deleter(done);
  });
  return tensor_on(
      make_ref<Storage>(static_cast<char*>(source.data) + source.byte_offset, bytes, owner), dtype,
      sizes, strides, 0);
}

}  // namespace

void bind_dlpack(nb::module_& module) {
  module.def("_to_dlpack",
             [](const Tensor& tensor) { return to_capsule<DLManagedTensor>(tensor, false); });
  module.def("_to_dlpack_versioned", to_capsule<DLManagedTensorVersioned>);
  module.def("_from_dlpack", [](nb::handle capsule) {
    if (PyCapsule_IsValid(capsule.ptr(), kFresh<DLManagedTensor>))
      return from_capsule<DLManagedTensor>(capsule);
    check(PyCapsule_IsValid(capsule.ptr(), kFresh<DLManagedTensorVersioned>),
          "from_dlpack: expected a DLPack capsule that has not been used yet, but got a {}",
          type_name_of(capsule));
    return from_capsule<DLManagedTensorVersioned>(capsule);
  });
}

}  // namespace rushlight::python
