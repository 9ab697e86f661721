// The kernel under every dense matrix product.
#pragma once

#include "core/tensor.h"

namespace rushlight {

// beta * addend + alpha * product. The addend is optional, and is not read if beta is zero.
struct Blend {
  Tensor addend;
  Scalar beta = 1;
  Scalar alpha = 1;
};

// A new contiguous tensor, by matmul's rules for vectors and batches. Checks its arguments.
Tensor multiply_matrices(const Tensor& left, const Tensor& right, const Blend& blend = {});
// The same with the last two dimensions of `right` exchanged.
Tensor multiply_by_transpose(const Tensor& left, const Tensor& right, const Blend& blend);

// The result's sizes. Raises unless matmul accepts these operands.
Dims check_matrix_product(const Tensor& left, const Tensor& right);

}  // namespace rushlight
