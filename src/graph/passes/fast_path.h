// Nodes that try a fused kernel, and otherwise run the operators that they replaced.
#pragma once

#include <functional>
#include <string_view>

#include "graph/alias.h"
#include "graph/operation.h"

namespace rushlight::graph {

// Gives the node's outputs and returns true, or returns false having changed nothing.
using FastPath = std::function<bool(Call& call)>;

// The node is one that group_nodes has made.
void set_fast_path(Node* group, FastPath path);

// Where a fast path finds a value that the grouped nodes read. A default one gives None.
class GroupInput {
 public:
  GroupInput() = default;
  GroupInput(const Node& group, const Value* value);

  // -1 for a constant.
  int64_t index() const { return index_; }
  const Datum& in(const Call& call) const { return index_ < 0 ? constant_ : call[index_]; }

 private:
  int64_t index_ = -1;
  Datum constant_;
};

// Whether nodes of one block, each the only user of the one before, can all run where the last is.
bool can_run_at_last(Span<Node*> chain, const AliasAnalysis& aliases);

}  // namespace rushlight::graph
