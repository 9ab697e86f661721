#include "bindings/parser.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "bindings/casters.h"
#include "bindings/quantized_dtypes.h"
#include "bindings/tracing.h"
#include "core/generator.h"
#include "ops/names.h"
#include "ops/ops.h"

namespace rushlight::python {
namespace {

// The other names that PyTorch accepts for an argument, most of them NumPy's.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kSynonyms{{
    {"input", "self"},
    {"axis", "dim"},
    {"keepdims", "keepdim"},
    {"x", "self"},
    {"a", "self"},
    {"x1", "self"},
    {"x2", "other"},
    {"axis", "dims"},
    {"shape", "size"},
    {"A", "self"},
    {"self", "input"},
}};

int index_of_keyword(const Signature& signature, PyObject* keyword) {
  const auto interned = std::ranges::find(signature.names, keyword);
  if (interned != signature.names.end())
    return static_cast<int>(interned - signature.names.begin());
  const Schema& schema = signature.op->schema;
  const std::string_view text = text_of(keyword);
  int index = schema.index_of(text);
  for (const auto& [synonym, name] : kSynonyms) {
    if (index < 0 && synonym == text) index = schema.index_of(name);
  }
  return index;
}

template <class T>
bool assign(Arg& arg, const std::optional<T>& value) {
  if (value) arg = *value;
  return value.has_value();
}

bool read_storage(nb::handle object, Arg& arg) {
  // A typed storage wraps an untyped one, which it keeps alive.
  const nb::object untyped = nb::getattr(object, "_untyped_storage", object);
  if (!nb::isinstance<StorageObject>(untyped)) return false;
  arg = nb::cast<StorageObject&>(untyped).storage.get();
  return true;
}

}  // namespace

Signature::Signature(const OpDef& op, bool is_method) : op(&op) {
  const std::vector<Parameter>& arguments = op.schema.arguments;
  const int self = is_method ? std::max(op.schema.index_of("self"), 0) : -1;
  if (is_method) positional.push_back(self);
  for (int i = 0; i < std::ssize(arguments); ++i) {
    names.push_back(PyUnicode_InternFromString(arguments[i].name.c_str()));
    if (!arguments[i].keyword_only && i != self) positional.push_back(i);
  }
  spreads = positional.size() == (is_method ? 2 : 1) &&
            arguments[positional.back()].type == ArgType::Ints;
  constructs = op.schema.index_of("pin_memory") >= 0;
}

bool ParsedCall::refuse(Failure failure, int64_t argument, nb::handle object) {
  failure_ = failure;
  failed_argument_ = argument;
  failed_object_ = object;
  return false;
}

std::string ParsedCall::mismatch(const Signature& signature) const {
  if (failure_ == Failure::TooMany) {
    return format_text("takes {} positional arguments but {} were given",
                       signature.positional.size(), failed_argument_);
  }
  if (failure_ == Failure::UnknownKeyword) {
    return format_text("got an unexpected keyword argument '{}'", text_of(failed_object_));
  }
  const Parameter& parameter = signature.op->schema.arguments[failed_argument_];
  const std::string_view name =
      parameter.name == "self" ? "input" : std::string_view(parameter.name);
  if (failure_ == Failure::Repeated)
    return format_text("got multiple values for argument '{}'", name);
  if (failure_ == Failure::Missing) return format_text("is missing the argument '{}'", name);
  return format_text("argument '{}' must be {}, not {}", name, parameter.type_text,
                     type_name_of(failed_object_));
}

bool ParsedCall::place_keywords(const Signature& signature, const Call& call, Given& given) {
  for (int64_t k = 0; k < call.keyword_count(); ++k) {
    PyObject* keyword = PyTuple_GET_ITEM(call.keywords, k);
    PyObject* value = call.args[call.positional + k];
    if (const int index = index_of_keyword(signature, keyword); index >= 0) {
      if (std::exchange(given[index], value)) return refuse(Failure::Repeated, index);
    } else if (const std::string_view text = text_of(keyword); text == "out") {
      out = value;
    } else if (signature.constructs && text == "requires_grad") {
      requires_grad = value;
    } else if (signature.constructs && text == "names") {
      names = value;
    } else {
      return refuse(Failure::UnknownKeyword, 0, keyword);
    }
  }
  return true;
}

