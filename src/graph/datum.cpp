#include "graph/datum.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <utility>

#include "graph/containers.h"
#include "graph/future.h"
#include "graph/node_kinds.h"
#include "graph/object.h"

namespace rushlight::graph {
namespace {

template <class T>
struct Box final : RefCounted {
  explicit Box(T contents) : value(std::move(contents)) {}
  T value;
};

// A loop can nest lists, dicts, objects and futures without limit. So one that dies while another
// is being freed waits its turn, and nothing recurses.
class Nestable : public RefCounted {
  void destroy() final {
    if (waiting) {
      next_ = std::exchange(*waiting, this);
      return;
    }
    Nestable* first = this;
    waiting = &first;
    while (first) delete std::exchange(first, first->next_);
    waiting = nullptr;
  }

  static inline constinit thread_local Nestable** waiting = nullptr;
  Nestable* next_ = nullptr;
};

template <class T>
struct Nest final : Nestable {
  explicit Nest(T contents) : value(std::move(contents)) {}
  T value;
};

template <class T>
Ref<RefCounted> boxed(T value) {
  return make_ref<Box<T>>(std::move(value));
}

template <class T>
Ref<RefCounted> nested(T value) {
  return make_ref<Nest<T>>(std::move(value));
}

constexpr std::array kKindNames{"None",        "a tensor",  "a bool",   "an int",
                                "a float",     "a complex", "a string", "a device",
                                "a generator", "a list",    "a tuple",  "a dict",
                                "a future",    "an object", "a graph",  "an opaque value"};

Type common_type(const Data& items, Type if_empty) {
  if (items.empty()) return if_empty;
  const Descent descent;
  Type common = type_of(items[0]).without_facts();
  for (const Datum& item : items) {
    if (!is_instance(item, common)) common = unify(common, type_of(item)).value_or(TypeKind::Any);
  }
  return common.without_facts();
}

// As Python writes it.
std::string float_text(double value) {
  if (std::isnan(value)) return "nan";
  const double size = std::abs(value);
  const bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 40> digits{};
  char* end = std::to_chars(digits.begin(), digits.end(), value,
                            is_fixed ? std::chars_format::fixed : std::chars_format::scientific)
                  .ptr;
  const std::string text(digits.begin(), end);
  return is_fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

std::string string_repr(const std::string& text) {
  const char quote =
      text.find('\'') != std::string::npos && text.find('"') == std::string::npos ? '"' : '\'';
  std::string shown(1, quote);
  for (const char c : text) {
    const size_t escape = std::string_view("\n\t\r\\").find(c);
    if (escape != std::string_view::npos || c == quote) shown += '\\';
    shown += escape == std::string_view::npos ? c : "ntr\\"[escape];
  }
  return shown + quote;
}

std::string items_text(const Data& items) {
  std::string text;
  for (const Datum& item : items) text += (text.empty() ? "" : ", ") + repr_of(item);
  return text;
}

}  // namespace

Datum::Datum(const Scalar& value) {
  switch (value.category()) {
    case Category::Bool:
      *this = value.to<bool>();
      break;
    case Category::Integer:
      *this = value.to<int64_t>();
      break;
    case Category::Floating:
      *this = value.to<double>();
      break;
    case Category::Complex:
      *this = {DatumKind::Complex, boxed(value)};
  }
}

Datum::Datum(std::string text) : Datum(DatumKind::String, boxed(std::move(text))) {}
Datum::Datum(Device device) : kind_(DatumKind::Device), integer_(std::bit_cast<uint16_t>(device)) {}
Datum::Datum(Ref<Dict> dict) : Datum(DatumKind::Dict, nested(std::move(dict))) {}
Datum::Datum(Ref<Future> future) : Datum(DatumKind::Future, nested(std::move(future))) {}
Datum::Datum(Ref<Object> object) : Datum(DatumKind::Object, nested(std::move(object))) {}
Datum::Datum(std::shared_ptr<Graph> graph) : Datum(DatumKind::Graph, nested(std::move(graph))) {}

Datum Datum::list(Data items) { return {DatumKind::List, nested(std::move(items))}; }
Datum Datum::tuple(Data items) { return {DatumKind::Tuple, nested(std::move(items))}; }
Datum Datum::ints(Ints values) { return list({values.begin(), values.end()}); }
Datum Datum::tensors(Tensors values) { return list({values.begin(), values.end()}); }
Datum Datum::opaque(Ref<RefCounted> object) { return {DatumKind::Opaque, std::move(object)}; }

Datum Datum::generator(std::shared_ptr<Generator> generator) {
  return {DatumKind::Generator, boxed(std::move(generator))};
}

template <class T>
T& Datum::shared_as(DatumKind kind, const char* wanted) const {
  if (kind_ != kind) fail_as(wanted);
  return static_cast<T&>(*shared_);
}

void Datum::fail_as(const char* wanted) const {
  fail<ErrorKind::Type>("expected {}, but got {}", wanted, kKindNames[static_cast<int>(kind_)]);
}

Scalar Datum::scalar() const {
  if (is(DatumKind::Int)) return integer_;
  if (is(DatumKind::Float)) return real_;
  if (is(DatumKind::Bool)) return integer_ != 0;
  return shared_as<Box<Scalar>>(DatumKind::Complex, "a number").value;
}

const std::string& Datum::text() const {
  return shared_as<Box<std::string>>(DatumKind::String, "a string").value;
}

Device Datum::device() const {
  if (is(DatumKind::String)) return Device::parse(text());
  if (!is(DatumKind::Device)) fail_as("a device");
  return std::bit_cast<Device>(static_cast<uint16_t>(integer_));
}

Generator& Datum::generator() const {
  return *shared_as<Box<std::shared_ptr<Generator>>>(DatumKind::Generator, "a generator").value;
}

Data& Datum::items() const {
  return shared_as<Nest<Data>>(is(DatumKind::Tuple) ? kind_ : DatumKind::List, "a list or a tuple")
      .value;
}

Dims Datum::ints() const {
  Dims values;
  for (const Datum& item : items()) values.push_back(item.integer());
  return values;
}

std::vector<Tensor> Datum::tensors() const {
  std::vector<Tensor> values;
  values.reserve(items().size());
  for (const Datum& item : items()) values.push_back(item.optional_tensor());
  return values;
}

Dict& Datum::dict() const { return *shared_as<Nest<Ref<Dict>>>(DatumKind::Dict, "a dict").value; }
Future& Datum::future() const {
  return *shared_as<Nest<Ref<Future>>>(DatumKind::Future, "a future").value;
}
Object& Datum::object() const {
  return *shared_as<Nest<Ref<Object>>>(DatumKind::Object, "an object").value;
}
RefCounted& Datum::opaque() const {
  return shared_as<RefCounted>(DatumKind::Opaque, "an opaque value");
}

const std::shared_ptr<Graph>& Datum::graph() const {
  return shared_as<Nest<std::shared_ptr<Graph>>>(DatumKind::Graph, "a graph").value;
}

const void* Datum::identity() const {
  if (is_tensor()) return tensor_.impl();
  if (is(DatumKind::Dict)) return &dict();
  if (is(DatumKind::Future)) return &future();
  if (is(DatumKind::Object)) return &object();
  if (is(DatumKind::Graph)) return graph().get();
  if (is(DatumKind::Generator)) return &generator();
  return kind_ >= DatumKind::List ? shared_.get() : nullptr;
}

Type type_of(const Datum& datum) {
  switch (datum.kind()) {
    case DatumKind::Tensor:
      return Type::like(datum.tensor());
    case DatumKind::List:
      return Type::list(common_type(datum.items(), TypeKind::Tensor));
    case DatumKind::Tuple: {
      const Descent descent;
      std::vector<Type> items;
      for (const Datum& item : datum.items()) items.push_back(type_of(item));
      return Type::tuple(std::move(items));
    }
    case DatumKind::Dict: {
      Data keys;
      Data values;
      for (const Dict::Entry& entry : datum.dict().entries()) {
        keys.push_back(entry.first);
        values.push_back(entry.second);
      }
      return Type::dict(common_type(keys, TypeKind::String), common_type(values, TypeKind::Tensor));
    }
    case DatumKind::Future:
      return Type::future(datum.future().type());
    case DatumKind::Object:
      return datum.object().type();
    case DatumKind::None:
      return TypeKind::None;
    case DatumKind::Bool:
      return TypeKind::Bool;
    case DatumKind::Int:
      return TypeKind::Int;
    case DatumKind::Float:
      return TypeKind::Float;
    case DatumKind::Complex:
      return TypeKind::Complex;
    case DatumKind::String:
      return TypeKind::String;
    case DatumKind::Device:
      return TypeKind::Device;
    case DatumKind::Generator:
      return TypeKind::Generator;
    default:
      return TypeKind::Any;
  }
}

bool is_instance(const Datum& datum, const Type& type) {
  switch (type.kind()) {
    case TypeKind::Any:
    case TypeKind::Variable:
      return true;
    case TypeKind::Tensor:
      return datum.is_tensor();
    case TypeKind::Number:
      return datum.is_number();
    case TypeKind::Optional:
      return datum.is_none() || is_instance(datum, type.part());
    case TypeKind::List:
      return datum.is(DatumKind::List) &&
             std::all_of(datum.items().begin(), datum.items().end(),
                         [&](const Datum& item) { return is_instance(item, type.part()); });
    case TypeKind::Tuple:
      return datum.is(DatumKind::Tuple) &&
             std::equal(datum.items().begin(), datum.items().end(), type.parts().begin(),
                        type.parts().end(), is_instance);
    case TypeKind::Dict: {
      if (!datum.is(DatumKind::Dict)) return false;
      const std::vector<Dict::Entry> entries = datum.dict().entries();
      return std::all_of(entries.begin(), entries.end(), [&](const Dict::Entry& entry) {
        return is_instance(entry.first, type.part(0)) && is_instance(entry.second, type.part(1));
      });
    }
    case TypeKind::Future:
      return datum.is(DatumKind::Future);
    case TypeKind::Object:
      return datum.is(DatumKind::Object) && datum.object().type() == type;
    default:
      return !datum.identity() == !type.is(TypeKind::Generator) && type_of(datum) == type;
  }
}

bool is_identical(const Datum& a, const Datum& b) {
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case DatumKind::Bool:
    case DatumKind::Int:
      return a.integer() == b.integer();
    case DatumKind::Float:
    case DatumKind::Complex: {
      using Bits = std::array<uint64_t, 2>;
      return std::bit_cast<Bits>(a.scalar().to<Complex128>()) ==
             std::bit_cast<Bits>(b.scalar().to<Complex128>());
    }
    case DatumKind::String:
      return a.text() == b.text();
    case DatumKind::Device:
      return a.device() == b.device();
    case DatumKind::List:
    case DatumKind::Tuple: {
      const Descent descent;
      return std::equal(a.items().begin(), a.items().end(), b.items().begin(), b.items().end(),
                        is_identical);
    }
    default:
      return a.identity() == b.identity();
  }
}

size_t hash_of(const Datum& datum) {
  if (datum.is_number()) return std::hash<double>()(datum.scalar().to<double>());
  if (datum.is(DatumKind::String)) return std::hash<std::string>()(datum.text());
  if (!datum.is(DatumKind::List) && !datum.is(DatumKind::Tuple)) {
    return std::hash<const void*>()(datum.identity());
  }
  const Descent descent;
  size_t hash = datum.items().size();
  for (const Datum& item : datum.items()) hash = hash * 1000003 + hash_of(item);
  return hash;
}

std::string to_text(const Datum& datum) {
  if (datum.is(DatumKind::Device)) return to_text(datum.device());
  return datum.is(DatumKind::String) ? datum.text() : repr_of(datum);
}

std::string repr_of(const Datum& datum) {
  const Descent descent;
  switch (datum.kind()) {
    case DatumKind::None:
      return "None";
    case DatumKind::Tensor:
      return host().format_tensor(datum.tensor());
    case DatumKind::Bool:
      return datum.boolean() ? "True" : "False";
    case DatumKind::Int:
      return std::to_string(datum.integer());
    case DatumKind::Float:
      return float_text(datum.real());
    case DatumKind::Complex:
      return to_text(datum.scalar());
    case DatumKind::String:
      return string_repr(datum.text());
    case DatumKind::Device:
      return format_text("device('{}')", datum.device());
    case DatumKind::List:
      return "[" + items_text(datum.items()) + "]";
    case DatumKind::Tuple:
      return "(" + items_text(datum.items()) + (datum.items().size() == 1 ? ",)" : ")");
    case DatumKind::Dict: {
      std::string text;
      for (const Dict::Entry& entry : datum.dict().entries()) {
        text += (text.empty() ? "" : ", ") + repr_of(entry.first) + ": " + repr_of(entry.second);
      }
      return "{" + text + "}";
    }
    default:
      return format_text("<{}>", annotation_of(type_of(datum)));
  }
}

}  // namespace rushlight::graph
