// The leaky ReLU whose slopes are drawn at random.
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {

// One draw for each element that is not positive, in order, so that a seed gives PyTorch's slopes.
const Op rrelu_slopes_op =
    primitive(
        "_rrelu_slopes(Tensor self, float lower, float upper, Generator? generator) -> Tensor",
        [](const Tensor& self, double lower, double upper, Generator* generator) {
          const Tensor leaks = self <= 0;
          int64_t count = 0;
          for_each_element_in_order<bool>({leaks}, [&](bool leak) { count += leak ? 1 : 0; });
          const Tensor draws = uniform_(empty({count}, DType::Float64), lower, upper, generator);
          const double* next = draws.data<double>();
          const Tensor slopes = empty_like(self, DType::Float64);
          for_each_element_in_order<double, bool>(
              {slopes, leaks}, [&](double& slope, bool leak) { slope = leak ? *next++ : 1; });
          return cast(slopes, self.dtype());
        })
        .not_differentiable()
        .internal();

const Op rrelu_op =
    composite(
        "rrelu(Tensor self, Scalar lower=0.125, Scalar upper=0.3333333333333333, bool "
        "training=False, Generator? generator=None) -> Tensor",
        [](const Tensor& self, Scalar lower, Scalar upper, bool training, Generator* generator) {
          const auto low = lower.to<double>();
          const auto high = upper.to<double>();
          check(low <= high && std::isfinite(high - low),
                "expected finite bounds in order, but got lower={} and upper={}", low, high);
          if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
          if (!training) return leaky_relu(self, (low + high) / 2);
          return self * _rrelu_slopes(self, low, high, generator);
        })
        .function_only()
        .with_in_place();

}  // namespace rushlight
