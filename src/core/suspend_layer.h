// Leaves out, for a scope, a layer that the thread has asked for.
#pragma once

#include "core/layers.h"

namespace rushlight {

inline bool is_included(Layer layer) { return thread_layers.included & bit(layer); }

inline void set_included(Layer layer, bool included) {
  LayerSet& layers = thread_layers.included;
  layers = included ? layers | bit(layer) : layers & ~bit(layer);
}

// Unlike ExcludeLayer, this lets code inside the scope switch the layer on for itself.
class SuspendLayer {
 public:
  explicit SuspendLayer(Layer layer) : layer_(layer), was_included_(is_included(layer)) {
    set_included(layer, false);
  }
  SuspendLayer(const SuspendLayer&) = delete;
  SuspendLayer& operator=(const SuspendLayer&) = delete;
  ~SuspendLayer() { set_included(layer_, was_included_); }

 private:
  Layer layer_;
  bool was_included_;
};

}  // namespace rushlight
