// The attributes of Tensor.
#include <array>
#include <vector>

#include "autograd/history.h"
#include "bindings/casters.h"
#include "bindings/nodes.h"
#include "bindings/overrides.h"
#include "bindings/quantized_dtypes.h"
#include "bindings/slots.h"
#include "bindings/tracing.h"
#include "ops/names.h"
#include "ops/ops.h"

namespace rushlight::python {
namespace {

struct Property {
  const char* name;
  nb::object (*get)(const Tensor&);
  void (*set)(const Tensor&, nb::handle) = nullptr;
};

nb::object truth(bool value) { return nb::bool_(value); }

const Tensor& tensor_for(const char* property, nb::handle value) {
  check<ErrorKind::Type>(is_tensor(value), "'{}' must be a tensor, not {}", property,
                         type_name_of(value));
  return unwrap(value);
}

// Changes to the result are invisible to autograd, because it counts its own versions.
nb::object get_data(const Tensor& self) {
  Tensor data = detach(self);
  data.impl()->own_version = make_ref<VersionCounter>();
  return wrap(std::move(data));
}

void set_data(const Tensor& self, nb::handle value) {
  const Tensor& data = tensor_for("data", value);
  check(!self.requires_grad() || is_inexact(data.dtype()),
        "the data of a tensor that requires grad must be floating or complex, not {}",
        data.dtype());
  check(!((self.layers() ^ data.layers()) & bit(Layer::PythonDispatch)),
        "cannot assign data of an incompatible tensor type: only one has a __torch_dispatch__");
  if (is_tracing()) tracing_hook("warn_of_new_data")();
  if (self.storage() != data.storage()) self.impl()->base = {};
  self.impl()->set_data(*data.impl());
}

nb::object get_grad(const Tensor& self) {
  const Tensor grad = autograd::grad_of(self);
  if (!grad.defined() && self.impl()->grad_fn && !autograd::retains_grad(self)) {
    warn("the .grad of a tensor that is not a leaf stays None: call retain_grad() to keep it");
  }
  return wrap(grad);
}

void set_grad(const Tensor& self, nb::handle value) {
  autograd::set_grad(self, value.is_none() ? kNoTensor : tensor_for("grad", value));
}

void set_requires_grad(const Tensor& self, nb::handle value) {
  check(PyBool_Check(value.ptr()), "requires_grad must be a bool, not {}", type_name_of(value));
  check(!autograd::grad_fn(self),
        "requires_grad can be assigned only on a leaf: use detach() to get one");
  autograd::set_requires_grad(self, value.is(Py_True));
}

nb::object get_names(const Tensor& self) {
  nb::list names;
  for (const std::string& name : names_of(self))
    names.append(name.empty() ? nb::none() : nb::cast(name));
  return nb::tuple(names);
}

void assign_names(const Tensor& self, nb::handle value) {
  Names names(value.is_none() ? self.dim() : 0);
  for (const nb::handle name : value.is_none() ? nb::tuple() : nb::tuple(value)) {
    names.emplace_back(name.is_none() ? "" : text_of(name));
  }
  set_names(self, std::move(names));
}

template <DeviceType kType>
nb::object is_on(const Tensor& self) {
  return truth(self.device().type == kType);
}

using Self = const Tensor&;

const auto kProperties = std::to_array<Property>({
    {"shape",
     [](Self self) { return is_tracing() ? tracing_hook("size")(self) : to_size(self.sizes()); }},
    {"ndim", [](Self self) { return to_python(self.dim()); }},
    {"dtype",
     [](Self self) {
       return self.is_quantized() ? quantized_dtype_on(self.dtype()) : to_python(self.dtype());
     }},
    {"is_quantized", [](Self self) { return truth(self.is_quantized()); }},
    {"device", [](Self self) { return to_python(self.device()); }},
    {"layout", [](Self self) { return to_python(self.layout()); }},
    {"itemsize", [](Self self) { return to_python(self.itemsize()); }},
    {"nbytes", [](Self self) { return to_python(checked_mul(self.numel(), self.itemsize())); }},
    {"names", get_names, assign_names},
    {"is_cpu", is_on<DeviceType::CPU>},
    {"is_meta", is_on<DeviceType::Meta>},
    {"is_cuda", is_on<DeviceType::CUDA>},
    {"is_mps", is_on<DeviceType::MPS>},
    {"is_xpu", is_on<DeviceType::XPU>},
    {"is_xla", is_on<DeviceType::XLA>},
    {"is_sparse", [](Self self) { return truth(self.layout() == Layout::SparseCoo); }},
    {"is_sparse_csr", [](Self self) { return truth(self.layout() == Layout::SparseCsr); }},
    {"T", [](Self self) { return wrap(numpy_T(self)); }},
    {"H", [](Self self) { return wrap(matrix_H(self)); }},
    {"mT", [](Self self) { return wrap(mT(self)); }},
    {"mH", [](Self self) { return wrap(adjoint(self)); }},
    {"real", [](Self self) { return wrap(real(self)); },
     [](Self self, nb::handle value) { wrap(real(self))[nb::ellipsis()] = value; }},
    {"imag", [](Self self) { return wrap(imag(self)); },
     [](Self self, nb::handle value) { wrap(imag(self))[nb::ellipsis()] = value; }},
    {"data", get_data, set_data},
    {"grad", get_grad, set_grad},
    {"_grad", [](Self self) { return wrap(autograd::grad_of(self)); }, set_grad},
    {"requires_grad", [](Self self) { return truth(self.requires_grad()); }, set_requires_grad},
    {"grad_fn", [](Self self) { return wrap_node(autograd::grad_fn(self)); }},
    {"is_leaf", [](Self self) { return truth(!autograd::grad_fn(self)); }},
    {"retains_grad", [](Self self) { return truth(autograd::retains_grad(self)); }},
    {"output_nr", [](Self self) { return to_python(self.impl()->output_index); }},
    {"_version", [](Self self) { return to_python(self.version()); }},
    {"_base", [](Self self) { return wrap(Tensor(self.impl()->base)); }},
    {"_cdata", [](Self self) { return to_python(reinterpret_cast<intptr_t>(self.impl())); }},
});

nb::object intercept_access(const Property& property, const char* access, const Call& call) {
  return intercept(nb::getattr(nb::getattr(tensor_class, property.name), access), call);
}

PyObject* get_property(PyObject* self, void* closure) {
  return guarded([&] {
    const Property& property = *static_cast<const Property*>(closure);
    const Call call{&self, 1};
    return (is_intercepted(call) ? intercept_access(property, "__get__", call)
                                 : property.get(unwrap(self)))
        .release()
        .ptr();
  });
}

// Deleting an attribute assigns None to it.
int set_property(PyObject* self, PyObject* value, void* closure) {
  return guarded([&] {
    const Property& property = *static_cast<const Property*>(closure);
    const std::array args{self, value ? value : Py_None};
    if (is_intercepted({&self, 1})) {
      intercept_access(property, "__set__", {args.data(), 2});
    } else {
      property.set(unwrap(self), args[1]);
    }
    return 0;
  });
}

}  // namespace

void add_property_slots(Slots& slots) {
  auto& definitions = *new std::vector<PyGetSetDef>;
  for (const Property& property : kProperties) {
    definitions.push_back({property.name, get_property, property.set ? set_property : nullptr,
                           nullptr, const_cast<Property*>(&property)});
  }
  definitions.push_back(
      {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr});
  definitions.emplace_back();
  slots.push_back({Py_tp_getset, definitions.data()});
}

}  // namespace rushlight::python
