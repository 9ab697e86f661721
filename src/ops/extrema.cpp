// Maxima and minima, their positions, and the reductions of truth values.
#include "ops/lines.h"
#include "ops/reduction.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

template <Fold kFold>
Tensor extreme(const Tensor& self, Ints dims, bool keepdim) {
  check(!dims.empty() || self.numel() > 0,
        "a tensor of shape {} has no elements to choose from: name a dimension with dim=",
        self.sizes());
  const Reduction reduction(self.sizes(), dims, keepdim);
  reduction.check_not_empty();
  return packed(reduction.fold(self, kFold, self.dtype()), self.dtype());
}

template <Fold kFold>
Tensor overall_extreme(const Tensor& self) {
  return extreme<kFold>(self, {}, false);
}

// Two vectorised passes are several times faster than one that tracks positions.
template <Fold kFold>
std::tuple<Tensor, Tensor> extreme_and_position(const Tensor& self, int64_t dim, bool keepdim) {
  const Tensor values = extreme<kFold>(self, dim, keepdim);
  return {values,
          Reduction(self.sizes(), dim, keepdim).fold(self, Fold::Find, self.dtype(), values)};
}

template <Fold kFold>
Tensor position(const Tensor& self, std::optional<int64_t> dim, bool keepdim) {
  check(self.dtype() != DType::Bool && !is_complex(self.dtype()), "does not support {} input",
        self.dtype());
  if (dim) return std::get<1>(extreme_and_position<kFold>(self, *dim, keepdim));
  const Tensor line = self.dim() == 1 ? self : reshape(self, self.numel());
  const Tensor found = std::get<1>(extreme_and_position<kFold>(line, 0, false));
  return keepdim ? view(found, Dims(self.dim(), 1)) : found;
}

Tensor extreme_gradient(const Tensor& grad, const Tensor& self, const Tensor& result, Ints dims,
                        bool keepdim) {
  return Reduction(self.sizes(), dims, keepdim).share(grad, self, result);
}

Tensor overall_gradient(const Tensor& grad, const Tensor& self, const Tensor& result) {
  return extreme_gradient(grad, self, result, {}, false);
}

// `any` is the maximum of the truth values, and `all` their minimum. Here an empty list of
// dimensions reduces none.
template <Fold kFold>
Tensor truth(const Tensor& self, OptionalInts dims, bool keepdim) {
  Tensor result;
  if (dims && dims->empty()) {
    result = packed(self != 0);
  } else {
    const Reduction reduction(self.sizes(), *dims, keepdim);
    result = reduction.fold(self, kFold, DType::Bool);
    if (reduction.count() == 0) fill_elements(result, kFold == Fold::Min);
  }
  return self.dtype() == DType::UInt8 ? packed(result, DType::UInt8) : result;
}

template <Fold kFold>
Tensor truth_along(const Tensor& self, int64_t dim, bool keepdim) {
  return truth<kFold>(self, dim, keepdim);
}

Tensor nonzero_count(const Tensor& self, Ints dims) {
  return sum(self.dtype() == DType::Bool ? self : self != 0, dims);
}

}  // namespace

const Op amax_op =
    primitive("amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", extreme<Fold::Max>)
        .gradient("self", "grad, self, result, dim, keepdim", extreme_gradient);
const Op amin_op =
    primitive("amin(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor", extreme<Fold::Min>)
        .gradient("self", "grad, self, result, dim, keepdim", extreme_gradient);

const Op aminmax_op = composite(
    "aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor max)",
    [](const Tensor& self, std::optional<int64_t> dim, bool keepdim) {
      return std::tuple(amin(self, listed(dim), keepdim), amax(self, listed(dim), keepdim));
    });

const Op max_op = primitive("max(Tensor self) -> Tensor", overall_extreme<Fold::Max>)
                      .gradient("self", "grad, self, result", overall_gradient);
const Op min_op = primitive("min(Tensor self) -> Tensor", overall_extreme<Fold::Min>)
                      .gradient("self", "grad, self, result", overall_gradient);

const Op max_other_op =
    composite("max.other(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& self, const Tensor& other) { return maximum(self, other); });
const Op min_other_op =
    composite("min.other(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& self, const Tensor& other) { return minimum(self, other); });

const Op max_dim_op =
    primitive(
        "max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        extreme_and_position<Fold::Max>)
        .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);
const Op min_dim_op =
    primitive(
        "min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
        extreme_and_position<Fold::Min>)
        .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);

const Op argmax_op = primitive("argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
                               position<Fold::Max>)
                         .not_differentiable();
const Op argmin_op = primitive("argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
                               position<Fold::Min>)
                         .not_differentiable();

const Op any_dim_op =
    primitive("any.dim(Tensor self, int dim, bool keepdim=False) -> Tensor", truth_along<Fold::Max>)
        .not_differentiable();
const Op any_dims_op =
    primitive("any.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",
              truth<Fold::Max>)
        .not_differentiable();

const Op all_dim_op =
    primitive("all.dim(Tensor self, int dim, bool keepdim=False) -> Tensor", truth_along<Fold::Min>)
        .not_differentiable();
const Op all_dims_op =
    primitive("all.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",
              truth<Fold::Min>)
        .not_differentiable();

const Op count_nonzero_op = composite("count_nonzero(Tensor self, int? dim=None) -> Tensor",
                                      [](const Tensor& self, std::optional<int64_t> dim) {
                                        return nonzero_count(self, listed(dim));
                                      });
const Op count_nonzero_dims_op =
    composite("count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor", nonzero_count);

}  // namespace rushlight
