// Softmax, its logarithm, and the logarithm of a sum of exponentials.
#include "kernels/softmax.h"

#include "ops/lines.h"
#include "ops/reduction.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// Goes backward if there is a gradient, and `self` is then the forward pass's result.
Tensor run_softmax(const Tensor& self, const Tensor& grad, int64_t dim, bool logarithm) {
  const Lines lines(self.sizes(), dim);
  if (!is_floating(self.dtype()) && self.numel() > 0) fail_unsupported(self.dtype());
  // A few long columns would leave most lanes idle, so they are turned into rows.
  if (lines.inner > 1 && lines.inner < 8 && lines.length >= 64) {
    const auto turned = [dim](const Tensor& x) { return x.defined() ? transpose(x, dim, -1) : x; };
    return packed(turned(run_softmax(turned(self), turned(grad), -1, logarithm)));
  }
  const DType dtype = is_half(self.dtype()) ? DType::Float32 : self.dtype();
  const Tensor out = allocate(self.sizes(), self.options(dtype));
  if (!out.has_data()) return out;
  const Tensor in = packed(cast(self, dtype));
  const Tensor packed_grad = packed(cast(grad, dtype));
  visit<float, double>(dtype, [&]<class T>() {
    lines.for_each_band(kernels::kWidestSoftmax, 2, [&](int64_t offset, int64_t count) {
      const T* grad_start = grad.defined() ? packed_grad.data<T>() + offset : nullptr;
      kernels::softmax(kernels::SoftmaxTile<T>{out.data<T>() + offset, in.data<T>() + offset,
                                               grad_start, count, lines.length, lines.inner},
                       logarithm);
    });
  });
  return out;
}

template <bool kLogarithm>
Tensor softmax_forward(const Tensor& self, int64_t dim, bool half_to_float) {
  const Tensor out = run_softmax(self, {}, dim, kLogarithm);
  return half_to_float ? out : packed(out, self.dtype());
}

template <bool kLogarithm>
Tensor softmax_backward(const Tensor& grad, const Tensor& result, int64_t dim, DType dtype) {
  check(grad.sizes() == result.sizes(), "the gradient has shape {}, but the output has {}",
        grad.sizes(), result.sizes());
  return packed(run_softmax(result, grad, dim, kLogarithm), dtype);
}

Tensor softmax_as(const Tensor& self, int64_t dim, std::optional<DType> dtype) {
  return _softmax(cast(self, dtype.value_or(self.dtype())), dim, false);
}

Tensor log_softmax_as(const Tensor& self, int64_t dim, std::optional<DType> dtype) {
  return _log_softmax(cast(self, dtype.value_or(self.dtype())), dim, false);
}

Tensor log_of_sum(const Tensor& self, Ints dims, bool keepdim) {
  const Tensor x = cast(self, inexact_dtype(self.dtype()));
  if (x.numel() == 0) return log(sum(x, dims, keepdim));
  const Tensor top = nan_to_num(amax(is_complex(x.dtype()) ? real(x) : x, dims, keepdim), 0, 0, 0);
  const Tensor weights = exp_(x - Reduction(x.sizes(), dims, keepdim).restore(top));
  return log(sum(weights, dims, keepdim)) + top;
}

}  // namespace

const Op softmax_kernel_op =
    primitive("_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
              softmax_forward<false>)
        .gradient("self", "grad, result, dim, self.dtype",
                  [](const Tensor& grad, const Tensor& result, int64_t dim, DType dtype) {
                    return _softmax_backward_data(grad, result, dim, dtype);
                  })
        .function_only();

const Op log_softmax_kernel_op =
    primitive("_log_softmax(Tensor self, int dim, bool half_to_float) -> Tensor",
              softmax_forward<true>)
        .gradient("self", "grad, result, dim, self.dtype",
                  [](const Tensor& grad, const Tensor& result, int64_t dim, DType dtype) {
                    return _log_softmax_backward_data(grad, result, dim, dtype);
                  })
        .function_only();

const Op softmax_backward_op =
    composite(
        "_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
        "input_dtype) -> Tensor",
        [](const Tensor& grad, const Tensor& result, int64_t dim, DType dtype) {
          return cast(result * (grad - sum(grad * result, dim, true)), dtype);
        })
        .kernel(softmax_backward<false>);

const Op log_softmax_backward_op =
    composite(
        "_log_softmax_backward_data(Tensor grad_output, Tensor output, int dim, ScalarType "
        "input_dtype) -> Tensor",
        [](const Tensor& grad, const Tensor& result, int64_t dim, DType dtype) {
          return cast(grad - exp(result) * sum(grad, dim, true), dtype);
        })
        .kernel(softmax_backward<true>);

const Op softmax_op =
    composite("softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", softmax_as);
const Op log_softmax_op = composite(
    "log_softmax.int(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", log_softmax_as);
const Op special_softmax_op = composite(
    "special_softmax(Tensor self, int dim, ScalarType? dtype=None) -> Tensor", softmax_as);
const Op special_log_softmax_op =
    composite("special_log_softmax(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
              log_softmax_as);

const Op logsumexp_op =
    composite("logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", log_of_sum)
        .computes_in_float32()
        .gradient("self", "grad, self, result, dim, keepdim",
                  [](const Tensor& grad, const Tensor& self, const Tensor& result, Ints dims,
                     bool keepdim) {
                    const Reduction reduction(self.sizes(), dims, keepdim);
                    return reduction.restore(grad) * conj(exp(self - reduction.restore(result)));
                  });

const Op special_logsumexp_op = composite(
    "special_logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
    [](const Tensor& self, Ints dims, bool keepdim) { return logsumexp(self, dims, keepdim); });

}  // namespace rushlight
