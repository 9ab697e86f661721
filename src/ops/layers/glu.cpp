// The gated linear unit.
#include "ops/define.h"

namespace rushlight {

const Op glu_op =
    composite("glu(Tensor self, int dim=-1) -> Tensor",
              [](const Tensor& self, int64_t dim) {
                check(self.dim() > 0 && self.size(dim) % 2 == 0,
                      "cannot halve dimension {} of shape {}", dim, self.sizes());
                if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
                const int64_t half = self.size(dim) / 2;
                const std::vector<Tensor> halves = split_with_sizes(self, {half, half}, dim);
                return halves[0] * sigmoid(halves[1]);
              })
        .computes_in_float32()
        .in_nn();

}  // namespace rushlight
