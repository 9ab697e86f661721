// Products of matrices and vectors, alone, in batches and added to something, and the linear layer.
#include "ops/define.h"
#include "ops/products.h"

namespace rushlight {
namespace {

void check_ranks(const Tensor& left, int64_t left_rank, const Tensor& right, int64_t right_rank) {
  check(left.dim() == left_rank && right.dim() == right_rank,
        "expected tensors of {} and {} dimensions, but got shapes {} and {}", left_rank, right_rank,
        left.sizes(), right.sizes());
}

void check_batches(const Tensor& left, const Tensor& right) {
  check_ranks(left, 3, right, 3);
  check(left.size(0) == right.size(0), "cannot multiply {} by {}: the batch sizes differ",
        left.sizes(), right.sizes());
}

// All dimensions but the last become one.
Tensor as_rows(const Tensor& tensor) {
  if (tensor.dim() == 2) return tensor;
  return reshape(tensor, {product(tensor.sizes().drop_last()), tensor.size(-1)});
}

Tensor scaled(const Tensor& grad, const Scalar& factor) {
  return factor.equals(1) ? grad : grad * factor.conjugate();
}

// A product that lies in memory as a tensor with these strides does, so that a weight's gradient
// needs no copy to be kept.
Tensor product_like(const Tensor& left, const Tensor& right, Ints strides) {
  if (left.dim() == 3) return bmm(left, right);
  const bool by_columns = strides.size() == 2 && strides[0] == 1 && strides[1] > 1;
  return by_columns ? t(mm(t(right), t(left))) : mm(left, right);
}

Tensor left_gradient(const Tensor& grad, const Tensor& right, Ints strides) {
  return product_like(grad, adjoint(right), strides);
}

Tensor right_gradient(const Tensor& grad, const Tensor& left, Ints strides) {
  return product_like(adjoint(left), grad, strides);
}

template <auto kGradient>
Tensor times_alpha(const Tensor& grad, const Tensor& other, Ints strides, const Scalar& alpha) {
  return scaled(kGradient(grad, other, strides), alpha);
}

Tensor matmul_by_parts(const Tensor& self, const Tensor& other) {
  const Dims sizes = check_matrix_product(self, other);
  if (self.dim() == 2 && other.dim() == 2) return mm(self, other);
  const Tensor right = other.dim() == 1 ? unsqueeze(other, 1) : other;
  if (right.dim() == 2) return view(mm(as_rows(self), right), sizes);
  const Tensor left = self.dim() == 1 ? unsqueeze(self, 0) : self;
  // One matrix against a batch is one product, which spares its gradient a copy for each item.
  if (left.dim() == 2 && left.requires_grad() && !left.is_sparse()) {
    return view(contiguous(mT(matmul(mT(right), t(left)))), sizes);
  }
  const Dims batch = broadcast_sizes(left.sizes().drop_last(2), right.sizes().drop_last(2));
  const auto as_batch = [&](const Tensor& x) {
    if (batch.size() == 1 && x.sizes().drop_last(2) == batch) return x;
    return reshape(expand(x, joined(batch, x.sizes().last(2))),
                   {product(batch), x.size(-2), x.size(-1)});
  };
  const Tensor result = bmm(as_batch(left), as_batch(right));
  return result.sizes() == sizes ? result : view(result, sizes);
}

Tensor vector_product(const Tensor& self, const Tensor& other) {
  check_ranks(self, 1, other, 1);
  return matmul(self, other);
}

void check_linear_weight(const Tensor& weight) {
  check(weight.dim() == 1 || weight.dim() == 2,
        "expected a weight of 1 or 2 dimensions, but got shape {}", weight.sizes());
}

}  // namespace

const Op mm_op = primitive("mm(Tensor self, Tensor mat2) -> Tensor",
                           [](const Tensor& self, const Tensor& mat2) {
                             check_ranks(self, 2, mat2, 2);
                             return multiply_matrices(self, mat2);
                           })
                     .gradient("self", "grad, mat2, self.strides", left_gradient)
                     .gradient("mat2", "grad, self, mat2.strides", right_gradient);

const Op bmm_op = primitive("bmm(Tensor self, Tensor mat2) -> Tensor",
                            [](const Tensor& self, const Tensor& mat2) {
                              check_batches(self, mat2);
                              return multiply_matrices(self, mat2);
                            })
                      .gradient("self", "grad, mat2, self.strides", left_gradient)
                      .gradient("mat2", "grad, self, mat2.strides", right_gradient);

const Op addmm_op =
    primitive(
        "addmm(Tensor self, Tensor mat1, Tensor mat2, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
        [](const Tensor& self, const Tensor& mat1, const Tensor& mat2, const Scalar& beta,
           const Scalar& alpha) {
          check_ranks(mat1, 2, mat2, 2);
          return multiply_matrices(mat1, mat2, {self, beta, alpha});
        })
        .gradient("self", "grad, beta", scaled)
        .gradient("mat1", "grad, mat2, mat1.strides, alpha", times_alpha<left_gradient>)
        .gradient("mat2", "grad, mat1, mat2.strides, alpha", times_alpha<right_gradient>)
        .with_in_place();

const Op baddbmm_op =
    primitive(
        "baddbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> "
        "Tensor",
        [](const Tensor& self, const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
           const Scalar& alpha) {
          check_batches(batch1, batch2);
          return multiply_matrices(batch1, batch2, {self, beta, alpha});
        })
        .gradient("self", "grad, beta", scaled)
        .gradient("batch1", "grad, batch2, batch1.strides, alpha", times_alpha<left_gradient>)
        .gradient("batch2", "grad, batch1, batch2.strides, alpha", times_alpha<right_gradient>)
        .with_in_place();

const Op addbmm_op =
    composite(
        "addbmm(Tensor self, Tensor batch1, Tensor batch2, *, Scalar beta=1, Scalar alpha=1) -> "
        "Tensor",
        [](const Tensor& self, const Tensor& batch1, const Tensor& batch2, const Scalar& beta,
           const Scalar& alpha) {
          check_batches(batch1, batch2);
          check_matrix_product(batch1, batch2);
          return addmm(self, flatten(transpose(batch1, 0, 1), 1), as_rows(batch2), beta, alpha);
        })
        .with_in_place();

const Op addmv_op =
    composite(
        "addmv(Tensor self, Tensor mat, Tensor vec, *, Scalar beta=1, Scalar alpha=1) -> Tensor",
        [](const Tensor& self, const Tensor& mat, const Tensor& vec, const Scalar& beta,
           const Scalar& alpha) {
          check_ranks(mat, 2, vec, 1);
          const Dims sizes = check_matrix_product(mat, vec);
          check(broadcasts_to(self.sizes(), sizes), "cannot add shape {} to a product of shape {}",
                self.sizes(), sizes);
          return view(addmm(unsqueeze(self, -1), mat, unsqueeze(vec, 1), beta, alpha), sizes);
        })
        .with_in_place();

const Op matmul_op = composite("matmul(Tensor self, Tensor other) -> Tensor", matmul_by_parts)
                         .kernel([](const Tensor& self, const Tensor& other) {
                           return multiply_matrices(self, other);
                         });

const Op linalg_matmul_op =
    composite("linalg_matmul(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& self, const Tensor& other) { return matmul(self, other); });

const Op mv_op =
    composite("mv(Tensor self, Tensor vec) -> Tensor", [](const Tensor& self, const Tensor& vec) {
      check_ranks(self, 2, vec, 1);
      return matmul(self, vec);
    });

const Op dot_op = composite("dot(Tensor self, Tensor tensor) -> Tensor", vector_product);

const Op vdot_op = composite(
    "vdot(Tensor self, Tensor other) -> Tensor",
    [](const Tensor& self, const Tensor& other) { return vector_product(conj(self), other); });

const Op linear_op =
    composite("linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
              [](const Tensor& input, const Tensor& weight, const Tensor& bias) {
                check_linear_weight(weight);
                const Tensor result = matmul(input, t(weight));
                return bias.defined() ? result + bias : result;
              })
        .kernel([](const Tensor& input, const Tensor& weight, const Tensor& bias) {
          check_linear_weight(weight);
          return multiply_by_transpose(input, weight, {bias});
        })
        .gradient("input", "grad, weight",
                  [](const Tensor& grad, const Tensor& weight) {
                    return weight.dim() == 2 ? matmul(grad, conj(weight))
                                             : unsqueeze(grad, -1) * conj(weight);
                  })
        .gradient("weight", "grad, input, weight.sizes, weight.strides",
                  [](const Tensor& grad, const Tensor& input, Ints sizes, Ints strides) {
                    const Tensor rows = conj(as_rows(input));
                    return sizes.size() == 2 ? product_like(t(as_rows(grad)), rows, strides)
                                             : matmul(flatten(grad), rows);
                  })
        .gradient("bias", "grad", [](const Tensor& grad) { return grad; })
        .in_nn();

}  // namespace rushlight
