// What a node does besides computing its results.
#include <algorithm>

#include "graph/alias.h"
#include "graph/operation.h"
#include "graph/operators.h"

namespace rushlight::graph {
namespace {

bool is_constant_zero(const Value* value) {
  const Datum* constant = value->constant();
  return constant && constant->is_number() && !constant->is(DatumKind::Complex) &&
         constant->real() == 0;
}

bool is_none(const Value* value) {
  const Datum* constant = value->constant();
  return constant ? constant->is_none() : value->type.is(TypeKind::None);
}

// Schemas follow ATen's, which say nothing of running statistics or of the default generator.
void add_unstated_effects(const Node& node, const OpDef& op, Effects& effects) {
  const Schema& schema = op.schema;
  if (schema.name.ends_with("_backward")) return;
  bool draws = schema.name.find("dropout") != std::string::npos;
  uint32_t statistics = 0;
  for (size_t i = 0; i < schema.arguments.size(); ++i) {
    const Parameter& argument = schema.arguments[i];
    if (i >= node.inputs().size()) {
      draws |= argument.type == ArgType::Generator;
      continue;
    }
    const std::string_view name = argument.name;
    const Value* input = node.inputs()[i];
    if (argument.type == ArgType::Generator) {
      draws = true;
    } else if (argument.type == ArgType::Float && name.starts_with("dropout")) {
      draws |= !is_constant_zero(input);
    } else if (argument.type == ArgType::Tensor && name.starts_with("running_")) {
      if (!is_none(input)) statistics |= 1U << i;
    } else if (argument.type == ArgType::Bool &&
               (name.starts_with("train") || name == "use_input_stats")) {
      if (is_constant_zero(input)) return;
    }
  }
  effects.is_random = draws;
  effects.written |= statistics;
}

// A sparse tensor keeps the tensors that it is built from, set_ takes on another's memory, and a
// product of one factor may be a view of it.
bool keeps_arguments(const Node& node, const OpDef& op) {
  const std::string& name = op.schema.name;
  if (name == "einsum" || name == "cartesian_prod") {
    const Node* list = node.input(op.schema.index_of("tensors"))->node();
    return !list->is("prim::ListConstruct") || list->inputs().size() < 2 ||
           list->output()->uses().size() > 1;
  }
  return name == "set_" || name.find("sparse_") != std::string::npos;
}

bool only_reports(const Node& node) {
  return node.is("prim::Print") || node.is("prim::RaiseException") || node.is("aten::warn") ||
         node.is("prim::CheckFacts");
}

template <class Test>
bool holds_within(const Node& node, const Test& test) {
  if (test(own_effects(node))) return true;
  const auto holds_in = [&](const Block* block) {
    for (Node* inner = block->param_node()->next(); inner != block->return_node();
         inner = inner->next()) {
      if (holds_within(*inner, test)) return true;
    }
    return false;
  };
  const Datum* subgraph = node.find("Subgraph");
  if (subgraph && holds_in(&subgraph->graph()->block())) return true;
  return std::any_of(node.blocks().begin(), node.blocks().end(), holds_in);
}

}  // namespace

Effects own_effects(const Node& node) {
  constexpr Effects kOpaque{.has_side_effects = true, .is_opaque = true};
  if (node.is("prim::Constant") || !node.blocks().empty()) return {};
  if (only_reports(node)) return {.has_side_effects = true};
  if (node.is("prim::SetAttr")) return {.written = 1};
  if (node.is("prim::CallMethod") || node.is("prim::CallFunction") || node.is("prim::PythonOp") ||
      node.is("prim::fork") || node.is("aten::wait")) {
    return kOpaque;
  }
  const Operator* op = operator_of(node);
  if (!op) {
    const NodeKind* kind = find_node_kind(node.kind());
    return kind && !kind->has_side_effects ? Effects() : kOpaque;
  }
  if (op->has_side_effects && !op->tensor_op) return kOpaque;
  Effects effects;
  if (op->tensor_op) {
    effects.written = op->tensor_op->written_arguments;
    effects.keeps_arguments = keeps_arguments(node, *op->tensor_op);
    add_unstated_effects(node, *op->tensor_op, effects);
  } else {
    const std::vector<Argument>& arguments = op->signature.arguments;
    for (size_t i = 0; i < arguments.size(); ++i)
      effects.written |= uint32_t{arguments[i].written} << i;
  }
  // With no result and no write, it is called for the error that it may raise.
  effects.has_side_effects = node.outputs().empty() && effects.written == 0;
  return effects;
}

bool has_side_effects(const Node& node) {
  return holds_within(node, [](Effects effects) { return effects.has_side_effects; });
}

bool is_random(const Node& node) {
  return holds_within(node, [](Effects effects) { return effects.is_random || effects.is_opaque; });
}

bool is_writer(const Node& node) {
  return holds_within(node, [](Effects effects) { return effects.written || effects.is_opaque; });
}

bool is_pure(const Node& node) {
  return !holds_within(node, [](Effects effects) {
    return effects.written || effects.is_random || effects.has_side_effects;
  });
}

}  // namespace rushlight::graph
