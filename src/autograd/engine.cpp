#include "autograd/engine.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <memory>
#include <queue>
#include <utility>

#include "autograd/accumulate.h"
#include "autograd/after_backward.h"
#include "autograd/anomaly.h"
#include "autograd/shared_weight.h"
#include "autograd/watch.h"
#include "core/deferred.h"
#include "core/suspend_layer.h"
#include "core/threads.h"
#include "ops/define.h"

namespace rushlight::autograd {
namespace {

constexpr int kNodesPerPoll = 16;

// What one pass knows about one node. It is kept outside the node, so that passes on several
// threads can share a graph.
struct Task {
  Node* node = nullptr;
  Grads grads;
  // Gradients of its one output that have yet to be multiplied out.
  std::unique_ptr<WeightTerms> terms;
  int32_t waiting = 0;
  // Its gradients are asked for.
  bool is_target = false;
  // A target lies behind it.
  bool leads_on = false;
};

class Tasks {
 public:
  // The node's number, and whether it is new.
  std::pair<int32_t, bool> add(Node* node) {
    if (2 * tasks_.size() >= slots_.size()) grow();
    int32_t& slot = slot_of(node);
    if (slot >= 0) return {slot, false};
    slot = static_cast<int32_t>(tasks_.size());
    tasks_.emplace_back().node = node;
    return {slot, true};
  }

  Task* find(const Node* node) {
    const int32_t slot = node ? slot_of(node) : -1;
    return slot < 0 ? nullptr : &tasks_[slot];
  }

  Task& operator[](int32_t number) { return tasks_[number]; }

 private:
  int32_t& slot_of(const Node* node) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    const uint64_t mask = slots_.size() - 1;
    uint64_t i = reinterpret_cast<uintptr_t>(node) * kGoldenRatio >> 32 & mask;
    while (slots_[i] >= 0 && tasks_[slots_[i]].node != node) i = (i + 1) & mask;
    return slots_[i];
  }

  void grow() {
    slots_ = SmallVector<int32_t, 64>(4 * slots_.size(), -1);
    for (int32_t i = 0; i < tasks_.size(); ++i) slot_of(tasks_[i].node) = i;
  }

  SmallVector<Task, 16> tasks_;
  SmallVector<int32_t, 64> slots_ = SmallVector<int32_t, 64>(64, -1);
};

// Hands the outputs' gradients to the rest of the graph.
class Root final : public Node {
 public:
  Root(Tensors outputs, Tensors grads) {
    check(grads.empty() || grads.size() == outputs.size(), "got {} gradients for {} outputs",
          grads.size(), outputs.size());
    for (int64_t i = 0; i < outputs.size(); ++i) {
      Edge edge = gradient_edge(outputs[i]);
      check(bool(edge.node),
            "element {} of tensors does not require grad and does not have a grad_fn", i);
      add_edge(std::move(edge));
      grads_.push_back(seed_for(outputs[i], grads.empty() ? kNoTensor : grads[i]));
    }
  }

  std::string name() const override { return "GraphRoot"; }
  Grads apply(Grads /*grads*/, Span<bool> /*needed*/) override { return std::move(grads_); }

 private:
  static Tensor seed_for(const Tensor& output, const Tensor& grad) {
    if (!grad.defined()) {
      check(output.numel() == 1 && !is_complex(output.dtype()),
            "grad can be implicitly created only for real scalar outputs, but this one is {} {}",
            output.dtype(), output.sizes());
      return ones_like(output);
    }
    check(grad.sizes() == output.sizes() && is_complex(grad.dtype()) == is_complex(output.dtype()),
          "a gradient of {} {} does not fit an output of {} {}", grad.dtype(), grad.sizes(),
          output.dtype(), output.sizes());
    return grad;
  }

  Grads grads_;
};

// The callbacks of this thread's outermost pass.
class AfterPass {
 public:
  explicit AfterPass(bool is_whole) : is_whole(is_whole) {
    if (!outermost) outermost = this;
  }
  AfterPass(const AfterPass&) = delete;
  AfterPass& operator=(const AfterPass&) = delete;
  ~AfterPass() {
    if (outermost == this) outermost = nullptr;
  }

  void add(std::function<void()> callback) { callbacks_.push_back(std::move(callback)); }
  // A callback may add others.
  void run() {
    while (!callbacks_.empty()) {
      for (const auto& callback : std::exchange(callbacks_, {})) callback();
    }
  }

  const bool is_whole;
  static inline thread_local AfterPass* outermost = nullptr;

 private:
  std::vector<std::function<void()>> callbacks_;
};

// Switches the recorder on for the nodes that a compiled call has made, unless it is on already.
class Recording {
 public:
  Recording() : is_compiled_(is_included(Layer::Lazy) ? nullptr : lazy_hooks.is_compiled) {}
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording() {
    if (is_compiled_) set_included(Layer::Lazy, false);
  }

