#include "graph/codes.h"

#include <algorithm>
#include <array>
#include <functional>

#include "graph/node_kinds.h"

namespace rushlight::graph {
namespace {

// In the orders of our enums.
constexpr std::array<int64_t, kDTypeCount> kDTypeCodes{11, 0, 1, 2, 3, 4, 5, 15, 6, 7, 9, 10};
constexpr std::array<int64_t, kLayoutCount> kLayoutCodes{0, 1, 2, 4, 5, 6};
constexpr std::array<int64_t, kMemoryFormatCount> kMemoryFormatCodes{0, 1, 2, 3};
constexpr int64_t kFirstQuantizedCode = 12;

template <class Enum, size_t kCount>
Enum coded(const std::array<int64_t, kCount>& codes, int64_t code, const char* what) {
  const auto found = std::find(codes.begin(), codes.end(), code);
  check<ErrorKind::NotImplemented>(found != codes.end(), "Rushlight has no {} numbered {}", what,
                                   code);
  return static_cast<Enum>(found - codes.begin());
}

template <class T, class Read>
rushlight::Value list_from(const Datum& datum, int fixed_length, const Read& read) {
  SmallVector<T, 8> values;
  if (datum.is_number() && fixed_length > 0) {
    values.resize(fixed_length, read(datum));
  } else {
    for (const Datum& item : datum.items()) values.push_back(read(item));
  }
  return rushlight::Value(Span<T>(values));
}

Tensor tensor_from(const Datum& datum) {
  return datum.is_number() ? number(datum.scalar()) : datum.optional_tensor();
}

template <class T>
Datum list_of(Span<T> values) {
  return Datum::list({values.begin(), values.end()});
}

}  // namespace

int64_t code_of(DType dtype) { return kDTypeCodes[static_cast<int>(dtype)]; }
int64_t code_of(Layout layout) { return kLayoutCodes[static_cast<int>(layout)]; }
int64_t code_of(MemoryFormat format) { return kMemoryFormatCodes[static_cast<int>(format)]; }

DType dtype_coded(int64_t code) {
  constexpr std::array kQuantized{DType::Int8, DType::UInt8, DType::Int32};
  if (code >= kFirstQuantizedCode && code < kFirstQuantizedCode + std::ssize(kQuantized)) {
    return kQuantized[code - kFirstQuantizedCode];
  }
  return coded<DType>(kDTypeCodes, code, "dtype");
}

Layout layout_coded(int64_t code) { return coded<Layout>(kLayoutCodes, code, "layout"); }

MemoryFormat memory_format_coded(int64_t code) {
  return coded<MemoryFormat>(kMemoryFormatCodes, code, "memory format");
}

Datum datum_of(const Arg& arg) {
  switch (arg.type()) {
    case ArgType::None:
      return {};
    case ArgType::Tensor: {
      const Tensor& tensor = arg.tensor();
      if (tensor.impl()->is_number) return Scalar::load(tensor.bytes(), tensor.dtype());
      return tensor;
    }
    case ArgType::Tensors:
      return list_of(arg.tensors());
    case ArgType::Ints:
      return list_of(arg.as<Ints>());
    case ArgType::Floats:
      return list_of(arg.as<Floats>());
    case ArgType::Scalars:
      return list_of(arg.as<Span<Scalar>>());
    case ArgType::String:
      return std::string(arg.as<std::string_view>());
    case ArgType::DType:
      return code_of(arg.as<DType>());
    case ArgType::Layout:
      return code_of(arg.as<Layout>());
    case ArgType::MemoryFormat:
      return code_of(arg.as<MemoryFormat>());
    case ArgType::Device:
      return arg.as<Device>();
    case ArgType::Generator:
      return Datum::generator(host().keep_generator(*arg.as<Generator*>()));
    case ArgType::Storage:
    case ArgType::Specs:
      fail<ErrorKind::NotImplemented>("a graph cannot hold a storage as an operator's argument");
    default:
      return arg.scalar();
  }
}

rushlight::Value argument_from(const Datum& datum, const Parameter& parameter) {
  using Kept = rushlight::Value;
  if (datum.is_none()) {
    check<ErrorKind::Type>(parameter.optional, "'{}' cannot be None", parameter.name);
    return {};
  }
  switch (parameter.type) {
    case ArgType::Tensor:
      return Kept(tensor_from(datum));
    case ArgType::Tensors:
      return list_from<Tensor>(datum, 0, tensor_from);
    case ArgType::Bool:
      return Kept(datum.boolean());
    case ArgType::Int:
      return Kept(datum.integer());
    case ArgType::Float:
      return Kept(datum.real());
    case ArgType::Scalar:
      return Kept(datum.scalar());
    case ArgType::Ints:
      return list_from<int64_t>(datum, parameter.fixed_length, std::mem_fn(&Datum::integer));
    case ArgType::Floats:
      return list_from<double>(datum, parameter.fixed_length, std::mem_fn(&Datum::real));
    case ArgType::Scalars:
      return list_from<Scalar>(datum, 0, std::mem_fn(&Datum::scalar));
    case ArgType::String:
      return Kept(std::string_view(datum.text()));
    case ArgType::DType:
      return Kept(dtype_coded(datum.integer()));
    case ArgType::Layout:
      return Kept(layout_coded(datum.integer()));
    case ArgType::MemoryFormat:
      return Kept(memory_format_coded(datum.integer()));
    case ArgType::Device:
      return Kept(datum.device());
    case ArgType::Generator:
      return Kept(&datum.generator());
    default:
      fail<ErrorKind::NotImplemented>("a graph cannot pass '{}', a {}", parameter.name,
                                      parameter.type_text);
  }
}

}  // namespace rushlight::graph
