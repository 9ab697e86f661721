#include "autograd/node.h"

#include <algorithm>
#include <utility>

#include "ops/ops.h"

namespace rushlight::autograd {
namespace {

constinit thread_local uint64_t next_sequence = 0;

struct Freeing {
  bool active = false;
  Node* waiting = nullptr;
};
constinit thread_local Freeing freeing;

}  // namespace

void HookList::add(Ref<Hook> hook) {
  std::erase_if(hooks_, [](const Ref<Hook>& old) { return old->expired(); });
  hooks_.push_back(std::move(hook));
}

void HookList::run(Grads& grads, const Grads& incoming) const {
  // A copy, because a hook may add hooks.
  for (const Ref<Hook>& hook : std::vector(hooks_)) hook->run(grads, incoming);
}

Node::Node() : sequence_(next_sequence++) {}

void Node::run_tensor_hooks(Grads& grads) {
  if (!extras_) return;
  for (size_t i = 0; i < extras_->tensor_hooks.size(); ++i) {
    Grads one{grads[static_cast<int64_t>(i)]};
    extras_->tensor_hooks[i].run(one);
    grads[static_cast<int64_t>(i)] = one[0];
  }
}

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

// Freeing a node frees those behind it. They queue up instead of recursing, so that a chain of
// any length fits on the stack.
void Node::destroy() {
  Freeing& state = freeing;
  next_to_free_ = std::exchange(state.waiting, this);
  if (std::exchange(state.active, true)) return;
  while (Node* node = state.waiting) {
    state.waiting = node->next_to_free_;
    delete node;
  }
  state.active = false;
}

Tensor zeros_for(const Spec& spec) { return zeros(spec.sizes, spec.options()); }

}  // namespace rushlight::autograd
