// The layers that a call can pass through, and the thread's switches for them.
#pragma once

#include <cstdint>

namespace rushlight {

// Outermost first. Below the last one is the dense CPU kernel.
enum class Layer : uint8_t {
  Observers,
  Tracer,
  Autocast,
  Transforms,
  Autograd,
  ForwardAutograd,
  Functionalization,
  PythonDispatch,
  Names,
  Lazy,
  Quantized,
  Sparse,
  Meta,
};
inline constexpr int kLayerCount = 13;

using LayerSet = uint16_t;
constexpr LayerSet bit(Layer layer) { return 1U << static_cast<int>(layer); }

// A call passes through (its tensors' layers | included) & ~excluded.
struct ThreadLayers {
  LayerSet included = 0;
  LayerSet excluded = 0;
  // Tensors made meanwhile can never take part in autograd.
  bool inference_mode = false;
};
extern constinit thread_local ThreadLayers thread_layers;

inline bool is_excluded(Layer layer) { return thread_layers.excluded & bit(layer); }

inline void set_excluded(Layer layer, bool excluded) {
  LayerSet& layers = thread_layers.excluded;
  layers = excluded ? layers | bit(layer) : layers & ~bit(layer);
}

// Switches a layer off, or back on, for a scope.
class ExcludeLayer {
 public:
  explicit ExcludeLayer(Layer layer, bool excluded = true)
      : layer_(layer), was_excluded_(is_excluded(layer)) {
    set_excluded(layer, excluded);
  }
  ExcludeLayer(const ExcludeLayer&) = delete;
  ExcludeLayer& operator=(const ExcludeLayer&) = delete;
  ~ExcludeLayer() { set_excluded(layer_, was_excluded_); }

 private:
  Layer layer_;
  bool was_excluded_;
};

// Grad mode is the autograd layer's switch.
inline bool is_grad_enabled() { return !is_excluded(Layer::Autograd); }

struct GradMode : ExcludeLayer {
  explicit GradMode(bool enabled) : ExcludeLayer(Layer::Autograd, !enabled) {}
};

struct NoGrad : GradMode {
  NoGrad() : GradMode(false) {}
};

}  // namespace rushlight
