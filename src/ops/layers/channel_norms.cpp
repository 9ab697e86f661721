// Normalisation with parameters per channel: batch_norm, group_norm and instance_norm.
#include "core/deferred.h"
#include "ops/layers/grouped_norm.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

void check_channels(const Tensor& input, std::initializer_list<const Tensor*> parameters) {
  check(input.dim() >= 2, "expected a batch with channels, but got shape {}", input.sizes());
  for (const Tensor* parameter : parameters) {
    check_norm_dtypes(input, *parameter);
    if (!parameter->defined()) continue;
    check(parameter->numel() == input.size(1),
          "expected one value for each channel of {}, but got shape {}", input.sizes(),
          parameter->sizes());
  }
}

void check_running(const Tensor& running_mean, const Tensor& running_var, bool training) {
  check(training || (running_mean.defined() && running_var.defined()),
        "running_mean and running_var are needed when the input's statistics are not used");
  check<ErrorKind::Value>(running_mean.defined() == running_var.defined(),
                          "expected both running_mean and running_var, or neither");
}

void check_gradient(const Tensor& grad, const Tensor& input, Ints mask) {
  check(grad.sizes() == input.sizes() && mask.size() == 3,
        "a gradient of shape {} does not suit an input of shape {}", grad.sizes(), input.sizes());
}

Tensor widened(const Tensor& x) {
  return x.defined() && is_half(x.dtype()) ? cast(x, DType::Float32) : x;
}

// One value per channel, shaped to broadcast against the input.
Tensor along_channels(const Tensor& values, const Tensor& input) {
  if (!values.defined()) return values;
  return reshape(widened(values), joined(input.size(1), Dims(input.dim() - 2, 1)));
}

Dims all_but_channels(const Tensor& input) {
  Dims dims = all_dims(input.dim());
  dims.erase_at(1);
  return dims;
}

Tensor in_format_of(const Tensor& result, const Tensor& input) {
  return contiguous(cast(result, input.dtype()), input.memory_format());
}

// The version stays, because the graphs of earlier training steps hold `running` without using it.
// A transform or the lazy device, though, has to see the change.
void store_statistic(const Tensor& running, const Tensor& value) {
  if (running.impl()->payload || value.impl()->payload || is_lazy(running.device().type)) {
    const uint32_t version = running.version();
    copy_(running, detach(value));
    running.impl()->version() = version;
  } else {
    copy_elements(running, value);
  }
}

void blend_into(const Tensor& running, const Tensor& latest, double momentum, double factor = 1) {
  if (!running.defined() || !running.has_data()) return;
  const NoGrad no_grad;
  const Tensor blend =
      add(widened(running) * (1 - momentum), view(latest, running.sizes()), momentum * factor);
  store_statistic(running, blend);
}

double unbiasing(int64_t count) {
  return static_cast<double>(count) / static_cast<double>(count - 1);
}

std::optional<ThreeTensors> fused_batch_norm(const Tensor& input, const Tensor& weight,
                                             const Tensor& bias, const Tensor& running_mean,
                                             const Tensor& running_var, bool training,
                                             double momentum, double eps) {
  if (!has_float32_data(input)) return std::nullopt;
  check_channels(input, {&weight, &bias, &running_mean, &running_var});
  check_running(running_mean, running_var, training);
  GroupedNorm batch = GroupedNorm::by_channel(input, weight);
  if (!training) {
    batch.use_variance(running_mean, running_var, eps);
    return ThreeTensors{batch.normalized(bias), allocate(0, input.options()),
                        allocate(0, input.options())};
  }
  batch.measure(eps);
  const int64_t channels = input.size(1);
  const Tensor average = batch.averages(channels);
  blend_into(running_mean, average, momentum);
  blend_into(running_var, batch.variances(channels), momentum, unbiasing(input.numel() / channels));
  return ThreeTensors{batch.normalized(bias), average, batch.inverse_deviations(channels)};
}

Standardized standardize_by(const Tensor& x, const Tensor& average, const Tensor& variance,
                            double eps) {
  const Tensor rstd = rsqrt(along_channels(variance, x) + eps);
  return {(x - along_channels(average, x)) * rstd, {}, {}, rstd};
}

Tensor with_affine(const Tensor& unit, const Tensor& weight, const Tensor& bias,
                   const Tensor& input) {
  return in_format_of(
      scaled_and_shifted(unit, along_channels(weight, input), along_channels(bias, input)), input);
}

