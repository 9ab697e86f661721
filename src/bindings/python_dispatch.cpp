#include "bindings/python_dispatch.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "autograd/history.h"
#include "autograd/record.h"
#include "bindings/boxing.h"
#include "bindings/casters.h"
#include "bindings/mode_stack.h"
#include "core/host_copy.h"
#include "core/results.h"
#include "ops/table.h"

namespace rushlight::python {
namespace {

constexpr LayerSet kLayer = bit(Layer::PythonDispatch);

PyObject* hook_name = nullptr;
PyObject* opt_out = nullptr;

ModeStack& modes() {
  thread_local ModeStack stack("__torch_dispatch__", [](int64_t /*change*/) {
    LayerSet& included = thread_layers.included;
    included = modes().is_active() ? included | kLayer : included & ~kLayer;
  });
  return stack;
}

// Remembers the switches as they were when the operator was called, before autograd went off.
struct Snapshot {
  Snapshot() {
    if (autograd::is_recording_call()) excluded &= ~bit(Layer::Autograd);
  }
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot() { innermost = outer; }

  static inline constinit thread_local const Snapshot* innermost = nullptr;
  const Snapshot* outer = std::exchange(innermost, this);
  LayerSet excluded = thread_layers.excluded;
};

// The payload of a wrapper subclass, whose elements are wherever its class keeps them.
struct Wrapped final : RefCounted {};

// One argument of each overriding type, subclasses before their bases and otherwise in order.
std::vector<nb::object> overriders_among(const OpDef& op, Args args) {
  std::vector<nb::object> found;
  for_each_tensor(args, op.tensor_arguments, [&](const Tensor& tensor) {
    if (!(tensor.layers() & kLayer)) return;
    nb::object object = wrap(tensor);
    const auto place = std::ranges::find_if(found, [&](nb::handle other) {
      return PyType_IsSubtype(Py_TYPE(object.ptr()), Py_TYPE(other.ptr())) != 0;
    });
    const auto is_same = [&](nb::handle other) { return other.type().is(object.type()); };
    if (std::ranges::none_of(found, is_same)) found.insert(place, std::move(object));
  });
  return found;
}

class Offer {
 public:
  Offer(const OpDef& op, Args args)
      : function_(overload_of(op)),
        overriders_(overriders_among(op, args)),
        call_(op.schema, args) {
    nb::list types;
    for (const nb::object& overrider : overriders_) types.append(overrider.type());
    types_ = nb::tuple(types);
  }

  bool has_overriders() const { return !overriders_.empty(); }

  nb::object to_mode() const {
    const ModeSetAside aside(modes());
    return to(aside.mode());
  }

  nb::object to_subclasses() const {
    // The history is that of the outer tensors, whatever the inner ones require.
    const NoGrad unrecorded;
    for (const nb::object& overrider : overriders_) {
      nb::object result = to(overrider);
      if (!result.is(Py_NotImplemented)) return result;
    }
    fail<ErrorKind::Type>("every __torch_dispatch__ returned NotImplemented; the classes were {}",
                          text_of(nb::repr(types_)));
  }

 private:
  nb::object to(nb::handle handler) const {
    return handler.attr(hook_name)(function_, types_, call_.args, call_.kwargs);
  }

  const Snapshot snapshot_;
  nb::handle function_;
  std::vector<nb::object> overriders_;
  BoxedCall call_;
  nb::tuple types_;
};

void share_version(const Tensor& alias, const Tensor& source) {
  if (is_wrapper(alias) && is_wrapper(source)) alias.impl()->storage = source.storage();
  if (source.impl()->own_version || alias.storage() == source.storage()) {
    alias.impl()->own_version = source.impl()->own_version;
  }
}

void link_views(const OpDef& op, const Tensor& source, const Result& result) {
  for (const Tensor& view : result.tensors) {
    share_version(view, source);
    if (!op.differentiable) continue;
    check(!view.is_same(source) && view.impl() != source.impl()->base.get(),
          "__torch_dispatch__ must return a new tensor for a view");
    mark_as_view(*view.impl(), source);
    view.impl()->view_version = view.version();
  }
}

// Keeps what the schema promises about writes and views, where Python has not done so itself.
class Promises {
 public:
  Promises(const OpDef& op, Args args) : op_(op), args_(args) {
    for_each_tensor(args, op.written_arguments,
                    [&](const Tensor& tensor) { versions_.push_back(tensor.version()); });
  }

