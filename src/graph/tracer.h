// Records the operators that a thread calls into a graph, while they run as usual.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "core/op.h"
#include "graph/ir.h"

namespace rushlight::graph {

// Records for as long as it lives, before the graph's insert point. Tracers nest, and only the
// innermost one sees a call.
class Tracer {
 public:
  explicit Tracer(Graph& graph);
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer();

  // Null unless this thread is recording now.
  static Tracer* current();

  Graph& graph() const { return graph_; }
  // From now on the value stands for the tensor, or for each tensor in a list, tuple or dict.
  void bind(const Datum& datum, Value* value);
  // A tensor that was never bound becomes a constant.
  Value* value_of(const Datum& datum);

  // Records the task, and then forgets which values it made tensors stand for.
  void record_apart(FunctionRef<void()> task);

  // Says that an argument of the next call, or one item of it, is a number that the graph computes.
  void note_number(int argument, Value* value, int item = -1);

  // If set, composites for which it holds are recorded as the operators that they call. Sizes that
  // such a composite reads become constants.
  std::function<bool(const OpDef&)> opens;
  // If set, asked for the value of a tensor that was never bound. Null makes it a constant.
  std::function<Value*(const Tensor&)> find_unknown;
  // If set, called before each node is made, to set the graph's `place`.
  std::function<void()> before_node;

 private:
  struct Known;
  struct NotedNumber {
    int argument;
    int item;
    Value* value;
  };

  static Result record(const OpDef& op, Args args, LayerSet below);
  Value* argument_value(const Parameter& parameter, const Arg& arg, int index,
                        Span<NotedNumber> numbers);

  Graph& graph_;
  Tracer* outer_;
  ThreadLayers layers_before_;
  std::unique_ptr<Known> known_;
  std::vector<NotedNumber> numbers_;
};

}  // namespace rushlight::graph
