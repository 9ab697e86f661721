// A step of the backward graph.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace rushlight::autograd {

class Node;
class SavedTensor;
struct GradState;

// An undefined gradient stands for zero.
using Grads = SmallVector<Tensor, 3>;

// Where a gradient goes: to one of the forward outputs of a node. Null if nobody wants it.
struct Edge {
  Ref<Node> node;
  int32_t index = 0;
};

// User code that runs during backward.
class Hook : public RefCounted {
 public:
  // May replace any of `grads`. After a node has run, `incoming` is what it was given.
  virtual void run(Grads& grads, const Grads& incoming) = 0;
  // A hook that will never act again is dropped when the next one is added.
  virtual bool expired() const { return false; }
};

class HookList {
 public:
  void add(Ref<Hook> hook);
  void run(Grads& grads, const Grads& incoming = {}) const;
  const std::vector<Ref<Hook>>& all() const { return hooks_; }

 private:
  std::vector<Ref<Hook>> hooks_;
};

// Rarely needed, and so kept apart from the node.
struct NodeExtras {
  // Hooks of the tensors that the node made, by output.
  std::vector<HookList> tensor_hooks;
  // Outputs that keep their gradient, by output. A state clears its cell when its tensor dies.
  std::vector<std::shared_ptr<GradState*>> retained;
  HookList before;
  HookList after;
  // Where the forward call was made, if anomaly mode was on.
  std::string origin;
  // The host's own notes on the node.
  std::shared_ptr<void> notes;
};

class Node : public RefCounted {
 public:
  // Takes a gradient for each forward output, and returns one for each edge. Only those that are
  // `needed` have to be computed.
  virtual Grads apply(Grads grads, Span<bool> needed) = 0;
  // Frees what was saved for `apply`, which raises if it is called again and needs that.
  virtual void release_saved() {}
  virtual std::string name() const = 0;
  // What it keeps under a name such as "self" or "result": none, one tensor, or a list.
  virtual std::span<SavedTensor> saved_as(std::string_view name);
  // Runs even where a gradient is only collected and the node itself is not applied.
  virtual void run_tensor_hooks(Grads& grads);

  void add_edge(Edge edge);
  Span<Edge> edges() const { return edges_; }
  // Returns the output's index. An undefined tensor holds a place.
  int32_t add_output(const Tensor& output);
  Span<Spec> outputs() const { return outputs_; }

  // Of two nodes that are ready, the one made later runs first.
  uint64_t sequence() const { return sequence_; }
  // The longest path to a leaf. Nothing at or beyond a node's own depth can be reached from it.
  int32_t depth() const { return depth_; }

  NodeExtras* extras_if_any() const { return extras_.get(); }
  NodeExtras& extras();

  // The Python object that stands for this node, while there is one.
  void* host_object = nullptr;

 protected:
  Node();
  explicit Node(uint64_t sequence) : sequence_(sequence) {}

 private:
  void destroy() override;

  SmallVector<Edge, 2> edges_;
  SmallVector<Spec, 1> outputs_;
  std::unique_ptr<NodeExtras> extras_;
  uint64_t sequence_;
  int32_t depth_ = 0;
  Node* next_to_free_ = nullptr;
};

inline std::string to_text(const Node& node) { return node.name(); }

// Freeing a graph recurses this deep at most, and never deeper than is safe; the rest is queued.
void set_max_freeing_depth(int64_t depth);

// Zeros for one output, for formulas that cannot take an undefined gradient.
Tensor zeros_for(const Spec& spec);

}  // namespace rushlight::autograd
