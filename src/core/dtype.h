// Element types: their properties, their C++ types, and how they promote and convert.
#pragma once

#include <array>
#include <complex>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "core/error.h"
#include "core/half.h"

namespace rushlight {

enum class DType : uint8_t {
  Bool,
  UInt8,
  Int8,
  Int16,
  Int32,
  Int64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  Complex64,
  Complex128,
};

using Complex64 = std::complex<float>;
using Complex128 = std::complex<double>;

// In the order of DType.
using ElementTypes = std::tuple<bool, uint8_t, int8_t, int16_t, int32_t, int64_t, Float16, BFloat16,
                                float, double, Complex64, Complex128>;
inline constexpr int kDTypeCount = std::tuple_size_v<ElementTypes>;

template <class T, int kIndex = 0>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<std::remove_cv_t<T>, std::tuple_element_t<kIndex, ElementTypes>>) {
    return static_cast<DType>(kIndex);
  } else {
    return dtype_of<T, kIndex + 1>();
  }
}

template <class T>
inline constexpr bool kIsComplex = std::is_same_v<T, Complex64> || std::is_same_v<T, Complex128>;
template <class T>
inline constexpr bool kIsHalf = std::is_same_v<T, Float16> || std::is_same_v<T, BFloat16>;

inline constexpr std::array<uint8_t, kDTypeCount> kElementSizes{1, 1, 1, 2, 4, 8,
                                                                2, 2, 4, 8, 8, 16};
constexpr int64_t size_of(DType dtype) { return kElementSizes[static_cast<int>(dtype)]; }

// Promotion never moves to an earlier category.
enum class Category : uint8_t { Bool, Integer, Floating, Complex };

constexpr Category category_of(DType dtype) {
  if (dtype >= DType::Complex64) return Category::Complex;
  if (dtype >= DType::Float16) return Category::Floating;
  return dtype == DType::Bool ? Category::Bool : Category::Integer;
}

constexpr bool is_integer(DType dtype) { return category_of(dtype) == Category::Integer; }
constexpr bool is_floating(DType dtype) { return category_of(dtype) == Category::Floating; }
constexpr bool is_complex(DType dtype) { return category_of(dtype) == Category::Complex; }
// Floating or complex: the dtypes that can have gradients.
constexpr bool is_inexact(DType dtype) { return dtype >= DType::Float16; }
constexpr bool is_half(DType dtype) { return dtype == DType::Float16 || dtype == DType::BFloat16; }
// Whether a result of dtype `from` may be written to an output of dtype `to`.
constexpr bool is_castable(DType from, DType to) { return category_of(from) <= category_of(to); }

constexpr DType real_dtype(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
}
constexpr DType complex_dtype(DType dtype) {
  return real_dtype(dtype) == DType::Float64 ? DType::Complex128 : DType::Complex64;
}

DType promote(DType a, DType b);

DType default_dtype();
void set_default_dtype(DType dtype);
// The dtype itself if it is inexact, and otherwise the default one.
inline DType inexact_dtype(DType dtype) { return is_inexact(dtype) ? dtype : default_dtype(); }

std::string_view name_of(DType dtype);  // "float32"
std::string to_text(DType dtype);       // "torch.float32"
[[noreturn]] void fail_unsupported(DType dtype);

// Converts one element as PyTorch does: complex numbers lose their imaginary part, and floats
// reach the narrow integer types by wrapping.
template <class To, class From>
To convert(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (kIsHalf<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != From{};
  } else if constexpr (kIsComplex<From> && kIsComplex<To>) {
    return To(value);
  } else if constexpr (kIsComplex<From>) {
    return convert<To>(value.real());
  } else if constexpr (kIsComplex<To>) {
    return To(static_cast<typename To::value_type>(value));
  } else if constexpr (kIsHalf<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_floating_point_v<From> && sizeof(To) < sizeof(int32_t)) {
    return static_cast<To>(static_cast<int64_t>(value));
  } else {
    return static_cast<To>(value);
  }
}

// Calls body.template operator()<T>() for the T among Types that is `dtype`, and raises
// NotImplemented if there is none:  visit<float, double>(dtype, [&]<class T>() { ... });
template <class First, class... Rest, class Body>
decltype(auto) visit(DType dtype, const Body& body) {
  if (dtype == dtype_of<First>()) return body.template operator()<First>();
  if constexpr (sizeof...(Rest) > 0) {
    return visit<Rest...>(dtype, body);
  } else {
    fail_unsupported(dtype);
  }
}

// Twelve copies of the body: keep it tiny.
template <class Body>
decltype(auto) visit_all(DType dtype, const Body& body) {
  return [&]<class... Types>(std::tuple<Types...>*) -> decltype(auto) {
    return visit<Types...>(dtype, body);
  }(static_cast<ElementTypes*>(nullptr));
}

// For loops that only move elements: T is some trivial type of the element's size.
template <class Body>
decltype(auto) visit_by_size(DType dtype, const Body& body) {
  switch (size_of(dtype)) {
    case 1:
      return body.template operator()<uint8_t>();
    case 2:
      return body.template operator()<uint16_t>();
    case 4:
      return body.template operator()<uint32_t>();
    case 8:
      return body.template operator()<uint64_t>();
    default:
      return body.template operator()<std::array<uint64_t, 2>>();
  }
}

}  // namespace rushlight
