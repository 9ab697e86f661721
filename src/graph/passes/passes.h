// The classic passes. Each edits a graph in place, in about linear time, and keeps what it
// computes, writes, prints and draws from the random generator.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/op.h"
#include "graph/ir.h"

namespace rushlight::graph {

// Removes nodes, and outputs of control flow, that nothing needs. Writes that nobody can see go
// too.
void eliminate_dead_code(Graph& graph, bool keeps_side_effects = true);
void eliminate_common_subexpressions(Graph& graph);

// Runs the nodes whose inputs are constants, and takes the known side of a branch. A tensor that
// requires a gradient is not folded, and neither is a node that raises or a result that is written
// to or returned. Tensors are made from numbers alone only if `makes_tensors`: they may be large,
// and depend on the default dtype.
void propagate_constants(Graph& graph, bool makes_tensors = true);
// The same, but leaves all work on tensors: their owner may change them between runs.
void propagate_numbers(Graph& graph);
// Leaves one of each constant, at the top of the graph.
void pool_constants(Graph& graph);

// Local simplifications: an item of a list or tuple just made, x.t().t(), `x is None`...
// With `fuses_addmm`, mm and add become addmm where the types state ranks and dtypes that allow it.
void peephole(Graph& graph, bool fuses_addmm = false);
// Short loops of a constant length are written out; other small ones do several trips at a time.
void unroll_loops(Graph& graph);

// Replaces each call that has a `callee` with its body, all the way down, forks included.
void inline_calls(Graph& graph);
// Runs forked work in line, where every use of the future is a wait.
void inline_fork_wait(Graph& graph);

// A copy whose values are numbered in order.
std::shared_ptr<Graph> canonicalize(const Graph& graph, bool keeps_names = true);
// Normal forms: an operator under its first name, and chunk with a constant count, when its list is
// unpacked at once, as prim::ConstantChunk[chunks, dim].
void canonicalize_ops(Graph& graph);
// Replaces composites with the operators that they call, for the dtypes and sizes that their
// inputs' types state: see analyze_shapes. A prim::CheckFacts(tensor) then refuses other inputs. If
// set, `keeps` names composites to leave whole. Those with a gradient of their own stay too, unless
// the types say that they need none.
void decompose_ops(Graph& graph, bool (*keeps)(const OpDef&) = nullptr);

// Removes the tuples that are only built and taken apart, through control flow too.
void lower_simple_tuples(Graph& graph);
// Also flattens the graph's inputs and outputs. Raises if a tuple remains.
void lower_all_tuples(Graph& graph);

struct LoweredGraph {
  std::shared_ptr<Graph> graph;
  // The graph takes these after the method's own arguments.
  std::vector<Tensor> tensors;
  // Such as "layer1.0.weight".
  std::vector<std::string> names;
};
// A method without its object: calls are inlined, tensor attributes become inputs and the others
// constants. Raises if it sets an attribute or uses a module in any other way.
LoweredGraph lower_graph(const Graph& method, Object& self);

// Turns in-place operators into functional ones, also through views, branches and loops, and
// appends to a new list into its construction, wherever no alias could tell. Where the types state
// that an operator's tensors share a dtype, it takes their word. With `writes_inputs` false, it
// does so for the graph's inputs too, whose callers then no longer see the write. Returns whether
// no writer is left.
bool remove_inplace_ops(Graph& graph, bool writes_inputs = true);
// Removes the expands that are marked `implicit`: broadcasting does their work.
void remove_expands(Graph& graph);
// addmm, or matmul and add, with a transposed weight become aten::linear.
void fuse_linear(Graph& graph);

// Gives each tensor the facts that it has for these inputs, which stay as they are; so do the
// attributes and the random generator. What differs between a loop's trips is unknown, and so are
// sizes that depend on a tensor's values.
void analyze_shapes(Graph& graph, const Data& inputs, bool with_grad = false);
void erase_shapes(Graph& graph);

}  // namespace rushlight::graph