ThreeTensors decomposed_batch_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                                   const Tensor& running_mean, const Tensor& running_var,
                                   bool training, double momentum, double eps) {
  check_channels(input, {&weight, &bias, &running_mean, &running_var});
  check_running(running_mean, running_var, training);
  const Tensor x = widened(input);
  const DType kept = weight.defined() ? weight.dtype() : input.dtype();
  if (!training) {
    return {
        with_affine(standardize_by(x, running_mean, running_var, eps).unit, weight, bias, input),
        empty(0, input.options(kept)), empty(0, input.options(kept))};
  }
  check(x.numel() > 0, "cannot take the statistics of an input of shape {}", x.sizes());
  const Standardized batch = standardize(x, all_but_channels(x), eps);
  blend_into(running_mean, batch.average, momentum);
  blend_into(running_var, batch.variance, momentum, unbiasing(x.numel() / x.size(1)));
  return {with_affine(batch.unit, weight, bias, input), cast(flatten(batch.average), kept),
          cast(flatten(batch.inverse_deviation), kept)};
}

ThreeTensors with_affine_gradients(const Tensor& grad_input, const Tensor& grad, const Tensor& unit,
                                   Ints mask) {
  const Dims dims = all_but_channels(grad);
  return {grad_input, mask[1] ? sum(grad * unit, dims) : Tensor(),
          mask[2] ? sum(grad, dims) : Tensor()};
}

void check_batch_backward(const Tensor& grad, const Tensor& input, const Tensor& weight,
                          const Tensor& average, const Tensor& spread, Ints mask) {
  check_gradient(grad, input, mask);
  check_channels(input, {&weight, &average, &spread});
  check(average.defined() && spread.defined(), "the statistics of the forward pass are missing");
}

std::optional<ThreeTensors> fused_batch_backward(const Tensor& grad, const Tensor& input,
                                                 const Tensor& weight, const Tensor& running_mean,
                                                 const Tensor& running_var, const Tensor& average,
                                                 const Tensor& rstd, bool train, double eps,
                                                 Ints mask) {
  if (!has_float32_data(input)) return std::nullopt;
  check_batch_backward(grad, input, weight, train ? average : running_mean,
                       train ? rstd : running_var, mask);
  GroupedNorm batch = GroupedNorm::by_channel(input, weight);
  train ? batch.use_inverse_deviation(average, rstd)
        : batch.use_variance(running_mean, running_var, eps);
  return batch.gradients(grad, train, mask);
}

ThreeTensors decomposed_batch_backward(const Tensor& grad, const Tensor& input,
                                       const Tensor& weight, const Tensor& running_mean,
                                       const Tensor& running_var, const Tensor& average,
                                       const Tensor& rstd, bool train, double eps, Ints mask) {
  check_batch_backward(grad, input, weight, train ? average : running_mean,
                       train ? rstd : running_var, mask);
  const Dims dims = all_but_channels(input);
  const Standardized batch = train ? standardize_again(input, dims, rstd)
                                   : standardize_by(input, running_mean, running_var, eps);
  const Tensor scaled = scaled_and_shifted(grad, along_channels(weight, input), {});
  Tensor dx;
  if (mask[0])
    dx = train ? standardize_backward(scaled, batch, dims) : scaled * batch.inverse_deviation;
  return with_affine_gradients(dx, grad, batch.unit, mask);
}

// The sizes (batch, groups, elements of a group).
Dims check_groups(const Tensor& input, const Tensor& weight, const Tensor& bias, int64_t batch,
                  int64_t channels, int64_t area, int64_t groups) {
  check_channels(input, {&weight, &bias});
  check(batch == input.size(0) && channels == input.size(1) &&
            area == product(input.sizes().drop_first(2)),
        "N={}, C={} and HxW={} do not describe the shape {}", batch, channels, area, input.sizes());
  check(groups > 0 && channels % groups == 0, "cannot divide {} channels into {} groups", channels,
        groups);
  return {batch, groups, channels / groups * area};
}

std::optional<ThreeTensors> fused_group_norm(const Tensor& input, const Tensor& weight,
                                             const Tensor& bias, int64_t batch, int64_t channels,
                                             int64_t area, int64_t groups, double eps) {
  if (!has_float32_data(input)) return std::nullopt;
  check_groups(input, weight, bias, batch, channels, area, groups);
  GroupedNorm grouped = GroupedNorm::by_group(input, weight, groups);
  grouped.measure(eps);
  return ThreeTensors{grouped.normalized(bias), grouped.averages({batch, groups}),
                      grouped.inverse_deviations({batch, groups})};
}

