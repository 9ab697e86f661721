// Builds the backward graph, in one sweep from the last node to the first.
#include "graph/autodiff.h"

#include <algorithm>
#include <unordered_map>

#include "autograd/op_node.h"
#include "core/dispatch.h"
#include "graph/alias.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"
#include "ops/pointwise.h"

namespace rushlight::graph {
namespace {

const Type& gradient_type() {
  static const Type type = Type::optional(TypeKind::Tensor);
  return type;
}

bool holds_tensor(const Type& type) {
  return type.is_tensor() || type.is(TypeKind::Any) ||
         std::ranges::any_of(type.parts(), holds_tensor);
}

bool gives_bool(const OpDef& op) {
  if (!op.pointwise) return false;
  return std::ranges::all_of(op.pointwise->loops,
                             [](const Loop& loop) { return loop.out == DType::Bool; });
}

[[noreturn]] void fail_at(const Node& node, std::string_view reason) {
  fail<ErrorKind::NotImplemented>("cannot differentiate {}: {}\n{}", node.kind(), reason,
                                  describe_place(node));
}

// A list is built and taken apart in plain sight, so that each item has a gradient of its own.
std::vector<Value*> items_of(Value* argument) {
  return made_by(argument, "prim::ListConstruct") ? argument->node()->inputs()
                                                  : std::vector{argument};
}

std::vector<Value*> results_of(const Node& node) {
  if (node.outputs().size() != 1 || !node.output()->type.is(TypeKind::List)) return node.outputs();
  const std::vector<Use>& uses = node.output()->uses();
  if (uses.size() != 1 || !uses[0].user->is("prim::ListUnpack")) {
    fail_at(node, "its list of results must be unpacked, and used in no other way");
  }
  return uses[0].user->outputs();
}

void restore_chunk(Node* node) {
  Graph& graph = node->graph();
  std::vector<Type> types;
  for (const Value* output : node->outputs()) types.push_back(output->type);
  const InsertBefore here(node);
  const Node* chunk = insert_call(graph, "aten::chunk",
                                  {node->input(), graph.insert_constant(node->get("chunks")),
                                   graph.insert_constant(node->get("dim"))});
  replace_node(node, graph.insert("prim::ListUnpack", chunk->output(), types)->outputs());
}

class Builder {
 public:
  Builder(const Graph& graph, const std::vector<bool>& wanted) : forward_(graph.copy()) {
    Graph& forward = *forward_;
    inline_calls(forward);
    lower_all_tuples(forward);
    remove_inplace_ops(forward);
    for (Node* node : forward.block().nodes()) {
      if (node->is("prim::ConstantChunk")) restore_chunk(node);
      if (!node->is_destroyed() && is_writer(*node))
        fail_at(*node, "it may write to a tensor or a list");
    }
    choose_inputs(wanted);
    for (const Node* node : forward.block().nodes()) spread_need(*node);
  }

  Derivative build() {
    Derivative result{forward_, std::ssize(forward_->outputs()), {}, {}, {}, {}, {}};
    std::vector<Value*> inputs;
    for (int64_t i = 0; i < result.real_outputs; ++i) {
      Value* output = forward_->outputs()[i];
      if (!needs(output)) continue;
      if (!output->type.is_tensor()) fail_at(*output->node(), "only tensors can be results");
      result.outputs_with_gradient.push_back(i);
      inputs.push_back(draft_.block().add_input(gradient_type(), "grad"));
      contribute(output, inputs.back());
    }
    const std::vector<Node*> nodes = forward_->block().nodes();
    for (auto at = nodes.rbegin(); at != nodes.rend(); ++at) differentiate(**at);
    for (const Value* input : forward_->inputs()) {
      if (!needs(input) || !gradients_.contains(input)) continue;
      result.inputs_with_gradient.push_back(input->index());
      draft_.block().add_output(gradients_[input]);
    }
    arrange(result, inputs);
    return result;
  }

 private:
  bool needs(const Value* value) const {
    return value->id() < std::ssize(needs_) && needs_[value->id()];
  }

  void choose_inputs(const std::vector<bool>& wanted) {
    const std::vector<Value*>& inputs = forward_->inputs();
    check<ErrorKind::Value>(wanted.empty() || wanted.size() == inputs.size(),
                            "expected {} flags, but got {}", inputs.size(), wanted.size());
    const auto is_marked = [](const Value* input) {
      return input->type.is_tensor() && input->type.facts().requires_grad == true;
    };
    const bool any_marked = std::any_of(inputs.begin(), inputs.end(), is_marked);
    needs_.resize(forward_->value_count());
    for (const Value* input : inputs) {
      needs_[input->id()] =
          input->type.is_tensor() &&
          (wanted.empty() ? is_marked(input) || !any_marked : wanted[input->index()]);
    }
  }

