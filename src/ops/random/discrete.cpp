// Random integers, permutations, coin flips and weighted choices.
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "core/fork_gate.h"
#include "ops/random/draws.h"

namespace rushlight {
namespace {

using Format = std::optional<MemoryFormat>;

// From here on, the remainder of one word would be too uneven.
constexpr uint64_t kLeastWideRange = uint64_t{1} << 28;

// The largest integer up to which the dtype holds them all.
int64_t last_exact_integer(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return 1;
    case DType::UInt8:
      return UINT8_MAX;
    case DType::Float16:
      return int64_t{1} << 11;
    case DType::BFloat16:
      return int64_t{1} << 8;
    case DType::Float32:
      return int64_t{1} << 24;
    case DType::Float64:
      return int64_t{1} << 53;
    default:
      if (is_complex(dtype)) fail_unsupported(dtype);
      return INT64_MAX >> (64 - 8 * size_of(dtype));
  }
}

// A range of 0 stands for all 2^64 values.
void draw_integers(const Tensor& self, int64_t from, uint64_t range, bool is_wide,
                   Generator* generator) {
  draw_tiles<int64_t>(
      self, generator, [&](Twister& twister, int64_t* tile, int64_t /*start*/, int64_t count) {
        const Words words(twister, is_wide ? 2 * count : count);
        for (int64_t i = 0; i < count; ++i) {
          const uint64_t step = !is_wide     ? words.data()[i] % static_cast<uint32_t>(range)
                                : range != 0 ? words.pair(i) % range
                                             : words.pair(i);
          tile[i] = static_cast<int64_t>(from + step);
        }
      });
}

// A bound, moved inwards (by `direction`) if rounding to the dtype would carry it outwards.
int64_t bound_in(DType dtype, int64_t bound, int direction) {
  if (!is_floating(dtype)) return bound;
  Scalar(bound).check_fits(dtype);
  double element = 0;
  Scalar(bound).store(&element, dtype);
  const auto rounded = static_cast<__int128_t>(Scalar::load(&element, dtype).to<double>());
  if ((rounded - bound) * direction >= 0) return bound;
  const uint64_t magnitude = bound < 0 ? -static_cast<uint64_t>(bound) : bound;
  const auto gap = static_cast<int64_t>(std::bit_floor(magnitude / last_exact_integer(dtype)) * 2);
  // The upper bound is exclusive once it has moved.
  return checked_add(bound & -gap, direction > 0 ? gap : -1);
}

void random_between(const Tensor& self, int64_t from, std::optional<int64_t> to,
                    Generator* generator) {
  const DType dtype = self.dtype();
  check(!to || from < *to, "expected from < to, but got from={} and to={}", from, to.value_or(0));
  const int64_t first = bound_in(dtype, from, 1);
  const int64_t last = bound_in(dtype, to ? *to - 1 : last_exact_integer(dtype), -1);
  const int64_t least = dtype <= DType::UInt8 ? 0 : -1 - last_exact_integer(dtype);
  check(first <= last &&
            (is_floating(dtype) || (first >= least && last <= last_exact_integer(dtype))),
        "{} does not hold the integers from {} to {}", dtype, from, to ? *to - 1 : last);
  const uint64_t range = static_cast<uint64_t>(last) - first + 1;
  draw_integers(self, range == 0 ? 0 : first, range, range == 0 || range >= kLeastWideRange,
                generator);
}

Tensor random_integers(int64_t low, int64_t high, Ints size, Generator* generator,
                       const Options& options) {
  Tensor out = allocate(size, options.or_else(DType::Int64));
  random_between(out, low, high, generator);
  return out;
}

Tensor random_integers_like(const Tensor& self, int64_t low, int64_t high, Generator* generator,
                            const Options& options, Format format) {
  Tensor out = empty_like(self, options, format);
  random_between(out, low, high, generator);
  return out;
}

// Fisher and Yates's shuffle.
void shuffle(int64_t* order, int64_t n, Twister& twister) {
  if (n >= UINT32_MAX / 20) {
    for (int64_t i = 0; i < n; ++i) std::swap(order[i], order[twister.next64() % (i + 1)]);
    return;
  }
  for (int64_t start = 0; start < n - 1; start += kernels::kRandomTile) {
    const int64_t count = std::min(kernels::kRandomTile, n - 1 - start);
    const Words words(twister, count);
    for (int64_t i = start; i < start + count; ++i) {
      std::swap(order[i], order[i + words.data()[i - start] % static_cast<uint32_t>(n - i)]);
    }
  }
}

Tensor permutation(int64_t n, Generator* generator, const Options& asked) {
  const Options options = asked.or_else(DType::Int64);
  check(n >= 0 && n - 1 <= last_exact_integer(*options.dtype),
        "{} cannot hold a permutation of {} integers", *options.dtype, n);
  const Tensor order = arange(n, options.with(DType::Int64));
  if (order.has_data()) {
    auto* const positions = order.data<int64_t>();
    const NoFork no_fork;
    shuffle(positions, n, *RandomStream(generator));
  }
  return packed(order, *options.dtype);
}

void check_probability(double p) {
  check(p >= 0 && p <= 1, "a probability must be from 0 to 1, but got {}", p);
}

// chance(i) is the probability of element i, whose type decides how many words a flip takes.
template <class Chance>
void flip_coins(const Tensor& self, Generator* generator, const Chance& chance) {
  if (is_complex(self.dtype())) fail_unsupported(self.dtype());
  draw_tiles<bool>(self, generator,
                   [&](Twister& twister, bool* tile, int64_t start, int64_t count) {
                     std::array<decltype(chance(start)), kernels::kRandomTile> units;
                     next_uniforms(twister, units.data(), count);
                     for (int64_t i = 0; i < count; ++i) tile[i] = units[i] < chance(start + i);
                   });
}

void bernoulli_kernel(const Tensor& self, double p, Generator* generator) {
  check_probability(p);
  flip_coins(self, generator, [p](int64_t /*i*/) { return p; });
}

void bernoulli_each_kernel(const Tensor& self, const Tensor& p, Generator* generator) {
  check_floating(p);
  const Tensor chances = empty_like(self, promote(p.dtype(), DType::Float32));
  copy_(chances, p);
  if (!self.has_data()) return;
  visit<float, double>(chances.dtype(), [&]<class T>() {
    const T* values = chances.data<T>();
    std::for_each(values, values + chances.numel(), check_probability);
    flip_coins(self, generator, [values](int64_t i) { return values[i]; });
  });
}

void geometric_kernel(const Tensor& self, double p, Generator* generator) {
  check(p > 0 && p < 1, "p must be between 0 and 1, but it is {}", p);
  if (is_complex(self.dtype()) || self.dtype() == DType::Bool) fail_unsupported(self.dtype());
  draw_by_inversion(self, generator, [log_miss = std::log1p(-p)](double u) {
    return std::ceil(std::log(std::max(u, 0x1p-53)) / log_miss);
  });
}

template <class T>
void check_weight(T weight) {
  if (weight >= 0 && weight <= std::numeric_limits<T>::max()) return;
  fail("a probability must be finite and not negative, but got {}", static_cast<double>(weight));
}

void check_total(double total) {
  check(total > 0 && std::isfinite(total), "cannot draw by probabilities that sum to {}", total);
}

// Each category's exponential clock runs at the rate of its weight; they are drawn as they ring.
template <class T>
void choose_distinct(Span<T> weights, T* waits, int64_t* out, int64_t samples) {
  int64_t first = 0;
  T fastest = 0;
  for (int64_t i = 0; i < weights.size(); ++i) {
    check_weight(weights[i]);
    // Even a speed that underflows must beat that of a weight of zero.
    waits[i] =
        weights[i] > 0 ? std::max(weights[i] / waits[i], std::numeric_limits<T>::denorm_min()) : 0;
    if (waits[i] > fastest) fastest = waits[first = i];
  }
  if (fastest == 0) check_total(0);
  if (samples == 1) {
    *out = first;
    return;
  }
  std::vector<int64_t> order(weights.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_sooner = [&](int64_t a, int64_t b) {
    return waits[a] > waits[b] || (waits[a] == waits[b] && a < b);
  };
  std::nth_element(order.begin(), order.begin() + samples - 1, order.end(), is_sooner);
  std::sort(order.begin(), order.begin() + samples, is_sooner);
  std::copy_n(order.begin(), samples, out);
}

template <class T>
void choose_with_replacement(Span<T> weights, const double* units, int64_t* out, int64_t samples) {
  const Scratch<T> cumulative(weights.size());
  T total = 0;
  for (int64_t i = 0; i < weights.size(); ++i) {
    check_weight(weights[i]);
    cumulative[i] = total += weights[i];
  }
  check_total(total);
  const T* first = cumulative.data();
  const auto is_below = [total](double unit, T sum) { return unit < sum / total; };
  for (int64_t i = 0; i < samples; ++i) {
    out[i] = std::upper_bound(first, first + weights.size(), units[i], is_below) - first;
  }
}

Tensor multinomial_kernel(const Tensor& self, int64_t samples, bool replacement,
                          Generator* generator) {
  check(self.dim() == 1 || self.dim() == 2, "expected a vector or a matrix, but got shape {}",
        self.sizes());
  check(is_floating(self.dtype()), "expected floating-point probabilities, but got {}",
        self.dtype());
  const int64_t categories = self.size(-1);
  check(samples > 0 && categories > 0 && (replacement || samples <= categories),
        "cannot draw {} samples from {} categories with replacement={}", samples, categories,
        replacement);
  Tensor out = allocate(joined(self.sizes().drop_last(), samples), self.options(DType::Int64));
  if (!out.has_data()) return out;

  const DType dtype = promote(self.dtype(), DType::Float32);
  const Tensor weights = packed(self, dtype);
  const bool is_distinct = !replacement || samples == 1;
  const Tensor noise = is_distinct ? packed(exponential_(empty_like(self), 1, generator), dtype)
                                   : rand(out.sizes(), generator, self.options(DType::Float64));
  visit<float, double>(dtype, [&]<class T>() {
    parallel_for(out.numel() / samples, grain_for(4 * (categories + samples)),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t r = begin; r < end; ++r) {
                     const Span<T> row(weights.data<T>() + r * categories, categories);
                     int64_t* chosen = out.data<int64_t>() + r * samples;
                     if (is_distinct) {
                       choose_distinct(row, noise.data<T>() + r * categories, chosen, samples);
                     } else {
                       choose_with_replacement(row, noise.data<double>() + r * samples, chosen,
                                               samples);
                     }
                   }
                 });
  });
  return out;
}

}  // namespace

