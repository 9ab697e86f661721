// Calculus on samples: differences, estimated derivatives, and integrals by the trapezoid rule.
#include <vector>

#include "ops/define.h"

namespace rushlight {
namespace {

Tensor tail_of(const Tensor& x, int64_t dim) { return slice(x, dim, 1); }
Tensor head_of(const Tensor& x, int64_t dim) { return slice(x, dim, 0, -1); }

// A vector as a tensor of this rank that runs along `dim`.
Tensor laid_along(const Tensor& vector, int64_t dim, int64_t rank) {
  Dims sizes(rank, 1);
  sizes[wrap_dim(dim, rank)] = vector.numel();
  return reshape(vector, sizes);
}

Tensor differences(const Tensor& self, int64_t n, int64_t dim, const Tensor& prepend,
                   const Tensor& append) {
  check(self.dim() > 0, "expected at least one dimension, but got shape {}", self.sizes());
  check(n >= 0, "the order cannot be negative, but got {}", n);
  dim = wrap_dim(dim, self.dim());
  std::vector<Tensor> parts;
  for (const Tensor& part : {prepend, self, append}) {
    if (!part.defined()) continue;
    check(part.dim() == self.dim(), "cannot join shape {} to shape {}", part.sizes(), self.sizes());
    parts.push_back(part);
  }
  if (n == 0) return clone(self, MemoryFormat::Contiguous);
  Tensor result = parts.size() == 1 ? self : cat(parts, dim);
  do {
    const Tensor later = tail_of(result, dim);
    const Tensor earlier = head_of(result, dim);
    result = result.dtype() == DType::Bool ? later != earlier : later - earlier;
  } while (--n > 0 && result.size(dim) > 0);
  return result;
}

// The slope at each sample of the parabola through it and its neighbours. `spacing` is the step
// between samples, or with a dimension their coordinates.
Tensor slopes_along(const Tensor& self, int64_t dim, const Tensor& spacing, int64_t edge_order) {
  const int64_t length = self.size(dim);
  check(length > edge_order, "edge_order={} needs at least {} samples, but dimension {} has {}",
        edge_order, edge_order + 1, dim, length);
  const bool is_even = spacing.dim() == 0;
  check(is_even || (spacing.dim() == 1 && spacing.numel() == length),
        "expected a vector of {} coordinates, but got shape {}", length, spacing.sizes());
  const Tensor steps = is_even ? spacing : laid_along(diff(spacing), dim, self.dim());
  const auto step_at = [&](int64_t start, int64_t count) {
    return is_even ? steps : narrow(steps, dim, start, count);
  };
  const Tensor chords = diff(self, 1, dim) / steps;
  const Tensor before = step_at(0, length - 2);
  // Half the second derivative of each parabola.
  const Tensor bends = diff(chords, 1, dim) / (before + step_at(1, length - 2));
  const Tensor inside =
      is_even ? (narrow(self, dim, 2, length - 2) - narrow(self, dim, 0, length - 2)) / steps / 2
              : head_of(chords, dim) + bends * before;
  Tensor first = narrow(chords, dim, 0, 1);
  Tensor last = narrow(chords, dim, -1, 1);
  if (edge_order == 2) {
    first = first - narrow(bends, dim, 0, 1) * step_at(0, 1);
    last = last + narrow(bends, dim, -1, 1) * step_at(-1, 1);
  }
  return cat({first, inside, last}, dim);
}

// With no list of dimensions, all are meant. `shared` is the step where `spacings` is empty.
std::vector<Tensor> slopes(const Tensor& self, Tensors spacings,
                           const std::optional<Scalar>& shared, OptionalInts dim,
                           int64_t edge_order) {
  check(self.dtype() != DType::UInt8, "does not support {} input", self.dtype());
  check(edge_order == 1 || edge_order == 2, "edge_order must be 1 or 2, but got {}", edge_order);
  const Dims dims = dim ? wrap_dims(*dim, self.dim()) : all_dims(self.dim());
  check(shared || spacings.size() == dims.size(),
        "expected a spacing for each of {} dimensions, but got {}", dims.size(), spacings.size());
  std::vector<Tensor> results;
  for (int64_t i = 0; i < dims.size(); ++i) {
    results.push_back(
        slopes_along(self, dims[i], shared ? number(*shared) : spacings[i], edge_order));
  }
  return results;
}

std::vector<Tensor> slopes_by_steps(const Tensor& self, Span<Scalar> steps, OptionalInts dim,
                                    int64_t edge_order) {
  std::vector<Tensor> spacings;
  for (const Scalar& step : steps) spacings.push_back(number(step));
  return slopes(self, spacings, {}, dim, edge_order);
}

void check_samples(const Tensor& samples) {
  check(samples.dtype() != DType::Bool, "cannot integrate with {}: convert it first",
        samples.dtype());
}

// Twice the area of each trapezoid.
Tensor doubled_areas(const Tensor& y, const Tensor& widths, int64_t dim) {
  check_samples(y);
  const Tensor heights = cast(y, is_inexact(y.dtype()) ? y.dtype() : DType::Int64);
  return (head_of(heights, dim) + tail_of(heights, dim)) * widths;
}

Tensor widths_between(const Tensor& y, const Tensor& x, int64_t dim) {
  check_samples(x);
  if (x.dim() == 1) {
    check(x.numel() == y.size(dim), "expected one x for each of {} samples, but got {}",
          y.size(dim), x.numel());
    return laid_along(diff(x), dim, y.dim());
  }
  const Dims missing(std::max<int64_t>(y.dim() - x.dim(), 0), 1);
  return diff(reshape(x, joined(missing, x.sizes())), 1, wrap_dim(dim, y.dim()));
}

template <bool kRunning>
Tensor integral(const Tensor& y, const Tensor& widths, int64_t dim) {
  const Tensor areas = doubled_areas(y, widths, dim);
  dim = wrap_dim(dim, y.dim());
  return (kRunning ? cumsum(areas, dim) : sum(areas, dim)) / 2;
}

template <bool kRunning>
Tensor integral_at(const Tensor& y, const Tensor& x, int64_t dim) {
  return integral<kRunning>(y, widths_between(y, x, dim), dim);
}

template <bool kRunning>
Tensor integral_by(const Tensor& y, const Scalar& dx, int64_t dim) {
  check(dx.category() != Category::Bool && !dx.is_complex(), "expected a real dx, but got {}", dx);
  return integral<kRunning>(y, number(dx), dim);
}

}  // namespace

const Op diff_op = composite(
    "diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) -> Tensor",
    differences);

const Op gradient_op =
    composite(
        "gradient.scalararray(Tensor self, *, Scalar? spacing=None, int[1]? dim=None, int "
        "edge_order=1) -> Tensor[]",
        [](const Tensor& self, std::optional<Scalar> spacing, OptionalInts dim,
           int64_t edge_order) { return slopes(self, {}, spacing.value_or(1), dim, edge_order); })
        .function_only();
const Op gradient_at_op =
    composite(
        "gradient.tensorarray(Tensor self, *, Tensor[] spacing, int[1]? dim=None, int "
        "edge_order=1) -> Tensor[]",
        [](const Tensor& self, Tensors spacing, OptionalInts dim, int64_t edge_order) {
          return slopes(self, spacing, {}, dim, edge_order);
        })
        .function_only();
const Op gradient_by_op = composite(
                              "gradient.scalarrayarray(Tensor self, *, Scalar[] spacing, int[1]? "
                              "dim=None, int edge_order=1) -> Tensor[]",
                              slopes_by_steps)
                              .function_only();

const Op trapezoid_op =
    composite("trapezoid.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor", integral_at<false>)
        .alias("trapz");
const Op trapezoid_by_op =
    composite("trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", integral_by<false>)
        .alias("trapz");

const Op cumulative_trapezoid_op = composite(
    "cumulative_trapezoid.x(Tensor y, Tensor x, *, int dim=-1) -> Tensor", integral_at<true>);
const Op cumulative_trapezoid_by_op = composite(
    "cumulative_trapezoid.dx(Tensor y, *, Scalar dx=1, int dim=-1) -> Tensor", integral_by<true>);

}  // namespace rushlight
