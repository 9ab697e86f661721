// `compile`: the recorder, switched on for a call, on ordinary CPU tensors.
//
// Only operators that the fuser knows are put off, and only on large tensors. All others run at
// once, after the deferred work if they read its results or may write to its inputs.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <vector>

#include "core/function_ref.h"
#include "core/op.h"

namespace rushlight::lazy {

// One compiled function. Any thread may call it.
class Compiled {
 public:
  // Calls the body, which is done with all its effects on return. If the recorder has lately gained
  // nothing on inputs of at least this many elements, it stays off.
  void run(int64_t input_elements, FunctionRef<void()> body);

 private:
  std::atomic<int64_t> fruitless_elements_{-1};
  std::atomic<int> eager_calls_left_{0};
};

// For the whole process: the fewest elements at which an operator is put off. Returns the old one.
int64_t set_least_deferred(int64_t elements);

// Told of each graph after it has run: its operators, and why it ended. Meanwhile every compiled
// call records. Null stops that.
using GraphWatcher =
    std::function<void(const std::vector<std::string>& operators, std::string_view reason)>;
void watch_graphs(GraphWatcher watcher);

void finish_deferred(std::string_view reason);

// What the lazy layer does with a call on CPU tensors.
Result call_on_cpu(const OpDef& op, Args args, LayerSet below);

}  // namespace rushlight::lazy
