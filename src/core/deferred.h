// The hooks by which earlier folders reach the lazy device, and the work that `compile` puts off.
#pragma once

#include <cstdint>
#include <string_view>

#include "core/options.h"
#include "core/watch.h"

namespace rushlight {

constexpr bool is_lazy(DeviceType type) {
  return type == DeviceType::XLA || type == DeviceType::Lazy;
}

// Null until the lazy folder has set them.
struct LazyHooks {
  // Gives a lazy device its index, and raises if there is no such device.
  Device (*resolve)(Device device) = nullptr;
  // Whether the backward node with this sequence number was made by a compiled call.
  bool (*is_compiled)(uint64_t sequence) = nullptr;
  void (*finish_deferred)(std::string_view reason) = nullptr;
};
inline constinit LazyHooks lazy_hooks;

// Meanwhile the calls of all threads pass through the lazy layer.
inline bool has_deferred_work() {
  return process_layers.load(std::memory_order_acquire) & bit(Layer::Lazy);
}

// Work that has been put off reads its inputs later. So this comes first wherever bytes are
// written without an operator, or handed to code that may write them.
inline void finish_deferred_work(std::string_view reason) {
  if (has_deferred_work()) lazy_hooks.finish_deferred(reason);
}

}  // namespace rushlight
