// Exponentials, logarithms, roots and powers.
#include <algorithm>
#include <numbers>

#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;

Complex128 complex_expm1(Complex128 z) {
  const double half_sine = std::sin(z.imag() / 2);
  if (!(std::abs(z.real()) < 1)) return std::exp(z) - 1.0;
  return {std::expm1(z.real()) * std::cos(z.imag()) - 2 * half_sine * half_sine,
          std::exp(z.real()) * std::sin(z.imag())};
}

Complex128 complex_log1p(Complex128 z) {
  if (!(std::norm(z) < 0.25)) return std::log(1.0 + z);
  return {std::log1p(2 * z.real() + std::norm(z)) / 2, std::arg(1.0 + z)};
}

template <class T>
T power_by_squaring(T base, uint64_t exponent) {
  T result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if (exponent & 1) result *= base;
  }
  return result;
}

// A negative power truncates to zero, unless the base is 1 or -1.
int64_t integer_power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  return static_cast<int64_t>(power_by_squaring<uint64_t>(base, exponent));
}

Complex128 complex_power(Complex128 base, Complex128 exponent) {
  const double whole = std::round(exponent.real());
  if (exponent != whole || std::abs(whole) > 64) return std::pow(base, exponent);
  const Complex128 power = power_by_squaring(base, static_cast<uint64_t>(std::abs(whole)));
  return whole < 0 ? 1.0 / power : power;
}

// The exponent is one number throughout, and the usual ones need no logarithm.
void float_power_by_number(float* out, const float* const* in, int64_t count) {
  const float exponent = in[1][0];
  kernels::PointwiseLoop* loop = kernels::pow;
  if (exponent == 2) loop = kernels::square;
  if (exponent == 3) loop = kernels::cube;
  if (exponent == 4) loop = kernels::fourth_power;
  if (exponent == 0.5F) loop = kernels::sqrt;
  if (exponent == -0.5F) loop = kernels::rsqrt;
  if (exponent == -1) loop = kernels::reciprocal;
  if (exponent == -2) loop = kernels::inverse_square;
  loop(out, in, count);
}

void double_power_by_number(double* out, const double* const* in, int64_t count) {
  const double exponent = in[1][0];
  const auto each = [&](auto function) { std::transform(in[0], in[0] + count, out, function); };
  if (exponent == 2) return each([](double x) { return x * x; });
  if (exponent == 3) return each([](double x) { return x * x * x; });
  if (exponent == 0.5) return kernels::float64::sqrt(out, in, count);
  if (exponent == -0.5) return each([](double x) { return 1 / std::sqrt(x); });
  if (exponent == -1) return each([](double x) { return 1 / x; });
  if (exponent == -2) return each([](double x) { return 1 / (x * x); });
  kernels::float64::pow(out, in, count);
}

Tensor power_gradient(const Tensor& grad, const Tensor& base, const Scalar& exponent) {
  if (exponent.equals(0)) return zeros_like(grad);
  if (exponent.equals(1)) return grad;
  const Scalar less_one = exponent.is_complex() ? Scalar(exponent.to<Complex128>() - 1.0)
                                                : Scalar(exponent.to<double>() - 1);
  return grad * conj((less_one.equals(1) ? base : pow(base, less_one)) * exponent);
}

DType widest_dtype(const Tensor& a, const Tensor& b) {
  return is_complex(a.dtype()) || is_complex(b.dtype()) ? DType::Complex128 : DType::Float64;
}

// The logarithm's factor is x, and `argument` is what the logarithm was taken of.
Tensor factor_gradient(const Tensor& grad, const Tensor& x, const Tensor& argument,
                       const Tensor& logarithm) {
  return grad * where(logical_and(x == 0, argument <= 0), 0, logarithm);
}

}  // namespace

const Op exp_op = pointwise("exp(Tensor self) -> Tensor")
                      .promotes_to_float()
                      .costs(3)
                      .simd<kernels::exp>()
                      .simd<kernels::float64::exp>()
                      .loops<Complex128>([](auto x) { return std::exp(x); })
                      .gradient("self", "grad, result",
                                [](const Tensor& grad, const Tensor& y) { return grad * conj(y); })
                      .with_in_place();

const Op exp2_op =
    pointwise("exp2(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(3)
        .simd<kernels::exp2>()
        .loops<double>([](double x) { return std::exp2(x); })
        .loops<Complex128>([](Complex128 z) { return std::exp(z * ln2); })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return grad * conj(y) * ln2; })
        .alias("special_exp2")
        .with_in_place();

const Op expm1_op =
    pointwise("expm1(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(3)
        .simd<kernels::expm1>()
        .simd<kernels::float64::expm1>()
        .loops<Complex128>([](Complex128 z) { return complex_expm1(z); })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return grad * conj(y + 1); })
        .alias("special_expm1")
        .with_in_place();

