// Running sums, products and extremes along a dimension, and whole products.
#include <cmath>

#include "ops/lines.h"
#include "ops/reduction.h"
#include "ops/tracking.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

constexpr int64_t kBand = 512;

// What running totals are kept in. Integers are unsigned there, so that they wrap around.
template <class T>
using Wide = std::conditional_t<kIsComplex<T>, Complex128,
                                std::conditional_t<std::is_integral_v<T>, uint64_t, double>>;

DType loop_dtype(DType dtype) {
  if (is_complex(dtype)) return DType::Complex128;
  if (!is_floating(dtype)) return DType::Int64;
  return is_half(dtype) ? DType::Float32 : dtype;
}

// Adds in fours, so that only one addition in four waits for the one before. Returns how far it
// came.
template <class T>
[[gnu::always_inline]] inline int64_t add_in_fours(T* out, const T* in, int64_t length,
                                                   int64_t step, Wide<T>& total) {
  int64_t i = 1;
  for (; i + 4 <= length; i += 4) {
    const Wide<T> one = in[i * step];
    const Wide<T> two = one + Wide<T>(in[(i + 1) * step]);
    const Wide<T> three = two + Wide<T>(in[(i + 2) * step]);
    const Wide<T> four = three + Wide<T>(in[(i + 3) * step]);
    out[i * step] = static_cast<T>(total + one);
    out[(i + 1) * step] = static_cast<T>(total + two);
    out[(i + 2) * step] = static_cast<T>(total + three);
    total += four;
    out[(i + 3) * step] = static_cast<T>(total);
  }
  return i;
}

template <class T, class Combine>
void scan_rows(T* out, const T* in, int64_t length, int64_t step, int64_t count) {
  for (int64_t row = 0; row < count; ++row) {
    const T* from = in + row * length;
    T* to = out + row * length;
    Wide<T> total = *to = *from;
    int64_t i = 1;
    if constexpr (std::is_same_v<Combine, std::plus<>>) {
      i = add_in_fours(to, from, length, step, total);
    }
    for (; i < length; ++i) {
      total = Combine()(total, Wide<T>(from[i * step]));
      to[i * step] = static_cast<T>(total);
    }
  }
}

template <class T, class Combine>
void scan_columns(T* out, const T* in, int64_t length, int64_t step, int64_t width) {
  // Too few to hide the wait for totals that live in memory.
  if (width <= 4) {
    for (int64_t c = 0; c < width; ++c) scan_rows<T, Combine>(out + c, in + c, length, step, 1);
    return;
  }
  std::array<Wide<T>, kBand> totals;
  for (int64_t c = 0; c < width; ++c) totals[c] = out[c] = in[c];
  for (int64_t i = 1; i < length; ++i) {
    for (int64_t c = 0; c < width; ++c) {
      totals[c] = Combine()(totals[c], Wide<T>(in[i * step + c]));
      out[i * step + c] = static_cast<T>(totals[c]);
    }
  }
}

template <class Combine, class... Types>
Tensor scan(const Tensor& self, int64_t dim, DType dtype, bool reversed = false) {
  const Lines lines(self.sizes(), dim);
  const Tensor in = packed(rounded_to(self, dtype), loop_dtype(dtype));
  const Tensor out = allocate(in.sizes(), in.options());
  if (!out.has_data()) return packed(out, dtype);
  const int64_t start = reversed ? (lines.length - 1) * lines.inner : 0;
  visit<Types...>(out.dtype(), [&]<class T>() {
    T* to = out.data<T>() + start;
    const T* from = in.data<T>() + start;
    const auto loop = lines.inner == 1 ? scan_rows<T, Combine> : scan_columns<T, Combine>;
    lines.for_each_band(kBand, 2, [&](int64_t offset, int64_t count) {
      loop(to + offset, from + offset, lines.length, reversed ? -lines.inner : lines.inner, count);
    });
  });
  return packed(out, dtype);
}

template <class Combine>
Tensor accumulate(const Tensor& self, int64_t dim, DType dtype, bool reversed) {
  return scan<Combine, float, double, int64_t, Complex128>(self, dim, dtype, reversed);
}

template <class Combine>
Tensor running(const Tensor& self, int64_t dim, std::optional<DType> dtype) {
  return accumulate<Combine>(self, dim, accumulation_dtype(self, dtype), false);
}

struct LogAddExp {
  template <class T>
  T operator()(T a, T b) const {
    if (std::real(a) < std::real(b)) std::swap(a, b);
    if (std::isinf(std::real(a)) && std::real(a) == std::real(b)) {
      return kIsComplex<T> && std::real(a) > 0 ? std::log(std::exp(a) + std::exp(b)) : a;
    }
    if constexpr (kIsComplex<T>) {
      return a + std::log(1.0 + std::exp(b - a));
    } else {
      return a + std::log1p(std::exp(b - a));
    }
  }
};

