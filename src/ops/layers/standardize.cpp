#include "ops/layers/standardize.h"

namespace rushlight {
namespace {

// With the deviations in `unit`, not yet scaled.
Standardized measured(const Tensor& x, Ints dims, bool centered) {
  const Tensor average = centered ? mean(x, dims, true) : Tensor();
  const Tensor deviation = centered ? x - average : x;
  return {deviation, average, mean(deviation * deviation, dims, true), {}};
}

}  // namespace

Standardized standardize(const Tensor& x, Ints dims, double eps, bool centered) {
  Standardized result = measured(x, dims, centered);
  result.inverse_deviation = rsqrt(result.variance + eps);
  result.unit = result.unit * result.inverse_deviation;
  return result;
}

Standardized standardize_again(const Tensor& x, Ints dims, const Tensor& inverse_deviation,
                               bool centered) {
  Standardized result = measured(x, dims, centered);
  const Tensor saved = reshape(detach(inverse_deviation), result.variance.sizes());
  const Tensor change = result.variance - detach(result.variance);
  result.inverse_deviation = saved * rsqrt(1 + change * saved * saved);
  result.unit = result.unit * result.inverse_deviation;
  return result;
}

Tensor standardize_backward(const Tensor& grad, const Standardized& forward, Ints dims) {
  Tensor across = grad - forward.unit * mean(grad * forward.unit, dims, true);
  if (forward.average.defined()) across = across - mean(grad, dims, true);
  return across * forward.inverse_deviation;
}

Tensor scaled_and_shifted(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  const Tensor scaled = weight.defined() ? x * weight : x;
  return bias.defined() ? scaled + bias : scaled;
}

void check_norm_dtypes(const Tensor& input, const Tensor& parameter) {
  if (!is_floating(input.dtype())) fail_unsupported(input.dtype());
  if (!parameter.defined() || parameter.dtype() == input.dtype()) return;
  check(is_half(input.dtype()) && parameter.dtype() == DType::Float32,
        "expected parameters of the input's dtype {}, but got {}", input.dtype(),
        parameter.dtype());
}

}  // namespace rushlight
