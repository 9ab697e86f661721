// A tensor's place in the backward graph: what made it, and the gradient that it collects.
#pragma once

#include <memory>
#include <mutex>

#include "autograd/node.h"

namespace rushlight::autograd {

// A tensor's forward-mode derivatives, one for each level.
struct Tangents final : RefCounted {
  struct Entry {
    Ref<RefCounted> level;
    Tensor value;
    // A view's tangent holds only until the view's version moves on.
    uint32_t version = 0;
  };
  SmallVector<Entry, 1> entries;
};

// How many levels of forward mode are open, on all threads.
inline std::atomic<int> open_dual_levels{0};

// What only leaves, tensors that retain their gradient, and dual tensors have.
struct GradState final : RefCounted {
  ~GradState() override;

  // Recursive, because freeing a gradient under the lock can free the accumulator.
  std::recursive_mutex mutex;
  Tensor grad;
  // Alive while some graph leads to this leaf.
  Node* accumulator = nullptr;
  HookList hooks;
  HookList after_accumulation;
  std::shared_ptr<GradState*> retainer;
  Ref<Tangents> tangents;
};

GradState& state_of(const Tensor& tensor);
inline GradState* state_if_any(const Tensor& tensor) {
  return static_cast<GradState*>(tensor.impl()->grad_state.get());
}

// Makes both tensors have the same tangents, also those that are given to either later.
void share_tangents(const Tensor& from, const Tensor& to);

// Only for a leaf of a floating or complex dtype. Returns the tensor.
const Tensor& set_requires_grad(const Tensor& tensor, bool required = true);
// Undefined until a backward pass has reached the tensor.
Tensor grad_of(const Tensor& tensor);
void set_grad(const Tensor& tensor, const Tensor& grad);
// Makes a tensor that is no leaf keep its gradient too.
void retain_grad(const Tensor& tensor);
bool retains_grad(const Tensor& tensor);
// The hook is given the tensor's gradient alone.
void add_hook(const Tensor& tensor, Ref<Hook> hook);
void detach_in_place(const Tensor& tensor);

// Null for a leaf. A view's node is rebuilt if its base has changed since.
Node* grad_fn(const Tensor& tensor);
Edge gradient_edge(const Tensor& tensor);

// For a new tensor.
void set_history(const Tensor& tensor, Edge edge);
// Raises if autograd could not follow a change to this tensor.
void check_changeable(const Tensor& tensor);
// For a tensor that `edge.node` changed in place. That node's edge number `own_edge` leads to the
// tensor's old self. Changing a view changes its base's history too.
void rebase_history(const Tensor& tensor, Edge edge, int64_t own_edge);

}  // namespace rushlight::autograd
