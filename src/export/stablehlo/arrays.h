// StableHLO's operations as functions on arrays. Operands broadcast as tensors do, but their types
// never promote, and dimensions may count from the end.
#pragma once

#include <limits>
#include <numbers>

#include "export/stablehlo/program.h"

namespace rushlight::stablehlo {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kPi = std::numbers::pi;

std::vector<Shape> shapes_of(Span<Array> values);
// "1, 2, 3"
std::string listed(Ints values);
// "array<i64: 1, 2, 3>"
std::string array_text(Ints values);

// Elementwise operations.

Array unary(std::string_view name, Array x);
Array binary(std::string_view name, Array a, Array b);
// The direction is EQ, NE, LT, LE, GT or GE.
Array compare(std::string_view direction, Array a, Array b);
// At least one of the choices must be an array.
Array where(Array condition, Array a, Array b);
// As Tensor.to converts.
Array cast(Array x, Element element);
// To a type of another size, the last dimension comes or goes.
Array bitcast(Array x, Element element);
Array like(Array model, const Scalar& value);
// The least and the greatest value of the model's type.
Array lowest(Array model);
Array highest(Array model);

inline Array operator+(Array a, Array b) { return binary("add", a, b); }
inline Array operator-(Array a, Array b) { return binary("subtract", a, b); }
inline Array operator*(Array a, Array b) { return binary("multiply", a, b); }
// These two truncate the quotient of integers.
inline Array operator/(Array a, Array b) { return binary("divide", a, b); }
inline Array operator%(Array a, Array b) { return binary("remainder", a, b); }
inline Array operator&(Array a, Array b) { return binary("and", a, b); }
inline Array operator|(Array a, Array b) { return binary("or", a, b); }
inline Array operator^(Array a, Array b) { return binary("xor", a, b); }
inline Array operator<<(Array a, Array b) { return binary("shift_left", a, b); }
Array operator>>(Array a, Array b);
inline Array operator-(Array x) { return unary("negate", x); }
inline Array operator~(Array x) { return unary("not", x); }
inline Array operator==(Array a, Array b) { return compare("EQ", a, b); }
inline Array operator!=(Array a, Array b) { return compare("NE", a, b); }
inline Array operator<(Array a, Array b) { return compare("LT", a, b); }
inline Array operator<=(Array a, Array b) { return compare("LE", a, b); }
inline Array operator>(Array a, Array b) { return compare("GT", a, b); }
inline Array operator>=(Array a, Array b) { return compare("GE", a, b); }

inline Array maximum(Array a, Array b) { return binary("maximum", a, b); }
inline Array minimum(Array a, Array b) { return binary("minimum", a, b); }
inline Array clamp(Array x, Array low, Array high) { return minimum(maximum(x, low), high); }
inline Array pow(Array a, Array b) { return binary("power", a, b); }
inline Array exp(Array x) { return unary("exponential", x); }
inline Array expm1(Array x) { return unary("exponential_minus_one", x); }
inline Array log(Array x) { return unary("log", x); }
inline Array log1p(Array x) { return unary("log_plus_one", x); }
inline Array sqrt(Array x) { return unary("sqrt", x); }
inline Array sin(Array x) { return unary("sine", x); }
inline Array cos(Array x) { return unary("cosine", x); }
inline Array tanh(Array x) { return unary("tanh", x); }
inline Array floor(Array x) { return is_inexact(x.dtype()) ? unary("floor", x) : x; }
inline Array ceil(Array x) { return is_inexact(x.dtype()) ? unary("ceil", x) : x; }
inline Array round(Array x) { return is_inexact(x.dtype()) ? unary("round_nearest_even", x) : x; }
inline Array trunc(Array x) { return where(x < 0, ceil(x), floor(x)); }
inline Array isnan(Array x) { return x != x; }
Array abs(Array x);
Array real(Array x);
Array imag(Array x);
Array complex(Array real_part, Array imaginary_part);
Array conj(Array x);
Array signbit(Array x);
Array copysign(Array magnitude, Array sign);
Array logaddexp(Array a, Array b);
// With the constant term first.
Array polynomial(Array x, Span<double> coefficients);

// Rearranging.

Array reshape(Array x, Ints sizes);
inline Array flatten(Array x) { return reshape(x, x.numel()); }
Array unsqueeze(Array x, int64_t dim);
// Dimension i of x becomes dimension dims[i] of the result.
Array spread(Array x, Ints sizes, Ints dims);
Array expand(Array x, Ints sizes);
Array permute(Array x, Ints dims);
Array transpose(Array x, int64_t first, int64_t second);
Array flip(Array x, Ints dims);
Array slice(Array x, Ints starts, Ints limits, Ints steps);
Array narrow(Array x, int64_t dim, int64_t start, int64_t length);
// One element along the dimension, which stays.
Array pick(Array x, int64_t dim, Array index);
// Starts are moved inwards until the part fits.
Array dynamic_slice(Array x, Span<Array> starts, Ints sizes);
Array update_slice(Array x, Array part, Span<Array> starts);
Array cat(Span<Array> parts, int64_t dim);
// Negative amounts at the edges crop.
Array pad(Array x, Array value, Ints before, Ints after, Ints between);
Array pad_along(Array x, int64_t dim, int64_t before, int64_t after, Array value = 0);
inline Array iota_like(Array x, int64_t dim) { return x.builder().iota(x.sizes(), dim); }

// Indexing. The coordinates, one for each of `dims`, broadcast together, and their dimensions stand
// at `position` among those that are not indexed.
struct Places {
  Dims dims;
  Arrays coordinates;
  int64_t position = 0;

