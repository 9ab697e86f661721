// Symbolic differentiation, from the same gradient formulas that autograd runs.
//
// In a backward graph None is a gradient of zero, and these kinds appear:
//
//   prim::GradientOf[op, formula, needed, results](gradients..., what the formula reads...)
//                                  runs one of an operator's formulas; with formula -1, it runs the
//                                  operator again under autograd, which suits composites
//   prim::Outline(tensor)          its dtype, sizes and strides without its elements, as an int[]
//   prim::ConformGradient(gradient, outline)      undoes broadcasting and promotion
//   prim::AutogradAdd(a, b), prim::AutogradZero(), prim::AutogradAnyNonZero(gradients...)
//
// prim::DifferentiableGraph[Subgraph] runs its subgraph. If that is a pointwise expression, the
// whole of it is one node to autograd, and both directions go through the fuser.
#pragma once

#include <memory>
#include <vector>

#include "graph/executor.h"
#include "graph/ir.h"

namespace rushlight::graph {

struct Derivative {
  // The graph's own outputs, and after them what `backward` needs.
  std::shared_ptr<Graph> forward;
  int64_t real_outputs = 0;

  // Its inputs come in three runs: gradients of outputs, inputs, and outputs of `forward`.
  std::shared_ptr<Graph> backward;
  std::vector<int64_t> outputs_with_gradient;
  std::vector<int64_t> captured_inputs;
  std::vector<int64_t> captured_outputs;
  // The inputs whose gradients it returns.
  std::vector<int64_t> inputs_with_gradient;
};

// For any sizes and dtypes. `wanted` has a flag for each input. Without it, the inputs whose types
// say that they require a gradient get one; if none does, every tensor. Tuples are flattened.
// Raises NotImplementedError if a gradient would pass through control flow or a write that stays.
Derivative differentiate(const Graph& graph, const std::vector<bool>& wanted = {});

// Removes the work on gradients that are known to be zero.
void specialize_autograd_zero(Graph& graph);

// Groups each expression of at least `threshold` differentiable operators into a
// prim::DifferentiableGraph with one output.
void create_autodiff_subgraphs(Graph& graph, int64_t threshold, bool pointwise_only);

// The executors of the backward graphs that a plan's differentiable graphs have made so far.
std::vector<std::shared_ptr<const Executor>> backward_executors(const Graph& plan);

}  // namespace rushlight::graph
