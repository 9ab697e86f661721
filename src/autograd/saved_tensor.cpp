#include "autograd/saved_tensor.h"

#include <utility>

#include "autograd/history.h"

namespace rushlight::autograd {
namespace {

struct PackerScope {
  Ref<Packer> packer;
  PackerScope* outer;
};
constinit thread_local PackerScope* innermost = nullptr;

Tensor without_history(const Tensor& tensor) {
  Tensor copy = shallow_copy(tensor);
  share_tangents(tensor, copy);
  return copy;
}

}  // namespace

void push_packer(Ref<Packer> packer) { innermost = new PackerScope{std::move(packer), innermost}; }

void pop_packer() {
  check(innermost != nullptr, "there are no saved-tensor hooks to remove");
  delete std::exchange(innermost, innermost->outer);
}

SavedTensor::SavedTensor(const Tensor& tensor, const Node& owner) {
  if (!tensor.defined()) return;
  const TensorImpl& impl = *tensor.impl();
  check(!impl.is_inference, "an inference tensor cannot be saved for backward: clone() it");
  version_ = tensor.version();
  if (impl.grad_fn.get() == &owner) output_index_ = impl.output_index;
  tensor_ = output_index_ < 0 ? tensor : without_history(tensor);
  if (innermost && !impl.is_number) pack(*Ref<Packer>(innermost->packer));
}

void SavedTensor::pack(Packer& packer) {
  check(!released_, "cannot set hooks on a saved tensor that has been freed");
  check(!packed_, "the hooks of this saved tensor have already been set");
  check(tensor_.defined(), "cannot set hooks on a saved tensor that is None");
  const Edge history = gradient_edge(tensor_);
  const uint32_t version = tensor_.version();
  const NoGrad unrecorded;
  Ref<Packed> packed = packer.pack(tensor_);
  check(tensor_.version() == version, "a pack hook must not change its tensor in place");
  packed->history = history;
  packed_ = std::move(packed);
  tensor_ = {};
}

Tensor SavedTensor::unpack(Node& owner) const {
  check(!released_,
        "trying to backward through the graph a second time, but the tensors that {} saved have "
        "been freed: pass retain_graph=True to the first call",
        owner);
  if (!packed_) {
    if (!tensor_.defined()) return {};
    check(tensor_.version() == version_,
          "one of the variables needed for gradient computation has been modified by an inplace "
          "operation: a tensor of shape {} that {} saved at version {} is now at version {}; "
          "change a clone() of it instead",
          tensor_.sizes(), owner, version_, tensor_.version());
    if (output_index_ < 0) return tensor_;
  }
  Tensor tensor = without_history(packed_ ? Ref<Packed>(packed_)->unpack() : tensor_);
  Edge history = output_index_ < 0 ? packed_->history : Edge{Ref<Node>(&owner), output_index_};
  if (history.node) set_history(tensor, std::move(history));
  return tensor;
}

void SavedTensor::release() {
  released_ |= tensor_.defined() || packed_;
  tensor_ = {};
  packed_ = {};
}

}  // namespace rushlight::autograd
