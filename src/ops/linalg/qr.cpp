// The QR factorisation, and the Householder reflectors that it is made of.
#include "ops/linalg/matrices.h"

namespace rushlight {
namespace {

using namespace linalg;

constinit const lapack::Routine factor_routine("geqrf");
constinit const lapack::Routine expand_routine("orgqr", "ungqr");
constinit const lapack::Routine apply_routine("ormqr", "unmqr");

Pair reflectors_of(const Tensor& a) {
  check_matrix(a);
  check_precision(a);
  const Tensor packed = copy_to_columns(a);
  const Tensor tau = allocate(joined(batch_of(a), shorter_side(a)), a.options());
  const Stack matrices(packed), scales(tau, 1);
  for_each_matrix(a, [&](int64_t i) {
    int32_t status = 0;
    lapack::with_workspace(a.dtype(), [&](char* work, int64_t size) {
      factor_routine(a.dtype(), a.size(-2), a.size(-1), matrices[i], matrices.lead(), scales[i],
                     work, size, &status);
    });
  });
  return {packed, tau};
}

void check_reflectors(const Tensor& packed, const Tensor& tau) {
  check_matrix(packed, "input");
  check_precision(packed);
  check_same_dtype(packed, tau);
  check(tau.dim() == packed.dim() - 1 && tau.sizes().drop_last() == batch_of(packed) &&
            tau.size(-1) <= shorter_side(packed),
        "reflectors of shape {} need a tau with the same batch and at most {} elements each, but "
        "got shape {}",
        packed.sizes(), shorter_side(packed), tau.sizes());
}

void check_expandable(const Tensor& packed, const Tensor& tau) {
  check_reflectors(packed, tau);
  check(packed.size(-2) >= packed.size(-1),
        "input must have at least as many rows as columns, but has shape {}", packed.sizes());
}

void check_applicable(const Tensor& packed, const Tensor& tau, const Tensor& other, bool left) {
  check_reflectors(packed, tau);
  check_matrix(other, "other");
  check_same_dtype(packed, other);
  check(batch_of(other) == batch_of(packed) && other.size(left ? -2 : -1) == packed.size(-2),
        "cannot apply reflectors of shape {} to shape {} from the {}", packed.sizes(),
        other.sizes(), left ? "left" : "right");
}

// Overwrites reflectors that lie by columns with the leading columns of their product.
Tensor expand_in_place(const Tensor& q, const Tensor& tau) {
  const Tensor dense_tau = contiguous(tau);
  const Stack matrices(q), scales(dense_tau, 1);
  for_each_matrix(q, [&](int64_t i) {
    int32_t status = 0;
    lapack::with_workspace(q.dtype(), [&](char* work, int64_t size) {
      expand_routine(q.dtype(), q.size(-2), q.size(-1), tau.size(-1), matrices[i], matrices.lead(),
                     scales[i], work, size, &status);
    });
  });
  return q;
}

Tensor apply_by_lapack(const Tensor& packed, const Tensor& tau, const Tensor& other, bool left,
                       bool transposed) {
  check_applicable(packed, tau, other, left);
  // LAPACK may write to the reflectors while it works.
  const Tensor columns = copy_to_columns(packed);
  const Tensor dense_tau = contiguous(tau);
  Tensor result = copy_to_columns(other);
  if (tau.numel() == 0) return result;
  const Stack matrices(columns), scales(dense_tau, 1), results(result);
  const char adjoint_letter = is_complex(other.dtype()) ? 'C' : 'T';
  for_each_matrix(result, [&](int64_t i) {
    int32_t status = 0;
    lapack::with_workspace(other.dtype(), [&](char* work, int64_t size) {
      apply_routine(other.dtype(), left ? 'L' : 'R', transposed ? adjoint_letter : 'N',
                    other.size(-2), other.size(-1), tau.size(-1), matrices[i], matrices.lead(),
                    scales[i], results[i], results.lead(), work, size, &status);
    });
  });
  return result;
}

// The reflectors' product is I - V T V^H, where D = diag(tau) and T = (I + D triu(V^H V, 1))^-1 D.
// Autograd sees this form.
Tensor apply_as_block(const Tensor& packed, const Tensor& tau, const Tensor& other, bool left,
                      bool transposed) {
  check_applicable(packed, tau, other, left);
  const Tensor used = narrow(packed, -1, 0, tau.size(-1));
  const Tensor v = tril(used, -1) + identity_like(used);
  const Tensor v_h = adjoint(v);
  const Tensor block = linalg_solve_triangular(unsqueeze(tau, -1) * matmul(v_h, v), diag_embed(tau),
                                               true, true, true);
  const Tensor middle = transposed ? adjoint(block) : block;
  return other - (left ? matmul(v, matmul(middle, matmul(v_h, other)))
                       : matmul(matmul(matmul(other, v), middle), v_h));
}

Pair factor(const Tensor& a, std::string_view mode) {
  check(mode == "reduced" || mode == "complete" || mode == "r",
        "mode must be 'reduced', 'complete' or 'r', but is '{}'", mode);
  const auto [packed, tau] = reflectors_of(a);
  const int64_t k = shorter_side(a);
  const int64_t width = mode == "complete" ? a.size(-2) : k;
  const Tensor r = triu_(copy_to_columns(narrow(packed, -2, 0, width)));
  if (mode == "r") return {allocate(0, a.options()), r};
  if (width == a.size(-1)) return {expand_in_place(packed, tau), r};
  const Tensor q = allocate_columns(batch_of(a), a.size(-2), width, a.options());
  copy_(narrow(q, -1, 0, k), narrow(packed, -1, 0, k));
  return {expand_in_place(q, tau), r};
}

// Q^H dA R^-1 is the skew-Hermitian Q^H dQ plus the upper triangular dR R^-1, whose diagonal is
// real.
Tensor tall_gradient(const Tensor& grad_q, const Tensor& grad_r, const Tensor& q, const Tensor& r) {
  const Tensor upper = triu(matmul(grad_r, adjoint(r)) - matmul(adjoint(q), grad_q));
  const Tensor mirrored = upper + adjoint(upper) - diag_embed(real(main_diagonal(upper)));
  return linalg_solve_triangular(adjoint(r), grad_q + matmul(q, mirrored), false, false);
}

Tensor factor_gradient(const Tensor& grad_q, const Tensor& grad_r, const Tensor& q, const Tensor& r,
                       std::string_view mode) {
  check(mode != "r", "the derivative of linalg.qr needs Q, which mode='r' does not compute");
  const int64_t k = r.size(-2);
  check(k <= r.size(-1), "a complete QR of a tall matrix has no derivative: use mode='reduced'");
  if (k == r.size(-1)) return tall_gradient(grad_q, grad_r, q, r);
  // The columns of R beyond its square part are Q^H times those of A.
  const Tensor grad_rest = slice(grad_r, -1, k);
  const Tensor through_q = matmul(q, matmul(slice(r, -1, k), adjoint(grad_rest)));
  return cat({tall_gradient(grad_q + through_q, narrow(grad_r, -1, 0, k), q, narrow(r, -1, 0, k)),
              matmul(q, grad_rest)},
             -1);
}

}  // namespace

const Op geqrf_op = primitive("geqrf(Tensor self) -> (Tensor a, Tensor tau)", reflectors_of);

const Op ormqr_op = composite(
                        "ormqr(Tensor self, Tensor input2, Tensor input3, bool left=True, bool "
                        "transpose=False) -> Tensor",
                        apply_as_block)
                        .kernel(apply_by_lapack);

const Op linalg_householder_product_op =
    composite("linalg_householder_product(Tensor input, Tensor tau) -> Tensor",
              [](const Tensor& packed, const Tensor& tau) {
                check_expandable(packed, tau);
                return ormqr(packed, tau, expand(identity_like(packed), packed.sizes()));
              })
        .kernel([](const Tensor& packed, const Tensor& tau) {
          check_expandable(packed, tau);
          return expand_in_place(copy_to_columns(packed), tau);
        });

const Op orgqr_op = composite(
    "orgqr(Tensor self, Tensor input2) -> Tensor",
    [](const Tensor& self, const Tensor& tau) { return linalg_householder_product(self, tau); });

const Op linalg_qr_op =
    primitive("linalg_qr(Tensor A, str mode='reduced') -> (Tensor Q, Tensor R)", factor)
        .gradient("A", "grad_Q, grad_R, Q, R, mode", factor_gradient);

const Op qr_op = composite(
    "qr(Tensor self, bool some=True) -> (Tensor Q, Tensor R)",
    [](const Tensor& self, bool some) { return linalg_qr(self, some ? "reduced" : "complete"); });

}  // namespace rushlight
