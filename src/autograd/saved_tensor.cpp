#include "autograd/saved_tensor.h"

#include "autograd/history.h"

namespace rushlight::autograd {

SavedTensor::SavedTensor(const Tensor& tensor, const Node& owner) {
  if (!tensor.defined()) return;
  const TensorImpl& impl = *tensor.impl();
  check(!impl.is_inference, "an inference tensor cannot be saved for backward: clone() it");
  version_ = tensor.version();
  if (impl.grad_fn.get() == &owner) output_index_ = impl.output_index;
  tensor_ = output_index_ < 0 ? tensor : shallow_copy(tensor);
}

Tensor SavedTensor::unpack(Node& owner) const {
  check(!released_,
        "trying to backward through the graph a second time, but the tensors that {} saved have "
        "been freed: pass retain_graph=True to the first call",
        owner);
  if (!tensor_.defined()) return {};
  check(tensor_.version() == version_,
        "one of the variables needed for gradient computation has been modified by an inplace "
        "operation: a tensor of shape {} that {} saved at version {} is now at version {}; change "
        "a clone() of it instead",
        tensor_.sizes(), owner, version_, tensor_.version());
  if (output_index_ < 0) return tensor_;
  Tensor output = shallow_copy(tensor_);
  set_history(output, {Ref<Node>(&owner), output_index_});
  return output;
}

void SavedTensor::release() {
  released_ |= tensor_.defined();
  tensor_ = {};
}

}  // namespace rushlight::autograd
