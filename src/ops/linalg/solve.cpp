// Square systems, inverses and determinants.
#include <limits>

#include "ops/linalg/matrices.h"

namespace rushlight {
namespace {

using namespace linalg;

constinit const lapack::Routine trsm("trsm");

// For A X = B or X A = B, the gradient for A from that for B.
Tensor coefficient_gradient(const Tensor& grad_b, const Tensor& x, bool left) {
  return -(left ? matmul(grad_b, adjoint(x)) : matmul(adjoint(x), grad_b));
}

Tensor solve_by_substitution(const Tensor& a, const Tensor& b, bool upper, bool left, bool unit) {
  check_system(a, b, left);
  const Dims batch = broadcast_sizes(batch_of(a), batch_of(b));
  // A matrix that lies by rows is its own transpose by columns.
  const bool transposed = a.is_contiguous();
  const Tensor columns = transposed ? mT(a) : as_columns(a);
  Tensor x = copy_to_columns(b, batch);
  const Stack matrices(columns, 2, batch), solutions(x);
  const int64_t n = a.size(-1);
  const lapack::Number one(1, a.dtype());
  for_each_strip(x, left, [&](int64_t i, int64_t first, int64_t count) {
    trsm(a.dtype(), left ? 'L' : 'R', upper != transposed ? 'U' : 'L', transposed ? 'T' : 'N',
         unit ? 'U' : 'N', left ? n : count, left ? count : n, one.get(), matrices[i], n,
         left ? solutions.at(i, 0, first) : solutions.at(i, first, 0), solutions.lead());
  });
  return x;
}

Pair substitution_gradients(const Tensor& grad, const Tensor& a, const Tensor& x, bool upper,
                            bool left, bool unit, Needed needed) {
  const Tensor grad_b = linalg_solve_triangular(adjoint(a), grad, !upper, left, unit);
  if (!needed[0]) return {Tensor(), grad_b};
  const Tensor grad_a = coefficient_gradient(grad_b, x, left);
  const int64_t gap = unit ? 1 : 0;
  return {upper ? triu(grad_a, gap) : tril(grad_a, -gap), grad_b};
}

Pair solve_gradients(const Tensor& grad, const Tensor& a, const Tensor& x, const Tensor& factors,
                     const Tensor& pivots, bool left, Needed needed) {
  // The saved factors have no history, so they serve only if no further derivative is wanted.
  const Tensor grad_b = is_grad_enabled() ? std::get<0>(_linalg_solve_ex(adjoint(a), grad, left))
                                          : linalg_lu_solve(factors, pivots, grad, left, true);
  return {needed[0] ? coefficient_gradient(grad_b, x, left) : Tensor(), grad_b};
}

Pair solve_system(const Tensor& a, const Tensor& b, bool left, bool check_errors) {
  check_square(a);
  const bool vectors = holds_vectors(a, b);
  check(left || !vectors, "B of shape {} holds vectors, which left=False does not allow",
        b.sizes());
  const auto [x, factors, pivots, info] =
      _linalg_solve_ex(a, vectors ? unsqueeze(b, -1) : b, left, check_errors);
  return {vectors ? squeeze(x, -1) : x, info};
}

Tensor inverse_adjoint(const Tensor& a) { return adjoint(std::get<0>(linalg_inv_ex(a))); }

Tensor per_matrix(const Tensor& values) { return unsqueeze(unsqueeze(values, -1), -1); }

// Numbers whose product is the determinant.
Tensor determinant_factors(const Tensor& a) {
  check_square(a);
  const auto [factors, pivots, info] = linalg_lu_factor_ex(a);
  const Tensor values = main_diagonal(factors);
  return where(pivots == arange(1, a.size(-1) + 1, 1, pivots.options()), values, -values);
}

// The conjugated cofactors, by a way that needs no inverse.
Tensor cofactors_by_svd(const Tensor& a) {
  const auto [u, s, vh] = linalg_svd(a);
  const Tensor others = prod(masked_fill(unsqueeze(s, -2), identity_like(a) != 0, 1), -1);
  return per_matrix(conj(linalg_det(u) * linalg_det(vh))) * matmul(u * unsqueeze(others, -2), vh);
}

Tensor determinant_gradient(const Tensor& grad, const Tensor& a, const Tensor& determinant) {
  const Tensor scale = per_matrix(conj(determinant));
  const Tensor singular = scale == 0;
  if (!is_anywhere(singular).value_or(true)) return per_matrix(grad) * scale * inverse_adjoint(a);
  // Each way sees a harmless matrix in place of those that it does not serve.
  const Tensor harmless =
      identity_like(a) * arange(1, a.size(-1) + 1, 1, a.options(real_dtype(a.dtype())));
  return per_matrix(grad) * where(singular, cofactors_by_svd(where(singular, a, harmless)),
                                  scale * inverse_adjoint(where(singular, harmless, a)));
}

Tensor log_determinant_gradient(const Tensor& grad_sign, const Tensor& grad_log, const Tensor& a,
                                const Tensor& sign) {
  if (!is_complex(a.dtype())) return per_matrix(grad_log) * inverse_adjoint(a);
  // The sign turns with the imaginary part of the determinant's logarithm.
  const Tensor turn = grad_sign * conj(sign);
  return per_matrix(grad_log + (turn - conj(turn)) / 2) * inverse_adjoint(a);
}

Tensor tensor_inverse(const Tensor& self, int64_t ind) {
  check(ind > 0 && ind <= self.dim(), "ind must be from 1 to {}, but is {}", self.dim(), ind);
  const Ints rows = self.sizes().first(ind);
  const Ints columns = self.sizes().drop_first(ind);
  check(product(rows) == product(columns), "the shapes {} and {} must have equally many elements",
        rows, columns);
  return reshape(linalg_inv(reshape(self, {product(rows), product(rows)})), joined(columns, rows));
}

Tensor tensor_solve(const Tensor& self, const Tensor& other, OptionalInts dims) {
  Dims order = all_dims(self.dim());
  const Dims moved = wrap_dims(*dims, self.dim());
  order.resize(std::remove_if(order.begin(), order.end(),
                              [&](int64_t d) { return Ints(moved).contains(d); }) -
               order.begin());
  const Tensor a = permute(self, joined(order, moved));
  const Ints unknowns = a.sizes().drop_first(std::min(other.dim(), a.dim()));
  const int64_t n = other.numel();
  check(product(unknowns) == n && a.numel() == checked_mul(n, n),
        "A of shape {} is not a square system for B of shape {}", a.sizes(), other.sizes());
  return reshape(linalg_solve(reshape(a, {n, n}), reshape(other, n)), unknowns);
}

}  // namespace

const Op linalg_solve_triangular_op =
    primitive(
        "linalg_solve_triangular(Tensor self, Tensor B, *, bool upper, bool left=True, bool "
        "unitriangular=False) -> Tensor",
        solve_by_substitution)
        .gradient("self, B", "grad, self, result, upper, left, unitriangular, needed",
                  substitution_gradients);

const Op triangular_solve_op = composite(
    "triangular_solve(Tensor self, Tensor A, bool upper=True, bool transpose=False, bool "
    "unitriangular=False) -> (Tensor solution, Tensor cloned_coefficient)",
    [](const Tensor& self, const Tensor& a, bool upper, bool transposed, bool unit) {
      check_square(a);
      const Tensor x =
          linalg_solve_triangular(transposed ? mT(a) : a, self, upper != transposed, true, unit);
      const Tensor coefficients = expand(a, joined(batch_of(x), a.sizes().last(2)));
      return Pair(x, mT(clone(mT(coefficients), MemoryFormat::Contiguous)));
    });

const Op linalg_solve_matrices_op =
    composite(
        "_linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> "
        "(Tensor result, Tensor LU, Tensor pivots, Tensor info)",
        [](const Tensor& a, const Tensor& b, bool left, bool check_errors) {
          check_system(a, b, left);
          const auto [factors, pivots, info] = linalg_lu_factor_ex(a, true, check_errors);
          return Quadruple(linalg_lu_solve(factors, pivots, b, left), factors, pivots, info);
        })
        .gradient("A, B", "grad, A, result, LU, pivots, left, needed", solve_gradients)
        .internal();

const Op linalg_solve_ex_op = composite(
    "linalg_solve_ex(Tensor A, Tensor B, *, bool left=True, bool check_errors=False) -> (Tensor "
    "result, Tensor info)",
    solve_system);

const Op linalg_solve_op =
    composite("linalg_solve(Tensor A, Tensor B, *, bool left=True) -> Tensor",
              [](const Tensor& a, const Tensor& b, bool left) {
                return std::get<0>(solve_system(a, b, left, true));
              });

const Op linalg_inv_ex_op =
    composite(
        "linalg_inv_ex(Tensor A, *, bool check_errors=False) -> (Tensor inverse, Tensor info)",
        [](const Tensor& a, bool check_errors) {
          check_square(a);
          const auto [factors, pivots, info] = linalg_lu_factor_ex(a, true, check_errors);
          return Pair(linalg_lu_solve(factors, pivots, mT(identity_like(a))), info);
        })
        .gradient("A", "grad, inverse", [](const Tensor& grad, const Tensor& inverted) {
          return coefficient_gradient(matmul(adjoint(inverted), grad), inverted, true);
        });

const Op linalg_inv_op = composite("linalg_inv(Tensor A) -> Tensor", [](const Tensor& a) {
  return std::get<0>(linalg_inv_ex(a, true));
});

const Op inverse_op = composite("inverse(Tensor self) -> Tensor",
                                [](const Tensor& self) { return linalg_inv(self); });

const Op linalg_tensorinv_op =
    composite("linalg_tensorinv(Tensor self, int ind=2) -> Tensor", tensor_inverse);

const Op linalg_tensorsolve_op = composite(
    "linalg_tensorsolve(Tensor self, Tensor other, int[]? dims=None) -> Tensor", tensor_solve);

const Op linalg_det_op = composite("linalg_det(Tensor A) -> Tensor", [](const Tensor& a) {
                           return prod(determinant_factors(a), -1);
                         }).gradient("A", "grad, A, result", determinant_gradient);

const Op det_op =
    composite("det(Tensor self) -> Tensor", [](const Tensor& self) { return linalg_det(self); });

const Op linalg_slogdet_op =
    composite("linalg_slogdet(Tensor A) -> (Tensor sign, Tensor logabsdet)", [](const Tensor& a) {
      const Tensor values = determinant_factors(a);
      return Pair(prod(sgn(values), -1), sum(log(abs(values)), -1));
    }).gradient("A", "grad_sign, grad_logabsdet, A, sign", log_determinant_gradient);

const Op slogdet_op = composite("slogdet(Tensor self) -> (Tensor sign, Tensor logabsdet)",
                                [](const Tensor& self) { return linalg_slogdet(self); });

const Op logdet_op = composite("logdet(Tensor self) -> Tensor", [](const Tensor& self) {
  const auto [sign, magnitude] = linalg_slogdet(self);
  if (is_complex(self.dtype())) return log(sign) + magnitude;
  return masked_fill(magnitude, sign < 0, std::numeric_limits<double>::quiet_NaN());
});

}  // namespace rushlight
