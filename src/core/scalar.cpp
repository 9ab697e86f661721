#include "core/scalar.h"

#include <cmath>
#include <cstring>
#include <limits>

namespace rushlight {
namespace {

template <class T>
bool fits(const Scalar& value) {
  const auto number = value.to<Complex128>();
  if constexpr (std::is_same_v<T, bool>) {
    return true;
  } else if constexpr (kIsComplex<T>) {
    using Part = typename T::value_type;
    return fits<Part>(number.real()) && fits<Part>(number.imag());
  } else if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (!value.is_inexact()) {
      // A negative integer may wrap into an unsigned type, so that `x + -1` works on bytes.
      const int64_t lowest = Limits::is_signed ? Limits::min() : -int64_t{Limits::max()};
      return value.to<int64_t>() >= lowest && value.to<int64_t>() <= Limits::max();
    }
    return number.imag() == 0 && number.real() >= static_cast<double>(Limits::min()) &&
           number.real() <= static_cast<double>(Limits::max());
  } else {
    const bool overflows =
        std::isfinite(number.real()) && std::isinf(convert<double>(convert<T>(number.real())));
    return number.imag() == 0 && !overflows;
  }
}

}  // namespace

Scalar Scalar::load(const void* element, DType dtype) {
  return visit_all(dtype, [&]<class T>() -> Scalar {
    if constexpr (std::is_same_v<T, bool>) {
      return *static_cast<const uint8_t*>(element) != 0;
    } else {
      T value;
      std::memcpy(&value, element, sizeof(T));
      return convert<std::conditional_t<kIsHalf<T>, float, T>>(value);
    }
  });
}

void Scalar::store(void* element, DType dtype) const {
  visit_all(dtype, [&]<class T>() {
    const T value = to<T>();
    std::memcpy(element, &value, sizeof(T));
  });
}

void Scalar::check_fits(DType dtype) const {
  check(visit_all(dtype, [&]<class T>() { return fits<T>(*this); }),
        "the value {} cannot be converted to {} without overflow", *this, dtype);
}

DType Scalar::exact_dtype() const {
  constexpr std::array kExact{DType::Bool, DType::Int64, DType::Float64, DType::Complex128};
  return kExact[static_cast<int>(category_)];
}

DType Scalar::natural_dtype() const {
  if (!is_inexact()) return exact_dtype();
  return is_complex() ? complex_dtype(default_dtype()) : default_dtype();
}

std::string to_text(const Scalar& value) {
  switch (value.category()) {
    case Category::Bool:
      return format_text("{}", value.to<bool>());
    case Category::Integer:
      return to_text(value.to<int64_t>());
    case Category::Floating:
      return to_text(value.to<double>());
    default:
      return format_text("complex({}, {})", value.to<double>(), value.to<Complex128>().imag());
  }
}

}  // namespace rushlight