const Op log_op = pointwise("log(Tensor self) -> Tensor")
                      .promotes_to_float()
                      .costs(3)
                      .simd<kernels::log>()
                      .simd<kernels::float64::log>()
                      .loops<Complex128>([](auto x) { return std::log(x); })
                      .gradient("self", "grad, self",
                                [](const Tensor& grad, const Tensor& x) { return grad / conj(x); })
                      .with_in_place();

const Op log2_op =
    pointwise("log2(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(3)
        .simd<kernels::log2>()
        .loops<double>([](double x) { return std::log2(x); })
        .loops<Complex128>([](Complex128 z) { return std::log(z) / ln2; })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad / conj(x * ln2); })
        .with_in_place();

const Op log10_op =
    pointwise("log10(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(3)
        .simd<kernels::log10>()
        .loops<double, Complex128>([](auto x) { return std::log10(x); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad / conj(x * ln10); })
        .with_in_place();

const Op log1p_op =
    pointwise("log1p(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(3)
        .simd<kernels::log1p>()
        .simd<kernels::float64::log1p>()
        .loops<Complex128>([](Complex128 z) { return complex_log1p(z); })
        .gradient("self", "grad, self",
                  [](const Tensor& grad, const Tensor& x) { return grad / conj(x + 1); })
        .alias("special_log1p")
        .with_in_place();

const Op sqrt_op =
    pointwise("sqrt(Tensor self) -> Tensor")
        .promotes_to_float()
        .simd<kernels::sqrt>()
        .simd<kernels::float64::sqrt>()
        .loops<Complex128>([](auto x) { return std::sqrt(x); })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return grad / conj(y * 2); })
        .with_in_place();

const Op rsqrt_op =
    pointwise("rsqrt(Tensor self) -> Tensor")
        .promotes_to_float()
        .costs(2)
        .simd<kernels::rsqrt>()
        .loops<double, Complex128>([](auto x) { return 1.0 / std::sqrt(x); })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return grad * conj(pow(y, 3)) * -0.5; })
        .with_in_place();

const Op reciprocal_op =
    pointwise("reciprocal(Tensor self) -> Tensor")
        .promotes_to_float()
        .simd<kernels::reciprocal>()
        .loops<double, Complex128>([](auto x) { return 1.0 / x; })
        .gradient("self", "grad, result",
                  [](const Tensor& grad, const Tensor& y) { return -grad * conj(y * y); })
        .with_in_place();

const Op pow_op =
    pointwise("pow.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor")
        .checks(refuse_bool)
        .costs(8)
        .simd<kernels::pow>()
        .simd<kernels::float64::pow>()
        .loops<int64_t>([](int64_t x, int64_t y) { return integer_power(x, y); })
        .loops<Complex128>([](Complex128 x, Complex128 y) { return complex_power(x, y); })
        .gradient("self", "grad, self, exponent",
                  [](const Tensor& grad, const Tensor& x, const Tensor& exponent) {
                    const Tensor y = cast(exponent, grad.dtype());
                    return where(y == 0, 0, grad * conj(y * pow(x, y - 1)));
                  })
        .gradient(
            "exponent", "grad, self, exponent, result",
            [](const Tensor& grad, const Tensor& x, const Tensor& y, const Tensor& result) {
              const Tensor flat = logical_and(x == 0, is_complex(y.dtype()) ? y == abs(y) : y >= 0);
              return grad * where(flat, 0, conj(result * log(as_tensor_of(x, result.dtype()))));
            })
        .with_in_place();

const Op pow_by_number_op =
    pointwise("pow.Tensor_Scalar(Tensor self, Scalar exponent) -> Tensor")
        .promotes("self, exponent")
        .checks([](DType common, Args args) {
          if (is_inexact(common)) return;
          const Scalar exponent = args[1].scalar();
          check(exponent.to<int64_t>() >= 0, "cannot raise integers to the negative power {}",
                exponent);
          exponent.check_fits(common);
        })
        .simd<float_power_by_number>()
        .simd<double_power_by_number>()
        .loops<int64_t>([](int64_t x, int64_t y) { return integer_power(x, y); })
        .loops<Complex128>([](Complex128 x, Complex128 y) { return complex_power(x, y); })
        .gradient("self", "grad, self, exponent", power_gradient)
        .with_in_place();

const Op pow_of_number_op = composite(
    "pow.Scalar(Scalar self, Tensor exponent) -> Tensor",
    [](const Scalar& base, const Tensor& exponent) { return pow(number(base), exponent); });

const Op square_op =
    composite("square(Tensor self) -> Tensor", [](const Tensor& self) { return pow(self, 2); });

const Op square_in_place_op =
    composite("square_(Tensor(a!) self) -> Tensor(a!)", [](const Tensor& self) { pow_(self, 2); });

