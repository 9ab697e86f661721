// Constructors of evenly spaced numbers.
#include <cmath>

#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// Element i is value_at(i), which is worked out in a wide type and rounded once. It is asked for
// whole groups, even past the end, so that the loop vectorises.
template <class Position, class ValueAt>
Tensor tabulated(int64_t count, const Options& options, const ValueAt& value_at) {
  using Wide = decltype(value_at(Position()));
  constexpr int kGroup = 8;
  constexpr int64_t kTile = 64 * kGroup;
  Tensor out = allocate(count, options);
  if (!out.has_data()) return out;
  parallel_for(count, kParallelGrain, [&](int64_t begin, int64_t end) {
    std::array<Wide, kTile> tile;
    for (const ValueAt local = value_at; begin < end; begin += kTile) {
      const int64_t length = std::min(kTile, end - begin);
      for (int64_t i = 0; i < length; i += kGroup) {
        const auto position = static_cast<Position>(begin + i);
#pragma GCC unroll 8
        for (int k = 0; k < kGroup; ++k) tile[i + k] = local(position + k);
      }
      kernels::cast_plane({out.bytes() + begin * out.itemsize(), out.dtype(), out.itemsize(), 0},
                          {reinterpret_cast<char*>(tile.data()), dtype_of<Wide>(), sizeof(Wide), 0},
                          1, length);
    }
  });
  return out;
}

// A progression's length: exact between integers, where doubles would lose the low bits.
int64_t progression_length(const Scalar& start, const Scalar& end, const Scalar& step,
                           bool includes_end) {
  check(!start.is_complex() && !end.is_complex() && !step.is_complex(),
        "the bounds {} and {} and the step {} must be real", start, end, step);
  const auto first = start.to<double>();
  const auto last = end.to<double>();
  const auto stride = step.to<double>();
  check(stride > 0 || stride < 0, "the step must be nonzero, but it is {}", step);
  check(std::isfinite(first) && std::isfinite(last), "cannot count from {} to {}", start, end);
  check(stride > 0 ? last >= first : last <= first, "steps of {} do not lead from {} to {}", step,
        start, end);
  const double steps = (last - first) / stride;
  check(steps < 0x1p62, "there are too many steps of {} from {} to {}", step, start, end);
  if (start.is_inexact() || end.is_inexact() || step.is_inexact()) {
    return includes_end ? static_cast<int64_t>(steps) + 1 : static_cast<int64_t>(std::ceil(steps));
  }
  const auto distance = __int128_t{end.to<int64_t>()} - start.to<int64_t>();
  const bool has_rest = distance % step.to<int64_t>() != 0;
  return static_cast<int64_t>(distance / step.to<int64_t>()) + (includes_end || has_rest);
}

Tensor progression(const Scalar& start, const Scalar& step, int64_t count, const Options& options) {
  const DType dtype = *options.dtype;
  if (dtype == DType::Bool || is_complex(dtype)) fail_unsupported(dtype);
  if (is_floating(dtype)) {
    return tabulated<double>(count, options,
                             [first = start.to<double>(), stride = step.to<double>()](double i) {
                               return first + stride * i;
                             });
  }
  return tabulated<uint64_t>(
      count, options, [first = start.to<int64_t>(), stride = step.to<int64_t>()](uint64_t i) {
        return static_cast<int64_t>(first + stride * i);
      });
}

Tensor arange_kernel(const Scalar& start, const Scalar& end, const Scalar& step,
                     const Options& asked) {
  const bool is_whole = !start.is_inexact() && !end.is_inexact() && !step.is_inexact();
  const Options options = asked.or_else(is_whole ? DType::Int64 : default_dtype());
  if (options.dtype == DType::Int64 && !is_whole) {
    // The length is that of the truncated numbers, for this dtype alone.
    progression_length(start, end, step, false);
    check<ErrorKind::Value>(step.to<int64_t>() != 0, "a step of {} is zero as an integer", step);
    return arange_kernel(start.to<int64_t>(), end.to<int64_t>(), step.to<int64_t>(), options);
  }
  return progression(start, step, progression_length(start, end, step, false), options);
}

// Each half counts from its own end, so that both ends are exact.
template <class T>
auto spaced(const Scalar& start, const Scalar& end, int64_t steps) {
  const T first = start.to<T>();
  const T last = end.to<T>();
  const auto intervals = static_cast<double>(steps - 1);
  const T stride = steps > 1 ? (last - first) / intervals : T();
  const auto middle = static_cast<double>(std::max<int64_t>(steps / 2, 1));
  return
      [=](double i) { return i < middle ? first + stride * i : last - stride * (intervals - i); };
}

Options spacing_options(const Scalar& start, const Scalar& end, int64_t steps,
                        const Options& asked) {
  check(steps >= 0, "the number of steps cannot be negative, but it is {}", steps);
  const bool has_complex = start.is_complex() || end.is_complex();
  const Options options =
      asked.or_else(has_complex ? complex_dtype(default_dtype()) : default_dtype());
  check(!has_complex || is_complex(*options.dtype), "{} cannot hold the numbers from {} to {}",
        *options.dtype, start, end);
  if (options.dtype == DType::Bool && steps > 1) fail_unsupported(DType::Bool);
  return options;
}

