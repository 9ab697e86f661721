// Anomaly mode: an error or a NaN in backward is traced to the forward call that made the node.
#pragma once

#include <atomic>
#include <string>

#include "autograd/node.h"

namespace rushlight::autograd {

// One setting for all threads.
struct AnomalyMode {
  std::atomic<bool> enabled{false};
  std::atomic<bool> checks_nan{true};
  // The host's description of the code that is running.
  std::string (*describe_caller)() = [] { return std::string("a call from C++"); };
};
inline constinit AnomalyMode anomaly_mode;

Grads apply_watched(Node& node, Grads grads, Span<bool> needed);

}  // namespace rushlight::autograd
