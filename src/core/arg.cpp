#include "core/arg.h"

#include <string>

namespace rushlight {

constinit const Tensor kNoTensor;

Scalar Arg::scalar() const {
  switch (type_) {
    case ArgType::Bool:
      return as<bool>();
    case ArgType::Int:
      return as<int64_t>();
    case ArgType::Float:
      return as<double>();
    default:
      check(type_ == ArgType::Scalar, "expected a number as an argument");
      return as<Scalar>();
  }
}

template <class T>
void Value::keep(Span<T> values) {
  auto copy = std::make_shared<SmallVector<T, 5>>(values);
  arg_ = Span<T>(*copy);
  owner_ = std::move(copy);
}

Value::Value(const Arg& borrowed) : arg_(borrowed) {
  switch (borrowed.type()) {
    case ArgType::Tensor:
      keep(borrowed.tensors());
      arg_ = arg_.tensors()[0];
      break;
    case ArgType::Tensors:
      keep(borrowed.tensors());
      break;
    case ArgType::Ints:
      keep(borrowed.as<Ints>());
      break;
    case ArgType::Floats:
      keep(borrowed.as<Floats>());
      break;
    case ArgType::Scalars:
      keep(borrowed.as<Span<Scalar>>());
      break;
    case ArgType::Specs:
      keep(borrowed.as<Span<Spec>>());
      break;
    case ArgType::String: {
      auto copy = std::make_shared<std::string>(borrowed.as<std::string_view>());
      arg_ = std::string_view(*copy);
      owner_ = std::move(copy);
      break;
    }
    default:
      break;
  }
}

}  // namespace rushlight
