#include "graph/passes/ranks.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/operators.h"
#include "graph/passes/edit.h"

namespace rushlight::graph {
namespace {

// Besides pointwise operators, these give a result with the rank of their first input.
constexpr auto kRankKeepers = std::to_array<std::string_view>(
    {"aten::adaptive_avg_pool2d", "aten::avg_pool2d", "aten::batch_norm", "aten::clone",
     "aten::contiguous", "aten::conv1d", "aten::conv2d", "aten::conv3d", "aten::conv_transpose2d",
     "aten::convolution", "aten::dropout", "aten::group_norm", "aten::layer_norm",
     "aten::max_pool2d", "aten::pad", "aten::slice", "aten::transpose"});

bool may_change_a_rank(const Node& node) {
  const OpDef* op = tensor_op_of(node);
  if (!op)
    return node.kind().starts_with("prim::Call") || node.is("prim::PythonOp") ||
           node.is("prim::fork");
  return op->form == Form::Out || (op->written_arguments != 0 && op->is_view) ||
         node.kind().starts_with("aten::resize") || node.is("aten::set_");
}

bool always_raises(const Block& block) {
  const std::vector<Node*> nodes = block.nodes();
  return std::any_of(nodes.begin(), nodes.end(),
                     [](const Node* node) { return node->is("prim::RaiseException"); });
}

class Ranks {
 public:
  void visit(const Block& block) {
    std::vector<const Value*> learnt;
    for (Node* node : block.nodes()) {
      for (const Block* inner : node->blocks()) visit(*inner);
      if (node->is("aten::dim") && node->inputs().size() == 1) {
        answer(node);
      } else if (node->is("prim::If")) {
        if (const Value* checked = learn_from(*node)) learnt.push_back(checked);
      } else if (Value* source = source_of_rank(*node)) {
        firsts_[node->output()] = source;
      }
    }
    for (const Value* checked : learnt) known_.erase(checked);
  }

 private:
  Value* first_like(Value* tensor) const {
    const auto found = firsts_.find(tensor);
    return found == firsts_.end() ? tensor : found->second;
  }

  Value* source_of_rank(const Node& node) const {
    const OpDef* op = tensor_op_of(node);
    if (!op || node.outputs().size() != 1 || node.inputs().empty() ||
        !node.input()->type.is_tensor())
      return nullptr;
    Value* first = first_like(node.input());
    if (op->form == Form::InPlace || Span<std::string_view>(kRankKeepers).contains(node.kind()))
      return first;
    const auto agrees = [&](Value* input) {
      return input->type.is_number() || input->type.is(TypeKind::String) ||
             input->type.is(TypeKind::None) || first_like(input) == first;
    };
    return op->pointwise && std::all_of(node.inputs().begin(), node.inputs().end(), agrees)
               ? first
               : nullptr;
  }

  void answer(Node* node) {
    Value* first = first_like(node->input());
    const auto known = known_.find(first);
    if (known == known_.end()) return node->replace_input(0, first);
    const InsertBefore point(node);
    replace_node(node, node->graph().insert_constant(known->second));
  }

  // The tensor whose rank is certain after this branch, or null.
  const Value* learn_from(const Node& branch) {
    bool survives_if = always_raises(*branch.blocks()[1]);
    if (survives_if == always_raises(*branch.blocks()[0])) return nullptr;
    const Node* test = branch.input()->node();
    for (; test->is("aten::__not__"); test = test->input()->node()) survives_if = !survives_if;
    if (!test->is(survives_if ? "aten::eq" : "aten::ne")) return nullptr;
    const Node* question = made_by(test->input(0), "aten::dim");
    const std::optional<int64_t> rank = constant_integer(test->input(1));
    return question && rank && known_.emplace(question->input(), *rank).second ? question->input()
                                                                               : nullptr;
  }

  std::unordered_map<const Value*, Value*> firsts_;
  std::unordered_map<const Value*, int64_t> known_;
};

}  // namespace

void propagate_ranks(Graph& graph) {
  const std::vector<Node*> nodes = graph.block().all_nodes();
  const bool asks = std::any_of(nodes.begin(), nodes.end(),
                                [](const Node* node) { return node->is("aten::dim"); });
  if (asks && std::none_of(nodes.begin(), nodes.end(),
                           [](const Node* node) { return may_change_a_rank(*node); })) {
    Ranks().visit(graph.block());
  }
}

}  // namespace rushlight::graph
