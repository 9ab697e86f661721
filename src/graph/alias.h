// Which values may share memory, what writes to them, and so which nodes may move or go.
//
// Tensors, lists, dicts and objects can alias. A graph's inputs, and all that attributes hold, may
// alias each other. A node of a kind without a signature acts as its `Subgraph` does; with none, it
// gives fresh results and writes nothing, unless its NodeKind has side effects: then it may write
// to its inputs and to whatever is reachable from outside the graph.
#pragma once

#include <memory>

#include "graph/ir.h"

namespace rushlight::graph {

// These look into blocks and subgraphs.

// It prints, raises, calls unknown code, waits or switches a mode. Writes do not count.
bool has_side_effects(const Node& node);
// It may draw random numbers.
bool is_random(const Node& node);
// It may write to an input, even if its schema does not say so, as batch_norm does in training.
bool is_writer(const Node& node);
// None of the three: its results depend on its inputs alone, and it does nothing else.
bool is_pure(const Node& node);

// What is known of one node, apart from its blocks and its subgraph.
struct Effects {
  // Bit i is set if it may write to input i.
  uint32_t written = 0;
  // Its results may alias any of its tensors, although its schema does not say so.
  bool keeps_arguments = false;
  bool is_random = false;
  bool has_side_effects = false;
  // It may switch modes, and keep or write to its inputs and all that is outside the graph.
  bool is_opaque = false;
};
Effects own_effects(const Node& node);

// Whether a value of the type is or holds something that can be written to.
bool is_mutable(const Type& type);

// Takes nearly linear time to make, and logarithmic time for a question. It stays right while pure
// nodes are made and destroyed; tell it of other edits through the last two methods.
class AliasAnalysis {
 public:
  explicit AliasAnalysis(const Graph& graph);
  AliasAnalysis(const AliasAnalysis&) = delete;
  AliasAnalysis& operator=(const AliasAnalysis&) = delete;
  ~AliasAnalysis();

  // Each question about a container covers what it holds.
  bool may_alias(const Value* a, const Value* b) const;
  // Anywhere in the graph, through any alias.
  bool is_written(const Value* value) const;
  // By a node after this one, or on a later trip of a loop around it.
  bool is_written_after(const Value* value, const Node& node) const;
  // It may be, or alias, an input, an attribute or a constant, which outlive a run.
  bool is_external(const Value* value) const;
  // It is external, or the caller may get it or an alias of it as a result.
  bool escapes(const Value* value) const;
  // Code outside the graph may come to hold it, or `is` compares it: it must stay a distinct
  // object. Unlike `escapes`, this does not hold for a constant merely because it is one.
  bool is_exposed(const Value* value) const;
  // No other value may be it or view it, and none holds it but lists and tuples that are only read.
  bool is_unaliased(const Value* value) const;

  // Nothing that may run after `from` and before `to` writes to the value. `from` comes first, in
  // the block of `to` or in one around it.
  bool is_unchanged(const Value* value, const Node& from, const Node& to) const;
  // Whether grad mode, or any other mode, may switch between them.
  bool modes_may_differ(const Node& from, const Node& to) const;
  // Whether the node is pure and would give the same results just before `point`, which may be
  // earlier or later. That its inputs exist there, and that its users follow, is for the caller.
  bool can_move(const Node& node, const Node& point) const;

  // Values may alias if they share a group. The numbers hold until the next edit.
  void for_each_group(const Value* value, FunctionRef<void(int)> visit) const;
  // The groups that the node itself or its subgraph may write to.
  void for_each_written_group(const Node& node, FunctionRef<void(int)> visit) const;
  bool is_group_outside(int group) const;

  // The node is new and not pure, or has moved.
  void note(const Node& node);
  // One of the values has taken over uses of the other.
  void equate(const Value* a, const Value* b);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rushlight::graph
