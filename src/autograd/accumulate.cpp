#include "autograd/accumulate.h"

#include <limits>
#include <utility>

#include "core/deferred.h"
#include "ops/ops.h"

namespace rushlight::autograd {
namespace {

bool has_one_holder(const TensorImpl& impl) { return impl.use_count() == 1 && !impl.host_object; }

// Whether the elements can be changed or kept without anybody noticing.
bool is_private(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  const int holders = impl.base && has_one_holder(*impl.base) ? 2 : 1;
  return !is_grad_enabled() && !impl.payload && !impl.grad_state && has_one_holder(impl) &&
         impl.storage->use_count() == holders && impl.storage->resizable() && tensor.is_dense();
}

// A gradient lies in memory as its leaf does, so that optimisers can walk both together.
Tensor laid_out_like(const Tensor& leaf, const Tensor& grad) {
  if (grad.impl()->payload || leaf.impl()->payload) return clone(grad);
  const Dims strides = leaf.is_dense() ? Dims(leaf.strides()) : contiguous_strides(leaf.sizes());
  bool matches = is_private(grad) && grad.storage()->nbytes() == grad.numel() * grad.itemsize();
  for (int64_t d = 0; d < leaf.dim(); ++d) {
    matches &= leaf.size(d) == 1 || grad.stride(d) == strides[d];
  }
  if (matches) return restrided(grad, leaf.sizes(), strides, grad.offset());
  return copy_(empty_strided(leaf.sizes(), strides, leaf.options()), grad);
}

class Accumulator final : public Node {
 public:
  // Running as early as possible frees the gradient's memory soonest.
  explicit Accumulator(Tensor leaf)
      : Node(std::numeric_limits<uint64_t>::max()), leaf_(std::move(leaf)) {
    add_output(leaf_);
  }

  ~Accumulator() override {
    GradState& state = state_of(leaf_);
    const std::lock_guard lock(state.mutex);
    if (state.accumulator == this) state.accumulator = nullptr;
  }

  std::string name() const override { return "AccumulateGrad"; }
  const Tensor& leaf() const { return leaf_; }

  void run_tensor_hooks(Grads& grads) override { state_of(leaf_).hooks.run(grads); }

  Grads apply(Grads grads, Span<bool> /*needed*/) override {
    if (!grads[0].defined() || !leaf_.requires_grad()) return {};
    GradState& state = state_of(leaf_);
    // Adding may release the host's lock, so the gradient is taken out of the leaf meanwhile
    // rather than guarded. What another thread has left there since is added in turn.
    Tensor total;
    for (Tensor more = std::move(grads[0]); more.defined(); more = swap_in(state, total)) {
      if (!total.defined()) total = take(state);
      add_to(total, more);
    }
    if (!state.after_accumulation.all().empty()) {
      Grads leaf{leaf_};
      state.after_accumulation.run(leaf);
    }
    return {};
  }

 private:
  static Tensor take(GradState& state) {
    const std::lock_guard lock(state.mutex);
    return std::exchange(state.grad, {});
  }

  // Stores the total, unless there is a gradient in its place, which is then taken and returned.
  static Tensor swap_in(GradState& state, const Tensor& total) {
    const std::lock_guard lock(state.mutex);
    return std::exchange(state.grad, state.grad.defined() ? Tensor() : total);
  }

  void add_to(Tensor& total, const Tensor& grad) const {
    if (!total.defined()) {
      total = laid_out_like(leaf_, grad);
    } else if (total.is_sparse() && !grad.is_sparse()) {
      total = grad + total;
    } else if (is_grad_enabled()) {
      total = total + grad;
    } else {
      add_(total, grad);
    }
  }

  Tensor leaf_;
};

}  // namespace

Ref<Node> accumulator_of(const Tensor& leaf) {
  GradState& state = state_of(leaf);
  const std::lock_guard lock(state.mutex);
  if (state.accumulator && state.accumulator->retain_if_alive()) {
    auto node = Ref<Node>::adopt(state.accumulator);
    // Assigning to `.data` can change what the leaf is like.
    const Spec& spec = node->outputs()[0];
    if (spec.dtype == leaf.dtype() && spec.device == leaf.device() && leaf.sizes() == spec.sizes) {
      return node;
    }
  }
  Ref<Node> node = make_ref<Accumulator>(leaf);
  state.accumulator = node.get();
  return node;
}

Tensor leaf_of(const Node& node) {
  const auto* accumulator = dynamic_cast<const Accumulator*>(&node);
  return accumulator ? accumulator->leaf() : Tensor();
}

void accumulate(Tensor& total, Tensor grad) {
  if (!total.defined()) {
    total = std::move(grad);
    return;
  }
  if (!is_private(total) && (total.is_sparse() || is_private(grad))) std::swap(total, grad);
  // Adding to a gradient that has yet to be computed joins the same fused kernel.
  if (has_deferred_work() && is_private(grad) && grad.storage()->pending &&
      !total.impl()->payload && grad.strides() == total.strides()) {
    std::swap(total, grad);
  }
  if (is_private(total) && !grad.impl()->payload) {
    add_(total, grad);
  } else {
    total = total + grad;
  }
}

}  // namespace rushlight::autograd