bool ParsedCall::match(const Signature& signature, const Call& call, Strictness strictness) {
  const std::vector<Parameter>& parameters = signature.op->schema.arguments;
  const int64_t count = std::ssize(signature.names);
  strictness_ = strictness;
  number_count_ = 0;
  int_count_ = 0;
  args.clear();

  const int64_t last = signature.positional.size() - 1;
  const bool spread =
      signature.spreads && call.positional > last &&
      (call.positional > last + 1 || parameters[signature.positional[last]].fixed_length == 0) &&
      !items_of(call.args[last]) && call.args[last] != Py_None;
  if (call.positional > last + 1 && !spread) return refuse(Failure::TooMany, call.positional);
  Given given;
  for (int64_t i = 0; i < count; ++i) given[i] = nullptr;
  for (int64_t i = 0; i < call.positional && i <= last; ++i)
    given[signature.positional[i]] = call.args[i];
  if (call.keywords && !place_keywords(signature, call, given)) return false;

  for (int64_t i = 0; i < count; ++i) {
    const Parameter& parameter = parameters[i];
    if (!given[i]) {
      if (!parameter.default_value) return refuse(Failure::Missing, i);
      args.push_back(parameter.default_value->arg());
      continue;
    }
    Arg& arg = args.emplace_back();
    const bool matches =
        spread && i == signature.positional[last]
            ? read_ints(parameter, {call.args + last, call.positional - last}, 1, arg)
            : read(*signature.op, parameter, given[i], arg);
    if (!matches) return refuse(Failure::WrongType, i, given[i]);
  }
  if (is_tracing()) [[unlikely]] {
    for (int i = 0; i < count; ++i) {
      const bool is_spread = spread && i == signature.positional[last];
      if (given[i])
        note_numbers(parameters[i], i,
                     is_spread ? Span(call.args + last, call.positional - last) : given[i]);
    }
  }
  return true;
}

bool ParsedCall::read(const OpDef& op, const Parameter& parameter, nb::handle object, Arg& arg) {
  if (object.is_none()) return parameter.optional;
  PyObject* only = object.ptr();
  switch (parameter.type) {
    case ArgType::Tensor:
      return read_tensor(op, object, arg);
    case ArgType::Tensors:
      return read_tensors(parameter, object, arg);
    case ArgType::Int:
      return assign(arg, read_int(parameter, object, false));
    case ArgType::Ints:
      if (const auto items = items_of(object)) return read_ints(parameter, *items, 1, arg);
      return parameter.fixed_length > 0 && read_int(parameter, object, false) &&
             read_ints(parameter, only, parameter.fixed_length, arg);
    case ArgType::Bool: {
      const std::optional<Scalar> value = scalar_from(object);
      return value && value->category() == Category::Bool &&
             assign(arg, std::optional(value->to<bool>()));
    }
    case ArgType::Float: {
      const std::optional<Scalar> value = read_number(object);
      return value && !value->is_complex() && assign(arg, std::optional(value->to<double>()));
    }
    case ArgType::Scalar:
      return assign(arg, read_number(object));
    case ArgType::Floats:
      return items_of(object) && read_numbers<double>(*items_of(object), arg);
    case ArgType::Scalars:
      return items_of(object) && read_numbers<Scalar>(*items_of(object), arg);
    case ArgType::String:
      return PyUnicode_Check(only) && assign(arg, std::optional(text_of(object)));
    case ArgType::DType:
      if (op.schema.name.starts_with("quantize_per_")) {
        return assign(arg, integers_of_quantized_dtype(object)) ||
               assign(arg, constant_from<DType>(object));
      }
      return assign(arg, constant_from<DType>(object));
    case ArgType::Layout:
      return assign(arg, constant_from<Layout>(object));
    case ArgType::MemoryFormat:
      return assign(arg, constant_from<MemoryFormat>(object));
    case ArgType::Device:
      return assign(arg, constant_from<Device>(object));
    case ArgType::Generator: {
      Generator* generator = nullptr;
      return nb::try_cast(object, generator) && assign(arg, std::optional(generator));
    }
    default:
      return read_storage(object, arg);
  }
}