  void spread_need(const Node& node) {
    const auto takes_needed = [&](const Node* user) {
      return std::any_of(user->inputs().begin(), user->inputs().end(),
                         [&](const Value* v) { return needs(v); });
    };
    bool is_needed = takes_needed(&node);
    for (const Block* block : node.blocks()) {
      const std::vector<Node*> inner = block->all_nodes();
      is_needed |= takes_needed(block->return_node()) ||
                   std::any_of(inner.begin(), inner.end(), takes_needed);
    }
    const OpDef* op = tensor_op_of(node);
    if (!is_needed || (op && (!op->differentiable || gives_bool(*op)))) return;
    for (const Value* output : node.outputs()) {
      const bool has_none =
          op && !op->gradients.empty() && !(op->differentiable_returns >> output->index() & 1);
      needs_[output->id()] = holds_tensor(output->type) && !has_none;
    }
  }

  // The backward graph's value for one of the forward graph.
  Value* captured(Value* value) {
    if (const auto found = captures_.find(value); found != captures_.end()) return found->second;
    Value* copy = nullptr;
    if (const Datum* constant = value->constant()) {
      copy = draft_.insert_constant(*constant, value->type);
    } else if (made_by(value, "prim::ListConstruct")) {
      copy = captured_list(value->node()->inputs(), value->type);
    } else {
      copy = draft_.block().add_input(value->type, value->name);
      capture_order_.push_back(value);
    }
    return captures_[value] = copy;
  }

  Value* captured_list(Values items, const Type& type) {
    std::vector<Value*> copies;
    for (Value* item : items) copies.push_back(captured(item));
    return draft_.insert("prim::ListConstruct", copies, type)->output();
  }

  Value* captured_outline(Value* value) {
    Value*& outline = outlines_[value];
    if (!outline) {
      const Type one = Type::optional(Type::list(TypeKind::Int));
      const Type type = value->type.is(TypeKind::List) ? Type::list(one) : one;
      outline = forward_->create("prim::Outline", value, type)->move_after(value->node())->output();
    }
    return captured(outline);
  }

  void contribute(const Value* value, Value* gradient) {
    Value*& sum = gradients_[value];
    sum = sum ? draft_.insert("prim::AutogradAdd", {sum, gradient}, gradient_type())->output()
              : gradient;
  }

  void differentiate(const Node& node) {
    if (node.is("prim::ListUnpack") && tensor_op_of(*node.input()->node())) return;
    if (std::none_of(node.outputs().begin(), node.outputs().end(),
                     [&](const Value* v) { return needs(v); }))
      return;
    const OpDef* op = tensor_op_of(node);
    const std::vector<Value*> results = op ? results_of(node) : node.outputs();
    if (std::none_of(results.begin(), results.end(),
                     [&](const Value* v) { return gradients_.contains(v); }))
      return;
    if (!op) fail_at(node, "it has no derivative");

    uint32_t needed = 0;
    for (int i = 0; i < std::ssize(node.inputs()); ++i)
      needed |= uint32_t{needs(node.input(i))} << i;
    draft_.place = node.place;
    for (int64_t i = 0; i < std::ssize(op->gradients); ++i) {
      if (autograd::targets_among(op->gradients[i], needed) != 0) apply(node, results, i, needed);
    }
    if (const uint32_t rest = needed & ~op->gradient_targets) {
      if (is_random(node)) fail_at(node, "it draws random numbers");
      apply(node, results, -1, rest);
    }
  }

  Value* argument(const Node& node, int index) {
    if (index < std::ssize(node.inputs())) return node.input(index);
    Node* constant =
        forward_->create("prim::Constant", {}, operator_of(node)->signature.arguments[index].type);
    const Datum& value = *operator_of(node)->signature.arguments[index].default_value;
    if (!value.is_none()) constant->set("value", value);
    return constant->move_after(forward_->block().param_node())->output();
  }

