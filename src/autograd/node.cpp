#include "autograd/node.h"

#include <algorithm>
#include <utility>

#include "autograd/anomaly.h"
#include "autograd/saved_tensor.h"
#include "autograd/watch.h"
#include "ops/ops.h"

namespace rushlight::autograd {
namespace {

struct Freeing {
  int depth = 0;
  Node* waiting = nullptr;
};
constinit thread_local Freeing freeing;

constexpr int kSafeFreeingDepth = 32;
std::atomic<int> max_freeing_depth{kSafeFreeingDepth};

}  // namespace

void HookList::add(Ref<Hook> hook) {
  std::erase_if(hooks_, [](const Ref<Hook>& old) { return old->expired(); });
  hooks_.push_back(std::move(hook));
}

void HookList::run(Grads& grads, const Grads& incoming) const {
  // A copy, because a hook may add hooks.
  for (const Ref<Hook>& hook : std::vector(hooks_)) hook->run(grads, incoming);
}

Node::Node() : sequence_(sequence_of(thread_number(), nodes_made++)) {
  if (anomaly_mode.enabled) extras().origin = anomaly_mode.describe_caller();
}

void Node::run_tensor_hooks(Grads& grads) {
  if (!extras_) return;
  for (size_t i = 0; i < extras_->tensor_hooks.size(); ++i) {
    Grads one{grads[static_cast<int64_t>(i)]};
    extras_->tensor_hooks[i].run(one);
    grads[static_cast<int64_t>(i)] = one[0];
  }
}

std::span<SavedTensor> Node::saved_as(std::string_view /*name*/) { return {}; }

void Node::add_edge(Edge edge) {
  if (edge.node) depth_ = std::max(depth_, edge.node->depth_ + 1);
  edges_.push_back(std::move(edge));
}

int32_t Node::add_output(const Tensor& output) {
  if (output.defined()) {
    outputs_.emplace_back(output);
  } else {
    outputs_.emplace_back();
  }
  return static_cast<int32_t>(outputs_.size() - 1);
}

NodeExtras& Node::extras() {
  if (!extras_) extras_ = std::make_unique<NodeExtras>();
  return *extras_;
}

// Freeing a node frees those behind it. Past a small depth they queue up instead of recursing, so
// that a chain of any length fits on the stack.
void Node::destroy() {
  Freeing& state = freeing;
  next_to_free_ = std::exchange(state.waiting, this);
  if (state.depth >= max_freeing_depth.load(std::memory_order_relaxed)) return;
  ++state.depth;
  while (Node* node = state.waiting) {
    state.waiting = node->next_to_free_;
    delete node;
  }
  --state.depth;
}

void set_max_freeing_depth(int64_t depth) {
  max_freeing_depth = static_cast<int>(std::clamp<int64_t>(depth, 1, kSafeFreeingDepth));
}

Tensor zeros_for(const Spec& spec) { return zeros(spec.sizes, spec.options()); }

}  // namespace rushlight::autograd
