// PyTorch's rule for the dtype of a result of several operands.
#pragma once

#include <array>
#include <optional>

#include "core/tensor.h"

namespace rushlight {

// Operands fall in three ranks: tensors with dimensions, tensors without, and numbers. A lower
// rank has a say only if its category (bool, integer, floating, complex) is higher.
class Promotion {
 public:
  Promotion& add(const Tensor& tensor);
  Promotion& add(const Scalar& value);
  // At least one operand must have been added.
  DType result() const;

 private:
  enum Rank : uint8_t { Number, ZeroDim, Dimensioned };
  Promotion& add(Rank rank, DType dtype);

  std::array<std::optional<DType>, 3> by_rank_;
};

// Skips undefined tensors.
DType common_dtype(Tensors operands);

}  // namespace rushlight
