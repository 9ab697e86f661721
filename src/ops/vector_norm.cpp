// Norms of vectors, and what is measured or scaled by them.
#include <cmath>
#include <limits>

#include "ops/reduction.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// Dividing by the element that counts most keeps the powers in range.
Tensor scaled_norm(const Tensor& magnitudes, double order, Ints dims, bool keepdim) {
  const auto plain = [&](const Tensor& x) {
    return pow(sum(pow(x, Scalar(order)), dims, keepdim), Scalar(1 / order));
  };
  if (std::abs(order) < 1 || magnitudes.numel() == 0) return plain(magnitudes);
  const Tensor extreme =
      order > 0 ? amax(magnitudes, dims, keepdim) : amin(magnitudes, dims, keepdim);
  const Tensor scale = where(extreme == 0, 1, nan_to_num(extreme, 1, 1, 1));
  return plain(magnitudes / Reduction(magnitudes.sizes(), dims, keepdim).restore(scale)) * scale;
}

Tensor sum_of_squares(const Tensor& self, const Reduction& reduction, Fold fold) {
  if (!is_complex(self.dtype())) return reduction.fold(self, fold, self.dtype());
  return sum_of_squares(real(self), reduction, fold) + sum_of_squares(imag(self), reduction, fold);
}

// Whether no square has overflowed, and none that counts has underflowed.
bool is_in_range(const Tensor& totals) {
  return visit<float, double>(totals.dtype(), [&]<class T>() {
    using Limits = std::numeric_limits<T>;
    constexpr T kLeast = Limits::min() / Limits::epsilon() / Limits::epsilon();
    const T* total = totals.data<T>();
    int outside = 0;
    for (int64_t i = 0, count = totals.numel(); i < count; ++i) {
      outside |= (total[i] < kLeast) | (total[i] > Limits::max());
    }
    return outside == 0;
  });
}

Tensor euclidean_norm(const Tensor& self, Ints dims, bool keepdim) {
  const Reduction reduction(self.sizes(), dims, keepdim);
  const Tensor totals = sum_of_squares(self, reduction, Fold::Squares);
  if (!totals.has_data() || is_in_range(totals)) return sqrt(totals);
  if (totals.dtype() == DType::Float64) return scaled_norm(abs(self), 2, dims, keepdim);
  return sqrt(sum_of_squares(self, reduction, Fold::WideSquares));
}

Tensor norm_of_order(const Tensor& self, double order, Ints dims, bool keepdim) {
  if (order == 2) return euclidean_norm(self, dims, keepdim);
  if (order == 0) return sum(self != 0, dims, keepdim);
  const Tensor magnitudes = abs(is_half(self.dtype()) ? cast(self, DType::Float32) : self);
  if (order == 1) return sum(magnitudes, dims, keepdim);
  if (!std::isinf(order)) return scaled_norm(magnitudes, order, dims, keepdim);
  return order > 0 ? amax(magnitudes, dims, keepdim) : amin(magnitudes, dims, keepdim);
}

Tensor vector_norm(const Tensor& self, const Scalar& ord, OptionalInts dims, bool keepdim,
                   std::optional<DType> asked) {
  check(is_inexact(self.dtype()), "expected a floating point or complex tensor, but got {}",
        self.dtype());
  const DType dtype = asked.value_or(self.dtype());
  check(category_of(dtype) == category_of(self.dtype()) && promote(self.dtype(), dtype) == dtype,
        "dtype={} must be of the input's kind and hold all its values, but the input is {}", dtype,
        self.dtype());
  check(!ord.is_complex(), "expected a real order, but got {}", ord);
  const double order = ord.to<double>();
  check((order >= 0 && !std::isinf(order)) || Reduction(self.sizes(), *dims, keepdim).count() > 0,
        "the norm of order {} is not defined for an empty dimension, in shape {}", ord,
        self.sizes());
  return packed(norm_of_order(cast(self, dtype), order, *dims, keepdim), real_dtype(dtype));
}

