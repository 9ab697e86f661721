#include "autograd/history.h"

#include <utility>

#include "autograd/accumulate.h"
#include "autograd/record.h"
#include "autograd/view_history.h"

namespace rushlight::autograd {
namespace {

constexpr LayerSet kRequiresGrad = bit(Layer::Autograd);

Node* stored_node(const TensorImpl& impl) { return static_cast<Node*>(impl.grad_fn.get()); }

template <class T>
T& slot_of(std::vector<T>& slots, int32_t index) {
  if (std::ssize(slots) <= index) slots.resize(index + 1);
  return slots[index];
}

void check_plain_view(const TensorImpl& view) {
  const char* origin = view.view_origin == ViewOrigin::NoGrad ? "in no_grad or inference mode"
                       : view.view_origin == ViewOrigin::MultiOutput
                           ? "by an operator that returns several views"
                           : "inside a custom Function";
  check(view.view_origin == ViewOrigin::Plain,
        "this view was created {}, and it or its base is modified inplace, which autograd cannot "
        "follow: clone() the view first",
        origin);
}

}  // namespace

GradState::~GradState() {
  if (retainer) *retainer = nullptr;
}

GradState& state_of(const Tensor& tensor) {
  if (!state_if_any(tensor)) tensor.impl()->grad_state = make_ref<GradState>();
  return *state_if_any(tensor);
}

void share_tangents(const Tensor& from, const Tensor& to) {
  if (open_dual_levels.load(std::memory_order_relaxed) == 0) return;
  Ref<Tangents>& tangents = state_of(from).tangents;
  if (!tangents) tangents = make_ref<Tangents>();
  state_of(to).tangents = tangents;
}

const Tensor& set_requires_grad(const Tensor& tensor, bool required) {
  TensorImpl& impl = *tensor.impl();
  if (grad_fn(tensor)) {
    check(required, "requires_grad can be switched off only on a leaf: use detach() instead");
  } else if (required) {
    check(is_inexact(impl.dtype),
          "only tensors of floating point and complex dtype can require gradients, not {}",
          impl.dtype);
    check(!impl.is_inference || thread_layers.inference_mode,
          "an inference tensor cannot require grad outside inference mode: clone() it");
    install_recording();
    state_of(tensor);
    impl.layers |= kRequiresGrad;
    // A leaf is the root of its own views.
    impl.base = {};
    impl.view_origin = ViewOrigin::Plain;
  } else {
    impl.layers &= ~kRequiresGrad;
  }
  return tensor;
}

Tensor grad_of(const Tensor& tensor) {
  const GradState* state = state_if_any(tensor);
  return state ? state->grad : Tensor();
}

void set_grad(const Tensor& tensor, const Tensor& grad) {
  if (grad.defined()) {
    check(!grad.is_same(tensor), "a tensor cannot be its own gradient");
    check(grad.dtype() == tensor.dtype() && grad.device() == tensor.device() &&
              grad.sizes() == tensor.sizes(),
          "cannot assign a gradient of {} {} on {} to a tensor of {} {} on {}", grad.dtype(),
          grad.sizes(), grad.device(), tensor.dtype(), tensor.sizes(), tensor.device());
  } else if (!state_if_any(tensor)) {
    return;
  }
  state_of(tensor).grad = grad;
}

void retain_grad(const Tensor& tensor) {
  check(tensor.requires_grad(), "cannot retain the gradient of a tensor that does not require one");
  Node* node = grad_fn(tensor);
  if (!node || retains_grad(tensor)) return;
  GradState& state = state_of(tensor);
  state.retainer = std::make_shared<GradState*>(&state);
  slot_of(node->extras().retained, tensor.impl()->output_index) = state.retainer;
}

bool retains_grad(const Tensor& tensor) {
  return state_if_any(tensor) && state_if_any(tensor)->retainer;
}

void add_hook(const Tensor& tensor, Ref<Hook> hook) {
  check(tensor.requires_grad(), "cannot register a hook on a tensor that doesn't require gradient");
  Node* node = grad_fn(tensor);
  HookList& hooks = node ? slot_of(node->extras().tensor_hooks, tensor.impl()->output_index)
                         : state_of(tensor).hooks;
  hooks.add(std::move(hook));
}

void detach_in_place(const Tensor& tensor) {
  TensorImpl& impl = *tensor.impl();
  check(!impl.base, "a view cannot be detached in place: use detach() instead");
  impl.layers &= ~kRequiresGrad;
  impl.grad_fn = {};
  impl.output_index = 0;
}

Node* grad_fn(const Tensor& tensor) {
  TensorImpl& impl = *tensor.impl();
  if (impl.base && impl.view_version != tensor.version() && (impl.base->layers & kRequiresGrad)) {
    check_plain_view(impl);
    set_history(tensor, replayed_view_edge(tensor));
  }
  return stored_node(impl);
}

Edge gradient_edge(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.requires_grad()) return {};
  if (Node* node = grad_fn(tensor)) return {Ref<Node>(node), tensor.impl()->output_index};
  if (!(tensor.impl()->layers & kRequiresGrad)) return {};
  return {accumulator_of(tensor), 0};
}

void set_history(const Tensor& tensor, Edge edge) {
  TensorImpl& impl = *tensor.impl();
  // A retained gradient is that of the tensor's latest value.
  if (retains_grad(tensor) && impl.grad_fn) {
    slot_of(edge.node->extras().retained, edge.index) =
        std::move(slot_of(stored_node(impl)->extras().retained, impl.output_index));
  }
  impl.layers |= kRequiresGrad;
  impl.grad_fn = std::move(edge.node);
  impl.output_index = edge.index;
  if (impl.base) impl.view_version = tensor.version();
}

void check_changeable(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  if (impl.base) check_plain_view(impl);
  const TensorImpl& root = impl.base ? *impl.base : impl;
  check(root.grad_fn || !(root.layers & kRequiresGrad),
        "{} leaf Variable that requires grad is being used in an in-place operation: do it under "
        "no_grad(), or on a clone",
        impl.base ? "a view of a" : "a");
}

void rebase_history(const Tensor& tensor, Edge edge, int64_t own_edge) {
  if (!tensor.impl()->base) return set_history(tensor, std::move(edge));
  const Tensor base(tensor.impl()->base);
  set_history(base, {changed_through_view(tensor, std::move(edge.node), own_edge), 0});
  set_history(tensor, replayed_view_edge(tensor));
}

}  // namespace rushlight::autograd
