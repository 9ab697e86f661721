// Rounding, and division with a remainder.
#include <numeric>

#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

constexpr auto kAlreadyWhole = [](int64_t x) { return x; };

uint64_t magnitude(int64_t x) { return x < 0 ? -static_cast<uint64_t>(x) : x; }

void check_divisor(int64_t divisor) {
  check(divisor != 0, "ZeroDivisionError: an integer was divided by zero");
}

// The processor traps on the least integer divided by -1, whose quotient wraps around.
int64_t truncated_quotient(int64_t a, int64_t b) {
  check_divisor(b);
  return b == -1 ? static_cast<int64_t>(-static_cast<uint64_t>(a)) : a / b;
}

int64_t truncated_rest(int64_t a, int64_t b) {
  check_divisor(b);
  return b == -1 ? 0 : a % b;
}

double truncated_rest(double a, double b) { return std::fmod(a, b); }

// Whether truncation rounded the quotient up. Signs are unpredictable, so it does not branch.
template <class T>
bool opposes(T rest, T divisor) {
  return (rest != 0) & ((rest < 0) != (divisor < 0));
}

// Not floor(a / b), which disagrees with the remainder when the quotient rounds up.
double floored_quotient(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  const double nearly = (a - rest) / b - (opposes(rest, b) ? 1 : 0);
  const double below = std::floor(nearly);
  return std::copysign(nearly - below > 0.5 ? below + 1 : below, a / b);
}

std::tuple<Tensor, Tensor> zero_gradients(const Tensor& grad) {
  return {zeros_like(grad), zeros_like(grad)};
}

// Whether a rounding mode is "floor" rather than "trunc".
bool rounds_down(std::string_view mode) {
  check(mode == "floor" || mode == "trunc",
        "expected rounding_mode to be None, 'trunc' or 'floor', but got '{}'", mode);
  return mode == "floor";
}

}  // namespace

const Op floor_op = pointwise("floor(Tensor self) -> Tensor")
                        .checks(refuse_bool)
                        .simd<kernels::floor>()
                        .simd<kernels::float64::floor>()
                        .loops<int64_t>(kAlreadyWhole)
                        .gradient("self", "grad", zero_gradient)
                        .with_in_place();

const Op ceil_op = pointwise("ceil(Tensor self) -> Tensor")
                       .checks(refuse_bool)
                       .simd<kernels::ceil>()
                       .simd<kernels::float64::ceil>()
                       .loops<int64_t>(kAlreadyWhole)
                       .gradient("self", "grad", zero_gradient)
                       .with_in_place();

const Op trunc_op = pointwise("trunc(Tensor self) -> Tensor")
                        .checks(refuse_bool)
                        .simd<kernels::trunc>()
                        .simd<kernels::float64::trunc>()
                        .loops<int64_t>(kAlreadyWhole)
                        .gradient("self", "grad", zero_gradient)
                        .alias("fix")
                        .with_in_place();

const Op round_op = pointwise("round(Tensor self) -> Tensor")
                        .checks(refuse_bool)
                        .simd<kernels::round>()
                        .simd<kernels::float64::round>()
                        .loops<int64_t>(kAlreadyWhole)
                        .gradient("self", "grad", zero_gradient)
                        .alias("special_round")
                        .with_in_place();

// Only whole powers of ten are exact, so negative decimals divide.
const Op round_decimals_op =
    composite("round.decimals(Tensor self, *, int decimals) -> Tensor",
              [](const Tensor& self, int64_t decimals) {
                if (decimals == 0) return round(self);
                if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
                const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
                return decimals > 0 ? round(self * scale) / scale : round(self / scale) * scale;
              })
        .computes_in_float32()
        .alias("special_round")
        .with_in_place();

const Op frac_op = pointwise("frac(Tensor self) -> Tensor")
                       .simd<kernels::frac>()
                       .loops<double>([](double x) { return x - std::trunc(x); })
                       .gradient("self", "grad", same_gradient)
                       .with_in_place();

const Op floor_divide_op =
    pointwise("floor_divide(Tensor self, Tensor other) -> Tensor")
        .checks(refuse_bool)
        .costs(4)
        .simd<kernels::floor_divide>()
        .loops<double>([](double a, double b) { return floored_quotient(a, b); })
        .loops<int64_t>([](int64_t a, int64_t b) {
          return truncated_quotient(a, b) - (opposes(truncated_rest(a, b), b) ? 1 : 0);
        })
        .gradient("self, other", "grad", zero_gradients)
        .takes_numbers()
        .with_in_place();

const Op trunc_divide_op =
    pointwise("_trunc_divide(Tensor self, Tensor other) -> Tensor")
        .checks(refuse_bool)
        .costs(2)
        .simd<kernels::trunc_divide>()
        .loops<double>([](double a, double b) { return std::trunc(a / b); })
        .loops<int64_t>([](int64_t a, int64_t b) { return truncated_quotient(a, b); })
        .gradient("self, other", "grad", zero_gradients)
        .internal();

const Op div_mode_op =
    composite("div.Tensor_mode(Tensor self, Tensor other, *, str? rounding_mode) -> Tensor",
              [](const Tensor& a, const Tensor& b, std::optional<std::string_view> mode) {
                if (!mode) return a / b;
                return rounds_down(*mode) ? floor_divide(a, b) : _trunc_divide(a, b);
              })
        .takes_numbers()
        .alias("divide")
        .with_in_place();

const Op remainder_op = pointwise("remainder.Tensor(Tensor self, Tensor other) -> Tensor")
                            .checks(all_checks<refuse_bool, refuse_two_numbers>)
                            .costs(3)
                            .simd<kernels::remainder>()
                            .loops<double>([](double a, double b) {
                              const double rest = std::fmod(a, b);
                              return opposes(rest, b) ? rest + b : rest;
                            })
                            .loops<int64_t>([](int64_t a, int64_t b) {
                              const int64_t rest = truncated_rest(a, b);
                              return rest + b * static_cast<int64_t>(opposes(rest, b));
                            })
                            .gradient("self", "grad", same_gradient)
                            .gradient("other", "grad, self, other",
                                      [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                                        return -grad * floor_divide(a, b);
                                      })
                            .takes_numbers()
                            .with_in_place();

const Op fmod_op = pointwise("fmod.Tensor(Tensor self, Tensor other) -> Tensor")
                       .checks(all_checks<refuse_bool, refuse_number_first>)
                       .costs(3)
                       .simd<kernels::fmod>()
                       .loops<double, int64_t>([](auto a, auto b) { return truncated_rest(a, b); })
                       .gradient("self", "grad", same_gradient)
                       .gradient("other", "grad, self, other",
                                 [](const Tensor& grad, const Tensor& a, const Tensor& b) {
                                   return -grad * _trunc_divide(a, b);
                                 })
                       .takes_numbers()
                       .with_in_place();

const Op gcd_op =
    pointwise("gcd(Tensor self, Tensor other) -> Tensor")
        .checks(refuse_bool)
        .costs(30)
        .loops<int64_t>([](int64_t a, int64_t b) { return std::gcd(magnitude(a), magnitude(b)); })
        .with_in_place();

const Op lcm_op =
    pointwise("lcm(Tensor self, Tensor other) -> Tensor")
        .checks(refuse_bool)
        .costs(30)
        .loops<int64_t>([](int64_t a, int64_t b) {
          return a == 0 ? 0 : magnitude(a) / std::gcd(magnitude(a), magnitude(b)) * magnitude(b);
        })
        .with_in_place();

}  // namespace rushlight