// y[i + 1] = self[i + 1] + links[i] y[i], or in reverse y[i] = self[i] + links[i] y[i + 1].
Tensor recurrence(const Tensor& self, const Tensor& links, int64_t dim, bool reversed) {
  const Lines lines(self.sizes(), dim);
  check(self.dim() > 0 && lines.length > 0, "expected lines with elements, but got shape {}",
        self.sizes());
  Dims link_sizes(self.sizes());
  --link_sizes[wrap_dim(dim, self.dim())];
  check(links.sizes() == link_sizes, "expected links of shape {}, but got {}", Ints(link_sizes),
        links.sizes());
  const DType dtype = is_complex(self.dtype()) ? DType::Complex128 : DType::Float64;
  const Tensor out = allocate(self.sizes(), self.options(dtype));
  copy_elements(out, self);
  if (!links.has_data()) return packed(out, self.dtype());
  const Tensor factors = packed(links, dtype);
  visit<double, Complex128>(dtype, [&]<class T>() {
    const int64_t inner = lines.inner;
    const auto run = [&](int64_t offset, int64_t width) {
      T* y = out.data<T>() + offset;
      const T* link = factors.data<T>() + offset - offset / (lines.length * inner) * inner;
      for (int64_t k = 0; k + 1 < lines.length; ++k) {
        const int64_t i = (reversed ? lines.length - 2 - k : k) * inner;
        const T* from = y + (reversed ? i + inner : i);
        T* to = y + (reversed ? i : i + inner);
        for (int64_t c = 0; c < width; ++c) to[c] += link[i + c] * from[c];
      }
    };
    lines.for_each_band(kBand, 4, [&](int64_t offset, int64_t count) {
      if (inner > 1) return run(offset, count);
      for (int64_t row = 0; row < count; ++row) run(offset + row * lines.length, 1);
    });
  });
  return packed(out, self.dtype());
}

Tensor without_first(const Tensor& x, int64_t dim) { return narrow(x, dim, 1, x.size(dim) - 1); }
Tensor without_last(const Tensor& x, int64_t dim) { return narrow(x, dim, 0, x.size(dim) - 1); }

std::tuple<Tensor, Tensor> recurrence_gradient(const Tensor& grad, const Tensor& links,
                                               const Tensor& result, int64_t dim, bool reversed) {
  const Tensor pulled = _linear_recurrence(grad, conj(links), dim, !reversed);
  return {pulled, reversed ? without_last(pulled, dim) * conj(without_first(result, dim))
                           : without_first(pulled, dim) * conj(without_last(result, dim))};
}

// From running products, the product of the elements before each one.
Tensor products_before(const Tensor& products, int64_t dim) {
  return cat({ones_like(narrow(products, dim, 0, 1)), without_last(products, dim)}, dim);
}

// No division, so zeros need no care at any order.
Tensor cumprod_gradient(const Tensor& grad, const Tensor& self, const Tensor& result, int64_t dim) {
  if (line_length(self, dim) <= 1) return grad;
  return conj(products_before(result, dim)) *
         _linear_recurrence(grad, conj(without_first(self, dim)), dim, true);
}

// No exponent here is positive, so nothing overflows.
Tensor logcumsumexp_gradient(const Tensor& grad, const Tensor& self, const Tensor& result,
                             int64_t dim) {
  if (line_length(self, dim) <= 1) return grad;
  const Tensor links = exp(without_last(result, dim) - without_first(result, dim));
  return conj(exp(self - result)) * _linear_recurrence(grad, conj(links), dim, true);
}

// Of equal elements the latest counts, and NaN beats all others.
template <class T, class Reaches>
void track_band(T* values, int64_t* positions, const T* in, const Lines lines, int64_t count) {
  const auto beats = [](T x, T best) { return Reaches()(x, best) || x != x; };
  if (lines.inner == 1) {
    for (int64_t start = 0, i = 0; start < count * lines.length; start = i) {
      // Each round fills in the stretch for which one element stays the best.
      for (const int64_t end = start + lines.length; i < end;) {
        const T best = in[i];
        const int64_t position = i - start;
        do {
          values[i] = best;
          positions[i] = position;
        } while (++i < end && !beats(in[i], best));
      }
    }
    return;
  }
  std::copy_n(in, count, values);
  std::fill_n(positions, count, 0);
  for (int64_t i = 1; i < lines.length; ++i) {
    for (int64_t at = i * lines.inner, end = at + count; at < end; ++at) {
      const T best = values[at - lines.inner];
      const bool is_new = beats(in[at], best);
      values[at] = is_new ? in[at] : best;
      positions[at] = is_new ? i : positions[at - lines.inner];
    }
  }
}

