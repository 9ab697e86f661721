// Normalisation over the last dimensions: layer_norm and rms_norm.
#include <limits>

#include "kernels/layers/row_norm.h"
#include "kernels/layers/row_norm64.h"
#include "ops/layers/standardize.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using TwoTensors = std::tuple<Tensor, Tensor>;

void check_rows(const Tensor& input, Ints shape, const Tensor& weight, const Tensor& bias) {
  check(!shape.empty(), "normalized_shape needs at least one dimension");
  check(shape.size() <= input.dim() && input.sizes().last(shape.size()) == shape,
        "expected an input whose shape ends in {}, but got {}", shape, input.sizes());
  for (const Tensor* parameter : {&weight, &bias}) {
    check_norm_dtypes(input, *parameter);
    if (!parameter->defined()) continue;
    check(parameter->sizes() == shape, "expected parameters of shape {}, but got {}", shape,
          parameter->sizes());
  }
}

Dims row_dims(const Tensor& input, Ints shape) {
  return Ints(all_dims(input.dim())).last(shape.size());
}

Dims statistic_sizes(const Tensor& input, Ints shape) {
  return joined(input.sizes().drop_last(shape.size()), Dims(shape.size(), 1));
}

kernels::RowNorm row_problem(const Tensor& x, Ints shape, const Tensor& weight,
                             const Tensor& average, const Tensor& rstd) {
  const int64_t columns = product(shape);
  return {x.numel() / columns,
          columns,
          x.data<float>(),
          weight.data_or_null<float>(),
          average.data_or_null<float>(),
          rstd.data<float>()};
}

std::optional<ThreeTensors> fused_rows(const Tensor& input, Ints shape, const Tensor& weight,
                                       const Tensor& bias, double eps, bool centered) {
  const bool has_float64_data = input.dtype() == DType::Float64 && input.has_data();
  if (!has_float32_data(input) && !has_float64_data) return std::nullopt;
  check_rows(input, shape, weight, bias);
  const Tensor x = packed(input), scale = packed(weight), shift = packed(bias);
  const Dims sizes = statistic_sizes(x, shape);
  const Tensor out = allocate(x.sizes(), x.options()), rstd = allocate(sizes, x.options());
  const Tensor average = centered ? allocate(sizes, x.options()) : Tensor();
  if (has_float64_data) {
    kernels::row_norm({rstd.numel(), product(shape), x.data<double>(), scale.data_or_null<double>(),
                       shift.data_or_null<double>(), average.data_or_null<double>(),
                       rstd.data<double>(), out.data<double>()},
                      eps);
  } else {
    kernels::row_norm(row_problem(x, shape, scale, average, rstd), shift.data_or_null<float>(), eps,
                      out.data<float>());
  }
  return ThreeTensors{out, average, rstd};
}

ThreeTensors decomposed_rows(const Tensor& input, Ints shape, const Tensor& weight,
                             const Tensor& bias, double eps, bool centered) {
  check_rows(input, shape, weight, bias);
  const Standardized rows = standardize(contiguous(input), row_dims(input, shape), eps, centered);
  const bool is_blank = centered && product(shape) == 0;
  return {scaled_and_shifted(rows.unit, weight, bias),
          is_blank ? zeros_like(rows.average) : rows.average, rows.inverse_deviation};
}

void check_backward(const Tensor& grad, const Tensor& input, Ints shape, const Tensor& average,
                    const Tensor& rstd, const Tensor& weight, Ints mask) {
  check_rows(input, shape, weight, {});
  const int64_t rows = product(input.sizes().drop_last(shape.size()));
  check(grad.sizes() == input.sizes() && rstd.numel() == rows && mask.size() == 3 &&
            (!average.defined() || average.numel() == rows),
        "a gradient of shape {} and statistics of shape {} do not suit an input of shape {}",
        grad.sizes(), rstd.sizes(), input.sizes());
}

std::optional<ThreeTensors> fused_backward(const Tensor& grad, const Tensor& input, Ints shape,
                                           const Tensor& average, const Tensor& rstd,
                                           const Tensor& weight, Ints mask) {
  if (!has_float32_data(input)) return std::nullopt;
  check_backward(grad, input, shape, average, rstd, weight, mask);
  const Tensor x = packed(input), scale = packed(weight), dy = packed(grad, x.dtype());
  const Tensor centers = packed(average, x.dtype()), scales = packed(rstd, x.dtype());
  const Tensor dx = mask[0] ? allocate(x.sizes(), x.options()) : Tensor();
  const Tensor dw = mask[1] ? allocate(shape, x.options()) : Tensor();
  const Tensor db = mask[2] ? allocate(shape, x.options()) : Tensor();
  kernels::row_norm_backward(row_problem(x, shape, scale, centers, scales), dy.data<float>(),
                             dx.data_or_null<float>(), dw.data_or_null<float>(),
                             db.data_or_null<float>());
  return ThreeTensors{dx, dw, db};
}

