// Norms and condition numbers of matrices.
#include <cmath>
#include <limits>

#include "ops/linalg/matrices.h"

namespace rushlight {
namespace {

using namespace linalg;
using MaybeDType = std::optional<DType>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The input in the dtype asked for, with the two dimensions last.
Tensor as_matrices(const Tensor& self, Ints dim, MaybeDType dtype) {
  check_matrix(self);
  check(is_inexact(self.dtype()), "expected a floating point or complex tensor, but got {}",
        self.dtype());
  check(dim.size() == 2, "dim must name two dimensions, but is {}", dim);
  check(!dtype || (category_of(*dtype) == category_of(self.dtype()) &&
                   promote(*dtype, self.dtype()) == *dtype),
        "a tensor of {} cannot be widened to the dtype {}", self.dtype(),
        dtype.value_or(self.dtype()));
  return movedim(cast(self, dtype.value_or(self.dtype())), wrap_dims(dim, self.dim()),
                 Ints{-2, -1});
}

Tensor with_dims_kept(const Tensor& norms, const Tensor& self, Ints dim, bool keepdim) {
  if (!keepdim) return norms;
  Dims sizes = self.sizes();
  for (const int64_t d : wrap_dims(dim, self.dim())) sizes[d] = 1;
  return reshape(norms, sizes);
}

double checked_order(const Scalar& ord) {
  const double order = ord.to<double>();
  const double size = std::abs(order);
  check(!ord.is_complex() && (size == 1 || size == 2 || size == kInfinity),
        "a matrix norm's order must be 1, 2 or inf, their negative, 'fro' or 'nuc', but is {}",
        ord);
  return order;
}

void check_order(std::string_view ord) {
  check(ord == "fro" || ord == "nuc",
        "a matrix norm's order must be a number, 'fro' or 'nuc', but is '{}'", ord);
}

Tensor numbered_norm(const Tensor& self, const Scalar& ord, Ints dim, bool keepdim,
                     MaybeDType dtype) {
  const Tensor a = as_matrices(self, dim, dtype);
  const double order = checked_order(ord);
  const Tensor lengths = std::abs(order) == 2
                             ? linalg_svdvals(a)
                             : linalg_vector_norm(a, 1, std::abs(order) == 1 ? -2 : -1);
  // Nothing stretches a space of no dimensions.
  if (order > 0 && lengths.size(-1) == 0)
    return with_dims_kept(sum(lengths, -1), self, dim, keepdim);
  return with_dims_kept(order > 0 ? amax(lengths, -1) : amin(lengths, -1), self, dim, keepdim);
}

Tensor named_norm(const Tensor& self, std::string_view ord, Ints dim, bool keepdim,
                  MaybeDType dtype) {
  const Tensor a = as_matrices(self, dim, dtype);
  check_order(ord);
  const Tensor norms =
      ord == "fro" ? linalg_vector_norm(a, 2, {-2, -1}) : sum(linalg_svdvals(a), -1);
  return with_dims_kept(norms, self, dim, keepdim);
}

// The dimensions that linalg.norm measures when it is given an order.
Dims measured_dims(const Tensor& self, OptionalInts dim) {
  const Dims dims = dim ? Dims(*dim) : all_dims(self.dim());
  check(dims.size() == 1 || dims.size() == 2,
        "expected a vector, a matrix, or one or two dimensions in dim, but got {} of shape {}",
        Ints(dims), self.sizes());
  return dims;
}

Tensor any_norm(const Tensor& self, std::optional<Scalar> ord, OptionalInts dim, bool keepdim,
                MaybeDType dtype) {
  if ((ord || dim) && measured_dims(self, dim).size() == 2 && ord) {
    return linalg_matrix_norm(self, *ord, measured_dims(self, dim), keepdim, dtype);
  }
  return linalg_vector_norm(self, ord.value_or(2), dim, keepdim, dtype);
}

template <class Order>
Tensor condition_by_inverse(const Tensor& a, const Order& ord) {
  check_square(a);
  const auto [inverted, info] = linalg_inv_ex(a);
  return masked_fill(linalg_matrix_norm(a, ord) * linalg_matrix_norm(inverted, ord), info != 0,
                     kInfinity);
}

Tensor numbered_condition(const Tensor& a, std::optional<Scalar> p) {
  check_matrix(a);
  const double order = checked_order(p.value_or(2));
  if (a.numel() == 0) return zeros(batch_of(a), a.options(real_dtype(a.dtype())));
  if (std::abs(order) != 2) return condition_by_inverse(a, Scalar(order));
  const Tensor s = linalg_svdvals(a);
  const Tensor largest = select(s, -1, 0), smallest = select(s, -1, -1);
  return order > 0 ? largest / smallest : smallest / largest;
}

Tensor named_condition(const Tensor& a, std::string_view p) {
  check_square(a);
  check_order(p);
  if (p == "fro") return condition_by_inverse(a, p);
  const Tensor s = linalg_svdvals(a);
  return sum(s, -1) * sum(1 / s, -1);
}

}  // namespace

const Op linalg_matrix_norm_op = composite(
    "linalg_matrix_norm(Tensor self, Scalar ord, int[] dim=[-2, -1], bool keepdim=False, *, "
    "ScalarType? dtype=None) -> Tensor",
    numbered_norm);

const Op linalg_matrix_norm_named_op = composite(
    "linalg_matrix_norm.str_ord(Tensor self, str ord='fro', int[] dim=[-2, -1], bool "
    "keepdim=False, *, ScalarType? dtype=None) -> Tensor",
    named_norm);

const Op linalg_norm_op = composite(
    "linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, "
    "ScalarType? dtype=None) -> Tensor",
    any_norm);

const Op linalg_norm_named_op = composite(
    "linalg_norm.ord_str(Tensor self, str ord, int[1]? dim=None, bool keepdim=False, *, "
    "ScalarType? dtype=None) -> Tensor",
    [](const Tensor& self, std::string_view ord, OptionalInts dim, bool keepdim, MaybeDType dtype) {
      return linalg_matrix_norm(self, ord, measured_dims(self, dim), keepdim, dtype);
    });

const Op nuclear_norm_op =
    composite("nuclear_norm(Tensor self, bool keepdim=False) -> Tensor", [](const Tensor& self,
                                                                            bool keepdim) {
      return linalg_norm(self, std::string_view("nuc"), {}, keepdim);
    }).function_only();

const Op nuclear_norm_dim_op =
    composite("nuclear_norm.dim(Tensor self, int[2] dim, bool keepdim=False) -> Tensor",
              [](const Tensor& self, Ints dim, bool keepdim) {
                return named_norm(self, "nuc", dim, keepdim, {});
              })
        .function_only();

const Op linalg_cond_op =
    composite("linalg_cond(Tensor self, Scalar? p=None) -> Tensor", numbered_condition);

const Op linalg_cond_named_op =
    composite("linalg_cond.p_str(Tensor self, str p) -> Tensor", named_condition);

}  // namespace rushlight
