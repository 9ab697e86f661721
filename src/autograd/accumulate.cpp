#include "autograd/accumulate.h"

#include <atomic>
#include <chrono>
#include <limits>
#include <thread>
#include <utility>

#include "core/deferred.h"
#include "core/fork_gate.h"
#include "core/host_unlocked.h"
#include "core/watch.h"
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

// One thread's turn to add to a gradient. It is no mutex, because adding may give up the host's
// lock, and because a thread that a fork left behind never ends its turn.
class Turn {
 public:
  explicit Turn(std::atomic<int64_t>& holder) : holder_(holder) {
    if (take()) return;
    const HostUnlocked unlocked;
    while (!take()) std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { holder_.store(before_, std::memory_order_release); }

 private:
  bool take() {
    const int64_t forks = fork_count();
    const int64_t own = forks << 32 | thread_number();
    before_ = holder_.load(std::memory_order_relaxed);
    const bool is_free = before_ == 0 || before_ == own || before_ >> 32 != forks;
    return is_free && holder_.compare_exchange_strong(before_, own);
  }

  std::atomic<int64_t>& holder_;
  int64_t before_ = 0;
};

class Accumulator final : public Node {
 public:
  // Running as early as possible frees the gradient's memory soonest.
  explicit Accumulator(Tensor leaf)
      : Node(std::numeric_limits<uint64_t>::max()), leaf_(std::move(leaf)) {
    add_output(leaf_);
  }

  ~Accumulator() override {
    GradState& state = state_of(leaf_);
    const BriefLock lock(state.mutex);
    if (state.accumulator == this) state.accumulator = nullptr;
  }

  std::string name() const override { return "AccumulateGrad"; }
  const Tensor& leaf() const { return leaf_; }

  void run_tensor_hooks(Grads& grads) override { state_of(leaf_).hooks.run(grads); }

  Grads apply(Grads grads, Span<bool> /*needed*/) override {
    if (!grads[0].defined() || !leaf_.requires_grad()) return {};
    GradState& state = state_of(leaf_);
    {
      const Tensor more = std::move(grads[0]);
      const Turn turn(adder_);
      add_to(state.grad, more);
    }
    if (!state.after_accumulation.all().empty()) {
      Grads leaf{leaf_};
      state.after_accumulation.run(leaf);
    }
    return {};
  }

 private:
  // The gradient stays in its place meanwhile, for other threads to see and in case of a failure.
  void add_to(Tensor& kept, const Tensor& grad) const {
    const Tensor total = kept;
    if (!total.defined()) {
      kept = laid_out_like(leaf_, grad);
    } else if (total.is_sparse() && !grad.is_sparse()) {
      kept = grad + total;
    } else if (is_grad_enabled()) {
      kept = total + grad;
    } else {
      add_(total, grad);
    }
  }

  Tensor leaf_;
  std::atomic<int64_t> adder_{0};
};

}  // namespace

Ref<Node> accumulator_of(const Tensor& leaf) {
  GradState& state = state_of(leaf);
  const BriefLock lock(state.mutex);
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
