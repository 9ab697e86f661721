// Runs at compile time what can be run then.
#include <algorithm>
#include <exception>

#include "graph/alias.h"
#include "graph/containers.h"
#include "graph/operation.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

enum class TensorWork : uint8_t { None, OnConstants, All };

// Folding a chain of tuples, each inside the next, would nest a constant without limit.
constexpr int kDeepestFolded = 16;

// Whether it is the same for every run, and a constant can hold it.
bool is_fixed(const Datum& datum, TensorWork work, int depth = 0) {
  if (depth > kDeepestFolded) return false;
  const auto holds = [&](const Datum& item) { return is_fixed(item, work, depth + 1); };
  switch (datum.kind()) {
    case DatumKind::Tensor:
      // Work on a quantized weight would leave floats of four times its size.
      return work != TensorWork::None && !datum.tensor().requires_grad() &&
             !datum.tensor().is_quantized();
    case DatumKind::List:
    case DatumKind::Tuple:
      return std::ranges::all_of(datum.items(), holds);
    case DatumKind::Dict:
      return std::ranges::all_of(datum.dict().entries(), [&](const Dict::Entry& entry) {
        return holds(entry.first) && holds(entry.second);
      });
    case DatumKind::Generator:
    case DatumKind::Future:
    case DatumKind::Object:
    case DatumKind::Graph:
    case DatumKind::Opaque:
      return false;
    default:
      return true;
  }
}

bool mentions_tensors(const Type& type) {
  return type.is_tensor() || ((type.kind() >= TypeKind::List && type.kind() <= TypeKind::Future) &&
                              std::ranges::any_of(type.parts(), mentions_tensors));
}

bool mention_tensors(Values values) {
  return std::any_of(values.begin(), values.end(),
                     [](const Value* value) { return mentions_tensors(value->type); });
}

class Folder {
 public:
  Folder(Graph& graph, TensorWork work) : graph_(graph), aliases_(graph), work_(work) {}

  void run(const Block& block) {
    for (Node* node : block.nodes()) {
      if (node->is("prim::If")) {
        fold_branch(node);
      } else if (node->is("prim::Loop")) {
        fold_loop(node);
      } else if (can_fold(*node)) {
        fold(node);
      }
    }
  }

 private:
  void fold_branch(Node* node) {
    if (const std::optional<int64_t> condition = constant_integer(node->input())) {
      const Block& taken = *node->blocks().at(*condition ? 0 : 1);
      run(taken);
      for (Node* inner : taken.nodes()) inner->move_before(node);
      replace_node(node, taken.outputs());
      return;
    }
    for (const Block* block : node->blocks()) run(*block);
    for (Value* output : node->outputs()) {
      Value* a = node->blocks().at(0)->return_node()->input(output->index());
      const Value* b = node->blocks().at(1)->return_node()->input(output->index());
      if (a == b) {
        output->replace_uses_with(a);
      } else if (a->constant() && b->constant() && !is_mutable(a->type) &&
                 is_identical(*a->constant(), *b->constant())) {
        const InsertBefore here(node);
        output->replace_uses_with(graph_.insert_constant(*a->constant(), output->type));
      }
    }
  }

  void fold_loop(Node* node) {
    if (constant_integer(node->input(0)).value_or(1) <= 0 ||
        constant_integer(node->input(1)) == 0) {
      replace_node(node, Values(node->inputs()).drop_first(2));
      return;
    }
    const Block& body = *node->blocks().at(0);
    for (Value* output : node->outputs()) {
      Value* carried = body.param_node()->output(output->index() + 1);
      if (body.return_node()->input(output->index() + 1) != carried) continue;
      carried->replace_uses_with(node->input(output->index() + 2));
      output->replace_uses_with(node->input(output->index() + 2));
    }
    run(body);
  }

  bool can_fold(const Node& node) const {
    const bool constructs = node.is("prim::ListConstruct") || node.is("prim::TupleConstruct");
    // With no inputs, it asks about the state of the process.
    if ((node.inputs().empty() && !constructs) || node.outputs().empty()) return false;
    for (const Value* input : node.inputs()) {
      if (!input->constant() || !is_fixed(*input->constant(), work_)) return false;
      if (aliases_.is_written(input)) return false;
    }
    if (work_ != TensorWork::All && mention_tensors(node.outputs()) &&
        (work_ == TensorWork::None || !mention_tensors(node.inputs()))) {
      return false;
    }
    return is_pure(node) &&
           std::none_of(node.outputs().begin(), node.outputs().end(), [&](const Value* output) {
             return aliases_.is_written(output) || aliases_.is_exposed(output);
           });
  }

  void fold(Node* node) {
    Data inputs;
    for (const Value* input : node->inputs()) inputs.push_back(*input->constant());
    Data results;
    try {
      const PlainCalls plainly;
      results = evaluate(*node, std::move(inputs));
    } catch (const std::exception&) {
      // The node raises again if a run ever reaches it.
      return;
    }
    for (const Datum& result : results) {
      if (!is_fixed(result, TensorWork::All)) return;
    }
    std::vector<Value*> constants;
    {
      const InsertBefore here(node);
      for (const Value* output : node->outputs()) {
        constants.push_back(graph_.insert_constant(results.at(output->index()), output->type));
        constants.back()->name = output->name;
      }
    }
    const std::vector<Value*> used = node->inputs();
    replace_node(node, constants);
    // At once, so that a chain of large tensors is not all in memory together.
    for (const Value* input : used) {
      if (!input->is_used() && !input->node()->is_destroyed()) input->node()->destroy();
    }
  }

  Graph& graph_;
  AliasAnalysis aliases_;
  TensorWork work_;
};

void propagate(Graph& graph, TensorWork work) {
  Folder(graph, work).run(graph.block());
  eliminate_dead_code(graph);
}

}  // namespace

void propagate_constants(Graph& graph, bool makes_tensors) {
  propagate(graph, makes_tensors ? TensorWork::All : TensorWork::OnConstants);
}

void propagate_numbers(Graph& graph) { propagate(graph, TensorWork::None); }

}  // namespace rushlight::graph
