// A graph as instructions over registers. It runs the graph as it is, from any number of threads,
// and lets go of each value at its last use.
#pragma once

#include <memory>

#include "core/function_ref.h"
#include "graph/ir.h"

namespace rushlight::graph {

class Program {
 public:
  // It keeps nothing of the graph but constants.
  explicit Program(const Graph& graph);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  // Tensor operators go through the dispatch, so autograd and all other layers see them.
  Data run(Data inputs) const;

  // Told of each value as it is made, a block's inputs included, by its Value::id().
  using Watcher = FunctionRef<void(int id, const Datum& value)>;
  Data run(Data inputs, Watcher watcher) const;

 private:
  struct Code;
  std::unique_ptr<const Code> code_;
};

}  // namespace rushlight::graph
