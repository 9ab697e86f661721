// UntypedStorage: the bytes behind a tensor.
#include "bindings/casters.h"
#include "bindings/from_data.h"
#include "core/deferred.h"
#include "core/shared_memory.h"
#include "ops/ops.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using Self = const StorageObject&;

Tensor bytes_of(Self self) {
  return tensor_on(self.storage, DType::UInt8, self.storage->nbytes(), 1, 0);
}

void construct(StorageObject* self, nb::handle contents, std::optional<Device> device) {
  const Device place = device.value_or(DeviceType::CPU);
  if (PyIndex_Check(contents.ptr())) {
    new (self) StorageObject{make_ref<Storage>(nb::cast<int64_t>(contents), place)};
  } else {
    new (self) StorageObject{tensor_from(contents, DType::UInt8, place, Copying::Always).storage()};
  }
}

nb::object get_item(Self self, nb::handle key) {
  const nb::object picked = wrap(bytes_of(self))[key];
  const Tensor& part = unwrap(picked);
  if (part.dim() == 0) return to_python(item(part));
  check(part.dim() == 1 && part.is_contiguous() && part.storage() == self.storage,
        "a storage can be indexed only by an integer or by a slice with step 1");
  check<ErrorKind::NotImplemented>(!is_lazy(part.device().type), "a storage on {} cannot be sliced",
                                   part.device());
  finish_deferred_work("a tensor's memory was shared");
  self.storage->pin_address();
  return nb::cast(StorageObject{make_ref<Storage>(part.bytes(), part.numel(), share(picked))});
}

// What is easier said in Python is in rushlight.storage, which loads on first use.
nb::object python_function(const char* name) {
  return nb::module_::import_("rushlight.storage").attr(name);
}

auto forwarding_to(const char* name) {
  return [name](const nb::args& args, const nb::kwargs& keywords) {
    return python_function(name)(*args, **keywords);
  };
}

}  // namespace

void bind_storage(nb::module_& module) {
  const auto length = [](Self self) { return self.storage->nbytes(); };
  const auto copy = [](Self self) { return StorageObject{clone(bytes_of(self)).storage()}; };
  nb::class_<StorageObject>(module, "UntypedStorage", nb::is_weak_referenceable())
      .def("__init__", construct, "size"_a = 0, nb::kw_only(), "device"_a = nb::none())
      .def("nbytes", length)
      .def("size", length)
      .def("__len__", length)
      .def("element_size", [](Self /*self*/) { return 1; })
      .def("data_ptr",
           [](Self self) {
             finish_deferred_work("a tensor's address was taken");
             return reinterpret_cast<uintptr_t>(self.storage->data());
           })
      .def("resizable", [](Self self) { return self.storage->resizable(); })
      .def_prop_ro("device", [](Self self) { return self.storage->device(); })
      .def_prop_ro("_cdata",
                   [](Self self) { return reinterpret_cast<uintptr_t>(self.storage.get()); })
      .def(
          "__eq__", [](Self self, Self other) { return self.storage == other.storage; },
          nb::is_operator())
      .def("__hash__", [](Self self) { return reinterpret_cast<intptr_t>(self.storage.get()); })
      .def("__getitem__", get_item)
      .def("__setitem__",
           [](Self self, nb::handle key, nb::handle value) { wrap(bytes_of(self))[key] = value; })
      .def("tolist", [](Self self) { return to_list(bytes_of(self)); })
      .def("clone", copy)
      .def("__copy__", copy)
      .def("untyped", [](nb::object self) { return self; })
      .def("__reduce__", [](nb::handle self) { return python_function("_reduce")(self); })
      .def("__repr__", [](nb::handle self) { return python_function("_describe")(self); })
      .def_static("from_buffer", forwarding_to("_from_buffer"))
      .def_static("from_file", forwarding_to("_from_file"))
      .def("is_shared", [](Self self) { return shared_descriptor(*self.storage).has_value(); })
      .def("_shared_descriptor", [](Self self) { return shared_descriptor(*self.storage); })
      .def_static("_open_shared",
                  [](int descriptor, int64_t nbytes) {
                    return StorageObject{open_shared_memory(descriptor, nbytes)};
                  })
      .def(
          "share_memory_",
          [](Self self) -> Self {
            // From now on the standard library's queues and processes must pass tensors by sharing.
            nb::module_::import_("rushlight.multiprocessing.reductions");
            finish_deferred_work("a tensor's memory was shared");
            share_memory(*self.storage);
            return self;
          },
          nb::rv_policy::none)
      .def("cpu",
           [](Self self) {
             return StorageObject{to(bytes_of(self), Device(DeviceType::CPU)).storage()};
           })
      .def(
          "resize_",
          [](Self self, int64_t nbytes) -> Self {
            self.storage->resize(nbytes);
            return self;
          },
          nb::rv_policy::none)
      .def(
          "fill_",
          [](Self self, int64_t value) -> Self {
            fill_(bytes_of(self), value);
            return self;
          },
          nb::rv_policy::none)
      .def(
          "copy_",
          [](Self self, Self source, bool /*non_blocking*/) -> Self {
            check(self.storage->nbytes() == source.storage->nbytes(),
                  "cannot copy a storage of {} bytes to one of {}", source.storage->nbytes(),
                  self.storage->nbytes());
            copy_(bytes_of(self), bytes_of(source));
            return self;
          },
          "source"_a, "non_blocking"_a = false, nb::rv_policy::none);
}

}  // namespace rushlight::python
