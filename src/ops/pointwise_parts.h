// Checks, gradients and element functions that several files of pointwise operators share.
#pragma once

#include <cmath>
#include <complex>

#include "ops/pointwise.h"

namespace rushlight {

// Without this, bool would borrow the int64 loop.
inline void refuse_bool(DType common, Args /*args*/) {
  if (common == DType::Bool) fail_unsupported(common);
}

// For the operators where PyTorch raises RuntimeError rather than NotImplementedError.
inline void refuse_complex(DType common, Args /*args*/) {
  check(!is_complex(common), "expected real numbers, but got {}", common);
}

// For operators that take a number on either side, or on the right only.
inline void refuse_two_numbers(DType /*common*/, Args args) {
  check<ErrorKind::Type>(!args[0].tensor().impl()->is_number || !args[1].tensor().impl()->is_number,
                         "expected at least one tensor, but got two numbers");
}

inline void refuse_number_first(DType /*common*/, Args args) {
  check<ErrorKind::Type>(!args[0].tensor().impl()->is_number,
                         "expected a tensor first, but got a number");
}

template <auto... kChecks>
void all_checks(DType common, Args args) {
  (kChecks(common, args), ...);
}

// Like `cast`, but a number becomes a true tensor: on numbers alone, operators would compute in
// the default dtype.
inline Tensor as_tensor_of(const Tensor& operand, DType dtype) {
  return operand.impl()->is_number ? _to_copy(operand, dtype) : cast(operand, dtype);
}

inline void check_same_dtype(const Tensor& a, const Tensor& b) {
  check(a.dtype() == b.dtype(), "expected tensors of one dtype, but got {} and {}", a.dtype(),
        b.dtype());
}

namespace element {

// NaN if either is.
template <class T>
T larger(T a, T b) {
  return a < b || b != b ? b : a;
}

template <class T>
T smaller(T a, T b) {
  return b < a || b != b ? b : a;
}

template <class T>
T sigmoid(T x) {
  return 1.0 / (1.0 + std::exp(-x));
}

// log(1 + exp(x))
inline double softplus(double x) { return larger(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

}  // namespace element
}  // namespace rushlight
