// Discrete Fourier transforms of one line, in O(n log n) for every length n.
//
// They work in double precision for every dtype: KISS FFT's loops are no slower for it, and the
// float32 results are then correctly rounded or nearly so.
#pragma once

#include <cstdint>
#include <memory>
#include <numbers>
#include <vector>

#include "core/dtype.h"
#include "kernels/fourier.h"

namespace rushlight::fourier {

using Kind = kernels::Fourier;

// Unlike operator*, this does not look for infinities, and so vectorises.
inline Complex128 times(Complex128 a, Complex128 b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// e^(2 pi i numerator / denominator)
inline Complex128 turn(int64_t numerator, int64_t denominator) {
  return std::polar(1.0, 2 * std::numbers::pi * static_cast<double>(numerator) /
                             static_cast<double>(denominator));
}

// None of the transforms is normalised. A plan has working memory, so it serves one thread.
class Plan {
 public:
  Plan() = default;
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  // Two separate buffers, each with room for n complex numbers. A real line lies in one as n
  // doubles. The input is destroyed.
  virtual void run(Complex128* input, Complex128* output) = 0;
};

// Each thread keeps the latest few of these two, unless they are large.
std::shared_ptr<Plan> plan_for(Kind kind, int64_t length);
// Element k is e^(-2 pi i k / n).
std::shared_ptr<std::vector<Complex128>> roots_of_unity(int64_t n);

}  // namespace rushlight::fourier
