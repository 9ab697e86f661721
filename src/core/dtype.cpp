#include "core/dtype.h"

#include <algorithm>

namespace rushlight {
namespace {

DType current_default = DType::Float32;

}  // namespace

DType promote(DType a, DType b) {
  const auto [low, high] = std::minmax(a, b);
  if (low == DType::UInt8 && high == DType::Int8) return DType::Int16;
  if (low == DType::Float16 && high == DType::BFloat16) return DType::Float32;
  if (low == DType::Float64 && high == DType::Complex64) return DType::Complex128;
  return high;
}

DType default_dtype() { return current_default; }

void set_default_dtype(DType dtype) {
  check<ErrorKind::Type>(is_floating(dtype), "the default dtype must be floating, not {}", dtype);
  current_default = dtype;
}

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, kDTypeCount> kNames{
      "bool",    "uint8",    "int8",    "int16",   "int32",     "int64",
      "float16", "bfloat16", "float32", "float64", "complex64", "complex128"};
  return kNames[static_cast<int>(dtype)];
}

std::string to_text(DType dtype) { return format_text("torch.{}", name_of(dtype)); }

void fail_unsupported(DType dtype) {
  fail<ErrorKind::NotImplemented>("not implemented for {}", dtype);
}

}  // namespace rushlight
