// Uniform and normal numbers, and the distributions that follow from them by a formula.
#include <cmath>
#include <limits>
#include <numbers>

#include "ops/random/draws.h"

namespace rushlight {
namespace {

using Format = std::optional<MemoryFormat>;
using kernels::kNormalGroup;

// Rounding can carry a number up to the bound that it must stay below. It then wraps to `from`.
template <class T>
void draw_uniform(const Tensor& self, double from, double to, Generator* generator) {
  using Wide = std::conditional_t<kIsHalf<T>, float, T>;
  const auto start = static_cast<Wide>(from);
  const Wide width = static_cast<Wide>(to) - start;
  check(std::isfinite(width), "the distance from {} to {} exceeds the range of {}", from, to,
        self.dtype());
  const auto bound = convert<Wide>(convert<T>(to));
  const auto reaches_bound = [=](Wide x) { return convert<Wide>(convert<T>(x)) >= bound; };
  const bool may_wrap = reaches_bound(std::fma(std::nextafter(Wide(1), Wide(0)), width, start));
  draw_tiles<Wide>(self, generator,
                   [&](Twister& twister, Wide* tile, int64_t /*start*/, int64_t count) {
                     next_uniforms(twister, tile, count, start, width);
                     if (may_wrap) std::replace_if(tile, tile + count, reaches_bound, start);
                   });
}

void uniform_kernel(const Tensor& self, double from, double to, Generator* generator) {
  if (is_complex(self.dtype())) return uniform_kernel(view_as_real(self), from, to, generator);
  visit<float, double, Float16, BFloat16>(self.dtype(), [&]<class T>() {
    Scalar(from).check_fits(self.dtype());
    Scalar(to).check_fits(self.dtype());
    check(from <= to, "expected from <= to, but got from={} and to={}", from, to);
    draw_uniform<T>(self, from, to, generator);
  });
}

// Elements past the last whole group come from one more group, which overlaps it.
template <class T>
void draw_normal_groups(const Tensor& self, T mean, T std, Generator* generator) {
  constexpr int64_t kWordsEach = sizeof(T) / sizeof(uint32_t);
  const auto fill = [&](Twister& twister, T* tile, int64_t /*start*/, int64_t count) {
    const int64_t whole = count - count % kNormalGroup;
    // Full precision spends words on the leftover elements, and then does not use them.
    const Words words(twister, (is_half(self.dtype()) ? whole : count) * kWordsEach);
    kernels::normal_from_words(tile, words.data(), whole, mean, std);
  };
  draw_tiles<T>(self, generator, fill);
  if (self.numel() % kNormalGroup == 0) return;
  draw_tiles<T>(restrided(self, kNormalGroup, 1, self.offset() + self.numel() - kNormalGroup),
                generator, fill);
}

void normal_kernel(const Tensor& self, double mean, double std, Generator* generator) {
  check(std >= 0, "std cannot be negative, but it is {}", std);
  if (is_complex(self.dtype())) {
    return normal_kernel(view_as_real(self), mean, std / std::numbers::sqrt2, generator);
  }
  check_floating(self);
  if (self.numel() < kNormalGroup || !self.is_contiguous()) {
    draw_each(self, generator,
              [&](Twister& twister, int64_t /*i*/) { return next_normal(twister) * std + mean; });
  } else if (self.dtype() == DType::Float64) {
    draw_normal_groups(self, mean, std, generator);
  } else {
    draw_normal_groups(self, static_cast<float>(mean), static_cast<float>(std), generator);
  }
}

Tensor normal_around(const Tensor& mean, const Tensor& std, Generator* generator) {
  check(!is_complex(std.dtype()), "std must be real, but is {}", std.dtype());
  const Tensor deviations = packed(std, DType::Float64);
  for_each_element<double>(deviations, [](double deviation) {
    check(deviation >= 0, "std cannot be negative, but one is {}", deviation);
  });
  const Tensor& model = mean.impl()->is_number ? std : mean;
  const Tensor out = allocate(broadcast_sizes(mean.sizes(), std.sizes()), model.options());
  normal_kernel(out, 0, 1, generator);
  return add_(mul_(out, std), mean);
}

// Drawing is part of making the tensor, not a change, so these call the kernels themselves.
template <auto kKernel>
Tensor standard(Ints size, Generator* generator, const Options& options) {
  Tensor out = allocate(size, options);
  kKernel(out, 0, 1, generator);
  return out;
}

template <auto kKernel>
Tensor standard_like(const Tensor& self, Generator* generator, const Options& options,
                     Format format) {
  Tensor out = empty_like(self, options, format);
  kKernel(out, 0, 1, generator);
  return out;
}

void exponential_kernel(const Tensor& self, double rate, Generator* generator) {
  check(is_floating(self.dtype()), "expected a floating-point tensor, but got {}", self.dtype());
  check(rate > 0, "lambd must be positive, but it is {}", rate);
  // 1 - u is exact, and log is faster than log1p.
  draw_by_inversion(self, generator,
                    [=](double u) { return std::abs(std::log(1 - u)) * (1 / rate); });
}

void cauchy_kernel(const Tensor& self, double median, double sigma, Generator* generator) {
  check(is_floating(self.dtype()), "expected a floating-point tensor, but got {}", self.dtype());
  check(sigma > 0, "sigma must be positive, but it is {}", sigma);
  draw_by_inversion(self, generator, [=](double u) {
    return median + sigma * std::tan(std::numbers::pi * (u - 0.5));
  });
}

void log_normal_kernel(const Tensor& self, double mean, double std, Generator* generator) {
  check(std > 0, "std must be positive, but it is {}", std);
  check_floating(self);
  draw_each(self, generator, [&](Twister& twister, int64_t /*i*/) {
    return std::exp(next_normal(twister) * std + mean);
  });
}

}  // namespace

const Op uniform_op = primitive(
                          "uniform_(Tensor(a!) self, float from=0., float to=1., *, Generator? "
                          "generator=None) -> Tensor(a!)",
                          uniform_kernel)
                          .gradient("self", "grad", zero_gradient)
                          .method_only();

const Op normal_in_place_op = primitive(
                                  "normal_(Tensor(a!) self, float mean=0., float std=1., *, "
                                  "Generator? generator=None) -> Tensor(a!)",
                                  normal_kernel)
                                  .gradient("self", "grad", zero_gradient)
                                  .method_only();

const Op rand_op =
    primitive("rand(int[] size, *, Generator? generator=None, Options options) -> Tensor",
              standard<uniform_kernel>);
const Op randn_op =
    primitive("randn(int[] size, *, Generator? generator=None, Options options) -> Tensor",
              standard<normal_kernel>);

const Op rand_like_op = primitive(
                            "rand_like(Tensor self, *, Generator? generator=None, Options options, "
                            "MemoryFormat? memory_format=None) -> Tensor",
                            standard_like<uniform_kernel>)
                            .not_differentiable()
                            .function_only();

const Op randn_like_op = primitive(
                             "randn_like(Tensor self, *, Generator? generator=None, Options "
                             "options, MemoryFormat? memory_format=None) -> Tensor",
                             standard_like<normal_kernel>)
                             .not_differentiable()
                             .function_only();

const Op normal_tensors_op =
    primitive(
        "normal.Tensor_Tensor(Tensor mean, Tensor std, *, Generator? generator=None) -> Tensor",
        normal_around)
        .gradient("mean", "grad", zero_gradient)
        .gradient("std", "grad", zero_gradient);

const Op normal_means_op =
    primitive(
        "normal.Tensor_float(Tensor mean, float std=1., *, Generator? generator=None) -> Tensor",
        [](const Tensor& mean, double std, Generator* generator) {
          return add_(normal(0.0, std, mean.sizes(), generator, mean.options()), mean);
        })
        .gradient("mean", "grad", zero_gradient);

const Op normal_deviations_op =
    primitive("normal.float_Tensor(float mean, Tensor std, *, Generator? generator=None) -> Tensor",
              [](double mean, const Tensor& std, Generator* generator) {
                return normal_around(number(mean), std, generator);
              })
        .gradient("std", "grad", zero_gradient);

const Op normal_op = primitive(
    "normal.float_float(float mean, float std, int[] size, *, Generator? generator=None, Options "
    "options) -> Tensor",
    [](double mean, double std, Ints size, Generator* generator, const Options& options) {
      Tensor out = allocate(size, options);
      normal_kernel(out, mean, std, generator);
      return out;
    });

const Op exponential_op =
    primitive(
        "exponential_(Tensor(a!) self, float lambd=1., *, Generator? generator=None) -> Tensor(a!)",
        exponential_kernel)
        .gradient("self", "grad", zero_gradient)
        .method_only();

const Op cauchy_op = primitive(
                         "cauchy_(Tensor(a!) self, float median=0., float sigma=1., *, Generator? "
                         "generator=None) -> Tensor(a!)",
                         cauchy_kernel)
                         .gradient("self", "grad", zero_gradient)
                         .method_only();

const Op log_normal_op = primitive(
                             "log_normal_(Tensor(a!) self, float mean=1., float std=2., *, "
                             "Generator? generator=None) -> Tensor(a!)",
                             log_normal_kernel)
                             .gradient("self", "grad", zero_gradient)
                             .method_only();

}  // namespace rushlight
