// Differentiable graphs: how they are found, and how a pointwise one becomes one node of autograd.
//
// Its backward graph is traced from the formulas, once for each combination of dtypes. It computes
// again what it needs from the inputs and the result, so the forward kernel writes nothing but its
// result. Every gradient keeps the result's shape to the end, where the engine sums it for a
// broadcast input.
#include <algorithm>
#include <exception>
#include <mutex>
#include <unordered_map>

#include "autograd/history.h"
#include "autograd/saved_tensor.h"
#include "core/fork_gate.h"
#include "graph/alias.h"
#include "graph/autodiff.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/kinds.h"
#include "graph/passes/passes.h"
#include "graph/subgraph.h"
#include "graph/tracer.h"
#include "ops/pointwise.h"

namespace rushlight::graph {
namespace {

constexpr std::string_view kKind = "prim::DifferentiableGraph";
constexpr size_t kMaxGroupNodes = 32;
// More combinations of dtypes than this run operator by operator.
constexpr size_t kMaxBackwards = 16;
// Fusing this many operators saves about what the copy of one input costs.
constexpr int64_t kOperatorsPerCopy = 4;

// A formula may branch on a number, so the trace holds only for that one.
bool is_pointwise(const Node& node) {
  const OpDef* op = tensor_op_of(node);
  return op && op->pointwise && op->written_arguments == 0 &&
         std::all_of(node.inputs().begin(), node.inputs().end(), [](const Value* input) {
           return input->constant() ? !input->constant()->is_tensor() : input->type.is_tensor();
         });
}

bool is_groupable(const Node& node, bool pointwise_only) {
  if (pointwise_only) return is_pointwise(node);
  const OpDef* op = tensor_op_of(node);
  return op && op->differentiable && node.outputs().size() == 1 &&
         node.output()->type.is_tensor() && is_pure(node);
}

// Such as tanh: autograd keeps its result, which a group has to compute again, at some cost.
bool is_dear_to_repeat(const Node& node) {
  const OpDef& op = *tensor_op_of(node);
  const auto is_result = [](Source source) { return source.kind == Source::Output; };
  return op.pointwise->cost > 1 && std::ranges::any_of(op.sources, is_result);
}

// The root and the nodes that serve it alone, in order.
std::vector<Node*> expression_of(Node* root, const AliasAnalysis& aliases, bool pointwise_only) {
  std::vector<Node*> nodes{root};
  bool repeats_one = false;
  std::unordered_map<const Value*, size_t> uses_inside;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const Value* input : nodes[i]->inputs()) {
      Node* source = input->node();
      if (++uses_inside[input] < input->uses().size() || nodes.size() >= kMaxGroupNodes ||
          source->block() != root->block() || !is_groupable(*source, pointwise_only) ||
          !aliases.can_move(*source, *root)) {
        continue;
      }
      if (pointwise_only && is_dear_to_repeat(*source) && std::exchange(repeats_one, true))
        continue;
      nodes.push_back(source);
    }
  }
  std::sort(nodes.begin(), nodes.end(),
            [](const Node* a, const Node* b) { return a->is_before(*b); });
  return nodes;
}

// How one input is kept for backward.
enum class Keeping : uint8_t {
  // The gradients do not depend on its elements.
  Nothing,
  // Operator by operator, autograd would keep it too, and raise if it changed.
  Itself,
  // Autograd would not, so its owner is free to change it: keep a copy if there is an owner.
  Unchanged,
};

struct Backward {
  std::vector<uint8_t> key;
  // Null if the formulas are not pointwise. It takes the result's gradient, the kept inputs, and
  // the result if that is kept.
  std::shared_ptr<const Executor> executor;
  std::vector<Keeping> keeping;
  bool keeps_result = false;
  std::vector<int64_t> inputs_with_gradient;
};

bool suits_any_sizes(const Node* node) {
  if (const Datum* value = node->find("value")) {
    return !value->is(DatumKind::List) && !(value->is_tensor() && value->tensor().is_meta());
  }
  const OpDef* op = tensor_op_of(*node);
  if (!op) return node->is("prim::Constant");
  const std::string& name = op->schema.name;
  return op->written_arguments == 0 &&
         (op->pointwise || name == "to" || name == "_to_copy" || name.ends_with("_like"));
}

