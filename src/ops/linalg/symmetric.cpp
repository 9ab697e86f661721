// Factorisations of Hermitian and symmetric matrices: Cholesky and LDL.
#include <cstring>

#include "ops/linalg/matrices.h"

namespace rushlight {
namespace {

using namespace linalg;

constinit const lapack::Routine potrf("potrf");
constinit const lapack::Routine sytrf("sytrf");
constinit const lapack::Routine hetrf("sytrf", "hetrf");
constinit const lapack::Routine sytrs("sytrs");
constinit const lapack::Routine hetrs("sytrs", "hetrs");

void keep_triangle(const Stack& matrices, int64_t index, int64_t n, bool upper) {
  for (int64_t column = 0; column < n; ++column) {
    char* begin = matrices.at(index, upper ? column + 1 : 0, column);
    std::memset(begin, 0, matrices.at(index, upper ? n : column, column) - begin);
  }
}

// Some LAPACKs let NaN pass for a positive pivot.
int32_t first_nan_pivot(const Stack& matrices, int64_t index, int64_t n, DType dtype) {
  for (int32_t k = 0; k < n; ++k) {
    if (!(Scalar::load(matrices.at(index, k, k), dtype).to<double>() > 0)) return k + 1;
  }
  return 0;
}

Pair factor_definite(const Tensor& a, bool upper, bool check_errors) {
  check_square(a);
  check_precision(a);
  const int64_t n = a.size(-1);
  const Tensor factor = copy_to_columns(a);
  const Tensor info = blank_info(a);
  const Stack matrices(factor), statuses(info, 0);
  for_each_matrix(a, [&](int64_t i) {
    int32_t* status = statuses.integers(i);
    potrf(a.dtype(), upper ? 'U' : 'L', n, matrices[i], n, status);
    if (*status == 0) *status = first_nan_pivot(matrices, i, n, a.dtype());
    keep_triangle(matrices, i, n, upper);
  });
  if (check_errors) _linalg_check_errors(info, "cholesky", a.dim() == 2);
  return {factor, info};
}

// L^-1 dL is the lower triangle of L^-1 dA L^-H, with its diagonal halved.
Tensor factor_gradient(const Tensor& grad, const Tensor& factor, bool upper) {
  const Tensor l = upper ? adjoint(factor) : factor;
  const Tensor lower = tril(matmul(adjoint(l), upper ? adjoint(grad) : grad));
  const Tensor mirrored = (lower + adjoint(tril(lower, -1))) / 2;
  return linalg_solve_triangular(l, linalg_solve_triangular(adjoint(l), mirrored, true), false,
                                 false);
}

Tensor solve_definite(const Tensor& b, const Tensor& factor, bool upper) {
  check_square(factor);
  const Tensor mirrored = adjoint(factor);
  const Tensor halfway = linalg_solve_triangular(upper ? mirrored : factor, b, false);
  return linalg_solve_triangular(upper ? factor : mirrored, halfway, true);
}

// For X = A^-1 B with A = L L^H or U^H U, the gradient for the factor from that for B.
Tensor gradient_for_factor(const Tensor& grad_b, const Tensor& x, const Tensor& factor,
                           bool upper) {
  const Tensor half = matmul(grad_b, adjoint(x));
  const Tensor both = -(half + adjoint(half));
  return upper ? matmul(factor, both) : matmul(both, factor);
}

Triple factor_indefinite(const Tensor& a, bool hermitian, bool check_errors) {
  check_square(a);
  check_precision(a);
  const int64_t n = a.size(-1);
  const Tensor factors = copy_to_columns(a);
  const Tensor pivots = allocate(a.sizes().drop_last(), a.options(DType::Int32));
  const Tensor info = blank_info(a);
  const Stack matrices(factors), swaps(pivots, 1), status(info, 0);
  // The search for a pivot leaves the matrix if it meets NaN.
  for_each_matrix(a, [&](int64_t i) { keep_triangle(matrices, i, n, false); });
  check_finite(factors);
  for_each_matrix(a, [&](int64_t i) {
    lapack::with_workspace(a.dtype(), [&](char* work, int64_t size) {
      (hermitian ? hetrf : sytrf)(a.dtype(), 'L', n, matrices[i], n, swaps[i], work, size,
                                  status[i]);
    });
  });
  if (check_errors) _linalg_check_errors(info, "ldl_factor", a.dim() == 2);
  return {factors, pivots, info};
}

// A negative pivot opens a block of two rows, and LAPACK follows it blindly.
void check_block_pivots(const Tensor& pivots, int64_t n) {
  if (!pivots.has_data()) return;
  const int64_t* values = pivots.data<int64_t>();
  for (int64_t i = 0; i < pivots.numel(); ++i) {
    const int64_t pivot = values[i];
    check(pivot != 0 && pivot >= -n && pivot <= n,
          "pivots must have magnitudes from 1 to {}, but one is {}", n, pivot);
    if (pivot > 0) continue;
    ++i;
    check(i % n != 0 && values[i] == pivot, "the negative pivot {} must come twice in a row",
          pivot);
  }
}

Tensor solve_indefinite(const Tensor& factors, const Tensor& pivots, const Tensor& b,
                        bool hermitian) {
  check_system(factors, b, true);
  check(is_integer(pivots.dtype()) && pivots.sizes() == factors.sizes().drop_last(),
        "factors of shape {} cannot have {} pivots of shape {}", factors.sizes(), pivots.dtype(),
        pivots.sizes());
  const int64_t n = factors.size(-1);
  check_block_pivots(contiguous(cast(pivots, DType::Int64)), n);
  const Dims batch = broadcast_sizes(batch_of(factors), batch_of(b));
  const Tensor columns = as_columns(factors);
  const Tensor dense_pivots = contiguous(cast(pivots, DType::Int32));
  Tensor x = copy_to_columns(b, batch);
  const Stack matrices(columns, 2, batch), swaps(dense_pivots, 1, batch), solutions(x);
  for_each_strip(x, true, [&](int64_t i, int64_t first, int64_t count) {
    int32_t status = 0;
    (hermitian ? hetrs : sytrs)(b.dtype(), 'L', n, count, matrices[i], n, swaps[i],
                                solutions.at(i, 0, first), n, &status);
  });
  return x;
}

Tensor checked_factor(const Tensor& self, bool upper) {
  return std::get<0>(linalg_cholesky_ex(self, upper, true));
}

}  // namespace

const Op linalg_cholesky_ex_op = primitive(
                                     "linalg_cholesky_ex(Tensor self, *, bool upper=False, bool "
                                     "check_errors=False) -> (Tensor L, Tensor info)",
                                     factor_definite)
                                     .gradient("self", "grad, L, upper", factor_gradient);

const Op linalg_cholesky_op =
    composite("linalg_cholesky(Tensor self, *, bool upper=False) -> Tensor", checked_factor);

const Op cholesky_op =
    composite("cholesky(Tensor self, bool upper=False) -> Tensor", checked_factor);

const Op cholesky_solve_op =
    composite("cholesky_solve(Tensor self, Tensor input2, bool upper=False) -> Tensor",
              solve_definite)
        .gradient("self, input2", "grad, input2, result, upper, needed",
                  [](const Tensor& grad, const Tensor& factor, const Tensor& x, bool upper,
                     Needed needed) {
                    const Tensor grad_b = cholesky_solve(grad, factor, upper);
                    return Pair(grad_b, needed[1] ? gradient_for_factor(grad_b, x, factor, upper)
                                                  : Tensor());
                  });

const Op cholesky_inverse_op =
    composite("cholesky_inverse(Tensor self, bool upper=False) -> Tensor",
              [](const Tensor& self, bool upper) {
                check_square(self);
                check<ErrorKind::LinAlg>(!is_anywhere(main_diagonal(self) == 0).value_or(false),
                                         "the factor is singular: its diagonal has a zero");
                const Tensor x = cholesky_solve(identity_like(self), self, upper);
                // The mean of the two triangles is Hermitian to the last bit.
                return (x + adjoint(x)) / 2;
              })
        .gradient("self", "grad, self, result, upper",
                  [](const Tensor& grad, const Tensor& factor, const Tensor& x, bool upper) {
                    return gradient_for_factor(matmul(x, grad), x, factor, upper);
                  });

const Op linalg_ldl_factor_ex_op = primitive(
    "linalg_ldl_factor_ex(Tensor self, *, bool hermitian=False, bool check_errors=False) -> "
    "(Tensor LD, Tensor pivots, Tensor info)",
    factor_indefinite);

const Op linalg_ldl_factor_op = composite(
    "linalg_ldl_factor(Tensor self, *, bool hermitian=False) -> (Tensor LD, Tensor pivots)",
    [](const Tensor& self, bool hermitian) {
      const auto [factors, pivots, info] = linalg_ldl_factor_ex(self, hermitian, true);
      return Pair(factors, pivots);
    });

const Op linalg_ldl_solve_op = primitive(
    "linalg_ldl_solve(Tensor LD, Tensor pivots, Tensor B, *, bool hermitian=False) -> Tensor",
    solve_indefinite);

}  // namespace rushlight
