// For learning what a call would give without making it: stand-ins for tensors, and a scope in
// which no layer sees the calls on them.
#pragma once

#include <utility>

#include "core/tensor.h"

namespace rushlight {

// A meta tensor of the same geometry, on a storage of its own. A number stands for itself.
inline Tensor stand_in_for(const Tensor& tensor) {
  if (!tensor.defined() || tensor.impl()->is_number) return tensor;
  auto impl = make_ref<TensorImpl>(make_ref<Storage>(tensor.storage()->nbytes(), DeviceType::Meta),
                                   tensor.dtype(), DeviceType::Meta);
  impl->set_geometry(tensor.sizes(), tensor.strides(), tensor.offset());
  return Tensor(std::move(impl));
}

class UnseenCalls {
 public:
  UnseenCalls() : before_(std::exchange(thread_layers, {0, kUnseen})) { set_default_device({}); }
  UnseenCalls(const UnseenCalls&) = delete;
  UnseenCalls& operator=(const UnseenCalls&) = delete;
  ~UnseenCalls() {
    thread_layers = before_;
    set_default_device(device_before_);
  }

 private:
  static constexpr LayerSet kUnseen =
      bit(Layer::Observers) | bit(Layer::Autograd) | bit(Layer::Lazy);

  ThreadLayers before_;
  Device device_before_ = default_device();
};

}  // namespace rushlight
