// Python's arithmetic and math module, on 64-bit integers, which wrap, and on doubles.
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "graph/builtins/tables.h"
#include "graph/containers.h"

namespace rushlight::graph {
namespace {

bool are_integers(const Call& call) {
  return !call[0].scalar().is_inexact() && !call[1].scalar().is_inexact();
}

template <class Combine>
void arithmetic(Call& call) {
  if (are_integers(call)) {
    return call.give(static_cast<int64_t>(Combine()(static_cast<uint64_t>(call[0].integer()),
                                                    static_cast<uint64_t>(call[1].integer()))));
  }
  if (!call[0].is(DatumKind::Complex) && !call[1].is(DatumKind::Complex)) {
    return call.give(Combine()(call[0].real(), call[1].real()));
  }
  call.give(
      Scalar(Combine()(call[0].scalar().to<Complex128>(), call[1].scalar().to<Complex128>())));
}

void check_divisor(const Datum& divisor) {
  check<ErrorKind::ZeroDivision>(divisor.real() != 0, "division by zero");
}

void divide(Call& call) {
  check_divisor(call[1]);
  call.give(call[0].real() / call[1].real());
}

// The quotient rounds down, and the remainder has the divisor's sign.
std::array<Datum, 2> quotient_and_remainder(const Call& call) {
  check_divisor(call[1]);
  if (are_integers(call)) {
    const int64_t a = call[0].integer();
    const int64_t b = call[1].integer();
    if (b == -1) return {static_cast<int64_t>(-static_cast<uint64_t>(a)), 0};
    const bool adjusts = a % b != 0 && (a < 0) != (b < 0);
    return {a / b - adjusts, a % b + (adjusts ? b : 0)};
  }
  const double a = call[0].real();
  const double b = call[1].real();
  const double rest = std::fmod(a, b);
  const bool adjusts = rest != 0 && (rest < 0) != (b < 0);
  return {std::round((a - rest) / b) - adjusts, adjusts ? rest + b : rest};
}

void floor_divide(Call& call) { call.give(quotient_and_remainder(call)[0]); }
void modulo(Call& call) { call.give(quotient_and_remainder(call)[1]); }

void divide_with_remainder(Call& call) {
  const std::array<Datum, 2> both = quotient_and_remainder(call);
  call.give(Datum::tuple({both[0], both[1]}));
}

void power(Call& call) {
  if (!are_integers(call)) return call.give(std::pow(call[0].real(), call[1].real()));
  int64_t exponent = call[1].integer();
  check<ErrorKind::Value>(exponent >= 0,
                          "an int to the power {} is no int: make one of them a float", exponent);
  uint64_t result = 1;
  for (uint64_t base = call[0].integer(); exponent > 0; exponent /= 2, base *= base) {
    if (exponent % 2 == 1) result *= base;
  }
  call.give(static_cast<int64_t>(result));
}

template <class Compare>
bool holds(const Call& call) {
  return are_integers(call) ? Compare()(call[0].integer(), call[1].integer())
                            : Compare()(call[0].real(), call[1].real());
}

template <class Compare>
void compare(Call& call) {
  call.give(holds<Compare>(call));
}

template <class SecondWins>
void choose(Call& call) {
  const Datum& chosen = call[holds<SecondWins>(call) ? 1 : 0];
  call.give(are_integers(call) ? Datum(chosen.integer()) : Datum(chosen.real()));
}

template <class Combine>
void bitwise(Call& call) {
  const int64_t bits = Combine()(call[0].integer(), call[1].integer());
  call.give(call[0].is(DatumKind::Bool) && call[1].is(DatumKind::Bool) ? Datum(bits != 0)
                                                                       : Datum(bits));
}

int64_t shift_of(const Datum& count) {
  check<ErrorKind::Value>(count.integer() >= 0, "a shift cannot be negative");
  return count.integer();
}

int64_t whole(double value) {
  check<ErrorKind::Overflow>(value >= -0x1p63 && value < 0x1p63, "{} does not fit in an int",
                             value);
  return static_cast<int64_t>(value);
}

template <double (*kRound)(double)>
void to_int(Call& call) {
  call.give(call[0].is(DatumKind::Float) ? whole(kRound(call[0].real())) : call[0].integer());
}

template <double (*kFunction)(double)>
void real_function(Call& call) {
  call.give(kFunction(call[0].real()));
}

template <double (*kFunction)(double, double)>
void real_pair_function(Call& call) {
  call.give(kFunction(call[0].real(), call[1].real()));
}

Datum negated(const Datum& value) {
  if (value.is(DatumKind::Float)) return -value.real();
  return static_cast<int64_t>(-static_cast<uint64_t>(value.integer()));
}

void negate(Call& call) { call.give(negated(call[0])); }
void absolute(Call& call) { call.give(std::signbit(call[0].real()) ? negated(call[0]) : call[0]); }

// Of magnitudes, since that of the least int is no int.
void greatest_common_divisor(Call& call) {
  const auto magnitude = [](int64_t value) {
    return value < 0 ? -static_cast<uint64_t>(value) : static_cast<uint64_t>(value);
  };
  call.give(
      static_cast<int64_t>(std::gcd(magnitude(call[0].integer()), magnitude(call[1].integer()))));
}

void range_length(Call& call) {
  const __int128 step = call[2].integer();
  check<ErrorKind::Value>(step != 0, "the step of a range cannot be zero");
  const __int128 span = static_cast<__int128>(call[1].integer()) - call[0].integer();
  const __int128 count = (span + step + (step > 0 ? -1 : 1)) / step;
  call.give(static_cast<int64_t>(std::clamp<__int128>(count, 0, INT64_MAX)));
}

void range_item(Call& call) {
  call.give(static_cast<int64_t>(call[1].integer() +
                                 static_cast<uint64_t>(call[0].integer()) * call[2].integer()));
}

bool is_same(const Datum& a, const Datum& b) {
  return a.identity() || b.identity() ? a.identity() == b.identity() : is_identical(a, b);
}

// The rows of a function of two numbers that gives an int for two ints, and otherwise a float.
#define RUSHLIGHT_ARITHMETIC(name, run)                           \
  {"aten::" name ".int(int a, int b) -> int", run},               \
      {"aten::" name ".float(float a, float b) -> float", run},   \
      {"aten::" name ".int_float(int a, float b) -> float", run}, \
      {"aten::" name ".float_int(float a, int b) -> float", run}, \
      {"aten::" name ".bool_int(bool a, int b) -> int", run},     \
      {"aten::" name ".int_bool(int a, bool b) -> int", run}, {   \
    "aten::" name ".number(Scalar a, Scalar b) -> Scalar", run    \
  }
#define RUSHLIGHT_MATH(name) \
  { "aten::" #name ".number(Scalar a) -> float", real_function<std::name> }

const auto kNumbers = std::to_array<Builtin>({
    RUSHLIGHT_ARITHMETIC("add", arithmetic<std::plus<>>),
    RUSHLIGHT_ARITHMETIC("sub", arithmetic<std::minus<>>),
    RUSHLIGHT_ARITHMETIC("mul", arithmetic<std::multiplies<>>),
    RUSHLIGHT_ARITHMETIC("floordiv", floor_divide),
    RUSHLIGHT_ARITHMETIC("remainder", modulo),
    RUSHLIGHT_ARITHMETIC("pow", power),
    {"aten::div.number(Scalar a, Scalar b) -> float", divide},
    {"aten::divmod.int(int a, int b) -> ((int, int))", divide_with_remainder},
    {"prim::min.int(int a, int b) -> int", choose<std::greater<>>},
    {"prim::min.number(Scalar a, Scalar b) -> float", choose<std::greater<>>},
    {"prim::max.int(int a, int b) -> int", choose<std::less<>>},
    {"prim::max.number(Scalar a, Scalar b) -> float", choose<std::less<>>},
    {"aten::neg.int(int a) -> int", negate},
    {"aten::neg.float(float a) -> float", negate},
    {"aten::neg.number(Scalar a) -> Scalar", negate},
    {"prim::abs.int(int a) -> int", absolute},
    {"prim::abs.float(float a) -> float", absolute},
    {"prim::abs.number(Scalar a) -> Scalar", absolute},

    {"aten::eq.number(Scalar a, Scalar b) -> bool",
     [](Call& call) { call.give(is_equal(call[0], call[1])); }},
    {"aten::ne.number(Scalar a, Scalar b) -> bool",
     [](Call& call) { call.give(!is_equal(call[0], call[1])); }},
    {"aten::lt.number(Scalar a, Scalar b) -> bool", compare<std::less<>>},
    {"aten::le.number(Scalar a, Scalar b) -> bool", compare<std::less_equal<>>},
    {"aten::gt.number(Scalar a, Scalar b) -> bool", compare<std::greater<>>},
    {"aten::ge.number(Scalar a, Scalar b) -> bool", compare<std::greater_equal<>>},
    {"aten::__is__(Any a, Any b) -> bool",
     [](Call& call) { call.give(is_same(call[0], call[1])); }},
    {"aten::__isnot__(Any a, Any b) -> bool",
     [](Call& call) { call.give(!is_same(call[0], call[1])); }},
    {"aten::__not__(bool a) -> bool", [](Call& call) { call.give(!call[0].boolean()); }},

    {"aten::__and__.bool(bool a, bool b) -> bool", bitwise<std::bit_and<>>},
    {"aten::__or__.bool(bool a, bool b) -> bool", bitwise<std::bit_or<>>},
    {"aten::__xor__.bool(bool a, bool b) -> bool", bitwise<std::bit_xor<>>},
    {"aten::__and__.int(int a, int b) -> int", bitwise<std::bit_and<>>},
    {"aten::__or__.int(int a, int b) -> int", bitwise<std::bit_or<>>},
    {"aten::__xor__.int(int a, int b) -> int", bitwise<std::bit_xor<>>},
    {"aten::__lshift__.int(int a, int b) -> int",
     [](Call& call) {
       call.give(shift_of(call[1]) < 64 ? call[0].integer() << call[1].integer() : 0);
     }},
    {"aten::__rshift__.int(int a, int b) -> int",
     [](Call& call) { call.give(call[0].integer() >> std::min<int64_t>(shift_of(call[1]), 63)); }},

    {"aten::Int.number(Scalar a) -> int", to_int<std::trunc>},
    {"aten::Float.number(Scalar a) -> float", [](Call& call) { call.give(call[0].real()); }},
    {"aten::Bool.number(Scalar a) -> bool",
     [](Call& call) { call.give(!call[0].scalar().equals(0)); }},
    {"aten::floor.number(Scalar a) -> int", to_int<std::floor>},
    {"aten::ceil.number(Scalar a) -> int", to_int<std::ceil>},
    {"aten::round.number(Scalar a) -> float", real_function<std::nearbyint>},
    {"aten::isnan.number(Scalar a) -> bool",
     [](Call& call) { call.give(std::isnan(call[0].real())); }},
    {"aten::isinf.number(Scalar a) -> bool",
     [](Call& call) { call.give(std::isinf(call[0].real())); }},
    {"aten::isfinite.number(Scalar a) -> bool",
     [](Call& call) { call.give(std::isfinite(call[0].real())); }},
    RUSHLIGHT_MATH(sqrt),
    RUSHLIGHT_MATH(exp),
    RUSHLIGHT_MATH(expm1),
    RUSHLIGHT_MATH(log),
    RUSHLIGHT_MATH(log2),
    RUSHLIGHT_MATH(log10),
    RUSHLIGHT_MATH(log1p),
    RUSHLIGHT_MATH(sin),
    RUSHLIGHT_MATH(cos),
    RUSHLIGHT_MATH(tan),
    RUSHLIGHT_MATH(asin),
    RUSHLIGHT_MATH(acos),
    RUSHLIGHT_MATH(atan),
    RUSHLIGHT_MATH(sinh),
    RUSHLIGHT_MATH(cosh),
    RUSHLIGHT_MATH(tanh),
    RUSHLIGHT_MATH(asinh),
    RUSHLIGHT_MATH(acosh),
    RUSHLIGHT_MATH(atanh),
    RUSHLIGHT_MATH(erf),
    RUSHLIGHT_MATH(erfc),
    RUSHLIGHT_MATH(lgamma),
    RUSHLIGHT_MATH(fabs),
    {"aten::log.base(Scalar a, Scalar base) -> float",
     [](Call& call) { call.give(std::log(call[0].real()) / std::log(call[1].real())); }},
    {"aten::atan2.number(Scalar a, Scalar b) -> float", real_pair_function<std::atan2>},
    {"aten::fmod.number(Scalar a, Scalar b) -> float", real_pair_function<std::fmod>},
    {"aten::copysign.number(Scalar a, Scalar b) -> float", real_pair_function<std::copysign>},
    {"aten::gcd.int(int a, int b) -> int", greatest_common_divisor},

    {"aten::__range_length(int start, int end, int step) -> int", range_length},
    {"aten::__derive_index(int index, int start, int step) -> int", range_item},
});

}  // namespace

Span<Builtin> number_builtins() { return kNumbers; }

}  // namespace rushlight::graph
