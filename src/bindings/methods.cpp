// The methods of Tensor that are no operators: queries, conversions and subclassing.
#include "autograd/history.h"
#include "bindings/casters.h"
#include "bindings/from_data.h"
#include "bindings/hooks.h"
#include "bindings/operators.h"
#include "bindings/python_dispatch.h"
#include "bindings/tracing.h"
#include "core/deferred.h"
#include "core/promotion.h"
#include "ops/ops.h"
#include "transforms/functionalize.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using Self = const Tensor&;

template <class Body, class... Extras>
void method(const char* name, Body body, const Extras&... extras) {
  add_method(name, nb::cpp_function(body, nb::name(name), extras...));
}

void bind_queries() {
  for (const char* name : {"dim", "ndimension"}) method(name, [](Self self) { return self.dim(); });
  for (const char* name : {"numel", "nelement"})
    method(name, [](Self self) {
      return is_tracing() ? tracing_hook("numel")(self) : to_python(self.numel());
    });
  method(
      "size",
      [](Self self, std::optional<int64_t> dim) {
        if (is_tracing()) return tracing_hook("size")(self, dim);
        return dim ? to_python(self.size(*dim)) : to_size(self.sizes());
      },
      "self"_a, "dim"_a = nb::none());
  method(
      "stride",
      [](Self self, std::optional<int64_t> dim) {
        if (is_tracing()) return tracing_hook("stride")(self, dim);
        return dim ? to_python(self.stride(*dim)) : to_tuple(self.strides());
      },
      "self"_a, "dim"_a = nb::none());
  method("storage_offset", [](Self self) { return self.offset(); });
  method("element_size", [](Self self) { return self.itemsize(); });
  method("get_device", [](Self self) { return int{self.device().index}; });
  method(
      "is_contiguous", [](Self self, MemoryFormat format) { return self.is_contiguous(format); },
      "self"_a, "memory_format"_a = MemoryFormat::Contiguous);
  method("is_floating_point", [](Self self) { return is_floating(self.dtype()); });
  method("is_complex", [](Self self) { return is_complex(self.dtype()); });
  method("is_inference", [](Self self) { return self.impl()->is_inference; });
  method("_is_view", [](Self self) { return bool(self.impl()->base); });
  method("data_ptr", [](Self self) {
    finish_deferred_work("a tensor's address was taken");
    return self.has_data() ? reinterpret_cast<uintptr_t>(self.bytes()) : 0;
  });
  method("untyped_storage", [](Self self) {
    check(!is_wrapper(self), "a wrapper subclass has no storage of its own");
    // A functional tensor's storage has a size, though no data.
    check<ErrorKind::NotImplemented>(
        !self.impl()->payload || transforms::functional_of(self),
        "a tensor that is sparse, quantized, or inside a transform, has no storage");
    return StorageObject{self.storage()};
  });
  method("tolist", [](Self self) {
    warn_of_constant("a list");
    return to_list(self);
  });
}

void bind_conversions() {
  constexpr std::array<const char*, kDTypeCount> kNames{"bool",  "byte",   "char",   "short",
                                                        "int",   "long",   "half",   "bfloat16",
                                                        "float", "double", "cfloat", "cdouble"};
  for (int i = 0; i < kDTypeCount; ++i) {
    method(
        kNames[i],
        [i](Self self, std::optional<MemoryFormat> format) {
          return to(self, static_cast<DType>(i), false, false, format);
        },
        "self"_a, "memory_format"_a = nb::none());
  }
}

void bind_history() {
  method(
      "requires_grad_",
      [](Self self, bool required) { return autograd::set_requires_grad(self, required); },
      "self"_a, "requires_grad"_a = true);
  method("retain_grad", [](Self self) { autograd::retain_grad(self); });
  method("detach_", [](Self self) {
    autograd::detach_in_place(self);
    return self;
  });
  method("_add_hooks", [](Self self, const nb::dict& hooks) {
    autograd::add_hook(self, tensor_hook(hooks));
    track_cycles(wrap(self));
  });
  method("_add_post_accumulate_hooks", [](Self self, const nb::dict& hooks) {
    check(self.requires_grad() && !autograd::grad_fn(self),
          "a post-accumulate hook needs a leaf tensor that requires grad");
    autograd::state_of(self).after_accumulation.add(tensor_hook(hooks));
    track_cycles(wrap(self));
  });
}

// A new handle on the same elements, which no __torch_dispatch__ gets to replace.
Tensor unclassed(Self tensor, bool keeps_history) {
  check(!is_wrapper(tensor), "a wrapper subclass has no data to give to another class");
  const ExcludeLayer direct(Layer::PythonDispatch);
  return keeps_history ? alias(tensor) : detach(tensor);
}

void bind_subclassing() {
  method("as_subclass",
         [](Self self, nb::handle type) { return wrap_as(type, unclassed(self, true)); });
  nb::setattr(tensor_class, "_make_subclass",
              nb::cpp_function(
                  [](nb::handle type, Self data, bool required) {
                    return wrap_as(type,
                                   autograd::set_requires_grad(unclassed(data, false), required));
                  },
                  "cls"_a, "data"_a, "require_grad"_a = false));
}

Promotion with_operand(Promotion promotion, nb::handle operand) {
  if (is_tensor(operand)) return promotion.add(unwrap(operand));
  const std::optional<Scalar> value = scalar_from(operand);
  check<ErrorKind::Type>(value.has_value(), "result_type: expected a tensor or a number, not {}",
                         type_name_of(operand));
  return promotion.add(*value);
}

}  // namespace

void bind_methods(nb::module_& module) {
  bind_queries();
  bind_conversions();
  bind_history();
  bind_subclassing();

  module.def(
      "_tensor_from",
      [](nb::handle data, std::optional<DType> dtype, nb::handle device, bool copies) {
        const Device inherited = is_tensor(data) ? unwrap(data).device() : default_device();
        const std::optional<Device> place =
            device.is_none() ? inherited : constant_from<Device>(device);
        check<ErrorKind::Type>(place.has_value(), "expected a device, but got a {}",
                               type_name_of(device));
        if (is_tracing() && !is_tensor(data)) {
          const nb::object traced = tracing_hook("tensor_from")(data, dtype, *place);
          if (!traced.is_none()) return unwrap(traced);
        }
        return tensor_from(data, dtype, *place, copies ? Copying::Always : Copying::IfNeeded);
      },
      "data"_a.none(), "dtype"_a.none(), "device"_a.none(), "copies"_a);
  module.def(
      "result_type",
      [](nb::handle tensor, nb::handle other) {
        return with_operand(with_operand({}, tensor), other).result();
      },
      "tensor"_a, "other"_a);
  module.def("promote_types", promote, "type1"_a, "type2"_a);
  module.def("can_cast", is_castable, "from_"_a, "to"_a);
}

}  // namespace rushlight::python
