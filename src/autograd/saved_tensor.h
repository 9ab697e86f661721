// A tensor kept for backward, with the check that it has not changed since.
#pragma once

#include <cstdint>

#include "autograd/node.h"

namespace rushlight::autograd {

class SavedTensor {
 public:
  SavedTensor() = default;
  // `owner` is the node that saves it.
  SavedTensor(const Tensor& tensor, const Node& owner);

  Tensor unpack(Node& owner) const;
  void release();

 private:
  Tensor tensor_;
  uint32_t version_ = 0;
  // An output of the owner is kept without its history, which would be a cycle.
  int32_t output_index_ = -1;
  bool released_ = false;
};

}  // namespace rushlight::autograd
