// Powers and exponentials of matrices, cross products, and Vandermonde matrices.
#include <cmath>
#include <vector>

#include "core/threads.h"
#include "ops/linalg/matrices.h"
#include "ops/promoting.h"

namespace rushlight {
namespace {

using namespace linalg;

Tensor matrix_to_power(const Tensor& a, int64_t n) {
  check_square(a);
  // The identity is a function of A too, with a gradient of zero.
  if (n == 0) return copy_(clone(a, MemoryFormat::Contiguous), identity_like(a));
  if (n == 1) return clone(a, MemoryFormat::Contiguous);
  Tensor base = n < 0 ? linalg_inv(a) : a;
  Tensor result;
  for (uint64_t bits = n < 0 ? -static_cast<uint64_t>(n) : n; bits != 0; bits >>= 1) {
    if (bits & 1) result = result.defined() ? matmul(result, base) : base;
    if (bits > 1) base = matmul(base, base);
  }
  return result;
}

// The series reaches full precision for matrices up to this norm.
constexpr double kSeriesRadius = 2;

// By Horner's rule in A^4, on blocks of four terms.
Tensor exponential_series(const Tensor& a) {
  const int blocks = real_dtype(a.dtype()) == DType::Float64 ? 6 : 4;
  const Tensor squared = matmul(a, a);
  const std::vector<Tensor> powers{identity_like(a), a, squared, matmul(squared, a)};
  const Tensor fourth = matmul(squared, squared);
  const auto coefficient = [](int k) { return 1 / std::tgamma(k + 1); };
  Tensor total;
  for (int first = 4 * (blocks - 1); first >= 0; first -= 4) {
    total = total.defined() ? matmul(total, fourth) : zeros(a.sizes(), a.options());
    for (int k = 3; k >= 0; --k) add_(total, powers[k], coefficient(first + k));
  }
  return total;
}

// The 1-norm of each matrix, or zero where that is not finite.
Tensor finite_norms(const Tensor& a) {
  return nan_to_num(amax(sum(abs(detach(a)), -2, true), -1, true), 0, 0);
}

// exp(A) = exp(A / 2^s)^(2^s), with each matrix's own s.
Tensor exponential(const Tensor& a) {
  check_square(a);
  check(is_inexact(a.dtype()), "expected a floating point or complex tensor, but got {}",
        a.dtype());
  if (!a.has_data()) return allocate(a.sizes(), a.options());
  if (a.size(-1) == 1) return exp(a);
  const Tensor halvings = clamp_min(ceil(log2(finite_norms(a) / kSeriesRadius)), 0);
  const auto fewest = item(amin(halvings)).to<int64_t>(), most = item(amax(halvings)).to<int64_t>();
  Tensor result = exponential_series(a * exp2(-halvings));
  for (int64_t step = 0; step < most; ++step) {
    const Tensor squared = matmul(result, result);
    result = step < fewest ? squared : where(halvings > step, squared, result);
    poll_interrupt();
  }
  return result;
}

// The derivative of exp at X along G is the top right block of exp([[X, G], [0, X]]). It is linear
// in G, which is scaled so that its size adds no squarings.
Tensor exponential_gradient(const Tensor& grad, const Tensor& a) {
  if (a.numel() == 0) return grad;
  const int64_t n = a.size(-1);
  const Tensor x = adjoint(a);
  const Tensor scale = clamp_min(finite_norms(grad), 1);
  const Tensor block = cat({cat({x, grad / scale}, -1), cat({zeros_like(x), x}, -1)}, -2);
  return narrow(narrow(linalg_matrix_exp(block), -2, 0, n), -1, n, n) * scale;
}

Tensor cross_product(const Tensor& a, const Tensor& b, int64_t dim) {
  check(a.dim() == b.dim(), "shapes {} and {} must have the same number of dimensions", a.sizes(),
        b.sizes());
  check(a.size(dim) == 3 && b.size(dim) == 3,
        "dimension {} must have length 3, but the shapes are {} and {}", dim, a.sizes(), b.sizes());
  check_same_dtype(a, b);
  const std::vector<Tensor> x = unbind(a, dim), y = unbind(b, dim);
  const auto minor = [&](int i, int j) { return x[i] * y[j] - x[j] * y[i]; };
  return stack({minor(1, 2), minor(2, 0), minor(0, 1)}, dim);
}

Tensor increasing_powers(const Tensor& x, std::optional<int64_t> columns) {
  const Tensor points = x.dim() == 0 ? unsqueeze(x, 0) : x;
  const int64_t count = columns.value_or(points.size(-1));
  check(count > 1, "N must be greater than 1, but is {}", count);
  return unflatten(vander(ravel(points), count, true), 0, points.sizes());
}

}  // namespace

const Op linalg_matrix_power_op =
    composite("linalg_matrix_power(Tensor self, int n) -> Tensor", matrix_to_power);

const Op matrix_power_op = composite("matrix_power(Tensor self, int n) -> Tensor", matrix_to_power);

const Op linalg_matrix_exp_op = composite("linalg_matrix_exp(Tensor self) -> Tensor", exponential)
                                    .computes_in_float32()
                                    .gradient("self", "grad, self", exponential_gradient);

const Op matrix_exp_op = composite("matrix_exp(Tensor self) -> Tensor",
                                   [](const Tensor& self) { return linalg_matrix_exp(self); });

const Op linalg_cross_op = promoting_composite(
    "linalg_cross(Tensor self, Tensor other, *, int dim=-1) -> Tensor", cross_product);

const Op cross_op =
    composite("cross(Tensor self, Tensor other, int? dim=None) -> Tensor",
              [](const Tensor& self, const Tensor& other, std::optional<int64_t> dim) {
                const Ints sizes = self.sizes();
                const int64_t first_of_three = std::ranges::find(sizes, 3) - sizes.begin();
                check(dim || first_of_three < self.dim(), "no dimension of shape {} has length 3",
                      self.sizes());
                return linalg_cross(self, other, dim.value_or(first_of_three));
              });

const Op linalg_vander_op =
    composite("linalg_vander(Tensor x, *, int? N=None) -> Tensor", increasing_powers);

const Op linalg_diagonal_op = composite(
    "linalg_diagonal(Tensor(a) A, *, int offset=0, int dim1=-2, int dim2=-1) -> Tensor(a)",
    [](const Tensor& a, int64_t offset, int64_t dim1, int64_t dim2) {
      return diagonal(a, offset, dim1, dim2);
    });

}  // namespace rushlight