bool ParsedCall::read_tensor(const OpDef& op, nb::handle object, Arg& arg) {
  if (is_tensor(object)) {
    arg = unwrap(object);
    return true;
  }
  const std::optional<Scalar> value = op.takes_numbers ? scalar_from(object) : std::nullopt;
  if (!value) return false;
  if (number_count_ < numbers_.size()) {
    arg = numbers_[number_count_++] = number(*value);
  } else {
    arg = keep(number(*value));
  }
  return true;
}

bool ParsedCall::read_tensors(const Parameter& parameter, nb::handle object, Arg& arg) {
  const auto items = items_of(object);
  if (!items) return false;
  SmallVector<Tensor, 16> tensors;
  for (PyObject* item : *items) {
    if (!is_tensor(item) && !(item == Py_None && parameter.optional_items)) return false;
    tensors.push_back(item == Py_None ? Tensor() : unwrap(item));
  }
  arg = keep(Tensors(tensors));
  return true;
}

bool ParsedCall::read_ints(const Parameter& parameter, Span<PyObject*> items, int64_t repeats,
                           Arg& arg) {
  Dims values;
  for (PyObject* item : items) {
    const std::optional<int64_t> value = read_int(parameter, item, true);
    if (!value) return false;
    for (int64_t i = 0; i < repeats; ++i) values.push_back(*value);
  }
  if (values.size() > std::ssize(ints_) - int_count_) {
    arg = keep(Ints(values));
  } else {
    arg = Ints(ints_.data() + int_count_, values.size());
    for (const int64_t value : values) ints_[int_count_++] = value;
  }
  return true;
}

template <class T>
bool ParsedCall::read_numbers(Span<PyObject*> items, Arg& arg) {
  SmallVector<T, 4> values;
  for (PyObject* item : items) {
    const std::optional<Scalar> value = read_number(item);
    if (!value) return false;
    if constexpr (std::is_same_v<T, Scalar>) {
      values.push_back(*value);
    } else {
      values.push_back(value->to<T>());
    }
  }
  arg = keep(Span<T>(values));
  return true;
}

std::optional<int64_t> ParsedCall::read_int(const Parameter& parameter, nb::handle object,
                                            bool in_list) const {
  const bool exact = strictness_ == Exact;
  if (PyLong_Check(object.ptr())) {
    if (exact && PyBool_Check(object.ptr())) return std::nullopt;
    int overflow = 0;
    const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
    check(overflow == 0, "'{}' overflows: it does not fit in 64 bits", parameter.name);
    return value;
  }
  if (is_tensor(object)) {
    const Tensor& tensor = unwrap(object);
    const bool is_one = in_list ? tensor.numel() == 1 : tensor.dim() == 0;
    if (exact || !is_one || !is_integer(tensor.dtype())) return std::nullopt;
    return item(tensor).to<int64_t>();
  }
  if (PyUnicode_Check(object.ptr())) {
    const bool is_dim = parameter.name.find("dim") != std::string::npos;
    if (exact || !is_dim || args[0].type() != ArgType::Tensor) return std::nullopt;
    return dim_named(args[0].tensor(), text_of(object));
  }
  if (!PyIndex_Check(object.ptr())) return std::nullopt;
  const nb::object index = nb::steal(PyNumber_Index(object.ptr()));
  if (index) return read_int(parameter, index, in_list);
  PyErr_Clear();
  return std::nullopt;
}

std::optional<Scalar> ParsedCall::read_number(nb::handle object) const {
  if (!is_tensor(object)) return scalar_from(object);
  const Tensor& tensor = unwrap(object);
  // Reading a tensor that requires grad as a number would silently cut the graph.
  if (strictness_ == Exact || tensor.dim() > 0 || tensor.requires_grad()) return std::nullopt;
  return item(tensor);
}

Arg ParsedCall::keep(const Arg& arg) { return kept_.emplace_back(arg).arg(); }

}  // namespace rushlight::python