class Group {
 public:
  explicit Group(const std::shared_ptr<Graph>& body) : body_(body), plain_(*body), fused_(body) {
    const std::vector<Node*> nodes = body->block().nodes();
    for (const Node* node : nodes) operator_count_ += !node->is("prim::Constant");
    is_pointwise_ = body->outputs().size() == 1 && is_pointwise(*body->outputs()[0]->node()) &&
                    std::all_of(nodes.begin(), nodes.end(), [](const Node* node) {
                      return node->is("prim::Constant") || is_pointwise(*node);
                    });
  }

  bool is_pointwise_expression() const { return is_pointwise_; }
  int64_t operator_count() const { return operator_count_; }
  const Program& plain() const { return plain_; }
  const Executor& fused() const { return fused_; }

  std::shared_ptr<const Backward> backward_for(const Data& inputs) const {
    SmallVector<uint8_t, 16> key;
    for (const Datum& input : inputs) {
      const Tensor& tensor = input.tensor();
      key.push_back(static_cast<uint8_t>(tensor.dtype()) << 2 | (tensor.dim() > 0) << 1 |
                    tensor.requires_grad());
    }
    key.push_back(static_cast<uint8_t>(default_dtype()));
    {
      const BriefLock lock(mutex_);
      for (const std::shared_ptr<const Backward>& known : backwards_) {
        if (std::equal(key.begin(), key.end(), known->key.begin())) return known;
      }
      if (backwards_.size() >= kMaxBackwards) return nullptr;
    }
    auto backward = std::make_shared<Backward>();
    backward->key.assign(key.begin(), key.end());
    try {
      trace_backward(inputs, *backward);
    } catch (const std::exception&) {
      // Operator by operator, the error comes where eager mode raises it.
      backward->executor = nullptr;
    }
    const BriefLock lock(mutex_);
    return backwards_.emplace_back(std::move(backward));
  }

  void list_executors(std::vector<std::shared_ptr<const Executor>>& executors) const {
    const BriefLock lock(mutex_);
    for (const std::shared_ptr<const Backward>& backward : backwards_) {
      if (backward->executor) executors.push_back(backward->executor);
    }
  }

 private:
  void trace_backward(const Data& inputs, Backward& backward) const {
    std::vector<bool> wanted;
    for (const Datum& input : inputs) wanted.push_back(input.tensor().requires_grad());
    const Derivative derivative = differentiate(*body_, wanted);
    if (derivative.inputs_with_gradient.empty()) return;
    for (Node* node : derivative.backward->block().nodes()) {
      if (node->is("prim::ConformGradient")) node->set("keeps_sizes", true);
      if (node->is("prim::GradientOf") && node->get("formula").integer() < 0) return;
    }
    const std::shared_ptr<Graph> graph = trace(derivative, inputs);
    if (!graph) return;
    eliminate_dead_code(*graph);
    const std::vector<Node*> nodes = graph->block().nodes();
    if (!std::all_of(nodes.begin(), nodes.end(), suits_any_sizes)) return;
    for (Node* node : nodes) {
      const Datum* value = node->find("value");
      if (value && value->is(DatumKind::Device)) node->set("value", Device());
    }
    erase_shapes(*graph);

    backward.keeps_result = graph->inputs().back()->is_used();
    if (!backward.keeps_result) graph->block().param_node()->erase_output(std::ssize(inputs) + 1);
    backward.keeping.resize(inputs.size(), Keeping::Unchanged);
    for (const int64_t input : derivative.captured_inputs)
      backward.keeping[input] = Keeping::Itself;
    for (int64_t i = std::ssize(inputs); i-- > 0;) {
      if (graph->inputs()[i + 1]->is_used()) continue;
      backward.keeping[i] = Keeping::Nothing;
      graph->block().param_node()->erase_output(i + 1);
    }
    backward.inputs_with_gradient = derivative.inputs_with_gradient;
    backward.executor = std::make_shared<Executor>(graph);
  }