Tensor linspace_kernel(const Scalar& start, const Scalar& end, int64_t steps,
                       const Options& asked) {
  const Options options = spacing_options(start, end, steps, asked);
  if (is_complex(*options.dtype))
    return tabulated<double>(steps, options, spaced<Complex128>(start, end, steps));
  if (is_floating(*options.dtype))
    return tabulated<double>(steps, options, spaced<double>(start, end, steps));
  return tabulated<double>(steps, options,
                           spaced<double>(start.to<int64_t>(), end.to<int64_t>(), steps));
}

double power(double base, double exponent) { return std::pow(base, exponent); }

// With a real base std::pow goes through std::polar, which must not be given NaN.
Complex128 power(double base, Complex128 exponent) {
  return std::isnan(exponent.real()) ? std::pow(Complex128(base), exponent)
                                     : std::pow(base, exponent);
}

Tensor logspace_kernel(const Scalar& start, const Scalar& end, int64_t steps, double base,
                       const Options& asked) {
  const Options options = spacing_options(start, end, steps, asked);
  const auto powers = [&](const auto& exponent) {
    return tabulated<double>(steps, options, [&](double i) { return power(base, exponent(i)); });
  };
  if (is_complex(*options.dtype)) return powers(spaced<Complex128>(start, end, steps));
  if (is_floating(*options.dtype) || steps == 1) return powers(spaced<double>(start, end, steps));
  return powers(spaced<double>(start.to<int64_t>(), end.to<int64_t>(), steps));
}

// A tensor as a bound is read at once, and gives the result its device.
Scalar bound_in(const Tensor& bound, Options& options) {
  check(bound.dim() == 0, "a bound must have 0 dimensions, but has shape {}", bound.sizes());
  if (!options.device) options.device = bound.device();
  if (bound.is_meta()) return is_complex(bound.dtype()) ? Scalar(Complex128()) : Scalar(0);
  return item(bound);
}

Scalar bound_in(const Scalar& bound, Options& /*options*/) { return bound; }

template <class Start, class End>
Tensor linspace_between(const Start& start, const End& end, int64_t steps, Options options) {
  const Scalar first = bound_in(start, options);
  const Scalar last = bound_in(end, options);
  return linspace(first, last, steps, options);
}

template <class Start, class End>
Tensor logspace_between(const Start& start, const End& end, int64_t steps, double base,
                        Options options) {
  const Scalar first = bound_in(start, options);
  const Scalar last = bound_in(end, options);
  return logspace(first, last, steps, base, options);
}

}  // namespace

const Op arange_end_op =
    composite("arange(Scalar end, *, Options options) -> Tensor",
              [](const Scalar& end, const Options& options) { return arange(0, end, 1, options); });

const Op arange_op = primitive(
    "arange.start_step(Scalar start, Scalar end, Scalar step=1, *, Options options) -> Tensor",
    arange_kernel);

const Op range_op = primitive(
    "range.step(Scalar start, Scalar end, Scalar step=1, *, Options options) -> Tensor",
    [](const Scalar& start, const Scalar& end, const Scalar& step, const Options& options) {
      warn("torch.range is deprecated, because it includes its end: use torch.arange");
      return progression(start, step, progression_length(start, end, step, true),
                         options.or_else(default_dtype()));
    });

const Op linspace_tensors_op = composite(
    "linspace.Tensor_Tensor(Tensor start, Tensor end, int steps, *, Options options) -> Tensor",
    linspace_between<Tensor, Tensor>);
const Op linspace_from_tensor_op = composite(
    "linspace.Tensor_Scalar(Tensor start, Scalar end, int steps, *, Options options) -> Tensor",
    linspace_between<Tensor, Scalar>);
const Op linspace_to_tensor_op = composite(
    "linspace.Scalar_Tensor(Scalar start, Tensor end, int steps, *, Options options) -> Tensor",
    linspace_between<Scalar, Tensor>);
const Op linspace_op = primitive(
    "linspace(Scalar start, Scalar end, int steps, *, Options options) -> Tensor", linspace_kernel);

const Op logspace_tensors_op = composite(
    "logspace.Tensor_Tensor(Tensor start, Tensor end, int steps, float base=10., *, Options "
    "options) -> Tensor",
    logspace_between<Tensor, Tensor>);
const Op logspace_from_tensor_op = composite(
    "logspace.Tensor_Scalar(Tensor start, Scalar end, int steps, float base=10., *, Options "
    "options) -> Tensor",
    logspace_between<Tensor, Scalar>);
const Op logspace_to_tensor_op = composite(
    "logspace.Scalar_Tensor(Scalar start, Tensor end, int steps, float base=10., *, Options "
    "options) -> Tensor",
    logspace_between<Scalar, Tensor>);
const Op logspace_op = primitive(
    "logspace(Scalar start, Scalar end, int steps, float base=10., *, Options options) -> Tensor",
    logspace_kernel);

}  // namespace rushlight