template <class Reaches>
std::tuple<Tensor, Tensor> running_extreme(const Tensor& self, int64_t dim) {
  const Lines lines(self.sizes(), dim);
  if (is_complex(self.dtype())) fail_unsupported(self.dtype());
  const Tensor in = packed(self, loop_dtype(self.dtype()));
  const Tensor values = allocate(in.sizes(), in.options());
  const Tensor indices = allocate(in.sizes(), in.options(DType::Int64));
  if (!values.has_data()) return {packed(values, self.dtype()), indices};
  visit<float, double, int64_t>(in.dtype(), [&]<class T>() {
    lines.for_each_band(kBand, 2, [&](int64_t offset, int64_t count) {
      track_band<T, Reaches>(values.data<T>() + offset, indices.data<int64_t>() + offset,
                             in.data<T>() + offset, lines, count);
    });
  });
  return {packed(values, self.dtype()), indices};
}

Tensor product_over(const Tensor& self, Ints dims, bool keepdim, std::optional<DType> asked) {
  const DType dtype = accumulation_dtype(self, asked);
  const Reduction reduction(self.sizes(), dims, keepdim);
  return packed(reduction.fold(rounded_to(self, dtype), Fold::Product, dtype), dtype);
}

// Each element's slope is the product of the others. Division finds it unless the product is zero.
Tensor product_gradient(const Tensor& grad, const Tensor& self, const Tensor& result, Ints dims,
                        bool keepdim) {
  const Reduction reduction(self.sizes(), dims, keepdim);
  if (reduction.count() <= 1) return reduction.spread(grad);
  if (!is_anywhere(result == 0).value_or(true)) {
    return reduction.restore(grad) * conj(reduction.restore(result) / self);
  }
  const Tensor rows = reduction.gather_last(self);
  const auto before = [](const Tensor& x) { return products_before(cumprod(x, -1), -1); };
  const Tensor others = before(rows) * flip(before(flip(rows, -1)), -1);
  return reduction.restore(grad) * conj(reduction.scatter_last(others));
}

}  // namespace

const Op cumsum_op =
    primitive("cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
              running<std::plus<>>)
        .gradient("self", "grad, dim",
                  [](const Tensor& grad, int64_t dim) { return _reversed_cumsum(grad, dim); })
        .with_in_place();

const Op reversed_cumsum_op =
    primitive("_reversed_cumsum(Tensor self, int dim) -> Tensor",
              [](const Tensor& self, int64_t dim) {
                return accumulate<std::plus<>>(self, dim, self.dtype(), true);
              })
        .gradient("self", "grad, dim",
                  [](const Tensor& grad, int64_t dim) { return cumsum(grad, dim); })
        .internal();

const Op linear_recurrence_op =
    primitive("_linear_recurrence(Tensor self, Tensor links, int dim, bool reversed) -> Tensor",
              recurrence)
        .gradient("self, links", "grad, links, result, dim, reversed", recurrence_gradient)
        .internal();

const Op cumprod_op =
    primitive("cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
              running<std::multiplies<>>)
        .gradient("self", "grad, self, result, dim", cumprod_gradient)
        .with_in_place();

const Op logcumsumexp_op =
    primitive("logcumsumexp(Tensor self, int dim) -> Tensor", [](const Tensor& self, int64_t dim) {
      if (!is_inexact(self.dtype())) fail_unsupported(self.dtype());
      return scan<LogAddExp, float, double, Complex128>(self, dim, self.dtype());
    }).gradient("self", "grad, self, result, dim", logcumsumexp_gradient);

const Op cummax_op = primitive("cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)",
                               running_extreme<std::greater_equal<>>)
                         .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);
const Op cummin_op = primitive("cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)",
                               running_extreme<std::less_equal<>>)
                         .gradient("self", "grad, self.sizes, dim, indices", picked_gradient);

const Op prod_op = primitive("prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
                             [](const Tensor& self, std::optional<DType> dtype) {
                               return product_over(self, {}, false, dtype);
                             })
                       .gradient("self", "grad, self, result",
                                 [](const Tensor& grad, const Tensor& self, const Tensor& result) {
                                   return product_gradient(grad, self, result, {}, false);
                                 });

const Op prod_dim_op =
    primitive(
        "prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> "
        "Tensor",
        [](const Tensor& self, int64_t dim, bool keepdim, std::optional<DType> dtype) {
          return product_over(self, dim, keepdim, dtype);
        })
        .gradient("self", "grad, self, result, dim, keepdim",
                  [](const Tensor& grad, const Tensor& self, const Tensor& result, int64_t dim,
                     bool keepdim) { return product_gradient(grad, self, result, dim, keepdim); });

}  // namespace rushlight