const Op float_power_op =
    composite("float_power.Tensor_Tensor(Tensor self, Tensor exponent) -> Tensor",
              [](const Tensor& base, const Tensor& exponent) {
                const DType dtype = widest_dtype(base, exponent);
                refuse_two_numbers(dtype, {Arg(base), Arg(exponent)});
                return pow(as_tensor_of(base, dtype), as_tensor_of(exponent, dtype));
              })
        .takes_numbers();

const Op float_power_in_place_op =
    composite("float_power_.Tensor(Tensor(a!) self, Tensor exponent) -> Tensor(a!)",
              [](const Tensor& self, const Tensor& exponent) {
                const DType dtype = widest_dtype(self, exponent);
                check(self.dtype() == dtype, "the result is {}, but the base is {}", dtype,
                      self.dtype());
                pow_(self, as_tensor_of(exponent, dtype));
              })
        .takes_numbers();

const Op ldexp_op =
    pointwise("ldexp.Tensor(Tensor self, Tensor other) -> Tensor")
        .promotes_to_float()
        .costs(20)
        // A whole power may overflow by itself where the product does not.
        .loops<double>([](double x, double y) {
          const bool whole = y == std::floor(y) && std::abs(y) < 4096;
          return whole ? std::ldexp(x, static_cast<int>(y)) : x * std::exp2(y);
        })
        .loops<Complex128>([](Complex128 x, Complex128 y) { return x * complex_power(2, y); })
        .gradient("self", "grad, other",
                  [](const Tensor& grad, const Tensor& y) { return ldexp(grad, conj(y)); })
        .gradient(
            "other", "grad, result",
            [](const Tensor& grad, const Tensor& result) { return grad * conj(result) * ln2; })
        .with_in_place();

const Op hypot_op =
    pointwise("hypot(Tensor self, Tensor other) -> Tensor")
        .costs(2)
        .simd<kernels::hypot>()
        .loops<double>([](double a, double b) { return std::hypot(a, b); })
        .gradient("self, other", "grad, self, other, result",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b, const Tensor& length) {
                    return std::tuple(grad * (a / length), grad * (b / length));
                  })
        .with_in_place();

const Op logaddexp_op =
    pointwise("logaddexp(Tensor self, Tensor other) -> Tensor")
        .costs(8)
        .simd<kernels::logaddexp>()
        // Equal infinities have no difference.
        .loops<double>([](double a, double b) {
          return element::larger(a, b) + (a == b ? ln2 : element::softplus(-std::abs(a - b)));
        })
        .loops<Complex128>([](Complex128 a, Complex128 b) {
          if (a.real() < b.real()) std::swap(a, b);
          return std::isinf(a.real()) ? a : a + complex_log1p(std::exp(b - a));
        })
        .gradient("self, other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                    return std::tuple(grad * conj(sigmoid(a - b)), grad * conj(sigmoid(b - a)));
                  });

const Op logaddexp2_op =
    pointwise("logaddexp2(Tensor self, Tensor other) -> Tensor")
        .costs(8)
        .simd<kernels::logaddexp2>()
        .loops<double>([](double a, double b) {
          return element::larger(a, b) +
                 (a == b ? 1 : std::log1p(std::exp2(-std::abs(a - b))) / ln2);
        })
        .gradient("self, other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                    return std::tuple(grad / (exp2(b - a) + 1), grad / (exp2(a - b) + 1));
                  });

const Op xlogy_op =
    pointwise("xlogy.Tensor(Tensor self, Tensor other) -> Tensor")
        .promotes_to_float()
        .costs(4)
        .checks(refuse_two_numbers)
        .simd<kernels::xlogy>()
        .loops<double>(
            [](double x, double y) { return x == 0 && !std::isnan(y) ? 0 : x * std::log(y); })
        .gradient("self", "grad, self, other",
                  [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                    return factor_gradient(grad, x, y, log(as_tensor_of(y, grad.dtype())));
                  })
        .gradient("other", "grad, self, other",
                  [](const Tensor& grad, const Tensor& x, const Tensor& y) { return grad * x / y; })
        .takes_numbers()
        .alias("special_xlogy")
        .with_in_place();

const Op xlog1py_op =
    pointwise("special_xlog1py(Tensor self, Tensor other) -> Tensor")
        .checks(refuse_two_numbers)
        .promotes_to_float()
        .costs(20)
        .loops<double>(
            [](double x, double y) { return x == 0 && !std::isnan(y) ? 0 : x * std::log1p(y); })
        .gradient("self", "grad, self, other",
                  [](const Tensor& grad, const Tensor& x, const Tensor& y) {
                    return factor_gradient(grad, x, y + 1, log1p(as_tensor_of(y, grad.dtype())));
                  })
        .gradient(
            "other", "grad, self, other",
            [](const Tensor& grad, const Tensor& x, const Tensor& y) { return grad * x / (y + 1); })
        .takes_numbers();

}  // namespace rushlight