  Result keep(const nb::object& returned) const {
    Result result = unbox_result(op_, args_, returned);
    int64_t next = 0;
    for_each_tensor(args_, op_.written_arguments, [&](const Tensor& tensor) {
      if (tensor.version() != versions_[next++]) return;
      if (op_.is_view && is_wrapper(tensor)) restride_wrapper();
      tensor.bump_version();
    });
    if (op_.is_view && op_.written_arguments == 0) link_views(op_, args_[0].tensor(), result);
    return result;
  }

 private:
  void restride_wrapper() const {
    const ExcludeLayer direct(Layer::PythonDispatch);
    op_.kernel(args_);
  }

  const OpDef& op_;
  Args args_;
  SmallVector<uint32_t, 2> versions_;
};

Result python_dispatch_layer(const OpDef& op, Args args, LayerSet /*below*/) {
  const nb::gil_scoped_acquire lock;
  const Promises promises(op, args);
  const Offer offer(op, args);
  if (modes().is_active()) {
    const nb::object returned = offer.to_mode();
    if (!returned.is(Py_NotImplemented)) return promises.keep(returned);
    check<ErrorKind::Type>(offer.has_overriders(),
                           "the mode returned NotImplemented, and no argument is of a class with "
                           "a __torch_dispatch__");
  }
  // Only the parts of a composite tell whether a wrapper's result is a view, and where autograd
  // has left a composite to a mode that declined, only they can be recorded.
  bool records = false;
  for_each_tensor(args, op.tensor_arguments,
                  [&](const Tensor& t) { records |= t.requires_grad(); });
  if ((op.decomposition && op.may_alias && op.written_arguments == 0 && !op.is_view) ||
      (records && is_grad_enabled() && autograd::differentiates_by_decomposition(op))) {
    return run_decomposition(op, args);
  }
  return promises.keep(offer.to_subclasses());
}

Tensor detach_subclass(const Tensor& tensor) {
  static const OpDef& op = *find_op("detach");
  const nb::gil_scoped_acquire lock;
  const ArgList args{tensor};
  Tensor copy = Promises(op, args).keep(Offer(op, args).to_subclasses()).tensors[0];
  check(!copy.is_same(tensor), "__torch_dispatch__ must return a new tensor for detach");
  if (copy.requires_grad()) autograd::detach_in_place(copy);
  return copy;
}

nb::object make_wrapper(nb::handle type, const std::vector<int64_t>& size,
                        const std::optional<std::vector<int64_t>>& strides,
                        std::optional<int64_t> offset, std::optional<MemoryFormat> format,
                        std::optional<DType> dtype, std::optional<Layout> layout,
                        std::optional<Device> device, std::optional<bool> /*pin_memory*/,
                        bool requires_grad) {
  check<ErrorKind::Type>(overrides_dispatch(type), "{} must define __torch_dispatch__",
                         text_of(nb::repr(type)));
  check<ErrorKind::NotImplemented>(layout.value_or(Layout::Strided) == Layout::Strided,
                                   "a wrapper subclass must have the layout torch.strided");
  check(offset.value_or(0) >= 0, "the storage offset cannot be negative");
  // Allocating on the meta device checks the geometry.
  const Options meta{dtype.value_or(default_dtype()), DeviceType::Meta};
  const Tensor model = strides ? allocate_strided(size, *strides, meta)
                               : allocate(size, meta, format.value_or(MemoryFormat::Contiguous));
  auto impl = make_ref<TensorImpl>(make_ref<Storage>(nullptr, 0, nullptr), model.dtype(),
                                   device.value_or(default_device()));
  impl->set_geometry(model.sizes(), model.strides(), offset.value_or(0));
  impl->payload = make_ref<Wrapped>();
  return wrap_as(type, autograd::set_requires_grad(Tensor(std::move(impl)), requires_grad));
}

nb::object call_below_dispatch(nb::handle function, nb::handle /*types*/, nb::handle args,
                               nb::handle kwargs) {
  const ExcludeLayer direct(Layer::PythonDispatch);
  return owned(PyObject_Call(function.ptr(), nb::tuple(args).ptr(),
                             nb::isinstance<nb::dict>(kwargs) ? kwargs.ptr() : nullptr));
}

// A context manager that changes which of the layers in kMask are excluded.
template <LayerSet kMask, LayerSet (*kExcluded)()>
class Guard {
 public:
  static void bind(nb::module_& module, const char* name) {
    nb::class_<Guard>(module, name)
        .def(nb::init<>())
        .def("__enter__", [](Guard& self) { self.previous_.push_back(exchange(kExcluded())); })
        .def("__exit__", [](Guard& self, const nb::args& /*exception*/) {
          check(!self.previous_.empty(), "this guard has not been entered");
          exchange(self.previous_.back());
          self.previous_.pop_back();
        });
  }

