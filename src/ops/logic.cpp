// Logical and bitwise operators, and tests of what a value is.
#include <algorithm>
#include <cstring>
#include <limits>

#include "kernels/bits.h"
#include "kernels/pointwise.h"
#include "kernels/pointwise64.h"
#include "ops/pointwise_parts.h"

namespace rushlight {
namespace {

using kernels::Bitwise;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <Bitwise kOperation, class T>
void combine_bits(T* out, const T* const* in, int64_t count) {
  kernels::combine_bits(kOperation, out, in[0], in[1], count * int64_t{sizeof(T)});
}

template <Bitwise kOperation>
Op logical(std::string_view schema) {
  return pointwise(schema)
      .simd<combine_bits<kOperation, bool>>()
      .template loops<float, double, int64_t, Complex128>([](auto a, auto b) {
        return kernels::combined<kOperation>(convert<bool>(a), convert<bool>(b)) != 0;
      })
      .not_differentiable();
}

template <Bitwise kOperation>
Op bitwise(std::string_view schema) {
  return pointwise(schema)
      .checks(refuse_two_numbers)
      .simd<combine_bits<kOperation, bool>>()
      .template simd<combine_bits<kOperation, uint8_t>>()
      .template simd<combine_bits<kOperation, int32_t>>()
      .template simd<combine_bits<kOperation, int64_t>>();
}

// As bytes, because compilers do not vectorise the negation of a bool.
void invert_bools(bool* out, const bool* const* in, int64_t count) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(in[0]);
  std::transform(bytes, bytes + count, reinterpret_cast<uint8_t*>(out),
                 [](uint8_t x) { return x == 0 ? 1 : 0; });
}

// `flags` comes fresh from a pointwise operator, and so has no gaps.
bool holds_any(const Tensor& flags, bool value) {
  return flags.numel() > 0 && std::memchr(flags.bytes(), value, flags.numel()) != nullptr;
}

}  // namespace

const Op logical_and_op =
    logical<Bitwise::And>("logical_and(Tensor self, Tensor other) -> Tensor").with_in_place();
const Op logical_or_op =
    logical<Bitwise::Or>("logical_or(Tensor self, Tensor other) -> Tensor").with_in_place();
const Op logical_xor_op =
    logical<Bitwise::Xor>("logical_xor(Tensor self, Tensor other) -> Tensor").with_in_place();

const Op logical_not_op = pointwise("logical_not(Tensor self) -> Tensor")
                              .simd<invert_bools>()
                              .loops<uint8_t, float, double, int64_t, Complex128>(
                                  [](auto x) { return !convert<bool>(x); })
                              .not_differentiable()
                              .with_in_place();

const Op bitwise_and_op =
    bitwise<Bitwise::And>("bitwise_and.Tensor(Tensor self, Tensor other) -> Tensor")
        .takes_numbers()
        .with_in_place();
const Op bitwise_or_op =
    bitwise<Bitwise::Or>("bitwise_or.Tensor(Tensor self, Tensor other) -> Tensor")
        .takes_numbers()
        .with_in_place();
const Op bitwise_xor_op =
    bitwise<Bitwise::Xor>("bitwise_xor.Tensor(Tensor self, Tensor other) -> Tensor")
        .takes_numbers()
        .with_in_place();

const Op bitwise_not_op = pointwise("bitwise_not(Tensor self) -> Tensor")
                              .simd<invert_bools>()
                              .loops<uint8_t, int32_t, int64_t>([](auto x) { return ~x; })
                              .with_in_place();

// A negative count, like one beyond the width, shifts every bit out.
const Op left_shift_op = pointwise("bitwise_left_shift.Tensor(Tensor self, Tensor other) -> Tensor")
                             .checks(all_checks<refuse_bool, refuse_two_numbers>)
                             .simd<kernels::int64::left_shift>()
                             .takes_numbers()
                             .with_in_place();

const Op right_shift_op =
    pointwise("bitwise_right_shift.Tensor(Tensor self, Tensor other) -> Tensor")
        .checks(all_checks<refuse_bool, refuse_two_numbers>)
        .simd<kernels::int64::right_shift>()
        .takes_numbers()
        .with_in_place();