  void apply(const Node& node, const std::vector<Value*>& results, int64_t formula,
             uint32_t needed) {
    const OpDef& op = *tensor_op_of(node);
    std::vector<Value*> inputs;
    for (const Value* result : results) {
      const auto found = gradients_.find(result);
      inputs.push_back(found != gradients_.end()
                           ? found->second
                           : draft_.insert("prim::AutogradZero", {}, gradient_type())->output());
    }
    std::vector<int> targets;
    if (formula < 0) {
      for_each_bit(needed, [&](int i) { targets.push_back(i); });
      for (int i = 0; i < std::ssize(op.schema.arguments); ++i)
        inputs.push_back(captured(argument(node, i)));
    } else {
      targets = op.gradients[formula].targets;
      if (results.size() > 1) {
        for (Value* result : results) inputs.push_back(captured_outline(result));
      }
      for (const int read : op.gradients[formula].reads) {
        if (Value* value = read_source(node, results, op.sources[read])) inputs.push_back(value);
      }
    }
    Node* call = draft_.insert("prim::GradientOf", inputs);
    call->set("op", op.schema.full_name())->set("formula", formula);
    call->set("needed", needed)->set("results", results.size());
    for (const int target : targets) {
      for (Value* item : items_of(argument(node, target))) {
        Value* gradient = call->add_output(gradient_type());
        if (!needs(item)) continue;
        if (item->type.is(TypeKind::List)) fail_at(node, "its list must be built just for it");
        contribute(item, draft_
                             .insert("prim::ConformGradient", {gradient, captured_outline(item)},
                                     gradient_type())
                             ->output());
      }
    }
  }

  // Null for what the node's own attributes and gradients supply.
  Value* read_source(const Node& node, const std::vector<Value*>& results, Source source) {
    switch (source.kind) {
      case Source::Grad:
      case Source::Grads:
      case Source::Needed:
        return nullptr;
      case Source::Output:
        return captured(results.at(source.index));
      case Source::Outputs:
        return captured_list(results, Type::list(TypeKind::Tensor));
      case Source::Argument:
        return captured(argument(node, source.index));
      default:
        return captured_outline(argument(node, source.index));
    }
  }

  // Puts the backward graph's inputs in their three runs, and adds the outputs that they need.
  void arrange(Derivative& result, const std::vector<Value*>& gradients) {
    result.backward = std::make_shared<Graph>();
    std::vector<Value*> inputs(draft_.inputs().size());
    const auto pass = [&](const Value* own) {
      inputs[own->index()] = result.backward->block().add_input(own->type, own->name);
    };
    for (const Value* gradient : gradients) pass(gradient);
    for (const Value* input : forward_->inputs()) {
      if (!captures_.contains(input)) continue;
      result.captured_inputs.push_back(input->index());
      pass(captures_[input]);
    }
    std::unordered_map<const Value*, int64_t> positions;
    for (int64_t i = 0; i < result.real_outputs; ++i) positions[forward_->outputs()[i]] = i;
    for (Value* value : capture_order_) {
      if (value->node() == forward_->block().param_node()) continue;
      const auto [position, is_new] = positions.try_emplace(value, forward_->outputs().size());
      if (is_new) forward_->block().add_output(value);
      result.captured_outputs.push_back(position->second);
      pass(captures_[value]);
    }
    for (Value* output : result.backward->insert_copy(draft_.block(), inputs)) {
      result.backward->block().add_output(output);
    }
  }

  std::shared_ptr<Graph> forward_;
  // The backward graph, with its inputs in the order in which they came to be needed.
  Graph draft_;
  // By Value::id().
  std::vector<bool> needs_;
  // These map values of the forward graph.
  std::unordered_map<const Value*, Value*> gradients_;
  std::unordered_map<const Value*, Value*> captures_;
  std::unordered_map<const Value*, Value*> outlines_;
  std::vector<Value*> capture_order_;
};

bool is_zero(const Value* gradient) {
  return made_by(gradient, "prim::AutogradZero") || gradient->type.is(TypeKind::None) ||
         (gradient->constant() && gradient->constant()->is_none());
}

void replace_with_zeros(Node* node) {
  Value* zero = nullptr;
  {
    const InsertBefore here(node);
    zero = node->graph().insert("prim::AutogradZero", {}, gradient_type())->output();
  }
  replace_node(node, std::vector(node->outputs().size(), zero));
}

}  // namespace

Derivative differentiate(const Graph& graph, const std::vector<bool>& wanted) {
  return Builder(graph, wanted).build();
}

void specialize_autograd_zero(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    const Values inputs = node->inputs();
    const auto are_zero = [&](int64_t count) {
      return count <= inputs.size() && std::all_of(inputs.begin(), inputs.begin() + count, is_zero);
    };
    if (node->is("prim::AutogradAdd")) {
      if (is_zero(node->input(0)) || is_zero(node->input(1))) {
        replace_node(node, node->input(is_zero(node->input(0)) ? 1 : 0));
      }
    } else if (node->is("prim::AutogradAnyNonZero") && are_zero(inputs.size())) {
      const InsertBefore here(node);
      replace_node(node, graph.insert_constant(false));
    } else if ((node->is("prim::ConformGradient") && are_zero(1)) ||
               (node->is("prim::GradientOf") &&
                are_zero(std::max<int64_t>(node->get("results").integer(), 0)))) {
      replace_with_zeros(node);
    }
  }
  propagate_numbers(graph);
}

}  // namespace rushlight::graph
