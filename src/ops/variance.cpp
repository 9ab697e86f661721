// Variances, standard deviations and covariances.
#include <cmath>

#include "ops/reduction.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using Correction = std::optional<Scalar>;
using Pair = std::tuple<Tensor, Tensor>;

double degrees_of_freedom(const Reduction& reduction, const Correction& correction) {
  return std::max(static_cast<double>(reduction.count()) - correction.value_or(1).to<double>(),
                  0.0);
}

struct Moments {
  Tensor mean;
  // The sum of squared distances from the mean.
  Tensor squares;
};

// Two passes in float64, so that nothing cancels.
Moments moments_of(const Tensor& self, const Reduction& reduction) {
  if (is_complex(self.dtype())) {
    const Moments along = moments_of(real(self), reduction);
    const Moments across = moments_of(imag(self), reduction);
    return {complex(along.mean, across.mean), along.squares + across.squares};
  }
  Tensor center = reduction.fold(self, Fold::WideSum, self.dtype()) / reduction.count();
  if (self.dtype() == DType::Float64) {
    // With no wider type to add in, a further pass removes the mean's rounding error.
    const Tensor excess = reduction.fold(self, Fold::Deviations, self.dtype(), center);
    center = center + nan_to_num(excess, 0, 0, 0) / std::max<int64_t>(reduction.count(), 1);
  }
  return {center, reduction.fold(self, Fold::WideSquares, self.dtype(), center)};
}

template <bool kRoot>
Pair spread_and_mean(const Tensor& self, OptionalInts dims, Correction correction, bool keepdim) {
  check(is_inexact(self.dtype()), "expected a floating point or complex dtype, but got {}",
        self.dtype());
  const Reduction reduction(self.sizes(), *dims, keepdim);
  const double freedom = degrees_of_freedom(reduction, correction);
  const Moments moments = moments_of(self, reduction);
  if (moments.squares.has_data()) {
    if (freedom == 0) {
      warn(format_text("degrees of freedom is <= 0: the correction is {}, with {} elements",
                       correction.value_or(1), reduction.count()));
    }
    double* squares = moments.squares.data<double>();
    for (int64_t i = 0, count = moments.squares.numel(); i < count; ++i) {
      squares[i] = kRoot ? std::sqrt(squares[i] / freedom) : squares[i] / freedom;
    }
  }
  return {packed(moments.squares, real_dtype(self.dtype())), packed(moments.mean, self.dtype())};
}

template <bool kRoot>
Tensor spread_only(const Tensor& self, OptionalInts dims, Correction correction, bool keepdim) {
  return std::get<0>(spread_and_mean<kRoot>(self, dims, correction, keepdim));
}

Tensor variance_gradient(const Tensor& grad, const Tensor& self, OptionalInts dims,
                         Correction correction, bool keepdim) {
  const Reduction reduction(self.sizes(), *dims, keepdim);
  const double scale = 2 / degrees_of_freedom(reduction, correction);
  return reduction.restore(grad * scale) * (self - mean(self, dims, true));
}

// Where the deviation is zero, so is the subgradient that is taken.
Tensor deviation_gradient(const Tensor& grad, const Tensor& result, const Tensor& self,
                          OptionalInts dims, Correction correction, bool keepdim) {
  const Tensor flat = result == 0;
  return variance_gradient(where(flat, 0, grad) / where(flat, 1, 2 * result), self, dims,
                           correction, keepdim);
}

Tensor plus_mean_gradient(const Tensor& gradient, const Tensor& mean_grad, OptionalInts dims,
                          bool keepdim) {
  const Reduction reduction(gradient.sizes(), *dims, keepdim);
  return gradient + reduction.restore(mean_grad / reduction.count());
}

// The older overloads say `unbiased` for a correction of 1.
template <const Op& kCorrected, class Results>
Results along(const Tensor& self, OptionalInts dims, bool unbiased, bool keepdim) {
  const Scalar correction = int64_t{unbiased};
  Result result = dispatch(kCorrected.def(), {Arg(self), Arg(dims), Arg(correction), Arg(keepdim)});
  if constexpr (std::is_same_v<Results, Tensor>) {
    return result.tensors[0];
  } else {
    return {result.tensors[0], result.tensors[1]};
  }
}

template <const Op& kCorrected, class Results>
Results overall(const Tensor& self, bool unbiased) {
  return along<kCorrected, Results>(self, {}, unbiased, false);
}

Tensor checked_weights(const Tensor& weights, std::string_view name, int64_t count) {
  check(weights.dim() <= 1 && weights.numel() == count,
        "expected one of {} for each of {} observations, but got shape {}", name, count,
        weights.sizes());
  check(!weights.has_data() || !item(any(weights < 0)).to<bool>(), "{} cannot be negative", name);
  return weights;
}

