// The singular value decomposition, and the ranks and pseudoinverses that follow from it.
#include "ops/linalg/spectral.h"

namespace rushlight {
namespace {

using namespace linalg;
using lapack::Scratch;
using Driver = std::optional<std::string_view>;
using Tolerance = std::optional<double>;

constinit const lapack::Routine gesdd("gesdd");

// `job` is LAPACK's: 'A' for all the vectors, 'S' for as many as there are values, 'N' for none.
Triple decompose(const Tensor& a, char job, Driver driver) {
  check_matrix(a);
  check_precision(a);
  check(!driver, "driver= chooses among CUDA's methods, so it must be None on the CPU");
  const DType dtype = a.dtype();
  const int64_t m = a.size(-2), n = a.size(-1), k = std::min(m, n);
  const int64_t kept = job == 'S' ? k : 0;
  const Tensor copy = copy_to_columns(a);
  check_finite(copy);
  const Tensor u = allocate_columns(batch_of(a), m, job == 'A' ? m : kept, a.options());
  const Tensor s = allocate(joined(batch_of(a), k), a.options(real_dtype(dtype)));
  const Tensor vh = allocate_columns(batch_of(a), job == 'A' ? n : kept, n, a.options());
  if (k == 0) return {copy_(u, identity_like(u)), s, copy_(vh, identity_like(vh))};
  const Tensor info = blank_info(a);
  const Stack matrices(copy), lefts(u), values(s, 1), rights(vh), status(info, 0);
  const int64_t real_count = job == 'N' ? 7 * k : k * std::max(5 * k + 7, 2 * (m + n) + 1);
  for_each_matrix(a, [&](int64_t i) {
    const Scratch integers(8 * k, DType::Int32),
        reals(is_complex(dtype) ? real_count : 0, real_dtype(dtype));
    lapack::with_workspace(dtype, [&](char* work, int64_t size) {
      const auto call = [&](const auto&... last) {
        gesdd(dtype, job, m, n, matrices[i], m, values[i], lefts[i], m, rights[i], rights.lead(),
              work, size, last..., status[i]);
      };
      is_complex(dtype) ? call(reals.get(), integers.get()) : call(integers.get());
    });
  });
  check_converged(info);
  return {u, s, vh};
}

// U^H dA V has the change of the values on its diagonal. Elsewhere it gives the sum of U^H dU and
// V^H dV by the gaps between the values, and their difference by the sums of the values. Vectors
// beyond the values' count are arbitrary, and are left out.
Tensor decomposition_gradient(const Tensor& full_grad_u, const Tensor& grad_s,
                              const Tensor& full_grad_vh, const Tensor& full_u, const Tensor& s,
                              const Tensor& full_vh) {
  const int64_t k = s.size(-1);
  const Tensor u = narrow(full_u, -1, 0, k), grad_u = narrow(full_grad_u, -1, 0, k);
  const Tensor vh = narrow(full_vh, -2, 0, k), grad_vh = narrow(full_grad_vh, -2, 0, k);
  const Tensor by_row = unsqueeze(s, -1), by_column = unsqueeze(s, -2);
  const Tensor of_u = matmul(adjoint(u), grad_u);
  const Tensor of_v = matmul(vh, adjoint(grad_vh));
  check_phase_is_ignored(of_u + of_v);
  const Tensor inner = over_gaps(off_diagonal(skew_part(of_u + of_v)), gaps_between(s)) +
                       over_gaps(skew_part(of_u - of_v), by_row + by_column) + diag_embed(grad_s);
  if (u.size(-2) > k) {
    const Tensor outside = grad_u - matmul(u, of_u);
    return matmul(matmul(u, inner) + over_gaps(outside, by_column), vh);
  }
  if (vh.size(-1) == k) return matmul(u, matmul(inner, vh));
  const Tensor outside = grad_vh - matmul(adjoint(of_v), vh);
  return matmul(u, matmul(inner, vh) + over_gaps(outside, by_row));
}

void check_for_rank(const Tensor& a, const Tensor& atol, const Tensor& rtol) {
  check_matrix(a);
  check_precision(a);
  for (const Tensor& tolerance : {atol, rtol}) {
    check(!tolerance.defined() || !is_complex(tolerance.dtype()), "a tolerance cannot be complex");
  }
}

// Which of the magnitudes count as more than zero.
Tensor significant(const Tensor& a, const Tensor& magnitudes, const Tensor& atol,
                   const Tensor& rtol) {
  if (magnitudes.numel() == 0) return magnitudes > 0;
  const auto for_each = [](const Tensor& tolerance) { return unsqueeze(tolerance, -1); };
  const Tensor largest = amax(magnitudes, -1, true);
  const double rounding =
      epsilon_of(a.dtype()) * static_cast<double>(std::max(a.size(-2), a.size(-1)));
  Tensor relative = rtol.defined() ? for_each(rtol) * largest : rounding * largest;
  if (!atol.defined()) return magnitudes > relative;
  // An absolute tolerance replaces the default relative one.
  if (!rtol.defined()) relative = relative * (for_each(atol) <= 0);
  return magnitudes > maximum(for_each(atol), relative);
}

Tensor rank_of(const Tensor& self, const Tensor& atol, const Tensor& rtol, bool hermitian) {
  check_for_rank(self, atol, rtol);
  const Tensor a = detach(self);
  const Tensor magnitudes = hermitian ? abs(linalg_eigvalsh(a)) : linalg_svdvals(a);
  return sum(significant(a, magnitudes, atol, rtol), -1);
}

Tensor pseudoinverse(const Tensor& a, const Tensor& atol, const Tensor& rtol, bool hermitian) {
  check_for_rank(a, atol, rtol);
  const auto invert = [&](const Tensor& v, const Tensor& values, const Tensor& u) {
    const Tensor kept = significant(a, abs(values), atol, rtol);
    return matmul(v * unsqueeze(masked_fill(1 / values, logical_not(kept), 0), -2), adjoint(u));
  };
  if (hermitian) {
    const auto [values, vectors] = linalg_eigh(a);
    return invert(vectors, values, vectors);
  }
  const auto [u, s, vh] = linalg_svd(a, false);
  return invert(adjoint(vh), s, u);
}

Tensor as_tensor(Tolerance tolerance, const Tensor& beside) {
  return tolerance ? scalar_tensor(*tolerance, beside.options(DType::Float64)) : Tensor();
}

Tensor pseudoinverse_by_ratio(const Tensor& self, double rcond, bool hermitian) {
  return linalg_pinv(self, Tensor(), as_tensor(rcond, self), hermitian);
}

}  // namespace

const Op linalg_svd_op =
    primitive(
        "linalg_svd(Tensor A, bool full_matrices=True, *, str? driver=None) -> (Tensor U, Tensor "
        "S, Tensor Vh)",
        [](const Tensor& a, bool full_matrices, Driver driver) {
          return decompose(a, full_matrices ? 'A' : 'S', driver);
        })
        .gradient("A", "grad_U, grad_S, grad_Vh, U, S, Vh", decomposition_gradient);

const Op linalg_svdvals_op =
    composite("linalg_svdvals(Tensor A, *, str? driver=None) -> Tensor", [](const Tensor& a,
                                                                            Driver driver) {
      return std::get<1>(linalg_svd(a, false, driver));
    }).kernel([](const Tensor& a, Driver driver) {
      return std::get<1>(decompose(a, 'N', driver));
    });

const Op svd_op = composite(
    "svd(Tensor self, bool some=True, bool compute_uv=True) -> (Tensor U, Tensor S, Tensor V)",
    [](const Tensor& self, bool some, bool compute_uv) {
      if (compute_uv) {
        const auto [u, s, vh] = linalg_svd(self, !some);
        return Triple(u, s, adjoint(vh));
      }
      const Tensor s = linalg_svdvals(self);
      const auto blank = [&](int64_t n) {
        return zeros(joined(batch_of(self), {n, n}), self.options());
      };
      return Triple(blank(self.size(-2)), s, mT(blank(self.size(-1))));
    });

const Op linalg_pinv_op = composite(
                              "linalg_pinv.atol_rtol_tensor(Tensor self, *, Tensor? atol=None, "
                              "Tensor? rtol=None, bool hermitian=False) -> Tensor",
                              pseudoinverse)
                              .gradient("self", "grad, self, result", pseudoinverse_gradient);

const Op linalg_pinv_float_op = composite(
    "linalg_pinv.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, bool "
    "hermitian=False) -> Tensor",
    [](const Tensor& self, Tolerance atol, Tolerance rtol, bool hermitian) {
      return linalg_pinv(self, as_tensor(atol, self), as_tensor(rtol, self), hermitian);
    });

const Op linalg_pinv_rcond_tensor_op =
    composite("linalg_pinv.rcond_tensor(Tensor self, Tensor rcond, bool hermitian=False) -> Tensor",
              [](const Tensor& self, const Tensor& rcond, bool hermitian) {
                return linalg_pinv(self, Tensor(), rcond, hermitian);
              });

const Op linalg_pinv_rcond_op =
    composite("linalg_pinv(Tensor self, float rcond, bool hermitian=False) -> Tensor",
              pseudoinverse_by_ratio);

const Op pinverse_op = composite(
    "pinverse(Tensor self, float rcond=1e-15) -> Tensor",
    [](const Tensor& self, double rcond) { return pseudoinverse_by_ratio(self, rcond, false); });

const Op linalg_matrix_rank_op = composite(
    "linalg_matrix_rank.atol_rtol_tensor(Tensor self, *, Tensor? atol=None, Tensor? rtol=None, "
    "bool hermitian=False) -> Tensor",
    rank_of);

const Op linalg_matrix_rank_float_op = composite(
    "linalg_matrix_rank.atol_rtol_float(Tensor self, *, float? atol=None, float? rtol=None, bool "
    "hermitian=False) -> Tensor",
    [](const Tensor& self, Tolerance atol, Tolerance rtol, bool hermitian) {
      return rank_of(self, as_tensor(atol, self), as_tensor(rtol, self), hermitian);
    });

const Op linalg_matrix_rank_tol_tensor_op = composite(
    "linalg_matrix_rank.tol_tensor(Tensor self, Tensor tol, bool hermitian=False) -> Tensor",
    [](const Tensor& self, const Tensor& tol, bool hermitian) {
      return rank_of(self, tol, as_tensor(0, self), hermitian);
    });

const Op linalg_matrix_rank_tol_op =
    composite("linalg_matrix_rank(Tensor self, float tol, bool hermitian=False) -> Tensor",
              [](const Tensor& self, double tol, bool hermitian) {
                return rank_of(self, as_tensor(tol, self), as_tensor(0, self), hermitian);
              });

}  // namespace rushlight
