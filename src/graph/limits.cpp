#include "graph/limits.h"

#include <algorithm>

namespace rushlight::graph {
namespace {

void check_depth(int depth) {
  check(depth <= kMaxNesting, "calls and blocks are nested more than {} deep", kMaxNesting);
}

}  // namespace

SizeLimit::Extent SizeLimit::extent_of(const Graph& graph, int depth) {
  auto found = known_.find(&graph);
  if (found == known_.end()) found = known_.emplace(&graph, extent_of(graph.block(), depth)).first;
  check_depth(depth + found->second.height);
  return found->second;
}

SizeLimit::Extent SizeLimit::extent_of(const Block& block, int depth) {
  check_depth(depth);
  Extent whole;
  const auto add = [&](Extent part) {
    whole = {whole.nodes + part.nodes, std::max(whole.height, part.height + 1)};
  };
  for (const Node* node : block.nodes()) {
    ++whole.nodes;
    for (const Block* inner : node->blocks()) add(extent_of(*inner, depth + 1));
    for (const Node::Attribute& attribute : node->attributes()) {
      if (attribute.value.is(DatumKind::Graph)) add(extent_of(*attribute.value.graph(), depth + 1));
    }
    check(whole.nodes <= kMaxNodes, "with its calls inlined, the graph has more than {} nodes",
          kMaxNodes);
  }
  return whole;
}

}  // namespace rushlight::graph