  // Null if the result has no gradient.
  static std::shared_ptr<Graph> trace(const Derivative& derivative, const Data& inputs) {
    const PlainCalls plainly;
    auto graph = std::make_shared<Graph>();
    Tracer tracer(*graph);
    tracer.opens = [](const OpDef& op) { return op.decomposition && !op.pointwise; };
    const auto example_for = [&](const Tensor& model, Value* value) {
      const Options options(model.dtype(), DeviceType::Meta);
      const Tensor example = allocate(model.dim() > 0 ? Dims{2} : Dims(), options);
      tracer.bind(example, value);
      return example;
    };
    Value* seed = graph->block().add_input(TypeKind::Tensor, "grad");
    Data examples;
    for (const Datum& input : inputs) {
      examples.emplace_back(
          example_for(input.tensor(), graph->block().add_input(TypeKind::Tensor)));
    }
    Data outputs = Program(*derivative.forward).run(examples);
    if (!is_inexact(outputs[0].tensor().dtype())) return nullptr;
    Data given{example_for(outputs[0].tensor(), seed)};
    outputs[0] = example_for(outputs[0].tensor(), graph->block().add_input(TypeKind::Tensor));
    for (const int64_t input : derivative.captured_inputs) given.push_back(examples[input]);
    for (const int64_t output : derivative.captured_outputs) given.push_back(outputs[output]);
    for (const Datum& gradient : Program(*derivative.backward).run(std::move(given))) {
      graph->block().add_output(tracer.value_of(gradient));
    }
    return graph;
  }

  std::shared_ptr<const Graph> body_;
  Program plain_;
  Executor fused_;
  bool is_pointwise_ = false;
  int64_t operator_count_ = 0;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const Backward>> backwards_;
};

// Each subgraph's group, for as long as some program runs it.
class Groups {
 public:
  std::shared_ptr<const Group> find(const Graph* body) {
    const BriefLock lock(mutex_);
    const auto found = groups_.find(body);
    return found == groups_.end() ? nullptr : found->second.lock();
  }

  std::shared_ptr<const Group> make(const std::shared_ptr<Graph>& body) {
    if (std::shared_ptr<const Group> known = find(body.get())) return known;
    const auto forget = [this, key = body.get()](const Group* group) {
      {
        const BriefLock lock(mutex_);
        groups_.erase(key);
      }
      delete group;
    };
    std::shared_ptr<const Group> group(new Group(body), forget);
    const BriefLock lock(mutex_);
    groups_[body.get()] = group;
    return group;
  }

 private:
  std::mutex mutex_;
  std::unordered_map<const Graph*, std::weak_ptr<const Group>> groups_;
};

Groups& groups() {
  static Groups& instance = *new Groups;
  return instance;
}

// Whether input i has to be copied to be kept.
bool needs_copy(const Backward& backward, const Data& inputs, uint64_t owned, size_t i) {
  return backward.keeping[i] == Keeping::Unchanged &&
         ((owned >> i & 1) || inputs[i].tensor().impl()->is_inference);
}

bool copies_too_much(const Group& group, const Backward& backward, const Data& inputs,
                     uint64_t owned) {
  int64_t largest = 0;
  int64_t copied = 0;
  for (size_t i = 0; i < inputs.size(); ++i) {
    largest = std::max(largest, inputs[i].tensor().numel());
    if (needs_copy(backward, inputs, owned, i)) copied += inputs[i].tensor().numel();
  }
  return copied * kOperatorsPerCopy > largest * group.operator_count();
}

class GroupNode final : public autograd::Node {
 public:
  GroupNode(std::shared_ptr<const Backward> backward, const Data& inputs, uint64_t owned)
      : backward_(std::move(backward)) {
    const NoGrad unrecorded;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = inputs[i].tensor();
      const bool is_reached =
          Ints(backward_->inputs_with_gradient).contains(static_cast<int64_t>(i));
      add_edge(is_reached ? autograd::gradient_edge(input) : autograd::Edge());
      if (backward_->keeping[i] == Keeping::Nothing) continue;
      const bool copies = needs_copy(*backward_, inputs, owned, i);
      const Tensor kept = copies ? clone(input) : input;
      // Higher derivatives reach the input through the copy.
      if (copies && edges()[i].node) autograd::set_history(kept, edges()[i]);
      kept_.emplace_back(kept, *this);
    }
  }

  void make_history_of(const Tensor& result) {
    autograd::set_history(result, {Ref<autograd::Node>(this), add_output(result)});
    if (backward_->keeps_result) kept_.emplace_back(result, *this);
  }

  autograd::Grads apply(autograd::Grads grads, Span<bool> /*needed*/) override {
    autograd::Grads results(edges().size());
    if (!grads[0].defined()) return results;
    Data inputs{std::move(grads[0])};
    for (const autograd::SavedTensor& tensor : kept_) inputs.emplace_back(tensor.unpack(*this));
    const Data gradients = backward_->executor->run(std::move(inputs));
    for (size_t i = 0; i < gradients.size(); ++i) {
      results[backward_->inputs_with_gradient[i]] = gradients[i].optional_tensor();
    }
    return results;
  }

  void release_saved() override {
    for (autograd::SavedTensor& tensor : kept_) tensor.release();
  }

  std::string name() const override { return "DifferentiableGraphBackward"; }

 private:
  std::shared_ptr<const Backward> backward_;
  SmallVector<autograd::SavedTensor, 3> kept_;
};

