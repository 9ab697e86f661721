// Sums and means, also those that skip NaN.
#include "ops/reduction.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

Tensor sum_over(const Tensor& self, OptionalInts dim, bool keepdim, std::optional<DType> asked) {
  const DType dtype = accumulation_dtype(self, asked);
  const Reduction reduction(self.sizes(), *dim, keepdim);
  return packed(reduction.fold(rounded_to(self, dtype), Fold::Sum, dtype), dtype);
}

Tensor mean_over(const Tensor& self, OptionalInts dim, bool keepdim, std::optional<DType> asked) {
  const DType dtype = asked.value_or(self.dtype());
  check(is_inexact(dtype), "expected a floating point or complex dtype, but got {}", dtype);
  const Reduction reduction(self.sizes(), *dim, keepdim);
  const Tensor total =
      reduction.fold(is_half(dtype) ? self : rounded_to(self, dtype), Fold::Sum, dtype);
  if (total.has_data()) {
    visit<float, double>(real_dtype(total.dtype()), [&]<class T>() {
      T* parts = reinterpret_cast<T*>(total.bytes());
      const T count = static_cast<T>(reduction.count());
      const int64_t part_count = total.numel() * (is_complex(total.dtype()) ? 2 : 1);
      for (int64_t i = 0; i < part_count; ++i) parts[i] /= count;
    });
  }
  return packed(total, dtype);
}

// The cast comes first, while the gradient is still small.
Tensor sum_gradient(const Tensor& grad, Ints sizes, DType dtype, OptionalInts dim, bool keepdim) {
  const bool loses_part = is_complex(grad.dtype()) && !is_complex(dtype);
  return Reduction(sizes, *dim, keepdim).spread(loses_part ? grad : cast(grad, dtype));
}

Tensor mean_gradient(const Tensor& grad, Ints sizes, OptionalInts dim, bool keepdim) {
  const Reduction reduction(sizes, *dim, keepdim);
  return reduction.spread(grad / std::max<int64_t>(reduction.count(), 1));
}

Tensor sum_of_numbers(const Tensor& self, OptionalInts dim, bool keepdim,
                      std::optional<DType> asked) {
  check(!is_complex(self.dtype()), "does not support {} input", self.dtype());
  const DType dtype = accumulation_dtype(self, asked);
  if (!is_floating(dtype))
    return sum(where(self == self, self, number(false)), dim, keepdim, dtype);
  const Reduction reduction(self.sizes(), *dim, keepdim);
  return packed(reduction.fold(rounded_to(self, dtype), Fold::SumOfNumbers, dtype), dtype);
}

Tensor mean_of_numbers(const Tensor& self, OptionalInts dim, bool keepdim,
                       std::optional<DType> dtype) {
  check(is_inexact(self.dtype()) && is_inexact(dtype.value_or(self.dtype())),
        "expected a floating point or complex dtype, but got {} input and dtype={}", self.dtype(),
        dtype.value_or(self.dtype()));
  return nansum(self, dim, keepdim, dtype) / sum(self == self, dim, keepdim);
}

Tensor diagonal_sum(const Tensor& self) {
  check(self.dim() == 2, "expected a matrix, but got shape {}", self.sizes());
  return sum(diagonal(self));
}

}  // namespace

const Op sum_op = primitive("sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                            [](const Tensor& self, std::optional<DType> dtype) {
                              return sum_over(self, {}, false, dtype);
                            })
                      .gradient("self", "grad, self.sizes",
                                [](const Tensor& grad, Ints sizes) { return expand(grad, sizes); });

const Op sum_dim_op =
    primitive(
        "sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) "
        "-> Tensor",
        sum_over)
        .gradient("self", "grad, self.sizes, self.dtype, dim, keepdim", sum_gradient);

const Op mean_op = primitive("mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                             [](const Tensor& self, std::optional<DType> dtype) {
                               return mean_over(self, {}, false, dtype);
                             })
                       .gradient("self", "grad, self.sizes", [](const Tensor& grad, Ints sizes) {
                         return mean_gradient(grad, sizes, {}, false);
                       });

const Op mean_dim_op =
    primitive(
        "mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> "
        "Tensor",
        mean_over)
        .gradient("self", "grad, self.sizes, dim, keepdim", mean_gradient);

const Op nansum_op =
    primitive(
        "nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> "
        "Tensor",
        sum_of_numbers)
        .gradient("self", "grad, self, dim, keepdim",
                  [](const Tensor& grad, const Tensor& self, OptionalInts dim, bool keepdim) {
                    return where(self == self, Reduction(self.sizes(), *dim, keepdim).restore(grad),
                                 0);
                  });

const Op nanmean_op = composite(
                          "nanmean(Tensor self, int[1]? dim=None, bool keepdim=False, *, "
                          "ScalarType? dtype=None) -> Tensor",
                          mean_of_numbers)
                          .computes_in_float32();

const Op trace_op = composite("trace(Tensor self) -> Tensor", diagonal_sum);

}  // namespace rushlight
