#include "bindings/hooks.h"

#include "autograd/history.h"
#include "bindings/tensor_object.h"

namespace rushlight::python {
namespace {

using autograd::Grads;

void replace(Tensor& grad, nb::handle replacement) {
  check<ErrorKind::Type>(is_tensor(replacement) || replacement.is_none(),
                         "a hook must return tensors or None, not {}", type_name_of(replacement));
  const Tensor& given = replacement.is_none() ? Tensor() : unwrap(replacement);
  if (given.defined()) {
    check(grad.defined(), "a hook cannot replace a gradient that is None with a tensor");
    check(given.sizes() == grad.sizes() && given.dtype() == grad.dtype(),
          "a hook has changed a gradient of {} {} to one of {} {}", grad.dtype(), grad.sizes(),
          given.dtype(), given.sizes());
  }
  grad = given;
}

class PythonHook final : public autograd::Hook, public HoldsObject {
 public:
  enum Kind : uint8_t { OfTensor, BeforeNode, AfterNode };

  PythonHook(const nb::dict& hooks, Kind kind) : HoldsObject(hooks), kind_(kind) {}

  bool expired() const override { return nb::len(object()) == 0; }

  void run(Grads& grads, const Grads& incoming) override {
    const nb::gil_scoped_acquire lock;
    for (const nb::handle hook : nb::borrow<nb::dict>(object()).values()) {
      const nb::object result = kind_ == OfTensor     ? hook(wrap(grads[0]))
                                : kind_ == BeforeNode ? hook(wrap_all(grads))
                                                      : hook(wrap_all(grads), wrap_all(incoming));
      if (result.is_none()) continue;
      const nb::tuple replacements = kind_ == OfTensor ? nb::make_tuple(result) : nb::tuple(result);
      check(static_cast<int64_t>(replacements.size()) == grads.size(),
            "a hook returned {} gradients instead of {}", replacements.size(), grads.size());
      for (int64_t i = 0; i < grads.size(); ++i) replace(grads[i], replacements[i]);
    }
  }

 private:
  Kind kind_;
};

template <class Part>
int visit_part(const Part* part, visitproc visit, void* arg) {
  const auto* holder = dynamic_cast<const HoldsObject*>(part);
  return holder && part->use_count() == 1 ? visit(holder->object().ptr(), arg) : 0;
}

int visit_hooks(const autograd::HookList& hooks, visitproc visit, void* arg) {
  for (const Ref<autograd::Hook>& hook : hooks.all()) {
    if (const int status = visit_part(hook.get(), visit, arg)) return status;
  }
  return 0;
}

}  // namespace

Ref<autograd::Hook> tensor_hook(const nb::dict& hooks) {
  return make_ref<PythonHook>(hooks, PythonHook::OfTensor);
}
Ref<autograd::Hook> node_pre_hook(const nb::dict& hooks) {
  return make_ref<PythonHook>(hooks, PythonHook::BeforeNode);
}
Ref<autograd::Hook> node_post_hook(const nb::dict& hooks) {
  return make_ref<PythonHook>(hooks, PythonHook::AfterNode);
}

int visit_history(const Tensor& tensor, visitproc visit, void* arg) {
  SmallVector<const autograd::HookList*, 8> lists;
  if (const autograd::GradState* state = autograd::state_if_any(tensor)) {
    lists.append({&state->hooks, &state->after_accumulation});
  }
  const auto* node = static_cast<const autograd::Node*>(tensor.impl()->grad_fn.get());
  if (const auto* extras = node && node->use_count() == 1 ? node->extras_if_any() : nullptr) {
    lists.append({&extras->before, &extras->after});
    for (const autograd::HookList& hooks : extras->tensor_hooks) lists.push_back(&hooks);
  }
  for (const autograd::HookList* hooks : lists) {
    if (const int status = visit_hooks(*hooks, visit, arg)) return status;
  }
  return visit_part(node, visit, arg);
}

}  // namespace rushlight::python
