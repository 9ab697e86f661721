#include "core/promotion.h"

namespace rushlight {

Promotion& Promotion::add(Rank rank, DType dtype) {
  by_rank_[rank] = promote(by_rank_[rank].value_or(dtype), dtype);
  return *this;
}

Promotion& Promotion::add(const Scalar& value) { return add(Number, value.natural_dtype()); }

Promotion& Promotion::add(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (!tensor.impl()->is_number) return add(tensor.dim() > 0 ? Dimensioned : ZeroDim, dtype);
  if (!is_inexact(dtype)) return add(Number, dtype);
  return add(Number, is_complex(dtype) ? complex_dtype(default_dtype()) : default_dtype());
}

DType Promotion::result() const {
  DType dtype = DType::Bool;
  for (const std::optional<DType>& stronger : by_rank_) {
    if (!stronger) continue;
    if (category_of(*stronger) >= category_of(dtype)) {
      dtype = *stronger;
    } else if (is_floating(*stronger)) {
      dtype = complex_dtype(*stronger);
    }
  }
  return dtype;
}

DType common_dtype(Tensors operands) {
  Promotion promotion;
  for (const Tensor& operand : operands) {
    if (operand.defined()) promotion.add(operand);
  }
  return promotion.result();
}

}  // namespace rushlight
