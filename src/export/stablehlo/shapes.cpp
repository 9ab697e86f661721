// Lowerings of constructors, copies, and the operators that rearrange elements.
#include <cmath>

#include "export/stablehlo/lowering.h"

namespace rushlight::stablehlo {
namespace {

Array bytes_as(Array x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const int64_t ratio = size_of(dtype) / size_of(x.dtype());
  if (ratio > 1)
    x = reshape(narrow(x, 0, 0, x.numel() / ratio * ratio), {x.numel() / ratio, ratio});
  return flatten(bitcast(x, dtype));
}

Array positions(const Call& call, DType dtype = DType::Float64) {
  return call.builder().iota(call.sizes(), 0, dtype);
}

Array progression(const Call& call) {
  const DType dtype = is_floating(call.dtype()) ? DType::Float64 : DType::Int64;
  return cast(call[0], dtype) + cast(call[2], dtype) * positions(call, dtype);
}

Array spaced(const Call& call, bool truncates_bounds) {
  const auto bound = [&](int i) {
    return cast(truncates_bounds ? cast(call[i], DType::Int64) : call[i],
                is_complex(call.dtype()) ? DType::Complex128 : DType::Float64);
  };
  return evenly_spaced(bound(0), bound(1), call.integer(2));
}

// `shape` maps [0, 1] to the window. A periodic one leaves out the point at 1.
Array window(const Call& call, FunctionRef<Array(Array)> shape) {
  const int64_t length = call.integer(0);
  if (length == 1) return call.full(1);
  return shape(positions(call) / static_cast<double>(call.flag(1) ? length : length - 1));
}

Array kaiser_window(const Call& call) {
  return window(call, [&](Array x) {
    const Array beta = abs(cast(call[2], DType::Float64));
    const Array height = beta * sqrt(4 * x * (1 - x));
    return scaled_bessel_i0(height) / scaled_bessel_i0(beta) * exp(height - beta);
  });
}

Array above_diagonal(Builder& builder, Ints sizes) {
  return builder.iota(sizes, -1) - builder.iota(sizes, -2);
}

template <bool kUpper>
Array in_triangle(Builder& builder, Ints sizes, int64_t offset) {
  const Array height = above_diagonal(builder, sizes);
  return kUpper ? height >= like(height, offset) : height <= like(height, offset);
}

template <bool kUpper>
Array triangle(const Call& call) {
  return where(in_triangle<kUpper>(call.builder(), call.sizes(), call.integer(1)), call[0], 0);
}

// A row of coordinates for each of the first `count` elements that are set, then `fill`.
Array coordinates_of(Array mask, int64_t count, int64_t fill) {
  const Arrays order = sorted(flatten(mask), 0, true);
  const int64_t missing = count - mask.numel();
  Array rest = unsqueeze(pad_along(order[1], 0, 0, missing), 1);
  Arrays columns(mask.dim());
  for (int64_t d = mask.dim(); d-- > 0; rest = rest / like(rest, mask.size(d))) {
    columns[d] = rest % like(rest, mask.size(d));
  }
  return where(unsqueeze(pad_along(order[0], 0, 0, missing), 1), cat(columns, 1), like(rest, fill));
}

template <bool kUpper>
Array triangle_indices(const Call& call) {
  const Array mask =
      in_triangle<kUpper>(call.builder(), {call.integer(0), call.integer(1)}, call.integer(2));
  return transpose(coordinates_of(mask, call.sizes()[1], 0), 0, 1);
}

Array diag_embed(const Call& call) {
  const Dims& sizes = call.sizes();
  const int64_t offset = call.integer(1);
  const int64_t rows = wrap_dim(call.integer(2), sizes.size());
  const int64_t columns = wrap_dim(call.integer(3), sizes.size());
  Dims places;
  for (int64_t d = 0; d < sizes.size(); ++d) {
    if (d != rows && d != columns) places.push_back(d);
  }
  places.push_back(offset < 0 ? columns : rows);
  const Array height = call.builder().iota(sizes, columns) - call.builder().iota(sizes, rows);
  return where(height == like(height, offset),
               spread(pad_along(call[0], -1, 0, std::abs(offset)), sizes, places), 0);
}

Array join(const Call& call, bool stacks) {
  Arrays parts;
  for (const Array& part : call.arrays[0]) {
    if (part.numel() == 0) continue;
    parts.push_back(
        cast(stacks ? unsqueeze(part, call.integer(1)) : part, call.results[0].element));
  }
  return cat(parts, call.integer(1));
}

Array rolled(Array x, int64_t dim, int64_t shift) {
  const int64_t size = x.size(dim);
  const int64_t moved = (shift % size + size) % size;
  if (moved == 0) return x;
  return cat({narrow(x, dim, size - moved, moved), narrow(x, dim, 0, size - moved)}, dim);
}

Array roll(const Call& call) {
  const Ints dims = call.ints(2);
  if (dims.empty()) return rolled(flatten(call[0]), 0, call.ints(1)[0]);
  Array x = call[0];
  for (int64_t i = 0; i < dims.size(); ++i) x = rolled(x, dims[i], call.ints(1)[i]);
  return x;
}

Array tiled(const Call& call) {
  const Ints repeats = call.ints(1);
  Dims sizes;
  Dims places;
  for (int64_t d = 0; d < repeats.size(); ++d) {
    sizes.append({repeats[d], call.sizes()[d] / repeats[d]});
    if (d >= repeats.size() - call[0].dim()) places.push_back(2 * d + 1);
  }
  return spread(call[0], sizes, places);
}

// Amounts come in pairs, from the last dimension on.
Array constant_pad(const Call& call) {
  const Array x = call[0];
  const Ints amounts = call.ints(1);
  const Dims none(x.dim(), 0);
  Dims before = none;
  Dims after = none;
  for (int64_t i = 0; i < amounts.size(); ++i)
    (i % 2 ? after : before)[x.dim() - 1 - i / 2] = amounts[i];
  return pad(x, call[2], before, after, none);
}

Array pad_edges(const Call& call) {
  const Ints amounts = call.ints(1);
  const bool transposed = call.flag(3);
  Array x = call[0];
  for (int64_t i = 0; i < amounts.size(); i += 2) {
    const int64_t dim = x.dim() - 1 - i / 2;
    const int64_t plain = transposed ? call.sizes()[dim] : x.size(dim);
    const auto size = static_cast<double>(plain);
    Array source = call.builder().iota(plain + amounts[i] + amounts[i + 1], 0);
    source = source - like(source, amounts[i]);
    if (call.text(2) == "reflect") source = size - 1 - abs(size - 1 - abs(source));
    source = call.text(2) == "circular" ? (source + size) % size : clamp(source, 0, size - 1);
    Dims sizes = x.sizes();
    sizes[dim] = plain;
    const Places places = Places::lines(dim, source);
    x = transposed ? scatter(call.builder().full(sizes, 0, x.element()), places, x, operator+)
                   : gather(x, places);
  }
  return x;
}

int64_t offset_in(const Call& call, int argument) {
  return call.has(argument) ? call.integer(argument) : 0;
}

}  // namespace

Array reinterpreted(Array x, DType dtype) {
  if (x.dtype() == dtype) return flatten(x);
  if (is_complex(x.dtype())) x = cat({unsqueeze(real(x), -1), unsqueeze(imag(x), -1)}, -1);
  if (x.dtype() == DType::Bool) x = cast(x, DType::UInt8);
  x = bytes_as(flatten(x), dtype == DType::Bool ? DType::UInt8 : real_dtype(dtype));
  if (!is_complex(dtype)) return cast(x, dtype);
  const int64_t end = x.numel() / 2 * 2;
  return complex(slice(x, 0, end, 2), slice(x, std::min<int64_t>(1, end), end, 2));
}

// Each half counts from its own end, so that both ends are exact.
Array evenly_spaced(Array first, Array last, int64_t count) {
  if (count == 1) return reshape(first, 1);
  const Array index = first.builder().iota(count, 0);
  const Array at = cast(index, first.element());
  const auto intervals = static_cast<double>(count - 1);
  const Array step = (last - first) / intervals;
  return where(index < like(index, count / 2), first + step * at, last - step * (intervals - at));
}

Lowerings shape_lowerings() {
  using C = const Call&;
  return {
      {"empty.memory_format empty_strided empty_like zero_", [](C c) { return c.full(0); }, kMoves},
      {"fill_.Scalar", [](C c) { return c[1]; }, kMoves},
      {"copy_", [](C c) { return c[1]; }, kMoves},
      {"clone _to_copy alias detach view reshape expand squeeze squeeze.dim squeeze.dims unsqueeze",
       [](C c) { return c[0]; }, kMoves},
      {"permute", [](C c) { return c[0].dim() == 0 ? c[0] : permute(c[0], c.ints(1)); }, kMoves},
      {"view.dtype view_as_real view_as_complex",
       [](C c) { return reinterpreted(c[0], c.results[0].element.dtype); }, kMoves},
      {"as_strided", [](C c) { return read_strided(c[0], c.ints(1), c.ints(2), offset_in(c, 3)); },
       kMoves},
      {"as_strided_scatter",
       [](C c) {
         return write_strided(c[0], expand(cast(c[1], c[0].element()), c.ints(2)), c.ints(3),
                              offset_in(c, 4));
       },
       kMoves},
      {"_sum_by_strides",
       [](C c) { return write_strided(c.full(0), c[0], c.ints(2), c.integer(3), operator+); }},
      {"cat", [](C c) { return join(c, false); }, kMoves},
      {"stack", [](C c) { return join(c, true); }, kMoves},
      {"flip", [](C c) { return flip(c[0], c.ints(1)); }, kMoves},
      {"roll", roll, kMoves},
      {"repeat", tiled, kMoves},
      {"constant_pad_nd", constant_pad, kMoves},
      {"_pad_edges", pad_edges},
      {"tril tril_", triangle<false>, kMoves},
      {"triu triu_", triangle<true>, kMoves},
      {"tril_indices", triangle_indices<false>},
      {"triu_indices", triangle_indices<true>},
      {"nonzero_static",
       [](C c) {
         if (c[0].numel() == 0) return c.full(c.integer(2));
         return coordinates_of(cast(c[0], DType::Bool), c.integer(1), c.integer(2));
       }},
      {"eye.m", [](C c) { return above_diagonal(c.builder(), c.sizes()) == 0; }},
      {"diag_embed", diag_embed, kMoves},
      {"arange.start_step range.step", progression},
      {"linspace", [](C c) { return spaced(c, !is_inexact(c.dtype())); }},
      {"logspace",
       [](C c) {
         const Array exponents = spaced(c, !is_inexact(c.dtype()) && c.integer(2) > 1);
         return pow(cast(c[3], exponents.element()), exponents);
       }},
      {"hamming_window",
       [](C c) {
         return window(c, [&](Array x) {
           return cast(c[2], x.element()) - cast(c[3], x.element()) * cos(2 * kPi * x);
         });
       }},
      {"hann_window",
       [](C c) { return window(c, [](Array x) { return 0.5 - 0.5 * cos(2 * kPi * x); }); }},
      {"blackman_window",
       [](C c) {
         return window(
             c, [](Array x) { return 0.42 - 0.5 * cos(2 * kPi * x) + 0.08 * cos(4 * kPi * x); });
       }},
      {"bartlett_window",
       [](C c) { return window(c, [](Array x) { return 1 - abs(2 * x - 1); }); }},
      {"kaiser_window", kaiser_window},
  };
}

}  // namespace rushlight::stablehlo
