// How large and how deep a graph may be once each of its calls is written out.
#pragma once

#include <unordered_map>

#include "graph/ir.h"

namespace rushlight::graph {

inline constexpr int64_t kMaxNodes = 4'000'000;

// Graphs that each call the next one twice are a small file, but stand for exponentially many
// nodes. This measures each graph once, so those it has seen must outlive it unchanged.
class SizeLimit {
 public:
  // Raises past kMaxNodes, or if blocks and calls together nest deeper than kMaxNesting.
  void enforce(const Graph& graph) { extent_of(graph, 0); }

 private:
  struct Extent {
    int64_t nodes = 0;
    int height = 0;
  };

  Extent extent_of(const Graph& graph, int depth);
  Extent extent_of(const Block& block, int depth);

  std::unordered_map<const Graph*, Extent> known_;
};

}  // namespace rushlight::graph