  // As index_select and as Tensor.gather choose.
  static Places lines(int64_t dim, Array index);
  static Places elements(int64_t dim, Array index);
};

using Combine = Array (*)(Array, Array);
inline Array replace(Array /*old*/, Array update) { return update; }

// Coordinates out of range are clamped.
Array gather(Array x, const Places& places);
// Updates broadcast, and those out of range are dropped.
Array scatter(Array x, const Places& places, Array updates, Combine combine = replace);

// A strided view of a vector, and the vector with other values in that view.
Array read_strided(Array line, Ints sizes, Ints strides, int64_t offset);
Array write_strided(Array line, Array values, Ints strides, int64_t offset,
                    Combine combine = replace);

// Folding. A body takes one scalar from each array, and then a second from each.

Arrays reduce(Span<Array> inputs, Span<Array> initial, Ints dims, Body body);
// These keep the reduced dimensions, with size 1.
Array reduce(Array x, Ints dims, Array initial, Combine combine);
inline Array sum(Array x, Ints dims) { return reduce(x, dims, 0, operator+); }
inline Array amax(Array x, Ints dims) { return reduce(x, dims, lowest(x), maximum); }
inline Array amin(Array x, Ints dims) { return reduce(x, dims, highest(x), minimum); }
inline Array any(Array x) { return reshape(sum(x, all_dims(x.dim())), {}); }
// The body that keeps the largest value, or the smallest, with its index. NaN beats all others,
// and of equal values the lowest index wins.
Arrays keep_extreme(const Arrays& pairs, bool largest);
// The values and their int64 indices, with the dimension kept.
Arrays extreme(Array x, int64_t dim, bool largest);
// Running results. The body works on whole arrays, the earlier ones first.
Arrays scan(Arrays inputs, int64_t dim, Body body);
Array cumsum(Array x, int64_t dim);
Array vector_norm(Array x, double order, Ints dims);

// Stable. The body takes two scalars from each array in turn.
Arrays sort(Span<Array> inputs, int64_t dim, Body is_before);
// The values and their indices. NaN is the largest.
Arrays sorted(Array x, int64_t dim, bool descending = false);
// How many elements of each sorted row lie below each value of that row, or not above it.
Array search_sorted(Array rows, Array values, bool right);

// Products.

// The result has the batch dimensions, then the others of `a`, then those of `b`.
Array dot(Array a, Array b, Ints a_summed, Ints b_summed, Ints a_batch = {}, Ints b_batch = {});
// With equal batch dimensions.
Array matmul(Array a, Array b);

// Each list has a value for each axis in space.
struct Window {
  Dims stride;
  Dims before;
  Dims after;
  Dims input_dilation;
  Dims kernel_dilation;
};
// "dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>"
std::string padding_text(Ints before, Ints after);
// From (batch, channels, space...) and (outputs, channels / groups, space...).
Array convolve(Array x, Array kernel, const Window& window, int64_t groups,
               int64_t batch_groups = 1);

// Control flow.

// The body takes a scalar from each array, and gives one.
Array map(Span<Array> inputs, Body body);
Arrays loop(Span<Array> state, Body goes_on, Body body);
// The body is given an int64 counter besides the state.
Arrays repeat(int64_t count, const Arrays& state, FunctionRef<Arrays(Array, const Arrays&)> body);
// The bodies take nothing.
Arrays branch(Array condition, Body if_true, Body if_false);

}  // namespace rushlight::stablehlo
