// Least squares, by any of LAPACK's four drivers.
#include <cctype>
#include <cstring>

#include "ops/linalg/matrices.h"

namespace rushlight {
namespace {

using namespace linalg;
using lapack::Scratch;

constinit const lapack::Routine gels("gels");
constinit const lapack::Routine gelsy("gelsy");
constinit const lapack::Routine gelsd("gelsd");
constinit const lapack::Routine gelss("gelss");

enum class Driver : uint8_t { Qr, PivotedQr, DividedSvd, Svd };

Driver driver_named(std::optional<std::string_view> given) {
  std::string name(given.value_or("gelsy"));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name == "gels") return Driver::Qr;
  if (name == "gelsy") return Driver::PivotedQr;
  if (name == "gelsd") return Driver::DividedSvd;
  check(name == "gelss", "driver must be 'gels', 'gelsy', 'gelsd' or 'gelss', but is '{}'", name);
  return Driver::Svd;
}

// One system, by columns. `b` has max(m, n) rows, and the solution replaces it.
struct Problem {
  DType dtype;
  int64_t m, n, count;
  char* a;
  char* b;
  char* singular_values;
  const void* rcond;
  int32_t* rank;
  int32_t* status;
};

void solve_one(Driver driver, const Problem& p) {
  const int64_t k = std::min(p.m, p.n), lead = std::max(p.m, p.n);
  // The bounds that LAPACK states for gelsd, with more levels than any matrix can have.
  constexpr int64_t kLevels = 32, kLeaf = 26;
  const int64_t integer_count = driver == Driver::DividedSvd ? k * (3 * kLevels + 11) : p.n;
  const int64_t real_count = driver == Driver::DividedSvd ? k * (10 + 2 * kLeaf + 8 * kLevels) +
                                                                kLeaf * (kLeaf + 3 * p.count) +
                                                                p.n * (1 + p.count) + 2 * p.count
                                                          : 5 * p.n;
  const Scratch integers(integer_count, DType::Int32),
      reals(is_complex(p.dtype) ? real_count : 0, real_dtype(p.dtype));
  // For gelsy, a zero leaves a column free to move.
  std::memset(integers.get(), 0, integer_count * sizeof(int32_t));
  lapack::with_workspace(p.dtype, [&](char* work, int64_t size) {
    const auto call = [&](const lapack::Routine& routine, char* output, const auto&... last) {
      if (is_complex(p.dtype)) {
        routine(p.dtype, p.m, p.n, p.count, p.a, p.m, p.b, lead, output, p.rcond, p.rank, work,
                size, reals.get(), last..., p.status);
      } else {
        routine(p.dtype, p.m, p.n, p.count, p.a, p.m, p.b, lead, output, p.rcond, p.rank, work,
                size, last..., p.status);
      }
    };
    switch (driver) {
      case Driver::Qr:
        return gels(p.dtype, 'N', p.m, p.n, p.count, p.a, p.m, p.b, lead, work, size, p.status);
      case Driver::PivotedQr:
        return call(gelsy, integers.get());
      case Driver::DividedSvd:
        return call(gelsd, p.singular_values, integers.get());
      case Driver::Svd:
        return call(gelss, p.singular_values);
    }
  });
}

double cutoff_for(const Tensor& a, std::optional<double> rcond) {
  return rcond.value_or(epsilon_of(a.dtype()) *
                        static_cast<double>(std::max(a.size(-2), a.size(-1))));
}

// The solution, the rank and the singular values, of which a driver fills only those it finds.
Triple solve_all(const Tensor& a, const Tensor& b, std::optional<double> rcond,
                 std::optional<std::string_view> name) {
  check_matrix(a);
  check_matrix(b, "B");
  check_precision(a);
  check_same_dtype(a, b);
  check(a.dim() == b.dim() && a.size(-2) == b.size(-2),
        "A of shape {} and B of shape {} must have as many dimensions and rows", a.sizes(),
        b.sizes());
  const Driver driver = driver_named(name);
  const Dims batch = broadcast_sizes(batch_of(a), batch_of(b));
  const int64_t m = a.size(-2), n = a.size(-1);
  // With no right-hand side, LAPACK would not find the rank.
  const int64_t count = std::max<int64_t>(b.size(-1), 1);
  const Tensor copy = copy_to_columns(a, batch);
  check_finite(copy);
  const Tensor room = zero_(allocate_columns(batch, std::max(m, n), count, a.options()));
  const Tensor x = narrow(room, -1, 0, b.size(-1));
  copy_(narrow(x, -2, 0, m), b);
  if (driver >= Driver::DividedSvd) check_finite(room);
  const Tensor values = zeros(joined(batch, shorter_side(a)), a.options(real_dtype(a.dtype())));
  const Tensor rank = blank_info(copy), info = blank_info(copy);
  const Stack matrices(copy), solutions(room), spectra(values, 1), ranks(rank, 0), status(info, 0);
  const lapack::Number cutoff(cutoff_for(a, rcond), real_dtype(a.dtype()));
  for_each_matrix(copy, [&](int64_t i) {
    solve_one(driver, {a.dtype(), m, n, count, matrices[i], solutions[i], spectra[i], cutoff.get(),
                       ranks.integers(i), status.integers(i)});
  });
  if (driver == Driver::Qr) _linalg_check_errors(info, "lstsq", a.dim() == 2);
  check_converged(info);
  return {copy_to_columns(narrow(x, -2, 0, n)), cast(rank, DType::Int64), values};
}

Pair solution_gradients(const Tensor& grad, const Tensor& a, const Tensor& b,
                        std::optional<double> rcond, Needed needed) {
  const Tensor inverted = linalg_pinv(a, cutoff_for(a, rcond));
  return {needed[0] ? pseudoinverse_gradient(matmul(grad, adjoint(b)), a, inverted) : Tensor(),
          matmul(adjoint(inverted), grad)};
}

Quadruple least_squares(const Tensor& a, const Tensor& b, std::optional<double> rcond,
                        std::optional<std::string_view> name) {
  check_matrix(a);
  const Driver driver = driver_named(name);
  const bool vectors = b.dim() == a.dim() - 1;
  const Tensor columns = vectors ? unsqueeze(b, -1) : b;
  const auto [x, rank, values] = _linalg_lstsq(a, columns, rcond, name);
  const bool has_values = driver >= Driver::DividedSvd;
  // As in PyTorch, only tall systems known to have full rank report their residuals.
  const bool has_residuals =
      a.size(-2) > a.size(-1) &&
      (driver == Driver::Qr || (has_values && !is_anywhere(rank != a.size(-1)).value_or(false)));
  const auto nothing = [](const Tensor& like) { return empty(0, like.options()); };
  return {vectors ? squeeze(x, -1) : x,
          has_residuals ? sum(square(abs(matmul(a, x) - columns)), -2)
                        : flatten(narrow(real(x), -1, 0, 0)),
          driver == Driver::Qr ? nothing(rank) : rank, has_values ? values : nothing(values)};
}

}  // namespace

const Op linalg_lstsq_matrices_op =
    primitive(
        "_linalg_lstsq(Tensor self, Tensor b, float? rcond, str? driver) -> (Tensor solution, "
        "Tensor rank, Tensor singular_values)",
        solve_all)
        .gradient("self, b", "grad, self, b, rcond, needed", solution_gradients)
        .internal();

const Op linalg_lstsq_op = composite(
    "linalg_lstsq(Tensor self, Tensor b, float? rcond=None, *, str? driver=None) -> (Tensor "
    "solution, Tensor residuals, Tensor rank, Tensor singular_values)",
    least_squares);

}  // namespace rushlight