Data run_group(const std::shared_ptr<const Group>& group, uint64_t owned, Data inputs) {
  LayerSet layers = thread_layers.included;
  bool is_plain = group->is_pointwise_expression();
  for (const Datum& input : inputs) {
    is_plain = is_plain && input.is_tensor() && !is_complex(input.tensor().dtype()) &&
               !is_half(input.tensor().dtype());
    if (is_plain) layers |= input.tensor().layers();
  }
  if (!is_plain || (layers & ~(bit(Layer::Autograd) | bit(Layer::Observers))) != 0) {
    return group->plain().run(std::move(inputs));
  }
  if (!is_grad_enabled() || !(layers & bit(Layer::Autograd)))
    return group->fused().run(std::move(inputs));
  std::shared_ptr<const Backward> backward = group->backward_for(inputs);
  if (!backward || !backward->executor || copies_too_much(*group, *backward, inputs, owned)) {
    return group->plain().run(std::move(inputs));
  }

  const auto node = make_ref<GroupNode>(std::move(backward), inputs, owned);
  const NoGrad unrecorded;
  Data outputs = group->fused().run(std::move(inputs));
  node->make_history_of(outputs[0].tensor());
  return outputs;
}

}  // namespace

// Bit i of `owned` is set if something may change input i once the node has run.
Operation prepare_differentiable_graph(const Node& node) {
  const Datum* stated = node.find("owned");
  const uint64_t owned = stated ? stated->integer() : ~uint64_t{0};
  const std::shared_ptr<Graph>& body = node.get("Subgraph").graph();
  check(body->inputs().size() == node.inputs().size(), "a {} must have its subgraph's inputs",
        kKind);
  const std::shared_ptr<const Group> group = groups().make(body);
  if (node.inputs().size() > 63) {
    return [group](Call& call) { call.give_all(group->plain().run(call.inputs())); };
  }
  return [group, owned](Call& call) { call.give_all(run_group(group, owned, call.inputs())); };
}

void create_autodiff_subgraphs(Graph& graph, int64_t threshold, bool pointwise_only) {
  AliasAnalysis aliases(graph);
  const std::vector<Node*> nodes = graph.block().all_nodes();
  for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) {
    if ((*at)->is_destroyed() || !is_groupable(**at, pointwise_only) || !(*at)->output()->is_used())
      continue;
    const std::vector<Node*> members = expression_of(*at, aliases, pointwise_only);
    if (std::ssize(members) < threshold) continue;
    const Value* result = (*at)->output();
    Node* group = group_nodes(members, kKind);
    int64_t owned = 0;
    for (size_t i = 0; i < std::min<size_t>(group->inputs().size(), 63); ++i) {
      const Value* input = group->inputs()[i];
      owned |= int64_t{aliases.escapes(input) || aliases.is_written_after(input, *group)} << i;
    }
    group->set("owned", owned);
    aliases.equate(group->output(), result);
  }
}

std::vector<std::shared_ptr<const Executor>> backward_executors(const Graph& plan) {
  std::vector<std::shared_ptr<const Executor>> executors;
  for (const Node* node : plan.block().all_nodes()) {
    if (!node->is(kKind)) continue;
    if (const auto group = groups().find(node->get("Subgraph").graph().get()))
      group->list_executors(executors);
  }
  return executors;
}

}  // namespace rushlight::graph
