// Moves nodes into the `Subgraph` attribute of one new node, and back.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "graph/ir.h"

namespace rushlight::graph {

// A copy of some nodes as a graph of its own. Constants are copied in too.
struct Extract {
  std::shared_ptr<Graph> graph;
  // The values that the graph's inputs stand for, in the order of first use.
  std::vector<Value*> inputs;
  // Those that its outputs stand for: all that other nodes use, in order.
  std::vector<Value*> outputs;
};

// The nodes are of one block and in order. They stay as they are.
Extract extract(Span<Node*> nodes);

// Replaces the nodes with one of this kind, where the last of them was. The caller has made sure
// that each can move there (AliasAnalysis::can_move), and that no other node up to there uses them.
Node* group_nodes(Span<Node*> nodes, std::string_view kind);

// Replaces the node with a copy of `body`, which takes its inputs and gives its outputs. Returns
// the values that now stand for those.
std::vector<Value*> replace_with_graph(Node* node, const Graph& body);

}  // namespace rushlight::graph
