// The low-level interface to functionalization, as a layer below autograd.
#include "autograd/history.h"
#include "bindings/casters.h"
#include "transforms/functionalize.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using transforms::Functionalizer;
using transforms::FunctionalWrapper;

FunctionalWrapper& state_of(const Tensor& tensor) {
  FunctionalWrapper* state = transforms::functional_of(tensor);
  check(state != nullptr, "expected a functional tensor: make one with _to_functional_tensor");
  return *state;
}

Functionalizer& level_of(const Tensor& tensor) {
  return static_cast<Functionalizer&>(*state_of(tensor).level);
}

const Tensor& plain(const Tensor& tensor) {
  check(!transforms::functional_of(tensor), "expected a tensor that is not functional already");
  return tensor;
}

// Stands for a history that was left behind.
class Unreachable final : public autograd::Node {
 public:
  std::string name() const override { return "Error"; }
  autograd::Grads apply(autograd::Grads /*grads*/, Span<bool> /*needed*/) override {
    fail("cannot backprop through a tensor whose autograd metadata was only mirrored");
  }
};

void mirror_autograd_meta(const Tensor& source, const Tensor& destination) {
  autograd::set_requires_grad(destination, source.requires_grad());
  if (!autograd::grad_fn(source)) return;
  const Ref<autograd::Node> node = make_ref<Unreachable>();
  autograd::set_history(destination, {node, node->add_output(destination)});
}

void bind_mode(nb::module_& module) {
  constexpr LayerSet kMode = bit(Layer::Functionalization);
  module.def(
      "_enable_functionalization",
      [](bool reapply_views) {
        check(!(thread_layers.included & kMode),
              "functionalization is enabled already, and it does not nest");
        Functionalizer::below_autograd();
        thread_layers.included |= kMode;
        transforms::set_reapply_views(reapply_views);
      },
      nb::kw_only(), "reapply_views"_a = false);
  module.def("_disable_functionalization", [] {
    thread_layers.included &= ~kMode;
    transforms::set_reapply_views(false);
  });
  module.def(
      "_functionalize_enable_reapply_views",
      [](bool reapply_views) {
        const bool old = transforms::reapply_views();
        transforms::set_reapply_views(reapply_views);
        return old;
      },
      "reapply_views"_a = false);
}

void bind_values(nb::module_& module) {
  using Self = const Tensor&;
  module.def("_to_functional_tensor",
             [](Self tensor) { return Functionalizer::below_autograd().wrap(plain(tensor)); });
  module.def("_from_functional_tensor", [](Self tensor) { return state_of(tensor).value; });
  module.def("_is_functional_tensor",
             [](Self tensor) { return transforms::functional_of(tensor) != nullptr; });
  module.def("_is_functional_tensor_base",
             [](Self tensor) { return state_of(tensor).steps.empty(); });
  module.def("_functionalize_sync", [](Self tensor) { level_of(tensor).unwrap(tensor); });
  module.def("_functionalize_commit_update", [](Self tensor) { level_of(tensor).commit(tensor); });
  module.def("_functionalize_replace",
             [](Self tensor, Self value) { level_of(tensor).replace(tensor, plain(value)); });
  module.def("_functionalize_apply_view_metas",
             [](Self tensor, Self base) { return level_of(tensor).replay_views(tensor, base); });
  module.def("_functionalize_unsafe_set", [](Self tensor, Self source) {
    check(&level_of(tensor) == &level_of(source) && tensor.dtype() == source.dtype(),
          "only functional tensors of one level and dtype can share a storage");
    level_of(tensor).share_storage(tensor, source);
  });
  module.def("_freeze_functional_tensor",
             [](Self tensor) { state_of(tensor).storage->frozen = true; });
  module.def("_mirror_autograd_meta_to", mirror_autograd_meta);
}

void bind_queries(nb::module_& module) {
  using Self = const Tensor&;
  module.def("_functionalize_has_data_mutation",
             [](Self tensor) { return state_of(tensor).storage->generation > 0; });
  module.def("_functionalize_has_metadata_mutation",
             [](Self tensor) { return state_of(tensor).has_metadata_mutation; });
  module.def("_functionalize_is_multi_output_view",
             [](Self tensor) { return state_of(tensor).is_multi_output_view; });
  module.def("_functionalize_is_symbolic", [](Self tensor) {
    // Every size here is a number, so no view has a symbolic argument.
    state_of(tensor);
    return false;
  });
  module.def("_functionalize_set_storage_changed",
             [](Self tensor) { state_of(tensor).storage_changed = true; });
  module.def("_functionalize_was_storage_changed",
             [](Self tensor) { return state_of(tensor).storage_changed; });
  module.def(
      "_functionalize_get_storage_size",
      [](Self tensor, bool before) {
        return before ? state_of(tensor).storage->original_nbytes : tensor.storage()->nbytes();
      },
      "tensor"_a, "before"_a);
  module.def("_functionalize_was_inductor_storage_resized", [](Self tensor) {
    return tensor.storage()->nbytes() != state_of(tensor).storage->nbytes;
  });
  module.def("_functionalize_mark_mutation_hidden_from_autograd",
             [](Self tensor) { ++state_of(tensor).storage->mutations_hidden_from_autograd; });
  module.def("_functionalize_are_all_mutations_hidden_from_autograd", [](Self tensor) {
    const auto& storage = *state_of(tensor).storage;
    return storage.mutations <= storage.mutations_hidden_from_autograd;
  });
  module.def("_functionalize_are_all_mutations_under_no_grad_or_inference_mode", [](Self tensor) {
    const auto& storage = *state_of(tensor).storage;
    return storage.mutations <=
           storage.mutations_without_grad + storage.mutations_hidden_from_autograd;
  });
}

}  // namespace

void bind_functionalization(nb::module_& module) {
  nb::module_ submodule = module.def_submodule("_functionalization");
  bind_mode(submodule);
  bind_values(submodule);
  bind_queries(submodule);
}

}  // namespace rushlight::python
