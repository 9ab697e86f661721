// What observers learn from autograd: which nodes a call made, and when each node runs.
#pragma once

#include <cstdint>

#include "autograd/node.h"
#include "core/function_ref.h"
#include "core/watch.h"

namespace rushlight::autograd {

// The high bits of a sequence number name the thread that made the node.
inline constexpr int kThreadShift = 40;
inline constexpr uint64_t kThreadMask = (1U << 23) - 1;
inline constinit thread_local uint64_t nodes_made = 0;

inline uint64_t sequence_of(int32_t thread, uint64_t nodes_before) {
  return ((thread - 1) & kThreadMask) << kThreadShift | nodes_before;
}

inline int32_t thread_of(uint64_t sequence) {
  return static_cast<int32_t>(sequence >> kThreadShift) + 1;
}

// A task is all that the engine does for a node: its hooks, its formula, and passing results on.
enum class Stage : uint8_t { Task, Formula };

// Set before anybody watches. It must call `run`.
using NodeWatcher = void (*)(const Node& node, Stage stage, Tensors grads, FunctionRef<void()> run);
inline constinit NodeWatcher node_watcher = nullptr;

template <class Run>
void run_watched(const Node& node, Stage stage, Tensors grads, const Run& run) {
  if (is_watched()) [[unlikely]] {
    node_watcher(node, stage, grads, run);
  } else {
    run();
  }
}

}  // namespace rushlight::autograd
