// What the derivatives of eigenvectors and singular vectors share.
#pragma once

#include "ops/linalg/matrices.h"

namespace rushlight::linalg {

// Element (i, j) is values[j] - values[i].
inline Tensor gaps_between(const Tensor& values) {
  return unsqueeze(values, -2) - unsqueeze(values, -1);
}

inline Tensor skew_part(const Tensor& a) { return (a - adjoint(a)) / 2; }

inline Tensor off_diagonal(const Tensor& a) { return masked_fill(a, identity_like(a) != 0, 0); }

// Takes 0 / 0 for 0: a repeated value does no harm to a loss that does not turn its vectors.
inline Tensor over_gaps(const Tensor& numerator, const Tensor& gaps) {
  return numerator / masked_fill(gaps, logical_and(gaps == 0, numerator == 0), 1);
}

// A complex vector is known only up to a factor e^(it). `overlaps` is V^H grad_V, the imaginary
// part of whose diagonal is the loss's slope in each t.
inline void check_phase_is_ignored(const Tensor& overlaps) {
  if (!is_complex(overlaps.dtype()) || !overlaps.has_data()) return;
  const NoGrad no_grad;
  const Tensor tolerance = 0.01 * (1 + amax(abs(overlaps)));
  check(!is_anywhere(abs(imag(main_diagonal(overlaps))) > tolerance).value_or(false),
        "the loss depends on the phase of complex eigenvectors or singular vectors, which is "
        "arbitrary, so it has no gradient");
}

}  // namespace rushlight::linalg
