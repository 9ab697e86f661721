// The float32 kernels of batch, group and instance normalisation, which differ only in the
// elements that share statistics.
#pragma once

#include "kernels/layers/channel_norm.h"
#include "ops/layers/standardize.h"

namespace rushlight {

class GroupedNorm {
 public:
  // Each group of channels in each sample has its own statistics.
  static GroupedNorm by_group(const Tensor& input, const Tensor& weight, int64_t groups);
  // Each channel has statistics over the whole batch.
  static GroupedNorm by_channel(const Tensor& input, const Tensor& weight);

  void measure(double eps);
  void use_variance(const Tensor& average, const Tensor& variance, double eps);
  void use_inverse_deviation(const Tensor& average, const Tensor& inverse_deviation);

  Tensor averages(Ints sizes) const { return as_tensor(averages_, sizes); }
  Tensor variances(Ints sizes) const { return as_tensor(variances_, sizes); }
  Tensor inverse_deviations(Ints sizes) const { return as_tensor(inverse_deviations_, sizes); }

  Tensor normalized(const Tensor& bias) const;
  // For the input, the weight and the bias, as far as the mask asks. Statistics that were not
  // measured from the input are constants.
  ThreeTensors gradients(const Tensor& grad, bool was_measured, Ints mask) const;

 private:
  using Values = std::vector<double>;

  GroupedNorm(const Tensor& input, const Tensor& weight, int64_t samples, int64_t group_size);
  Tensor as_tensor(const Values& values, Ints sizes) const;
  void invert_variances(double eps);
  // Calls visit(series, channel, group).
  template <class Visit>
  void for_each_series(const Visit& visit) const;

  MemoryFormat format_;
  Tensor input_;
  kernels::ChannelLayout layout_{};
  int64_t group_size_;
  // One per channel.
  Values weights_;
  // One per group.
  Values averages_;
  Values variances_;
  Values inverse_deviations_;
};

}  // namespace rushlight
