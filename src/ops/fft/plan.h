// Discrete Fourier transforms of one line, in O(n log n) for every length n.
//
// They work in double precision for every dtype: KISS FFT's loops are no slower for it, and the
// float32 results are then correctly rounded or nearly so.
#pragma once

#include <cstdint>
#include <memory>

#include "core/dtype.h"

namespace rushlight::fourier {

enum class Kind : uint8_t {
  Forward,
  Inverse,
  // n real numbers to the first n / 2 + 1 frequencies, and back.
  FromReal,
  ToReal,
};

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

// Each thread keeps its latest few plans, unless they are large.
std::shared_ptr<Plan> plan_for(Kind kind, int64_t length);

}  // namespace rushlight::fourier
