#include "graph/passes/pipeline.h"

#include <algorithm>

#include "graph/autodiff.h"
#include "graph/fuser/fuser.h"
#include "graph/passes/edit.h"
#include "graph/passes/inference.h"
#include "graph/passes/passes.h"
#include "graph/passes/quantize.h"
#include "graph/passes/ranks.h"

namespace rushlight::graph {

namespace {

// A shorter expression gains less from the fuser than its node costs.
constexpr int64_t kLeastDifferentiableNodes = 3;

void simplify(Graph& graph) {
  peephole(graph);
  propagate_ranks(graph);
  propagate_numbers(graph);
}

bool has_control_flow(const Graph& graph) {
  const std::vector<Node*> nodes = graph.block().nodes();
  return std::any_of(nodes.begin(), nodes.end(),
                     [](const Node* node) { return !node->blocks().empty(); });
}

// Such a program depends on which of its tensors have a history, and on each step of that history.
bool steers_autograd(const Graph& graph, bool needs_grad) {
  const std::vector<Node*> nodes = graph.block().all_nodes();
  return std::any_of(nodes.begin(), nodes.end(), [&](const Node* node) {
    if (!node->is("aten::set_grad_enabled")) {
      return node->is("aten::requires_grad_") || node->is("aten::grad") ||
             node->is("aten::backward");
    }
    return needs_grad || !(constant_integer(node->input()) == 0 ||
                           made_by(node->input(), "aten::is_grad_enabled"));
  });
}

}  // namespace

void optimize_plan(Graph& graph, bool needs_grad) {
  inline_calls(graph);
  if (steers_autograd(graph, needs_grad)) return propagate_numbers(graph);
  const bool had_control_flow = has_control_flow(graph);
  simplify(graph);
  if (had_control_flow) {
    unroll_loops(graph);
    simplify(graph);
  }
  pool_constants(graph);
  eliminate_common_subexpressions(graph);
  prepare_quantized_weights(graph);
  if (!needs_grad) optimize_for_inference(graph);
  if (needs_grad) create_autodiff_subgraphs(graph, kLeastDifferentiableNodes, true);
  eliminate_dead_code(graph);
  fuse(graph);
}

}  // namespace rushlight::graph