const Op random_between_op = primitive(
                                 "random_.from(Tensor(a!) self, int from, int? to, *, Generator? "
                                 "generator=None) -> Tensor(a!)",
                                 random_between)
                                 .gradient("self", "grad", zero_gradient)
                                 .method_only();

const Op random_below_op =
    composite("random_.to(Tensor(a!) self, int to, *, Generator? generator=None) -> Tensor(a!)",
              [](const Tensor& self, int64_t to, Generator* generator) {
                random_(self, 0, to, generator);
              })
        .method_only();

const Op random_op =
    primitive("random_(Tensor(a!) self, *, Generator? generator=None) -> Tensor(a!)",
              [](const Tensor& self, Generator* generator) {
                const uint64_t last = last_exact_integer(self.dtype());
                draw_integers(self, 0, last + 1, self.itemsize() == 8, generator);
              })
        .gradient("self", "grad", zero_gradient)
        .method_only();

const Op randint_op = composite(
    "randint(int high, int[] size, *, Generator? generator=None, Options options) -> Tensor",
    [](int64_t high, Ints size, Generator* generator, const Options& options) {
      return randint(0, high, size, generator, options);
    });

const Op randint_low_op = primitive(
    "randint.low(int low, int high, int[] size, *, Generator? generator=None, Options options) -> "
    "Tensor",
    random_integers);