Tensor covariance(const Tensor& self, int64_t correction, const Tensor& fweights,
                  const Tensor& aweights) {
  check(self.dim() <= 2, "expected at most two dimensions, but got shape {}", self.sizes());
  check(self.dtype() != DType::Bool, "does not support {} input", self.dtype());
  const Tensor rows =
      cast(self.dim() < 2 ? reshape(self, {1, self.numel()}) : self, inexact_dtype(self.dtype()));
  const int64_t count = rows.size(1);
  Tensor weights;
  if (fweights.defined()) {
    check(is_integer(fweights.dtype()), "expected integer fweights, but got {}", fweights.dtype());
    weights = checked_weights(fweights, "fweights", count);
  }
  if (aweights.defined()) {
    check(is_floating(aweights.dtype()), "expected floating point aweights, but got {}",
          aweights.dtype());
    checked_weights(aweights, "aweights", count);
    weights = weights.defined() ? weights * aweights : aweights;
  }
  const auto weighted = [&](const Tensor& x) { return weights.defined() ? x * weights : x; };
  const Tensor total =
      weights.defined() ? sum(weights) : scalar_tensor(count, rows.options(DType::Int64));
  check(!weights.defined() || !total.has_data() || !item(total).equals(0),
        "the weights sum to zero, so they cannot be normalised");

  const Tensor freedom = aweights.defined() && correction != 0
                             ? total - correction * sum(weights * aweights) / total
                             : total - correction;
  if (freedom.has_data() && item(freedom).to<double>() <= 0) {
    warn(format_text("degrees of freedom is <= 0: the correction is {}, with {} observations",
                     correction, count));
  }
  const Tensor centered = rows - sum(weighted(rows), 1, true) / total;
  const Tensor scaled = weighted(centered);
  const Tensor products = mm(cast(centered, scaled.dtype()), conj(t(scaled)));
  return squeeze(products / where(freedom > 0, freedom, 0));
}

Tensor correlation(const Tensor& self) {
  const Tensor matrix = cov(self);
  if (matrix.dim() == 0) return matrix / matrix;
  const bool has_parts = is_complex(matrix.dtype());
  const Tensor deviations = sqrt(has_parts ? real(diagonal(matrix)) : diagonal(matrix));
  const Tensor ratios = matrix / unsqueeze(deviations, 1) / deviations;
  // Rounding can take a ratio just past 1.
  const auto bounded = [](const Tensor& x) { return clamp(x, Scalar(-1), Scalar(1)); };
  return has_parts ? complex(bounded(real(ratios)), bounded(imag(ratios))) : bounded(ratios);
}

}  // namespace

const Op var_op = primitive(
                      "var.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
                      "bool keepdim=False) -> Tensor",
                      spread_only<false>)
                      .gradient("self", "grad, self, dim, correction, keepdim", variance_gradient);

const Op std_op =
    primitive(
        "std.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
        "keepdim=False) -> Tensor",
        spread_only<true>)
        .gradient("self", "grad, result, self, dim, correction, keepdim", deviation_gradient);

const Op var_mean_op =
    primitive(
        "var_mean.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
        "keepdim=False) -> (Tensor, Tensor)",
        spread_and_mean<false>)
        .gradient("self", "grad, grad1, self, dim, correction, keepdim",
                  [](const Tensor& grad, const Tensor& mean_grad, const Tensor& self,
                     OptionalInts dims, Correction correction, bool keepdim) {
                    return plus_mean_gradient(
                        variance_gradient(grad, self, dims, correction, keepdim), mean_grad, dims,
                        keepdim);
                  })
        .function_only();

const Op std_mean_op =
    primitive(
        "std_mean.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
        "keepdim=False) -> (Tensor, Tensor)",
        spread_and_mean<true>)
        .gradient("self", "grad, grad1, result, self, dim, correction, keepdim",
                  [](const Tensor& grad, const Tensor& mean_grad, const Tensor& result,
                     const Tensor& self, OptionalInts dims, Correction correction, bool keepdim) {
                    return plus_mean_gradient(
                        deviation_gradient(grad, result, self, dims, correction, keepdim),
                        mean_grad, dims, keepdim);
                  })
        .function_only();

const Op var_unbiased_op =
    composite("var(Tensor self, bool unbiased=True) -> Tensor", overall<var_op, Tensor>);
const Op var_dim_op =
    composite("var.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> Tensor",
              along<var_op, Tensor>);

const Op std_unbiased_op =
    composite("std(Tensor self, bool unbiased=True) -> Tensor", overall<std_op, Tensor>);
const Op std_dim_op =
    composite("std.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> Tensor",
              along<std_op, Tensor>);

const Op var_mean_unbiased_op =
    composite("var_mean(Tensor self, bool unbiased=True) -> (Tensor, Tensor)",
              overall<var_mean_op, Pair>)
        .function_only();
const Op var_mean_dim_op = composite(
                               "var_mean.dim(Tensor self, int[1]? dim, bool unbiased=True, bool "
                               "keepdim=False) -> (Tensor, Tensor)",
                               along<var_mean_op, Pair>)
                               .function_only();

const Op std_mean_unbiased_op =
    composite("std_mean(Tensor self, bool unbiased=True) -> (Tensor, Tensor)",
              overall<std_mean_op, Pair>)
        .function_only();
const Op std_mean_dim_op = composite(
                               "std_mean.dim(Tensor self, int[1]? dim, bool unbiased=True, bool "
                               "keepdim=False) -> (Tensor, Tensor)",
                               along<std_mean_op, Pair>)
                               .function_only();

const Op cov_op = composite(
    "cov(Tensor self, *, int correction=1, Tensor? fweights=None, Tensor? aweights=None) -> Tensor",
    covariance);
const Op corrcoef_op =
    composite("corrcoef(Tensor self) -> Tensor", correlation).computes_in_float32();

}  // namespace rushlight