// At zero, the subgradient of least norm is taken.
Tensor vector_norm_gradient(const Tensor& grad, const Tensor& self, const Tensor& result,
                            const Scalar& ord, OptionalInts dims, bool keepdim) {
  const Reduction reduction(self.sizes(), *dims, keepdim);
  const double order = ord.to<double>();
  if (order == 0) return {};
  if (order == 1) return sgn(self) * reduction.restore(grad);
  if (std::isinf(order)) {
    const Tensor magnitudes = cast(abs(self), result.dtype());
    const Tensor extreme =
        order > 0 ? amax(magnitudes, *dims, keepdim) : amin(magnitudes, *dims, keepdim);
    return sgn(self) * reduction.share(grad, magnitudes, extreme);
  }
  const Tensor vanishes = result == 0;
  const Tensor length = reduction.restore(where(vanishes, 1, result));
  const Tensor weight = reduction.restore(where(vanishes, 0, grad));
  if (order == 2) return self / length * weight;
  const Tensor ratio = where(self == 0, 1, abs(self) / length);
  return sgn(self) * pow(ratio, Scalar(order - 1)) * weight;
}

Dims all_dims_but(const Tensor& self, int64_t dim) {
  Dims dims = all_dims(self.dim());
  dims.erase_at(wrap_dim(dim, self.dim()));
  return dims;
}

Tensor renormalized(const Tensor& self, const Scalar& p, int64_t dim, const Scalar& maxnorm) {
  check(!p.is_complex() && p.to<double>() > 0, "expected a positive order, but got {}", p);
  check(!maxnorm.is_complex() && maxnorm.to<double>() >= 0,
        "expected a maxnorm of at least 0, but got {}", maxnorm);
  check(self.dim() > 1, "expected at least two dimensions, but got shape {}", self.sizes());
  const Tensor norms = linalg_vector_norm(self, p, all_dims_but(self, dim), true);
  // PyTorch's margin, which keeps a scaled slice just under the limit.
  constexpr double kMargin = 1e-7;
  const Tensor too_long = norms > maxnorm;
  return contiguous(self * where(too_long, maxnorm / where(too_long, norms + kMargin, 1), 1));
}

}  // namespace

const Op linalg_vector_norm_op =
    primitive(
        "linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
        "ScalarType? dtype=None) -> Tensor",
        vector_norm)
        .gradient("self", "grad, self, result, ord, dim, keepdim", vector_norm_gradient);

const Op norm_op =
    composite("norm.Scalar(Tensor self, Scalar p=2) -> Tensor", [](const Tensor& self,
                                                                   const Scalar& p) {
      return linalg_vector_norm(self, p);
    }).internal();

const Op norm_dim_op =
    composite(
        "norm.ScalarOpt_dim(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor",
        [](const Tensor& self, std::optional<Scalar> p, Ints dims, bool keepdim) {
          return linalg_vector_norm(self, p.value_or(2), dims, keepdim);
        })
        .internal();

const Op frobenius_norm_op =
    composite("frobenius_norm.dim(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
              [](const Tensor& self, Ints dims, bool keepdim) {
                check(dims.size() <= 2, "expected at most two dimensions, but got {}", dims);
                return linalg_vector_norm(self, 2, dims, keepdim);
              })
        .function_only();

const Op norm_except_dim_op =
    composite("norm_except_dim(Tensor v, int pow=2, int dim=0) -> Tensor",
              [](const Tensor& v, int64_t order, int64_t dim) {
                if (dim == -1 || v.dim() == 0) return linalg_vector_norm(v, order);
                if (v.dim() == 1)
                  return linalg_vector_norm(unsqueeze(v, 1), order, wrap_dim(dim, 1) + 1);
                return linalg_vector_norm(v, order, all_dims_but(v, dim), true);
              });

const Op dist_op = composite("dist(Tensor self, Tensor other, Scalar p=2) -> Tensor",
                             [](const Tensor& self, const Tensor& other, const Scalar& p) {
                               return linalg_vector_norm(self - other, p);
                             });

const Op renorm_op =
    composite("renorm(Tensor self, Scalar p, int dim, Scalar maxnorm) -> Tensor", renormalized)
        .computes_in_float32()
        .with_in_place();

}  // namespace rushlight