// What graphs call Python's operators. The tensor's own methods of these names are type slots.
const Op and_operator_op =
    composite("__and__.Tensor(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& a, const Tensor& b) { return bitwise_and(a, b); })
        .takes_numbers()
        .internal();
const Op or_operator_op =
    composite("__or__.Tensor(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& a, const Tensor& b) { return bitwise_or(a, b); })
        .takes_numbers()
        .internal();
const Op xor_operator_op =
    composite("__xor__.Tensor(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& a, const Tensor& b) { return bitwise_xor(a, b); })
        .takes_numbers()
        .internal();
const Op lshift_operator_op =
    composite("__lshift__.Tensor(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& a, const Tensor& b) { return bitwise_left_shift(a, b); })
        .takes_numbers()
        .internal();
const Op rshift_operator_op =
    composite("__rshift__.Tensor(Tensor self, Tensor other) -> Tensor",
              [](const Tensor& a, const Tensor& b) { return bitwise_right_shift(a, b); })
        .takes_numbers()
        .internal();

const Op isnan_op = pointwise("isnan(Tensor self) -> Tensor")
                        .simd<kernels::isnan>()
                        .loops<double, int64_t, Complex128>([](auto x) {
                          return std::isnan(std::real(x)) || std::isnan(std::imag(x));
                        });

const Op isinf_op = pointwise("isinf(Tensor self) -> Tensor")
                        .simd<kernels::isinf>()
                        .loops<double, int64_t, Complex128>([](auto x) {
                          return std::isinf(std::real(x)) || std::isinf(std::imag(x));
                        });

const Op isfinite_op = pointwise("isfinite(Tensor self) -> Tensor")
                           .simd<kernels::isfinite>()
                           .loops<double, int64_t, Complex128>([](auto x) {
                             return std::isfinite(std::real(x)) && std::isfinite(std::imag(x));
                           });

const Op isposinf_op = composite("isposinf(Tensor self) -> Tensor", [](const Tensor& self) {
  refuse_complex(self.dtype(), {});
  return self == kInfinity;
});

const Op isneginf_op = composite("isneginf(Tensor self) -> Tensor", [](const Tensor& self) {
  refuse_complex(self.dtype(), {});
  return self == -kInfinity;
});

const Op isreal_op = composite("isreal(Tensor self) -> Tensor", [](const Tensor& self) {
  check<ErrorKind::NotImplemented>(!self.is_sparse(), "not implemented for {}", self.layout());
  return is_complex(self.dtype()) ? imag(self) == 0 : ones_like(self, DType::Bool);
});

const Op within_tolerance_op =
    pointwise(
        "_within_tolerance(Tensor self, Tensor other, float rtol, float atol, bool equal_nan) -> "
        "Tensor")
        .costs(4)
        .simd<kernels::isclose>()
        .loops<double, Complex128>([](auto a, auto b, auto rtol, auto atol, auto equal_nan) {
          const double gap = std::abs(a - b);
          return a == b ||
                 (gap < kInfinity && gap <= std::real(atol) + std::real(rtol) * std::abs(b)) ||
                 (equal_nan != 0.0 && a != a && b != b);
        })
        .internal();

const Op isclose_op = composite(
    "isclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool equal_nan=False) "
    "-> Tensor",
    [](const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) {
      check_same_dtype(a, b);
      check(rtol >= 0 && atol >= 0, "tolerances cannot be negative, but got rtol={} and atol={}",
            rtol, atol);
      // The tolerances take the operands' dtype, which must be able to hold them.
      const DType dtype =
          is_inexact(a.dtype()) ? promote(a.dtype(), DType::Float32) : DType::Float64;
      return _within_tolerance(cast(a, dtype), cast(b, dtype), rtol, atol, equal_nan);
    });

const Op allclose_op =
    primitive(
        "allclose(Tensor self, Tensor other, float rtol=1e-05, float atol=1e-08, bool "
        "equal_nan=False) -> bool",
        [](const Tensor& a, const Tensor& b, double rtol, double atol, bool equal_nan) -> Scalar {
          return !holds_any(isclose(a, b, rtol, atol, equal_nan), false);
        })
        .not_differentiable();

const Op equal_op = primitive("equal(Tensor self, Tensor other) -> bool",
                              [](const Tensor& a, const Tensor& b) -> Scalar {
                                return a.sizes() == b.sizes() && !holds_any(a != b, true);
                              })
                        .not_differentiable();

}  // namespace rushlight