  void follow(const Node& node) const {
    if (is_compiled_) set_included(Layer::Lazy, is_compiled_(node.sequence()));
  }
  void finish() const {
    if (!is_compiled_) return;
    set_included(Layer::Lazy, false);
    finish_deferred_work("backward returned");
  }

 private:
  bool (*is_compiled_)(uint64_t sequence);
};

class Pass {
 public:
  // With no targets, every node runs. Otherwise only those that lead to one do, and the targets
  // are either collected or accumulated.
  Pass(const BackwardOptions& options, Tensors targets, bool collects)
      : retains_graph_(options.retain_graph.value_or(options.create_graph)),
        creates_graph_(options.create_graph),
        collects_(collects) {
    for (const Tensor& target : targets) {
      check(target.requires_grad(), "one of the differentiated tensors does not require grad");
      targets_.push_back(gradient_edge(target));
    }
  }

  std::vector<Tensor> run(Tensors outputs, Tensors grads) {
    const GradMode mode(creates_graph_);
    // Each formula works in the dtypes that its forward operator was given.
    const SuspendLayer uncast(Layer::Autocast);
    const Ref<Node> root = make_ref<Root>(outputs, grads);
    AfterPass after(targets_.empty());
    count_dependencies(root.get());
    ready_.push(tasks_.find(root.get()));
    const Recording recording;
    for (int steps = 1; !ready_.empty(); ++steps) {
      if (steps % kNodesPerPoll == 0) poll_interrupt();
      Task& task = *ready_.top();
      ready_.pop();
      recording.follow(*task.node);
      run_watched(*task.node, Stage::Task, {}, [&] { run_task(task); });
    }
    recording.finish();
    after.run();
    std::vector<Tensor> collected;
    for (const Edge& target : targets_) {
      const Task* task = tasks_.find(target.node.get());
      collected.push_back(task && !task->grads.empty() ? task->grads[target.index] : Tensor());
    }
    return collected;
  }

 private:
  struct MadeEarlier {
    bool operator()(const Task* a, const Task* b) const {
      return a->node->sequence() < b->node->sequence();
    }
  };

  bool is_needed(const Task* task) const {
    return task && (targets_.empty() || task->is_target || task->leads_on);
  }

  // Depth first, without recursion.
  void count_dependencies(Node* root) {
    int32_t least_depth = targets_.empty() ? 0 : std::numeric_limits<int32_t>::max();
    SmallVector<const Node*, 4> wanted;
    for (const Edge& target : targets_) {
      if (target.node) least_depth = std::min(least_depth, target.node->depth());
      wanted.push_back(target.node.get());
    }
    const std::less<const Node*> by_address;
    std::sort(wanted.begin(), wanted.end(), by_address);

    struct Frame {
      int32_t task;
      int32_t next_edge;
    };
    SmallVector<Frame, 32> stack{{tasks_.add(root).first, 0}};
    while (!stack.empty()) {
      const int32_t current = stack.back().task;
      const Span<Edge> edges = tasks_[current].node->edges();
      if (stack.back().next_edge == edges.size()) {
        stack.pop_back();
        if (!stack.empty()) tasks_[stack.back().task].leads_on |= is_needed(&tasks_[current]);
        continue;
      }
      Node* next = edges[stack.back().next_edge++].node.get();
      if (!next || next->depth() < least_depth) continue;
      const auto [number, is_new] = tasks_.add(next);
      ++tasks_[number].waiting;
      if (is_new) {
        tasks_[number].is_target =
            std::binary_search(wanted.begin(), wanted.end(), next, by_address);
        stack.push_back({number, 0});
      } else {
        tasks_[current].leads_on |= is_needed(&tasks_[number]);
      }
    }
  }

  void run_task(Task& task) {
    Node& node = *task.node;
    if (task.terms) receive_product(task, task.terms->take_sum());
    Grads grads = std::move(task.grads);
    grads.resize(node.outputs().size());
    node.run_tensor_hooks(grads);
    if (!collects_) keep_retained(node, grads);
    if (task.is_target && collects_) task.grads = grads;
    const bool accumulates = !collects_ && node.edges().empty();
    if (!targets_.empty() && !task.leads_on && !accumulates) return;

    SmallVector<Task*, 8> next;
    SmallVector<bool, 16> needed;
    for (const Edge& edge : node.edges()) {
      next.push_back(tasks_.find(edge.node.get()));
      needed.push_back(is_needed(next.back()));
    }
    const bool puts_off = next.size() > kWeightEdge && needed[kWeightEdge] &&
                          put_off_weight(node, grads, *next[kWeightEdge]);
    if (puts_off) needed[kWeightEdge] = false;
    Grads results = apply_with_hooks(node, std::move(grads), needed);
    if (puts_off) needed[kWeightEdge] = true;
    if (!retains_graph_) node.release_saved();

    for (int64_t e = 0; e < next.size(); ++e) {
      if (!needed[e]) continue;
      Task& receiver = *next[e];
      if (results[e].defined()) {
        receiver.grads.resize(receiver.node->outputs().size());
        accumulate(receiver.grads[node.edges()[e].index], std::move(results[e]));
      }
      if (--receiver.waiting == 0) ready_.push(&receiver);
    }
  }