const Op randint_like_op =
    composite(
        "randint_like(Tensor self, int high, *, Generator? generator=None, Options options, "
        "MemoryFormat? memory_format=None) -> Tensor",
        [](const Tensor& self, int64_t high, Generator* generator, const Options& options,
           Format format) { return randint_like(self, 0, high, generator, options, format); })
        .function_only();

const Op randint_like_low_op =
    primitive(
        "randint_like.low_dtype(Tensor self, int low, int high, *, Generator? generator=None, "
        "Options options, MemoryFormat? memory_format=None) -> Tensor",
        random_integers_like)
        .not_differentiable()
        .function_only();

const Op randperm_op = primitive(
    "randperm(int n, *, Generator? generator=None, Options options) -> Tensor", permutation);

const Op bernoulli_each_op =
    primitive(
        "bernoulli_.Tensor(Tensor(a!) self, Tensor p, *, Generator? generator=None) -> Tensor(a!)",
        bernoulli_each_kernel)
        .gradient("self", "grad", zero_gradient)
        .gradient("p", "grad", zero_gradient)
        .method_only();

const Op bernoulli_in_place_op = primitive(
                                     "bernoulli_.float(Tensor(a!) self, float p=0.5, *, Generator? "
                                     "generator=None) -> Tensor(a!)",
                                     bernoulli_kernel)
                                     .gradient("self", "grad", zero_gradient)
                                     .method_only();

const Op bernoulli_op =
    composite("bernoulli(Tensor self, *, Generator? generator=None) -> Tensor",
              [](const Tensor& self, Generator* generator) {
                return bernoulli_(empty(self.sizes(), self.options()), self, generator);
              });

const Op bernoulli_p_op =
    composite("bernoulli.p(Tensor self, float p, *, Generator? generator=None) -> Tensor",
              [](const Tensor& self, double p, Generator* generator) {
                return bernoulli_(empty(self.sizes(), self.options()), p, generator);
              });

const Op geometric_op =
    primitive("geometric_(Tensor(a!) self, float p, *, Generator? generator=None) -> Tensor(a!)",
              geometric_kernel)
        .gradient("self", "grad", zero_gradient)
        .method_only();

const Op multinomial_op = primitive(
                              "multinomial(Tensor self, int num_samples, bool replacement=False, "
                              "*, Generator? generator=None) -> Tensor",
                              multinomial_kernel)
                              .not_differentiable();

}  // namespace rushlight
