// A tensor kept for backward, with the check that it has not changed since.
#pragma once

#include <cstdint>

#include "autograd/node.h"

namespace rushlight::autograd {

// A saved tensor in some other form: compressed, moved elsewhere, or to be computed again.
class Packed : public RefCounted {
 public:
  virtual Tensor unpack() = 0;

  // The tensor's history, which is given back to whatever `unpack` returns.
  Edge history;
};

class Packer : public RefCounted {
 public:
  virtual Ref<Packed> pack(const Tensor& tensor) = 0;
};

// The innermost packer on a thread packs everything that is saved there.
void push_packer(Ref<Packer> packer);
void pop_packer();

class SavedTensor {
 public:
  SavedTensor() = default;
  // `owner` is the node that saves it.
  SavedTensor(const Tensor& tensor, const Node& owner);

  // A packed tensor is not checked for changes: what it unpacks to is the packer's concern.
  void pack(Packer& packer);
  Tensor unpack(Node& owner) const;
  void release();

 private:
  Tensor tensor_;
  Ref<Packed> packed_;
  uint32_t version_ = 0;
  // An output of the owner is kept without its history, which would be a cycle.
  int32_t output_index_ = -1;
  bool released_ = false;
};

}  // namespace rushlight::autograd
