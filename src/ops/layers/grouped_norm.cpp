#include "ops/layers/grouped_norm.h"

#include <cmath>

#include "ops/layers/images.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

std::vector<double> values_of(const Tensor& tensor, int64_t count, double otherwise = 0) {
  std::vector<double> values(count, otherwise);
  if (!tensor.defined()) return values;
  check(tensor.numel() == count, "expected {} values, but got shape {}", count, tensor.sizes());
  const Tensor floats = packed(tensor, DType::Float32);
  std::copy_n(floats.data<float>(), count, values.begin());
  return values;
}

struct Coefficients {
  explicit Coefficients(int64_t series)
      : memory(4 * series),
        affine{&memory[0], &memory[series], &memory[2 * series], &memory[3 * series]} {}

  Scratch<float> memory;
  kernels::ChannelAffine affine;
};

}  // namespace

GroupedNorm GroupedNorm::by_group(const Tensor& input, const Tensor& weight, int64_t groups) {
  return {input, weight, input.size(0), input.size(1) / groups};
}

GroupedNorm GroupedNorm::by_channel(const Tensor& input, const Tensor& weight) {
  return {input, weight, 1, 1};
}

GroupedNorm::GroupedNorm(const Tensor& input, const Tensor& weight, int64_t samples,
                         int64_t group_size)
    : format_(input.memory_format()),
      input_(laid_out(input, DType::Float32, format_)),
      group_size_(group_size),
      weights_(values_of(weight, input.size(1), 1)) {
  const int64_t channels = input.size(1);
  const int64_t inner =
      format_ == MemoryFormat::Contiguous ? product(input.sizes().drop_first(2)) : 1;
  layout_ = {samples, input.numel() / (samples * channels * inner), channels, inner};
}

template <class Visit>
void GroupedNorm::for_each_series(const Visit& visit) const {
  for (int64_t series = 0, group = 0; series < layout_.series();) {
    for (int64_t channel = 0; channel < layout_.channels; ++group) {
      for (int64_t i = 0; i < group_size_; ++i) visit(series++, channel++, group);
    }
  }
}

Tensor GroupedNorm::as_tensor(const Values& values, Ints sizes) const {
  Tensor tensor = allocate(sizes, input_.options());
  std::copy(values.begin(), values.end(), tensor.data<float>());
  return tensor;
}

void GroupedNorm::invert_variances(double eps) {
  inverse_deviations_ = variances_;
  for (double& value : inverse_deviations_) value = 1 / std::sqrt(value + eps);
}

void GroupedNorm::measure(double eps) {
  averages_ = variances_ = Values(layout_.series() / group_size_);
  if (layout_.outer == 1 || group_size_ == 1) {
    // Each group is then one series.
    const kernels::ChannelLayout groups{layout_.samples, layout_.outer,
                                        layout_.channels / group_size_,
                                        layout_.inner * group_size_};
    kernels::channel_moments(groups, input_.data<float>(), averages_.data(), variances_.data());
    return invert_variances(eps);
  }
  const Scratch<double> means(layout_.series()), spreads(layout_.series());
  kernels::channel_moments(layout_, input_.data<float>(), means.data(), spreads.data());
  const double share = 1.0 / static_cast<double>(group_size_);
  for_each_series([&](int64_t s, int64_t, int64_t g) { averages_[g] += means[s] * share; });
  for_each_series([&](int64_t s, int64_t, int64_t g) {
    const double offset = means[s] - averages_[g];
    variances_[g] += (spreads[s] + offset * offset) * share;
  });
  invert_variances(eps);
}

void GroupedNorm::use_variance(const Tensor& average, const Tensor& variance, double eps) {
  averages_ = values_of(average, layout_.series() / group_size_);
  variances_ = values_of(variance, std::ssize(averages_));
  invert_variances(eps);
}

void GroupedNorm::use_inverse_deviation(const Tensor& average, const Tensor& inverse_deviation) {
  averages_ = values_of(average, layout_.series() / group_size_);
  inverse_deviations_ = values_of(inverse_deviation, std::ssize(averages_));
}

Tensor GroupedNorm::normalized(const Tensor& bias) const {
  const Values biases = values_of(bias, layout_.channels);
  const Coefficients coefficients(layout_.series());
  const kernels::ChannelAffine& affine = coefficients.affine;
  for_each_series([&](int64_t s, int64_t c, int64_t g) {
    const double scale = weights_[c] * inverse_deviations_[g];
    affine.center[s] = static_cast<float>(averages_[g]);
    affine.scale[s] = static_cast<float>(scale);
    // The shift makes up for the rounding of the centre.
    const double rounding = std::isfinite(averages_[g]) ? affine.center[s] - averages_[g] : 0;
    affine.shift[s] = static_cast<float>(biases[c] + (rounding == 0 ? 0 : rounding * scale));
  });
  Tensor out = allocate(input_.sizes(), input_.options(), format_);
  kernels::channel_affine(layout_, affine, input_.data<float>(), nullptr, out.data<float>());
  return out;
}

ThreeTensors GroupedNorm::gradients(const Tensor& grad, bool was_measured, Ints mask) const {
  const Tensor laid_grad = laid_out(grad, DType::Float32, format_);
  const float *x = input_.data<float>(), *dy = laid_grad.data<float>();
  const Coefficients coefficients(layout_.series());
  const kernels::ChannelAffine& affine = coefficients.affine;
  for_each_series([&](int64_t s, int64_t c, int64_t g) {
    affine.center[s] = static_cast<float>(averages_[g]);
    affine.grad_scale[s] = static_cast<float>(weights_[c] * inverse_deviations_[g]);
  });

  Values grad_weight(layout_.channels), grad_bias(layout_.channels);
  Values shifts(averages_.size()), slopes(averages_.size());
  if (was_measured || mask[1] || mask[2]) {
    const Scratch<double> totals(layout_.series()), products(layout_.series());
    kernels::channel_sums(layout_, x, affine.center, dy, totals.data(), products.data());
    const double share = 1.0 / static_cast<double>(layout_.length() * group_size_);
    for_each_series([&](int64_t s, int64_t c, int64_t g) {
      const double rstd = inverse_deviations_[g], factor = weights_[c] * rstd * share;
      grad_weight[c] += products[s] * rstd;
      grad_bias[c] += totals[s];
      shifts[g] -= factor * totals[s];
      slopes[g] -= factor * products[s] * rstd * rstd;
    });
  }

  const Tensor dx = mask[0] ? allocate(input_.sizes(), input_.options(), format_) : Tensor();
  if (mask[0]) {
    for_each_series([&](int64_t s, int64_t, int64_t g) {
      affine.scale[s] = was_measured ? static_cast<float>(slopes[g]) : affine.grad_scale[s];
      affine.shift[s] = was_measured ? static_cast<float>(shifts[g]) : 0;
      if (!was_measured) affine.center[s] = 0;
    });
    kernels::channel_affine(layout_, affine, was_measured ? x : dy, was_measured ? dy : nullptr,
                            dx.data<float>());
  }
  return {dx, mask[1] ? as_tensor(grad_weight, layout_.channels) : Tensor(),
          mask[2] ? as_tensor(grad_bias, layout_.channels) : Tensor()};
}

}  // namespace rushlight
