// The levels of the function transforms, on which rushlight.func and forward_ad are built.
#include <optional>
#include <vector>

#include "bindings/casters.h"
#include "transforms/dual_level.h"
#include "transforms/functionalize.h"
#include "transforms/grad_level.h"
#include "transforms/vmap_level.h"

namespace rushlight::python {
namespace {

using namespace nb::literals;
using namespace transforms;

template <class Kind>
struct Handle {
  Ref<Kind> level;
};

template <class Kind>
nb::class_<Handle<Kind>> bind_level(nb::module_& module, const char* name) {
  using Self = const Handle<Kind>&;
  return nb::class_<Handle<Kind>>(module, name)
      .def("__enter__",
           [](Self self) {
             self.level->open();
             return self;
           })
      .def("__exit__", [](Self self, const nb::args& /*exception*/) { self.level->close(); });
}

template <class Kind, class R>
auto on_tensor(R (Kind::*method)(const Tensor&)) {
  return [method](const Handle<Kind>& self, const Tensor& tensor) {
    return ((*self.level).*method)(tensor);
  };
}

template <class Kind, class... Others>
nb::object handle_of(Level* level) {
  if (auto* found = dynamic_cast<Kind*>(level)) return nb::cast(Handle<Kind>{Ref<Kind>(found)});
  if constexpr (sizeof...(Others) > 0) return handle_of<Others...>(level);
  return nb::none();
}

void bind_grad_level(nb::module_& module) {
  using Self = const Handle<GradLevel>&;
  bind_level<GradLevel>(module, "GradLevel")
      .def("__init__",
           [](Handle<GradLevel>* self) { new (self) Handle<GradLevel>{make_ref<GradLevel>()}; })
      .def("wrap", on_tensor(&GradLevel::wrap))
      .def("track", on_tensor(&GradLevel::track))
      .def("lift", on_tensor(&GradLevel::lift))
      .def("unwrap", [](Self self, const Tensor& tensor) { return self.level->unwrap(tensor); })
      .def_prop_ro("outer_grad_mode", [](Self self) { return self.level->outer_grad_mode(); });
}

void bind_vmap_level(nb::module_& module) {
  using Self = const Handle<VmapLevel>&;
  static constexpr std::array<std::string_view, 3> kRandomness{"error", "same", "different"};
  const auto construct = [](Handle<VmapLevel>* self, int64_t size, std::string_view randomness) {
    const auto* found = std::ranges::find(kRandomness, randomness);
    check(found != kRandomness.end(), "vmap: randomness must be error, same or different, not '{}'",
          randomness);
    new (self) Handle<VmapLevel>{
        make_ref<VmapLevel>(size, static_cast<Randomness>(found - kRandomness.begin()))};
  };
  bind_level<VmapLevel>(module, "VmapLevel")
      .def("__init__", construct)
      .def("wrap", on_tensor(&VmapLevel::wrap))
      .def("unwrap", on_tensor(&VmapLevel::unwrap))
      .def("is_batched", on_tensor(&VmapLevel::is_batched))
      .def_prop_ro("batch_size", [](Self self) { return self.level->size(); })
      .def_prop_ro("randomness", [](Self self) {
        return kRandomness[static_cast<int>(self.level->randomness())];
      });
}

// A dual level's own work is done outside it.
template <class Body>
auto outside_of(const Handle<DualLevel>& handle, const Body& body) {
  check(handle.level.get() == innermost_level(),
        "dual tensors are made and unpacked directly inside their level, not in a transform within "
        "it");
  const Outside outside;
  return body(*handle.level);
}

void bind_dual_level(nb::module_& module) {
  using Self = const Handle<DualLevel>&;
  bind_level<DualLevel>(module, "DualLevel")
      .def("__init__",
           [](Handle<DualLevel>* self) { new (self) Handle<DualLevel>{make_ref<DualLevel>()}; })
      .def("make_dual",
           [](Self self, const Tensor& primal, const Tensor& tangent) {
             return outside_of(self,
                               [&](DualLevel& level) { return level.make_dual(primal, tangent); });
           })
      .def("primal_of",
           [](Self self, const Tensor& dual) {
             return outside_of(self,
                               [&](DualLevel& /*level*/) { return DualLevel::primal_of(dual); });
           })
      .def("tangent_of",
           [](Self self, const Tensor& dual) {
             return outside_of(self, [&](DualLevel& level) { return level.tangent_of(dual); });
           })
      .def("set_tangent", [](Self self, const Tensor& tensor, const Tensor& tangent, bool changed) {
        outside_of(self, [&](DualLevel& level) {
          check(tangent.sizes() == tensor.sizes(),
                "a tangent of shape {} does not fit a tensor of shape {}", tangent.sizes(),
                tensor.sizes());
          if (changed) return level.replace_tangent(tensor, tangent);
          tensor.impl()->base = {};
          level.set_tangent(tensor, tangent);
        });
      });
}

void bind_functionalizer(nb::module_& module) {
  bind_level<Functionalizer>(module, "Functionalizer")
      .def("__init__",
           [](Handle<Functionalizer>* self, bool reapply_views) {
             new (self) Handle<Functionalizer>{make_ref<Functionalizer>(reapply_views)};
           })
      .def("wrap", on_tensor(&Functionalizer::wrap))
      .def("unwrap", on_tensor(&Functionalizer::unwrap))
      .def("changed_base", [](const Handle<Functionalizer>& /*self*/, const Tensor& tensor) {
        const FunctionalWrapper* state = functional_of(tensor);
        const bool changed = state && state->storage->generation > 0 && !state->storage_changed;
        return changed ? state->storage->base : Tensor();
      });
}

// The levels of forward_ad, which it numbers from 0.
void bind_numbered_dual_levels(nb::module_& module) {
  // Plain pointers, since an open level keeps itself alive.
  static thread_local std::vector<DualLevel*> levels;
  module.def("_enter_dual_level", [] {
    const auto level = make_ref<DualLevel>();
    level->open();
    levels.push_back(level.get());
    return levels.size() - 1;
  });
  module.def(
      "_exit_dual_level",
      [](int64_t level) {
        check(level >= 0 && level == std::ssize(levels) - 1,
              "cannot exit forward-mode level {}: {} are open, and they end in the reverse order "
              "of their creation",
              level, levels.size());
        levels.back()->close();
        levels.pop_back();
      },
      "level"_a.noconvert());
  module.def(
      "_dual_level",
      [](std::optional<int64_t> level) {
        const int64_t number = level.value_or(std::ssize(levels) - 1);
        return handle_of<DualLevel>(number >= 0 && number < std::ssize(levels) ? levels[number]
                                                                               : nullptr);
      },
      "level"_a.none());
  module.def("_current_dual_level", [] { return std::ssize(levels) - 1; });
  module.def("_is_fwd_grad_enabled", [] { return !is_excluded(Layer::ForwardAutograd); });
  module.def("_set_fwd_grad_enabled",
             [](bool enabled) { set_excluded(Layer::ForwardAutograd, !enabled); });
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::module_ submodule = module.def_submodule("_transforms");
  bind_grad_level(submodule);
  bind_vmap_level(submodule);
  bind_dual_level(submodule);
  bind_functionalizer(submodule);
  bind_numbered_dual_levels(module);
  submodule.def("innermost", [] {
    return handle_of<GradLevel, VmapLevel, DualLevel, Functionalizer>(innermost_level());
  });
  submodule.def("call_outside", [](const nb::callable& function, const nb::args& args) {
    check(innermost_level() != nullptr, "no function transform is active");
    const Outside outside;
    return function(*args);
  });
  // For printing: the name of a wrapper's level, and what it wraps.
  submodule.def("peek", [](const Tensor& tensor) -> nb::object {
    const Wrapper* wrapper = wrapper_of(tensor);
    if (!wrapper) return nb::none();
    Level& level = *wrapper->level;
    if (dynamic_cast<VmapLevel*>(&level) && wrapper->value.dim() > tensor.dim())
      return nb::make_tuple("BatchedTensor", wrapper->value);
    return nb::make_tuple(functional_of(tensor) ? "FunctionalTensor" : "TrackedTensor",
                          level.value_for_others(tensor));
  });
}

}  // namespace rushlight::python
