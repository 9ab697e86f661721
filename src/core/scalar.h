// A number that remembers whether it is a bool, an integer, a float or a complex number.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>

#include "core/dtype.h"

namespace rushlight {

class Scalar {
 public:
  constexpr Scalar() = default;
  template <std::integral T>
  constexpr Scalar(T value)
      : integer_(value), category_(std::same_as<T, bool> ? Category::Bool : Category::Integer) {}
  template <std::floating_point T>
  constexpr Scalar(T value) : real_(value), category_(Category::Floating) {}
  template <class T>
  constexpr Scalar(std::complex<T> value)
      : real_(value.real()), imaginary_(value.imag()), category_(Category::Complex) {}

  static Scalar load(const void* element, DType dtype);
  // Converts without a check of the range.
  void store(void* element, DType dtype) const;
  // Raises if the value lies outside the range of `dtype`.
  void check_fits(DType dtype) const;

  Category category() const { return category_; }
  bool is_inexact() const { return category_ >= Category::Floating; }
  bool is_complex() const { return category_ == Category::Complex; }
  // The dtype that holds it exactly: bool, int64, float64 or complex128.
  DType exact_dtype() const;
  // The dtype of a tensor made from it, which follows the default dtype.
  DType natural_dtype() const;

  template <class T>
  T to() const {
    if (is_complex()) return convert<T>(Complex128(real_, imaginary_));
    return is_inexact() ? convert<T>(real_) : convert<T>(integer_);
  }
  bool equals(double value) const { return to<Complex128>() == value; }
  Scalar conjugate() const { return is_complex() ? Complex128(real_, -imaginary_) : *this; }

 private:
  union {
    int64_t integer_ = 0;
    double real_;
  };
  double imaginary_ = 0;
  Category category_ = Category::Integer;
};

std::string to_text(const Scalar& value);

}  // namespace rushlight
