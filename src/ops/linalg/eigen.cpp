// Eigenvalues and eigenvectors, of Hermitian matrices and of any.
#include "ops/linalg/spectral.h"

namespace rushlight {
namespace {

using namespace linalg;
using lapack::Scratch;

constinit const lapack::Routine heevd("syevd", "heevd");
constinit const lapack::Routine geev("geev");

Pair hermitian_spectrum(const Tensor& a, std::string_view triangle, bool with_vectors) {
  check_square(a);
  check_precision(a);
  const bool upper = triangle == "U" || triangle == "u";
  check(upper || triangle == "L" || triangle == "l", "UPLO must be 'L' or 'U', but is '{}'",
        triangle);
  const DType dtype = a.dtype();
  const int64_t n = a.size(-1);
  const Tensor vectors = upper ? triu_(copy_to_columns(a)) : tril_(copy_to_columns(a));
  check_finite(vectors);
  const Tensor values = allocate(a.sizes().drop_last(), a.options(real_dtype(dtype)));
  const Tensor info = blank_info(a);
  const Stack matrices(vectors), spectra(values, 1), status(info, 0);
  const char job = with_vectors ? 'V' : 'N';
  const char uplo = upper ? 'U' : 'L';
  for_each_matrix(a, [&](int64_t i) {
    const int64_t integer_count = 3 + 5 * n;
    const int64_t real_count = with_vectors && is_complex(dtype) ? 1 + 5 * n + 2 * n * n : n;
    const Scratch integers(integer_count, DType::Int32), reals(real_count, real_dtype(dtype));
    lapack::with_workspace(dtype, [&](char* work, int64_t size) {
      if (is_complex(dtype)) {
        heevd(dtype, job, uplo, n, matrices[i], n, spectra[i], work, size, reals.get(), real_count,
              integers.get(), integer_count, status[i]);
      } else {
        heevd(dtype, job, uplo, n, matrices[i], n, spectra[i], work, size, integers.get(),
              integer_count, status[i]);
      }
    });
  });
  check_converged(info);
  return {values, vectors};
}

// V^H dA V has the change of the values on its diagonal, and elsewhere V^H dV times their gaps.
Tensor hermitian_gradient(const Tensor& grad_values, const Tensor& grad_vectors,
                          const Tensor& values, const Tensor& v) {
  const Tensor v_h = adjoint(v);
  const Tensor overlaps = matmul(v_h, grad_vectors);
  check_phase_is_ignored(overlaps);
  const Tensor turns = over_gaps(off_diagonal(skew_part(overlaps)), gaps_between(values));
  return matmul(v, matmul(turns + diag_embed(grad_values), v_h));
}

// For a real matrix, LAPACK gives a conjugate pair of vectors as one's real and imaginary parts.
template <class T>
void join_parts(int64_t n, const T* real_parts, const T* imaginary_parts, const T* packed,
                std::complex<T>* values, std::complex<T>* vectors) {
  for (int64_t j = 0; j < n; ++j) values[j] = {real_parts[j], imaginary_parts[j]};
  if (!vectors) return;
  for (int64_t j = 0; j < n; ++j) {
    const bool opens_pair = imaginary_parts[j] != 0 && j + 1 < n;
    for (int64_t k = j * n; k < (j + 1) * n; ++k) {
      vectors[k] = {packed[k], opens_pair ? packed[k + n] : 0};
      if (opens_pair) vectors[k + n] = std::conj(vectors[k]);
    }
    if (opens_pair) ++j;
  }
}

// `vectors` is null if none are wanted.
void spectrum_of_one(DType dtype, int64_t n, char* matrix, char* values, char* vectors,
                     int32_t* status) {
  const char job = vectors ? 'V' : 'N';
  const Scratch reals(2 * n, real_dtype(dtype));
  const Scratch packed(vectors && !is_complex(dtype) ? n * n : 1, dtype);
  char* imaginary = reals.get() + n * size_of(real_dtype(dtype));
  lapack::with_workspace(dtype, [&](char* work, int64_t size) {
    if (is_complex(dtype)) {
      geev(dtype, 'N', job, n, matrix, n, values, packed.get(), 1, vectors, n, work, size,
           reals.get(), status);
    } else {
      geev(dtype, 'N', job, n, matrix, n, reals.get(), imaginary, packed.get(), 1, packed.get(), n,
           work, size, status);
    }
  });
  if (is_complex(dtype) || *status != 0) return;
  visit<float, double>(dtype, [&]<class T>() {
    join_parts(n, reinterpret_cast<T*>(reals.get()), reinterpret_cast<T*>(imaginary),
               reinterpret_cast<T*>(packed.get()), reinterpret_cast<std::complex<T>*>(values),
               reinterpret_cast<std::complex<T>*>(vectors));
  });
}

Pair general_spectrum(const Tensor& a, bool with_vectors) {
  check_square(a);
  check_precision(a);
  const int64_t n = a.size(-1);
  const Tensor copy = copy_to_columns(a);
  check_finite(copy);
  const Options options = a.options(complex_dtype(a.dtype()));
  const Tensor values = allocate(a.sizes().drop_last(), options);
  const Tensor vectors = allocate_columns(batch_of(a), n, with_vectors ? n : 0, options);
  const Tensor info = blank_info(a);
  const Stack matrices(copy), spectra(values, 1), bases(vectors), status(info, 0);
  for_each_matrix(a, [&](int64_t i) {
    spectrum_of_one(a.dtype(), n, matrices[i], spectra[i], bases[i], status.integers(i));
  });
  check_converged(info);
  return {values, vectors};
}

// As for a Hermitian matrix, but with V^-1 for V^H, and each vector is held at unit length.
Tensor general_gradient(const Tensor& grad_values, const Tensor& grad_vectors, const Tensor& values,
                        const Tensor& v, DType dtype) {
  const Tensor v_h = adjoint(v);
  const Tensor overlaps = matmul(v_h, grad_vectors);
  check_phase_is_ignored(overlaps);
  const Tensor stretches = matmul(v_h, v * unsqueeze(real(main_diagonal(overlaps)), -2));
  const Tensor turns = over_gaps(off_diagonal(overlaps - stretches), conj(gaps_between(values)));
  const Tensor grad =
      std::get<0>(_linalg_solve_ex(v_h, matmul(turns + diag_embed(grad_values), v_h), true, true));
  return is_complex(dtype) ? grad : real(grad);
}

}  // namespace

const Op linalg_eigh_op =
    primitive("linalg_eigh(Tensor self, str UPLO='L') -> (Tensor eigenvalues, Tensor eigenvectors)",
              [](const Tensor& self, std::string_view uplo) {
                return hermitian_spectrum(self, uplo, true);
              })
        .gradient("self", "grad_eigenvalues, grad_eigenvectors, eigenvalues, eigenvectors",
                  hermitian_gradient);

const Op linalg_eigvalsh_op =
    composite("linalg_eigvalsh(Tensor self, str UPLO='L') -> Tensor", [](const Tensor& self,
                                                                         std::string_view uplo) {
      return std::get<0>(linalg_eigh(self, uplo));
    }).kernel([](const Tensor& self, std::string_view uplo) {
      return std::get<0>(hermitian_spectrum(self, uplo, false));
    });

const Op linalg_eig_op =
    primitive("linalg_eig(Tensor self) -> (Tensor eigenvalues, Tensor eigenvectors)",
              [](const Tensor& self) { return general_spectrum(self, true); })
        .gradient("self",
                  "grad_eigenvalues, grad_eigenvectors, eigenvalues, eigenvectors, self.dtype",
                  general_gradient);

const Op linalg_eigvals_op =
    composite("linalg_eigvals(Tensor self) -> Tensor", [](const Tensor& self) {
      return std::get<0>(linalg_eig(self));
    }).kernel([](const Tensor& self) { return std::get<0>(general_spectrum(self, false)); });

}  // namespace rushlight
