#include "bindings/saved_tensors.h"

#include <utility>

#include "autograd/saved_tensor.h"
#include "bindings/casters.h"

namespace rushlight::python {
namespace {

class PythonPacked final : public autograd::Packed {
 public:
  PythonPacked(nb::object packed, std::shared_ptr<void> unpack_hook)
      : packed_(share(std::move(packed))), unpack_hook_(std::move(unpack_hook)) {}

  Tensor unpack() override {
    const nb::gil_scoped_acquire lock;
    const nb::object tensor = shared_object(unpack_hook_)(shared_object(packed_));
    check<ErrorKind::Type>(is_tensor(tensor), "an unpack hook must return a tensor, not {}",
                           type_name_of(tensor));
    return unwrap(tensor);
  }

 private:
  std::shared_ptr<void> packed_;
  std::shared_ptr<void> unpack_hook_;
};

class PythonPacker final : public autograd::Packer {
 public:
  PythonPacker(const nb::callable& pack_hook, const nb::callable& unpack_hook)
      : pack_hook_(share(pack_hook)), unpack_hook_(share(unpack_hook)) {}

  Ref<autograd::Packed> pack(const Tensor& tensor) override {
    const nb::gil_scoped_acquire lock;
    return make_ref<PythonPacked>(shared_object(pack_hook_)(wrap(tensor)), unpack_hook_);
  }

 private:
  std::shared_ptr<void> pack_hook_;
  std::shared_ptr<void> unpack_hook_;
};

struct SavedTensorObject {
  // Keeps `saved` alive.
  Ref<autograd::Node> owner;
  autograd::SavedTensor* saved;
};

}  // namespace

nb::object saved_attribute(const Ref<autograd::Node>& node, std::string_view attribute) {
  const bool raw = attribute.starts_with("_raw_saved_");
  if (!raw && !attribute.starts_with("_saved_")) return {};
  const std::string_view name =
      attribute.substr(attribute.find("saved_") + std::string_view("saved_").size());
  nb::list found;
  for (autograd::SavedTensor& saved : node->saved_as(name)) {
    found.append(raw ? nb::cast(SavedTensorObject{node, &saved}) : wrap(saved.unpack(*node)));
  }
  if (found.size() > 1 || name == "tensors") return nb::tuple(found);
  return found.size() == 0 ? nb::object() : found[0];
}

void bind_saved_tensors(nb::module_& module) {
  auto submodule = nb::borrow<nb::module_>(module.attr("_autograd"));
  using Callable = const nb::callable&;
  submodule.def("_push_saved_tensors_default_hooks", [](Callable pack_hook, Callable unpack_hook) {
    autograd::push_packer(make_ref<PythonPacker>(pack_hook, unpack_hook));
  });
  submodule.def("_pop_saved_tensors_default_hooks", autograd::pop_packer);
  nb::class_<SavedTensorObject>(submodule, "SavedTensor")
      .def(
          "__init__",
          [](SavedTensorObject* /*self*/) {
            fail("a SavedTensor cannot be created from Python: take one from grad_fn._raw_saved_*");
          })
      .def("register_hooks",
           [](const SavedTensorObject& self, Callable pack_hook, Callable unpack_hook) {
             self.saved->pack(*make_ref<PythonPacker>(pack_hook, unpack_hook));
           });
}

}  // namespace rushlight::python
