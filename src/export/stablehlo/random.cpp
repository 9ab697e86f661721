// Lowerings of the random operators. An element's bits are a hash of the seed and its position, so
// they are the same on every device, but not those of the CPU's generator.
#include <cmath>

#include "export/stablehlo/lowering.h"

namespace rushlight::stablehlo {
namespace {

Array wide(Array x) { return cast(x, DType::Float64); }

// The SplitMix64 sequence that starts from `key`.
Array hashed(Array key, Array position) {
  const auto word = [&](uint64_t bits) { return like(key, static_cast<int64_t>(bits)); };
  Array bits = key + (cast(position, kUInt64) + 1) * word(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * word(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * word(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

// Each draw is an array of independent numbers.
class Draws {
 public:
  Draws(Array key, Ints sizes) : key_(key), sizes_(sizes) {}
  explicit Draws(const Call& call) : Draws(call.seed(), call.sizes()) {}

  // Other draws for each round of a loop.
  Draws in_round(Array round) { return {hashed(next_key(), round), sizes_}; }

  Array bits() {
    return reshape(hashed(next_key(), key_.builder().iota(product(sizes_), 0)), sizes_);
  }
  // In [0, 1), as float32 or float64.
  Array uniform(DType dtype = DType::Float64) {
    const int digits = dtype == DType::Float64 ? 53 : 24;
    return cast(cast(bits() >> (64 - digits), DType::Int64), dtype) * std::ldexp(1.0, -digits);
  }
  Array exponential() { return abs(log1p(-uniform())); }
  Array normal(DType dtype = DType::Float64) {
    const Array radius = sqrt((is_complex(dtype) ? -1 : -2) * log1p(-uniform(real_dtype(dtype))));
    const Array angle = 2 * kPi * uniform(real_dtype(dtype));
    return is_complex(dtype) ? complex(radius * cos(angle), radius * sin(angle))
                             : radius * cos(angle);
  }

  // Tries until each element has a value. An attempt gives values, and which of them will do.
  Array until_accepted(Array wanted, FunctionRef<Arrays(Draws&)> attempt) {
    Builder& builder = key_.builder();
    return loop(
        {builder.full(sizes_, kNan, DType::Float64), expand(wanted, sizes_),
         builder.scalar(0, DType::Int64)},
        [](const Arrays& in) { return Arrays{any(in[1])}; },
        [&](const Arrays& in) {
          Draws draws = in_round(in[2]);
          const Arrays tried = attempt(draws);
          return Arrays{where(in[1] & tried[1], tried[0], in[0]), in[1] & ~tried[1], in[2] + 1};
        })[0];
  }

  // How many arrivals come before the time is up, each wait being what `wait` makes of an
  // exponential one and the count so far.
  Array arrivals(Array time, FunctionRef<Array(Array, Array)> wait) {
    time = expand(time, sizes_);
    return loop(
        {expand(like(time, -1), sizes_), time, like(time, 0)},
        [](const Arrays& in) { return Arrays{any(in[1] >= 0)}; },
        [&](const Arrays& in) {
          const Array waited = wait(in_round(in[2]).exponential(), in[2]);
          return Arrays{where(in[1] >= 0, in[2], in[0]), where(in[1] >= 0, in[1] - waited, in[1]),
                        in[2] + 1};
        })[0];
  }

 private:
  Array next_key() { return hashed(key_, like(key_, count_++)); }

  Array key_;
  Dims sizes_;
  int64_t count_ = 0;
};

// Rounding can carry a number up to the bound that it must stay below. It then wraps to `from`.
Array uniform(const Call& call, Array from, Array to) {
  Draws draws(call);
  const DType dtype = real_dtype(call.dtype());
  const DType stored = real_dtype(call.results[0].element.dtype);
  const auto part = [&] {
    const Array x = cast(cast(from, dtype) + draws.uniform(dtype) * cast(to - from, dtype), stored);
    return where(x >= cast(to, stored), cast(from, stored), x);
  };
  const Array first = part();
  return is_complex(call.dtype()) ? complex(first, part()) : first;
}

Array normal(const Call& call, int mean, int deviation) {
  if (call[deviation].dim() > 0) call.refuse(~(call[deviation] >= 0), "std cannot be negative");
  return call.as_result(mean) + call.as_result(deviation) * Draws(call).normal(call.dtype());
}

// The largest integer up to which the dtype holds them all.
int64_t last_exact_integer(DType dtype) {
  if (dtype <= DType::UInt8) return dtype == DType::Bool ? 1 : UINT8_MAX;
  if (is_integer(dtype)) return INT64_MAX >> (64 - 8 * size_of(dtype));
  if (is_half(dtype)) return dtype == DType::Float16 ? 1 << 11 : 1 << 8;
  return int64_t{1} << (dtype == DType::Float32 ? 24 : 53);
}

// The bounds are the arguments with those numbers, or by default 0 and all that the dtype holds.
Array integers(const Call& call, int low, int high) {
  const int64_t first = low < 0 ? 0 : call.integer(low);
  const int64_t last = high >= 0 && call.has(high)
                           ? call.integer(high) - 1
                           : last_exact_integer(call.results[0].element.dtype);
  const Array bits = Draws(call).bits();
  const uint64_t range = static_cast<uint64_t>(last) - first + 1;
  return cast((range == 0 ? bits : bits % like(bits, range)) + like(bits, first), DType::Int64);
}

// Beyond that, the bounds of floats need rounding inwards.
template <int kLow>
bool has_small_bounds(Args args) {
  const auto is_small = [](const Arg& bound) {
    return bound.is_none() || (bound.as<int64_t>() >= -256 && bound.as<int64_t>() <= 256);
  };
  bool is_float = false;
  for (const Arg& arg : args) {
    if (arg.type() == ArgType::Tensor) is_float = is_floating(arg.tensor().dtype());
    if (arg.type() == ArgType::DType) is_float = is_floating(arg.as<DType>());
  }
  return !is_float || (is_small(args[kLow]) && is_small(args[kLow + 1]));
}

Array bernoulli(const Call& call) {
  if (call.args[1].type() == ArgType::Tensor) {
    call.refuse(~((call[1] >= 0) & (call[1] <= 1)), "a probability must be from 0 to 1");
  }
  return Draws(call).uniform() < wide(call[1]);
}

Array multinomial(const Call& call) {
  const Array weights = wide(call[0]);
  call.refuse(~((weights >= 0) & (weights < kInfinity)) | ~(sum(weights, -1) > 0),
              "probabilities must be finite, not negative, and not all zero");
  if (call.flag(2)) {
    const Array totals = cumsum(weights, -1);
    const Array whole = narrow(totals, -1, totals.size(-1) - 1, 1);
    return search_sorted(totals / whole, Draws(call).uniform(), true);
  }
  // Each category's exponential clock runs at the rate of its weight.
  const Array speeds =
      log(weights) - log(Draws(call.seed(), weights.sizes()).exponential() + 1e-300);
  return narrow(sorted(speeds, -1, true)[1], -1, 0, call.integer(1));
}

Arrays dropout(const Call& call) {
  if (call.has(2) && !call.flag(2)) return {call[0], call.builder().scalar(true, DType::Bool)};
  const Array p = cast(call[1], DType::Float32);
  const Array stays = Draws(call).uniform(DType::Float32) >= p;
  return {call[0] * cast(where(stays, 1 / (1 - wide(call[1])), 0), call.dtype()), stays};
}

Array lgamma(Array x) { return unary("chlo.lgamma", x); }

// The logarithm of a gamma variate, by Marsaglia and Tsang's method.
Array log_gamma_variate(const Call& call) {
  Draws draws(call);
  const Array shape = wide(call[0]);
  const Array d = where(shape < 1, shape + 1, shape) - 1.0 / 3;
  const Array variate = draws.until_accepted((shape >= 0) & (shape < kInfinity), [&](Draws& each) {
    const Array x = each.normal();
    const Array root = 1 + x / sqrt(9 * d);
    const Array v = root * root * root;
    return Arrays{log(d * v), (v > 0) & (-each.exponential() < x * x / 2 + d * (1 - v + log(v)))};
  });
  return where(shape < 1, variate - draws.exponential() / shape,
               where(shape == kInfinity, shape, variate));
}

double smallest_normal(DType dtype) {
  return dtype == DType::Float64 ? 0x1p-1022 : dtype == DType::Float16 ? 0x1p-14 : 0x1p-126;
}

Array dirichlet(const Call& call) {
  const Array below_one =
      binary("chlo.next_after", call.builder().scalar(1, call.results[0].element), 0);
  return clamp(softmax_weights(log_gamma_variate(call), -1),
               smallest_normal(call.results[0].element.dtype), wide(below_one));
}

// Hörmann's transformed rejection, for a mean of 10 or more.
struct Hat {
  Array a;
  Array b;
  Array center;
  Array height;

  Array sample(Draws& draws, Array wanted, Array most, FunctionRef<Array(Array)> log_mass) const {
    return draws.until_accepted(wanted, [&](Draws& each) {
      const Array u = each.uniform() - 0.5;
      const Array margin = 0.5 - abs(u);
      const Array k = floor((2 * a / margin + b) * u + center);
      const Array level = log(each.uniform() * height / (a / (margin * margin) + b));
      return Arrays{k, (k >= 0) & (k <= most) & (level <= log_mass(k))};
    });
  }
};

Array poisson(const Call& call) {
  const Array rate = wide(call[0]);
  call.refuse(~(rate >= 0), "the rate cannot be negative");
  Draws draws(call);
  const Array b = 0.931 + 2.53 * sqrt(rate);
  const Hat hat{-0.059 + 0.02483 * b, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4)};
  // Past this the masses cancel to nothing, and the distribution is normal.
  const Array is_huge = rate > 1e12;
  const Array large = hat.sample(draws, (rate >= 10) & ~is_huge, kInfinity,
                                 [&](Array k) { return k * log(rate) - rate - lgamma(k + 1); });
  const Array small =
      draws.arrivals(where(rate < 10, rate, 0), [](Array wait, Array /*count*/) { return wait; });
  return where(is_huge, round(rate * (1 + draws.normal() / sqrt(rate))),
               where(rate < 10, small, large));
}

Array binomial(const Call& call) {
  const Array count = floor(wide(call[0]));
  const Array chance = clamp(wide(call[1]), 0, 1);
  const Array p = minimum(chance, 1 - chance);
  Draws draws(call);
  const Array deviation = sqrt(count * p * (1 - p));
  const Array b = 1.15 + 2.53 * deviation;
  const Hat hat{-0.0873 + 0.0248 * b + 0.01 * p, b, count * p + 0.5, (2.83 + 5.1 / b) * deviation};
  const Array mode = floor((count + 1) * p);
  const auto log_weight = [&](Array k) {
    return k * log(p / (1 - p)) - lgamma(k + 1) - lgamma(count - k + 1);
  };
  const Array is_small = count * p < 10;
  const Array is_huge = count > 1e12;
  const Array large = hat.sample(draws, (count * p >= 10) & ~is_huge, count,
                                 [&](Array k) { return log_weight(k) - log_weight(mode); });
  const Array small = draws.arrivals(where(is_small, -log1p(-p), 0), [&](Array wait, Array seen) {
    return where(is_small & (seen < count), wait / (count - seen), kInfinity);
  });
  const Array rare =
      where(is_small, small, where(is_huge, round(count * p + deviation * draws.normal()), large));
  return where(chance > 0.5, count - rare, rare);
}

}  // namespace

Lowerings random_lowerings() {
  using C = const Call&;
  return {
      {"uniform_", [](C c) { return uniform(c, wide(c[1]), wide(c[2])); }},
      {"rand rand_like",
       [](C c) {
         return uniform(c, c.builder().scalar(0, DType::Float64),
                        c.builder().scalar(1, DType::Float64));
       }},
      {"normal_", [](C c) { return normal(c, 1, 2); }, kNoComplex},
      {"normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor normal.float_float",
       [](C c) { return normal(c, 0, 1); }},
      {"randn randn_like", [](C c) { return Draws(c).normal(c.dtype()); }},
      {"log_normal_", [](C c) { return exp(normal(c, 1, 2)); }},
      {"exponential_", [](C c) { return Draws(c).exponential() / wide(c[1]); }},
      {"cauchy_",
       [](C c) {
         return wide(c[1]) + wide(c[2]) * unary("tan", kPi * (Draws(c).uniform() - 0.5));
       }},
      {"geometric_", [](C c) { return floor(Draws(c).exponential() / -log1p(-wide(c[1]))) + 1; }},
      {"random_", [](C c) { return integers(c, -1, -1); }},
      {"random_.from randint_like.low_dtype", [](C c) { return integers(c, 1, 2); }, 0,
       has_small_bounds<1>},
      {"randint.low", [](C c) { return integers(c, 0, 1); }, 0, has_small_bounds<0>},
      {"randperm", [](C c) { return sorted(Draws(c).bits(), 0)[1]; }},
      {"bernoulli_.Tensor bernoulli_.float", bernoulli},
      {"multinomial", multinomial},
      {"native_dropout", dropout},
      {"_rrelu_slopes",
       [](C c) { return where(c[0] <= 0, uniform(c, wide(c[1]), wide(c[2])), 1); }},
      {"_standard_gamma",
       [](C c) {
         return maximum(exp(log_gamma_variate(c)), smallest_normal(c.results[0].element.dtype));
       }},
      {"_sample_dirichlet", dirichlet},
      {"poisson", poisson},
      {"binomial", binomial},
  };
}

}  // namespace rushlight::stablehlo
