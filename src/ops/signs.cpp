// The parts of a number: its sign, magnitude, phase, mantissa and exponent.
#include <bit>
#include <numbers>

#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

constexpr auto kSign = [](auto x) -> int { return (x > 0) - (x < 0); };

// hypot is slow, and needed only where the squares leave the range of a double.
template <class T>
T modulus(std::complex<T> z) {
  const double x = z.real();
  const double y = z.imag();
  const double sum = x * x + y * y;
  return static_cast<T>(sum > 1e-290 && sum < 1e290 ? std::sqrt(sum) : std::hypot(x, y));
}

template <class Half>
Half next_half(Half from, Half towards) {
  const auto a = static_cast<float>(from);
  const auto b = static_cast<float>(towards);
  if (std::isnan(a)) return from;
  if (std::isnan(b) || a == b) return towards;
  // Magnitudes are ordered as their bits are.
  const int bits =
      a == 0 ? (b < 0 ? 0x8001 : 1) : std::bit_cast<uint16_t>(from) + ((a < b) == (a > 0) ? 1 : -1);
  return std::bit_cast<Half>(static_cast<uint16_t>(bits));
}

void check_parts(const Tensor& first, const Tensor& second) {
  check(first.dtype() == DType::Float32 || first.dtype() == DType::Float64,
        "expected tensors of torch.float32 or torch.float64, but got {}", first.dtype());
  check_same_dtype(first, second);
}

Tensor interleave(const Tensor& re, const Tensor& im) {
  check_parts(re, im);
  const Dims sizes = broadcast_sizes(re.sizes(), im.sizes());
  const Dims re_strides = broadcast_strides(re.sizes(), re.strides(), sizes);
  const Dims im_strides = broadcast_strides(im.sizes(), im.strides(), sizes);
  const Dims order = memory_order(sizes, {Ints(re_strides), Ints(im_strides)});
  const Options options = (im.is_meta() ? im : re).options(complex_dtype(re.dtype()));
  Tensor out = allocate_strided(sizes, strides_in_order(sizes, order), options);
  visit<float, double>(re.dtype(), [&]<class T>() {
    for_each_element<std::complex<T>, T, T>({out, re, im}, [](std::complex<T>& z, T x, T y) {
      z = {x, y};
    });
  });
  return out;
}

}  // namespace

const Op positive_op = composite("positive(Tensor(a) self) -> Tensor(a)", [](const Tensor& self) {
  check(self.dtype() != DType::Bool, "a bool tensor has no sign");
  return self;
});

const Op abs_op = pointwise("abs(Tensor self) -> Tensor")
                      .checks(refuse_bool)
                      .simd<kernels::abs>()
                      .simd<kernels::int64::abs>()
                      .loops<double>([](double x) { return std::abs(x); })
                      .loops<Complex64, Complex128>([](auto z) { return modulus(z); })

                      .gradient("self", "grad, self",
                                [](const Tensor& grad, const Tensor& x) { return grad * sgn(x); })
                      .alias("absolute")
                      .with_in_place();

const Op sign_op = pointwise("sign(Tensor self) -> Tensor")
                       .simd<kernels::sign>()
                       .loops<double, int64_t>(kSign)
                       .gradient("self", "grad", zero_gradient)
                       .with_in_place();

const Op sgn_op =
    pointwise("sgn(Tensor self) -> Tensor")
        .simd<kernels::sign>()
        .loops<double, int64_t>(kSign)
        .loops<Complex128>([](Complex128 z) { return z == 0.0 ? 0.0 : z / modulus(z); })
        .gradient("self", "grad, self, result",
                  [](const Tensor& grad, const Tensor& z, const Tensor& unit) {
                    if (!is_complex(z.dtype())) return zeros_like(grad);
                    return where(z == 0, 0, (grad - conj(grad) * unit * unit) / (2 * abs(z)));
                  })
        .with_in_place();

const Op signbit_op = pointwise("signbit(Tensor self) -> Tensor")
                          .simd<kernels::signbit>()
                          .loops<double, int64_t>([](auto x) { return std::signbit(x); });

const Op copysign_op = pointwise("copysign.Tensor(Tensor self, Tensor other) -> Tensor")
                           .promotes_to_float()
                           .checks(refuse_number_first)
                           .simd<kernels::copysign>()
                           .loops<double>([](double x, double y) { return std::copysign(x, y); })
                           .gradient("self", "grad, self, result",
                                     [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                                       return grad * (sign(x) * sign(y));
                                     })
                           .gradient("other", "grad", zero_gradient)
                           .takes_numbers()
                           .with_in_place();

const Op heaviside_op = pointwise("heaviside(Tensor self, Tensor values) -> Tensor")
                            .checks([](DType common, Args args) {
                              refuse_complex(common, args);
                              check_same_dtype(args[0].tensor(), args[1].tensor());
                            })
                            .loops<float, double, int64_t>([](auto x, auto at_zero) {
                              return x == 0 ? at_zero : x > 0 ? 1 : 0;
                            })
                            .with_in_place();

const Op angle_op = pointwise("angle(Tensor self) -> Tensor")
                        .promotes_to_float()
                        .loops<double>([](double x) {
                          return std::isnan(x) ? x : x < 0 ? std::numbers::pi : 0;
                        })
                        .loops<Complex128>([](Complex128 z) { return std::arg(z); })
                        .gradient("self", "grad, self", [](const Tensor& grad, const Tensor& z) {
                          if (!is_complex(z.dtype())) return zeros_like(grad);
                          return where(z == 0, 0, grad * Complex128(0, 1) / conj(z));
                        });

const Op complex_op = primitive("complex(Tensor real, Tensor imag) -> Tensor", interleave)
                          .gradient("real, imag", "grad", [](const Tensor& grad) {
                            return std::tuple(real(grad), imag(grad));
                          });

const Op polar_op = composite("polar(Tensor abs, Tensor angle) -> Tensor",
                              [](const Tensor& radius, const Tensor& phase) {
                                check_parts(radius, phase);
                                return complex(radius * cos(phase), radius * sin(phase));
                              });

const Op frexp_op =
    primitive("frexp.Tensor(Tensor self) -> (Tensor mantissa, Tensor exponent)", [](const Tensor&
                                                                                        self) {
      check(is_floating(self.dtype()), "expected a floating dtype, but got {}", self.dtype());
      const Tensor mantissa = _to_copy(self, DType::Float64);
      const Tensor exponent = empty_like(self, DType::Int32);
      for_each_element<double, int32_t>(
          {mantissa, exponent}, [](double& x, int32_t& power) { x = std::frexp(x, &power); });
      return std::tuple(cast(mantissa, self.dtype()), exponent);
    }).gradient("self", "grad, result1", [](const Tensor& grad, const Tensor& exponent) {
      return ldexp(grad, -exponent);
    });

const Op nextafter_op =
    pointwise("nextafter(Tensor self, Tensor other) -> Tensor")
        .costs(10)
        .loops<float, double>([](auto x, auto towards) { return std::nextafter(x, towards); })
        .loops<Float16, BFloat16>([](auto x, auto towards) { return next_half(x, towards); })
        .gradient("self", "grad, self, other",
                  [](const Tensor& grad, const Tensor& x, const Tensor& towards) {
                    return where(x == towards, 0, grad);
                  })
        .gradient("other", "grad", zero_gradient)
        .with_in_place();

}  // namespace rushlight