ThreeTensors decomposed_backward(const Tensor& grad, const Tensor& input, Ints shape,
                                 const Tensor& average, const Tensor& rstd, const Tensor& weight,
                                 Ints mask) {
  check_backward(grad, input, shape, average, rstd, weight, mask);
  const Dims dims = row_dims(input, shape);
  const Standardized rows = standardize_again(input, dims, rstd, average.defined());
  return {
      mask[0] ? standardize_backward(scaled_and_shifted(grad, weight, {}), rows, dims) : Tensor(),
      mask[1] ? sum_to(grad * rows.unit, shape) : Tensor(),
      mask[2] ? clone(sum_to(grad, shape)) : Tensor()};
}

double rms_eps(const Tensor& input, std::optional<double> eps) {
  return eps.value_or(input.dtype() == DType::Float64 ? std::numeric_limits<double>::epsilon()
                                                      : std::numeric_limits<float>::epsilon());
}

TwoTensors without_mean(const ThreeTensors& results) {
  return {std::get<0>(results), std::get<2>(results)};
}

}  // namespace

const Op native_layer_norm_op =
    composite(
        "native_layer_norm(Tensor input, int[] normalized_shape, Tensor? weight, Tensor? bias, "
        "float eps) -> (Tensor, Tensor, Tensor)",
        [](const Tensor& input, Ints shape, const Tensor& weight, const Tensor& bias, double eps) {
          return decomposed_rows(input, shape, weight, bias, eps, true);
        })
        .kernel([](const Tensor& input, Ints shape, const Tensor& weight, const Tensor& bias,
                   double eps) { return fused_rows(input, shape, weight, bias, eps, true); })
        .computes_in_float32()
        .gradient("input, weight, bias",
                  "grad, input, normalized_shape, result1, result2, weight, needed",
                  [](const Tensor& grad, const Tensor& input, Ints shape, const Tensor& average,
                     const Tensor& rstd, const Tensor& weight, Needed needed) {
                    return _row_norm_backward(grad, input, shape, average, rstd, weight,
                                              {needed[0], needed[1], needed[2]});
                  });

// Without a mean, it is the gradient of rms_norm.
const Op row_norm_backward_op =
    composite(
        "_row_norm_backward(Tensor grad_out, Tensor input, int[] normalized_shape, Tensor? mean, "
        "Tensor rstd, Tensor? weight, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
        decomposed_backward)
        .kernel(fused_backward)
        .computes_in_float32()
        .internal();

const Op layer_norm_op =
    composite(
        "layer_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, Tensor? bias=None, "
        "float eps=1e-05, bool cudnn_enable=True) -> Tensor",
        [](const Tensor& input, Ints shape, const Tensor& weight, const Tensor& bias, double eps,
           bool /*cudnn_enable*/) {
          return std::get<0>(native_layer_norm(input, shape, weight, bias, eps));
        })
        .computes_in_float32()
        .also_in_nn();

const Op fused_rms_norm_op =
    composite(
        "_fused_rms_norm(Tensor input, int[] normalized_shape, Tensor? weight, float? eps) -> "
        "(Tensor, Tensor)",
        [](const Tensor& input, Ints shape, const Tensor& weight, std::optional<double> eps) {
          return without_mean(
              decomposed_rows(input, shape, weight, {}, rms_eps(input, eps), false));
        })
        .kernel([](const Tensor& input, Ints shape, const Tensor& weight,
                   std::optional<double> eps) -> std::optional<TwoTensors> {
          const auto results = fused_rows(input, shape, weight, {}, rms_eps(input, eps), false);
          return results ? std::optional(without_mean(*results)) : std::nullopt;
        })
        .computes_in_float32()
        .gradient("input, weight", "grad, input, normalized_shape, result1, weight, needed",
                  [](const Tensor& grad, const Tensor& input, Ints shape, const Tensor& rstd,
                     const Tensor& weight, Needed needed) {
                    const ThreeTensors grads = _row_norm_backward(
                        grad, input, shape, {}, rstd, weight, {needed[0], needed[1], 0});
                    return TwoTensors{std::get<0>(grads), std::get<1>(grads)};
                  });

const Op rms_norm_op =
    composite(
        "rms_norm(Tensor input, int[] normalized_shape, Tensor? weight=None, float? eps=None) -> "
        "Tensor",
        [](const Tensor& input, Ints shape, const Tensor& weight, std::optional<double> eps) {
          if (!is_complex(input.dtype())) {
            return std::get<0>(_fused_rms_norm(input, shape, cast(weight, input.dtype()), eps));
          }
          const Tensor real_part = real(input);
          check_rows(real_part, shape, weight.defined() ? real(weight) : weight, {});
          const Tensor power = mean(input * input, row_dims(input, shape), true);
          return scaled_and_shifted(input * rsqrt(power + rms_eps(real_part, eps)), weight, {});
        })
        .computes_in_float32()
        .also_in_nn();

}  // namespace rushlight