ThreeTensors decomposed_group_norm(const Tensor& input, const Tensor& weight, const Tensor& bias,
                                   int64_t batch, int64_t channels, int64_t area, int64_t groups,
                                   double eps) {
  const Dims sizes = check_groups(input, weight, bias, batch, channels, area, groups);
  const Standardized grouped = standardize(reshape(input, sizes), 2, eps);
  return {with_affine(reshape(grouped.unit, input.sizes()), weight, bias, input),
          squeeze(grouped.average, 2), squeeze(grouped.inverse_deviation, 2)};
}

std::optional<ThreeTensors> fused_group_backward(const Tensor& grad, const Tensor& input,
                                                 const Tensor& average, const Tensor& rstd,
                                                 const Tensor& weight, int64_t batch,
                                                 int64_t channels, int64_t area, int64_t groups,
                                                 Ints mask) {
  if (!has_float32_data(input)) return std::nullopt;
  check_groups(input, weight, {}, batch, channels, area, groups);
  check_gradient(grad, input, mask);
  GroupedNorm grouped = GroupedNorm::by_group(input, weight, groups);
  grouped.use_inverse_deviation(average, rstd);
  return grouped.gradients(grad, true, mask);
}

ThreeTensors decomposed_group_backward(const Tensor& grad, const Tensor& input,
                                       const Tensor& /*mean*/, const Tensor& rstd,
                                       const Tensor& weight, int64_t batch, int64_t channels,
                                       int64_t area, int64_t groups, Ints mask) {
  const Dims sizes = check_groups(input, weight, {}, batch, channels, area, groups);
  check_gradient(grad, input, mask);
  const Standardized grouped = standardize_again(reshape(input, sizes), 2, rstd);
  const Tensor scaled = reshape(scaled_and_shifted(grad, along_channels(weight, input), {}), sizes);
  const Tensor dx =
      mask[0] ? reshape(standardize_backward(scaled, grouped, 2), input.sizes()) : Tensor();
  return with_affine_gradients(dx, grad, reshape(grouped.unit, input.sizes()), mask);
}

Tensor batch_normalized(const Tensor& input, const Tensor& weight, const Tensor& bias,
                        const Tensor& running_mean, const Tensor& running_var, bool training,
                        double momentum, double eps, bool /*cudnn_enabled*/) {
  if (input.numel() == 0) {
    if (input.dim() < 2) return clone(input);
    check_channels(input, {&weight, &bias});
    return with_affine(clone(input), weight, bias, input);
  }
  if (is_half(input.dtype())) {
    const Tensor wide_mean = widened(running_mean), wide_var = widened(running_var);
    const Tensor out = batch_normalized(widened(input), widened(weight), widened(bias), wide_mean,
                                        wide_var, training, momentum, eps, false);
    if (training && !wide_mean.is_same(running_mean)) store_statistic(running_mean, wide_mean);
    if (training && !wide_var.is_same(running_var)) store_statistic(running_var, wide_var);
    return cast(out, input.dtype());
  }
  return std::get<0>(
      native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps));
}

Tensor instance_normalized(const Tensor& input, const Tensor& weight, const Tensor& bias,
                           const Tensor& running_mean, const Tensor& running_var,
                           bool use_input_stats, double momentum, double eps,
                           bool /*cudnn_enabled*/) {
  check_channels(input, {&weight, &bias, &running_mean, &running_var});
  check_running(running_mean, running_var, use_input_stats);
  const Tensor x = contiguous(input);
  if (!use_input_stats || x.numel() == 0) {
    return batch_norm(x, weight, bias, running_mean, running_var, false, momentum, eps, false);
  }
  if (running_mean.defined()) {
    const NoGrad no_grad;
    const Tensor planes = view(widened(x), {x.size(0), x.size(1), -1});
    blend_into(running_mean, mean(planes, {0, 2}), momentum);
    blend_into(running_var, mean(standardize(planes, 2, eps).variance, 0), momentum,
               unbiasing(planes.size(2)));
  }
  return group_norm(x, x.size(1), weight, bias, eps);
}

}  // namespace