 private:
  static LayerSet exchange(LayerSet excluded) {
    LayerSet& current = thread_layers.excluded;
    return std::exchange(current, (current & ~kMask) | (excluded & kMask));
  }

  std::vector<LayerSet> previous_;
};

constexpr LayerSet kEveryLayer = (1U << kLayerCount) - 1;
LayerSet every_layer() { return kEveryLayer; }
LayerSet layers_of_snapshot() {
  return Snapshot::innermost ? Snapshot::innermost->excluded : thread_layers.excluded;
}

}  // namespace

bool overrides_dispatch(nb::handle subclass) {
  if (!PyType_Check(subclass.ptr())) return false;
  const PyObject* hook = _PyType_Lookup(reinterpret_cast<PyTypeObject*>(subclass.ptr()), hook_name);
  return hook && hook != opt_out;
}

bool is_wrapper(const Tensor& tensor) {
  return dynamic_cast<const Wrapped*>(tensor.impl()->payload.get()) != nullptr;
}

bool is_in_python_dispatch() { return Snapshot::innermost != nullptr; }

void bind_python_dispatch(nb::module_& module) {
  using namespace nb::literals;
  install_layer(Layer::PythonDispatch, python_dispatch_layer);
  copy_through_host = detach_subclass;
  hook_name = PyUnicode_InternFromString("__torch_dispatch__");
  module.def("_disabled_torch_dispatch_impl", call_below_dispatch, "func"_a, "types"_a,
             "args"_a = nb::tuple(), "kwargs"_a = nb::none());
  opt_out = nb::getattr(module, "_disabled_torch_dispatch_impl").release().ptr();
  nb::setattr(tensor_class, hook_name, opt_out);
  nb::setattr(
      tensor_class, "_make_wrapper_subclass",
      nb::cpp_function(make_wrapper, "cls"_a, "size"_a, "strides"_a = nb::none(),
                       "storage_offset"_a = nb::none(), "memory_format"_a = nb::none(),
                       "dtype"_a = nb::none(), "layout"_a = nb::none(), "device"_a = nb::none(),
                       "pin_memory"_a = nb::none(), "requires_grad"_a = false));
  module.def("_is_wrapper_subclass", is_wrapper);

  bind_mode_stack(module, "dispatch", modes);
  Guard<kLayer, every_layer>::bind(module, "_DisableTorchDispatch");
  Guard<bit(Layer::Autograd), every_layer>::bind(module, "_AutoDispatchBelowAutograd");
  Guard<kEveryLayer, layers_of_snapshot>::bind(module, "_RestorePythonTLSSnapshot");
}

}  // namespace rushlight::python
