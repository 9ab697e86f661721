// The LU factorisation, and solving with it.
#include <numeric>

#include "ops/linalg/matrices.h"

namespace rushlight {
namespace {

using namespace linalg;

constinit const lapack::Routine getrf("getrf");
constinit const lapack::Routine getrs("getrs");

Triple factor(const Tensor& a, bool pivot, bool check_errors) {
  check_matrix(a);
  check_precision(a);
  check<ErrorKind::NotImplemented>(pivot, "LU without pivoting is not implemented on the CPU");
  const Tensor factors = copy_to_columns(a);
  const Tensor pivots = allocate(joined(batch_of(a), shorter_side(a)), a.options(DType::Int32));
  const Tensor info = blank_info(a);
  const Stack matrices(factors), swaps(pivots, 1), status(info, 0);
  for_each_matrix(a, [&](int64_t i) {
    getrf(a.dtype(), a.size(-2), a.size(-1), matrices[i], matrices.lead(), swaps[i], status[i]);
  });
  if (check_errors) _linalg_check_errors(info, "lu_factor", a.dim() == 2);
  return {factors, pivots, info};
}

// LAPACK follows pivots blindly.
Tensor checked_pivots(const Tensor& pivots, int64_t rows) {
  check(pivots.dtype() == DType::Int32,
        "pivots must be torch.int32, as lu_factor gives them, but are {}", pivots.dtype());
  Tensor dense = contiguous(pivots);
  if (!dense.has_data()) return dense;
  for (const int32_t row : Span<int32_t>(dense.data<int32_t>(), dense.numel())) {
    check(row >= 1 && row <= rows, "pivots must be from 1 to {}, but one is {}", rows, row);
  }
  return dense;
}

void check_pivots_shape(const Tensor& factors, const Tensor& pivots) {
  const Dims expected = joined(batch_of(factors), shorter_side(factors));
  check(pivots.sizes() == expected, "factors of shape {} need pivots of shape {}, but got {}",
        factors.sizes(), Ints(expected), pivots.sizes());
}

// Element i is the row of A that became row i of LU.
Tensor row_order(const Tensor& pivots, int64_t rows) {
  check(pivots.dim() >= 1 && pivots.size(-1) <= rows, "pivots of shape {} do not fit {} rows",
        pivots.sizes(), rows);
  const Tensor dense = checked_pivots(pivots, rows);
  Tensor orders = allocate(joined(pivots.sizes().drop_last(), rows), pivots.options(DType::Int64));
  if (!orders.has_data()) return orders;
  const Stack swaps(dense, 1);
  for (int64_t i = 0; i < orders.numel() / rows; ++i) {
    int64_t* order = orders.data<int64_t>() + i * rows;
    std::iota(order, order + rows, 0);
    for (int64_t k = 0; k < pivots.size(-1); ++k)
      std::swap(order[k], order[swaps.integers(i)[k] - 1]);
  }
  return orders;
}

// For each element of `a`, the row that the pivots take it from.
Tensor source_rows(const Tensor& pivots, const Tensor& a) {
  return expand(unsqueeze(_lu_row_order(pivots, a.size(-2)), -1), a.sizes());
}

Tensor unit_lower(const Tensor& factors) {
  const Tensor left = narrow(factors, -1, 0, shorter_side(factors));
  return tril(left, -1) + identity_like(left);
}

Tensor upper_factor(const Tensor& factors) {
  return triu(narrow(factors, -2, 0, shorter_side(factors)));
}

// With A = P L U square, L^-1 P^T dA U^-1 has L^-1 dL below its diagonal and dU U^-1 elsewhere.
// What lies beyond the square part of a wide or a tall matrix follows from it by one triangular
// solve.
Tensor factor_gradient(const Tensor& grad, const Tensor& factors, const Tensor& pivots) {
  const int64_t k = shorter_side(factors);
  const auto square = [k](const Tensor& x) { return narrow(narrow(x, -1, 0, k), -2, 0, k); };
  const auto right = [k](const Tensor& x) { return slice(x, -1, k); };
  const auto below = [k](const Tensor& x) { return slice(x, -2, k); };
  const Tensor l_h = adjoint(unit_lower(square(factors)));
  const Tensor u_h = adjoint(triu(square(factors)));
  const bool wide = factors.size(-1) > k;
  const bool tall = factors.size(-2) > k;

  Tensor of_lower = matmul(l_h, tril(square(grad), -1));
  Tensor of_upper = matmul(triu(square(grad)), u_h);
  if (wide) of_lower = of_lower - matmul(right(grad), adjoint(right(factors)));
  if (tall) of_upper = of_upper - matmul(adjoint(below(factors)), below(grad));
  const auto over_l = [&](const Tensor& x) {
    return linalg_solve_triangular(l_h, x, true, true, true);
  };
  const auto over_u = [&](const Tensor& x) {
    return linalg_solve_triangular(u_h, x, false, false);
  };
  const Tensor inner = tril(of_lower, -1) + triu(of_upper);
  const Tensor permuted = tall   ? over_u(cat({over_l(inner), below(grad)}, -2))
                          : wide ? over_l(cat({over_u(inner), right(grad)}, -1))
                                 : over_l(over_u(inner));
  return scatter(permuted, -2, source_rows(pivots, permuted), permuted);
}

Tensor solve_factored(const Tensor& factors, const Tensor& pivots, const Tensor& b, bool left,
                      bool is_adjoint) {
  check_system(factors, b, left);
  check_pivots_shape(factors, pivots);
  if (!left) return adjoint(solve_factored(factors, pivots, adjoint(b), true, !is_adjoint));
  const Dims batch = broadcast_sizes(batch_of(factors), batch_of(b));
  const int64_t n = factors.size(-1);
  const Tensor columns = as_columns(factors);
  const Tensor dense_pivots = checked_pivots(pivots, n);
  Tensor x = copy_to_columns(b, batch);
  const Stack matrices(columns, 2, batch), swaps(dense_pivots, 1, batch), solutions(x);
  const char adjoint_letter = is_complex(b.dtype()) ? 'C' : 'T';
  for_each_strip(x, true, [&](int64_t i, int64_t first, int64_t count) {
    int32_t status = 0;
    getrs(b.dtype(), is_adjoint ? adjoint_letter : 'N', n, count, matrices[i], n, swaps[i],
          solutions.at(i, 0, first), n, &status);
  });
  return x;
}

Pair solve_factored_gradients(const Tensor& grad, const Tensor& factors, const Tensor& pivots,
                              const Tensor& x, bool left, bool is_adjoint, Needed needed) {
  const Tensor grad_b = linalg_lu_solve(factors, pivots, grad, left, !is_adjoint);
  if (!needed[0]) return {Tensor(), grad_b};
  const Tensor of_system = -(left ? matmul(grad_b, adjoint(x)) : matmul(adjoint(x), grad_b));
  const Tensor of_a = is_adjoint ? adjoint(of_system) : of_system;
  const Tensor of_product = gather(of_a, -2, source_rows(pivots, of_a));
  return {tril(matmul(of_product, adjoint(triu(factors))), -1) +
              triu(matmul(adjoint(unit_lower(factors)), of_product)),
          grad_b};
}

Triple unpack(const Tensor& factors, const Tensor& pivots, bool unpack_data, bool unpack_pivots) {
  check_matrix(factors, "LU_data");
  const auto nothing = [&] { return empty(0, factors.options()); };
  Tensor permutation = nothing();
  if (unpack_pivots) {
    check_pivots_shape(factors, pivots);
    const int64_t rows = factors.size(-2);
    const Tensor row_numbers = unsqueeze(arange(rows, pivots.options(DType::Int64)), -1);
    permutation = cast(row_numbers == unsqueeze(_lu_row_order(pivots, rows), -2), factors.dtype());
  }
  if (!unpack_data) return {permutation, nothing(), nothing()};
  return {permutation, contiguous(unit_lower(factors)), contiguous(upper_factor(factors))};
}

}  // namespace

const Op linalg_lu_factor_ex_op =
    primitive(
        "linalg_lu_factor_ex(Tensor A, *, bool pivot=True, bool check_errors=False) -> (Tensor LU, "
        "Tensor pivots, Tensor info)",
        factor)
        .gradient("A", "grad, LU, pivots", factor_gradient);

const Op linalg_lu_factor_op =
    composite("linalg_lu_factor(Tensor A, *, bool pivot=True) -> (Tensor LU, Tensor pivots)",
              [](const Tensor& a, bool pivot) {
                const auto [factors, pivots, info] = linalg_lu_factor_ex(a, pivot, true);
                return Pair(factors, pivots);
              });

const Op lu_row_order_op =
    primitive("_lu_row_order(Tensor pivots, int rows) -> Tensor", row_order).internal();

const Op lu_unpack_op = composite(
    "lu_unpack(Tensor LU_data, Tensor LU_pivots, bool unpack_data=True, bool unpack_pivots=True) "
    "-> (Tensor P, Tensor L, Tensor U)",
    unpack);

const Op linalg_lu_op =
    composite("linalg_lu(Tensor A, *, bool pivot=True) -> (Tensor P, Tensor L, Tensor U)",
              [](const Tensor& a, bool pivot) {
                const auto [factors, pivots, info] = linalg_lu_factor_ex(a, pivot);
                return lu_unpack(factors, pivots);
              });

const Op linalg_lu_solve_op =
    primitive(
        "linalg_lu_solve(Tensor LU, Tensor pivots, Tensor B, *, bool left=True, bool "
        "adjoint=False) -> Tensor",
        solve_factored)
        .gradient("LU, B", "grad, LU, pivots, result, left, adjoint, needed",
                  solve_factored_gradients);

const Op lu_solve_op =
    composite("lu_solve(Tensor self, Tensor LU_data, Tensor LU_pivots) -> Tensor",
              [](const Tensor& self, const Tensor& factors, const Tensor& pivots) {
                return linalg_lu_solve(factors, pivots, self);
              });

}  // namespace rushlight