  // False if the node has to compute the gradient of this edge itself.
  bool put_off_weight(Node& node, const Grads& grads, Task& next) {
    if (grads.size() != 1 || !can_put_off_weight(node, grads[0])) return false;
    const auto is_shared = [](const Task* task) {
      return task && task->node->outputs().size() == 1 &&
             (task->terms || task->waiting >= kLeastSharedUses);
    };
    const bool passes = !is_shared(&next) && !next.is_target && is_unwatched_transpose(*next.node);
    Task* weight = passes ? tasks_.find(next.node->edges()[0].node.get()) : &next;
    if (!is_shared(weight)) return false;
    WeightTerm term = weight_term(node, grads[0]);
    if (passes) std::swap(term.left, term.right);
    if (!weight->terms) weight->terms = std::make_unique<WeightTerms>();
    receive_product(*weight, weight->terms->add(term));
    return true;
  }

  static void receive_product(Task& weight, Tensor product) {
    if (!product.defined()) return;
    const Node& node = *weight.node;
    weight.grads.resize(1);
    accumulate(weight.grads[0], conformed(std::move(product), node.outputs()[0], node));
  }

  static void keep_retained(const Node& node, const Grads& grads) {
    const NodeExtras* extras = node.extras_if_any();
    for (int64_t i = 0; extras && i < std::ssize(extras->retained); ++i) {
      GradState* state = extras->retained[i] ? *extras->retained[i] : nullptr;
      if (!state || !grads[i].defined()) continue;
      const Ref<GradState> alive(state);
      state->grad = state->grad.defined() ? state->grad + grads[i] : clone(grads[i]);
    }
  }

  static Grads apply_with_hooks(Node& node, Grads grads, Span<bool> needed) {
    NodeExtras* extras = node.extras_if_any();
    if (extras) extras->before.run(grads);
    const Grads incoming = extras && !extras->after.all().empty() ? grads : Grads();
    Grads results;
    run_watched(node, Stage::Formula, grads, [&] {
      results = anomaly_mode.enabled ? apply_watched(node, std::move(grads), needed)
                                     : node.apply(std::move(grads), needed);
    });
    for (int64_t e = 0; e < needed.size(); ++e) {
      const Edge& edge = node.edges()[e];
      if (!needed[e]) results[e] = {};
      if (!results[e].defined()) continue;
      results[e] = conformed(std::move(results[e]), edge.node->outputs()[edge.index], node);
    }
    if (extras) extras->after.run(results, incoming);
    return results;
  }

  bool retains_graph_;
  bool creates_graph_;
  bool collects_;
  std::vector<Edge> targets_;
  Tasks tasks_;
  std::priority_queue<Task*, std::vector<Task*>, MadeEarlier> ready_;
};

}  // namespace

bool is_in_whole_backward() { return AfterPass::outermost && AfterPass::outermost->is_whole; }

void run_after_backward(std::function<void()> callback) {
  check(AfterPass::outermost != nullptr, "a callback can be queued only during a backward pass");
  AfterPass::outermost->add(std::move(callback));
}

Tensor conformed(Tensor grad, const Spec& spec, const Printable& source) {
  if (grad.sizes() != spec.sizes) {
    if (!broadcasts_to(spec.sizes, grad.sizes())) {
      fail("{} returned an invalid gradient: got shape {}, but expected {}", source.text(),
           grad.sizes(), Ints(spec.sizes));
    }
    grad = sum_to(grad, spec.sizes);
  }
  if (grad.device() != spec.device && (is_lazy(grad.device().type) || is_lazy(spec.device.type))) {
    grad = to(grad, spec.device);
  }
  if (grad.dtype() == spec.dtype) return grad;
  return cast(is_complex(spec.dtype) ? grad : real(grad), spec.dtype);
}

void backward(Tensors outputs, Tensors grads, const BackwardOptions& options, Tensors inputs) {
  for (const Tensor& input : inputs) retain_grad(input);
  Pass(options, inputs, false).run(outputs, grads);
}

std::vector<Tensor> grad(Tensors outputs, Tensors inputs, Tensors grads,
                         const BackwardOptions& options) {
  check<ErrorKind::Value>(!inputs.empty(), "grad needs at least one input");
  return Pass(options, inputs, true).run(outputs, grads);
}

}  // namespace rushlight::autograd