const Op native_batch_norm_op =
    composite(
        "native_batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, "
        "Tensor? running_var, bool training, float momentum, float eps) -> (Tensor, Tensor, "
        "Tensor)",
        decomposed_batch_norm)
        .kernel(fused_batch_norm)
        .gradient("input, weight, bias",
                  "grad, input, weight, running_mean, running_var, result1, result2, training, "
                  "eps, needed",
                  [](const Tensor& grad, const Tensor& input, const Tensor& weight,
                     const Tensor& running_mean, const Tensor& running_var, const Tensor& average,
                     const Tensor& rstd, bool training, double eps, Needed needed) {
                    return native_batch_norm_backward(grad, input, weight, running_mean,
                                                      running_var, average, rstd, training, eps,
                                                      {needed[0], needed[1], needed[2]});
                  });

const Op native_batch_norm_backward_op =
    composite(
        "native_batch_norm_backward(Tensor grad_out, Tensor input, Tensor? weight, Tensor? "
        "running_mean, Tensor? running_var, Tensor? save_mean, Tensor? save_invstd, bool train, "
        "float eps, bool[3] output_mask) -> (Tensor, Tensor, Tensor)",
        decomposed_batch_backward)
        .kernel(fused_batch_backward)
        .computes_in_float32()
        .internal();

const Op batch_norm_op = composite(
    "batch_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
    "running_var, bool training, float momentum, float eps, bool cudnn_enabled) -> Tensor",
    batch_normalized);

const Op batch_norm_update_stats_op =
    composite(
        "batch_norm_update_stats(Tensor input, Tensor? running_mean, Tensor? running_var, float "
        "momentum) -> (Tensor, Tensor)",
        [](const Tensor& input, const Tensor& running_mean, const Tensor& running_var,
           double momentum) {
          const ThreeTensors results =
              native_batch_norm(input, {}, {}, running_mean, running_var, true, momentum, 0);
          const Tensor variance = standardize(widened(input), all_but_channels(input), 0).variance;
          return std::tuple(std::get<1>(results), cast(flatten(variance), input.dtype()));
        })
        .not_differentiable();

const Op fused_group_norm_op =
    composite(
        "_group_norm(Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int "
        "group, float eps) -> (Tensor, Tensor, Tensor)",
        decomposed_group_norm)
        .kernel(fused_group_norm)
        .computes_in_float32()
        .gradient("input, weight, bias",
                  "grad, input, result1, result2, weight, N, C, HxW, group, needed",
                  [](const Tensor& grad, const Tensor& input, const Tensor& average,
                     const Tensor& rstd, const Tensor& weight, int64_t batch, int64_t channels,
                     int64_t area, int64_t groups, Needed needed) {
                    return native_group_norm_backward(grad, input, average, rstd, weight, batch,
                                                      channels, area, groups,
                                                      {needed[0], needed[1], needed[2]});
                  })
        .internal();

// The same, except that its statistics have gradients too.
const Op native_group_norm_op =
    composite(
        "native_group_norm(Tensor input, Tensor? weight, Tensor? bias, int N, int C, int HxW, int "
        "group, float eps) -> (Tensor, Tensor, Tensor)",
        decomposed_group_norm)
        .kernel(fused_group_norm)
        .computes_in_float32();

const Op native_group_norm_backward_op =
    composite(
        "native_group_norm_backward(Tensor grad_out, Tensor input, Tensor mean, Tensor rstd, "
        "Tensor? weight, int N, int C, int HxW, int group, bool[3] output_mask) -> (Tensor, "
        "Tensor, Tensor)",
        decomposed_group_backward)
        .kernel(fused_group_backward)
        .computes_in_float32()
        .internal();

const Op group_norm_op =
    composite(
        "group_norm(Tensor input, int num_groups, Tensor? weight=None, Tensor? bias=None, float "
        "eps=1e-05, bool cudnn_enabled=True) -> Tensor",
        [](const Tensor& input, int64_t groups, const Tensor& weight, const Tensor& bias,
           double eps, bool /*cudnn_enabled*/) {
          check_channels(input, {});
          return std::get<0>(_group_norm(input, weight, bias, input.size(0), input.size(1),
                                         product(input.sizes().drop_first(2)), groups, eps));
        })
        .computes_in_float32()
        .also_in_nn();

const Op instance_norm_op = composite(
    "instance_norm(Tensor input, Tensor? weight, Tensor? bias, Tensor? running_mean, Tensor? "
    "running_var, bool use_input_stats, float momentum, float eps, bool cudnn_enabled) -> Tensor",
    instance_normalized);

}  // namespace rushlight
