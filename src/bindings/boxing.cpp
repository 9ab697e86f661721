#include "bindings/boxing.h"

#include <utility>

#include "bindings/casters.h"
#include "bindings/results.h"
#include "core/generator.h"
#include "core/results.h"

namespace rushlight::python {
namespace {

nb::object box_tensor(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.impl()->is_number) return wrap(tensor);
  return to_python(Scalar::load(tensor.bytes(), tensor.dtype()));
}

template <class T, class Convert>
nb::object list_of(const Arg& arg, const Convert& convert) {
  nb::list items;
  for (const T& item : arg.as<Span<T>>()) items.append(convert(item));
  return items;
}

nb::object box_number(const Scalar& value) { return to_python(value); }

bool is_default(const Parameter& parameter, const Arg& arg, nb::handle boxed) {
  if (!parameter.default_value) return false;
  if (parameter.holds_tensors()) return arg.is_none();
  const nb::object usual = box(parameter, parameter.default_value->arg());
  return usual.type().is(boxed.type()) && usual.equal(boxed);
}

// Backward operators, which return several tensors, leave out those that nobody wants.
void unbox_return(const Parameter& expected, nb::handle object, bool may_be_none, Result& result) {
  const auto check_kind = [&](bool holds, nb::handle found) {
    check(holds, "expected Python to return {}, but it returned {}", expected.type_text,
          type_name_of(found));
  };
  if (expected.type == ArgType::Tensor) {
    check_kind(is_tensor(object) || (object.is_none() && may_be_none), object);
    result.tensors.push_back(object.is_none() ? Tensor() : unwrap(object));
  } else if (expected.type == ArgType::Tensors) {
    check_kind(items_of(object).has_value(), object);
    for (const nb::handle item : object) {
      check_kind(is_tensor(item), item);
      result.tensors.push_back(unwrap(item));
    }
  } else {
    const std::optional<Scalar> value = scalar_from(object);
    check_kind(value.has_value(), object);
    result.scalar = value.value_or(0);
  }
}

}  // namespace

nb::object box(const Parameter& parameter, const Arg& arg) {
  switch (arg.type()) {
    case ArgType::None:
      return nb::none();
    case ArgType::Tensor:
      return box_tensor(arg.tensor());
    case ArgType::Tensors:
      return list_of<Tensor>(arg, box_tensor);
    case ArgType::Ints:
      return list_of<int64_t>(arg, [&](int64_t value) {
        return parameter.type_text.starts_with("bool") ? box_number(value != 0) : box_number(value);
      });
    case ArgType::Floats:
      return list_of<double>(arg, box_number);
    case ArgType::Scalars:
      return list_of<Scalar>(arg, box_number);
    case ArgType::String:
      return nb::cast(arg.as<std::string_view>());
    case ArgType::DType:
      return to_python(arg.as<DType>());
    case ArgType::Layout:
      return to_python(arg.as<Layout>());
    case ArgType::MemoryFormat:
      return to_python(arg.as<MemoryFormat>());
    case ArgType::Device:
      return to_python(arg.as<Device>());
    case ArgType::Generator:
      return nb::cast(arg.as<Generator*>(), nb::rv_policy::reference);
    case ArgType::Storage:
      return nb::cast(StorageObject{Ref<Storage>(arg.as<Storage*>())});
    default:
      return box_number(arg.scalar());
  }
}

BoxedCall::BoxedCall(const Schema& schema, Args given) {
  nb::list positional;
  int64_t needed = 0;
  for (int64_t i = 0; i < given.size(); ++i) {
    const Parameter& parameter = schema.arguments[i];
    const nb::object value = box(parameter, given[i]);
    if (!parameter.keyword_only) positional.append(value);
    if (is_default(parameter, given[i], value)) continue;
    if (parameter.keyword_only) {
      kwargs[parameter.name.c_str()] = value;
    } else {
      needed = i + 1;
    }
  }
  args = nb::tuple(owned(PyList_GetSlice(positional.ptr(), 0, needed)));
}

nb::object box_result(const Schema& schema, Result&& result) {
  nb::object boxed = to_python(schema, std::move(result));
  const auto plain = [](nb::handle item) -> nb::object {
    if (PyTuple_Check(item.ptr())) return nb::list(item);
    return nb::borrow(item);
  };
  if (schema.returns.size() < 2) return plain(boxed);
  nb::list items;
  for (const nb::handle item : boxed) items.append(plain(item));
  return nb::tuple(items);
}

Result unbox_result(const OpDef& op, Args args, nb::handle returned) {
  const std::vector<Parameter>& returns = op.schema.returns;
  Result result;
  if (op.returns_written) {
    add_written_results(op, args, result);
  } else if (returns.empty()) {
    check(returned.is_none(), "expected Python to return None, but it returned {}",
          type_name_of(returned));
  } else if (returns.size() == 1) {
    unbox_return(returns[0], returned, returns[0].optional, result);
  } else {
    check(items_of(returned).has_value() && nb::len(returned) == returns.size(),
          "expected Python to return a tuple of {}, but it returned another {}", returns.size(),
          type_name_of(returned));
    for (size_t i = 0; i < returns.size(); ++i) unbox_return(returns[i], returned[i], true, result);
  }
  return result;
}

}  // namespace rushlight::python
