#include "core/schema.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

namespace rushlight {
namespace {

constexpr std::string_view kOptions =
    "ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None";

struct TypeName {
  std::string_view name;
  ArgType single;
  ArgType list;
};

constexpr std::array<TypeName, 13> kTypeNames{{
    {"Tensor", ArgType::Tensor, ArgType::Tensors},
    {"int", ArgType::Int, ArgType::Ints},
    {"SymInt", ArgType::Int, ArgType::Ints},
    {"bool", ArgType::Bool, ArgType::Ints},
    {"float", ArgType::Float, ArgType::Floats},
    {"Scalar", ArgType::Scalar, ArgType::Scalars},
    {"str", ArgType::String, ArgType::None},
    {"ScalarType", ArgType::DType, ArgType::None},
    {"Layout", ArgType::Layout, ArgType::None},
    {"MemoryFormat", ArgType::MemoryFormat, ArgType::None},
    {"Device", ArgType::Device, ArgType::None},
    {"Generator", ArgType::Generator, ArgType::None},
    {"Storage", ArgType::Storage, ArgType::None},
}};

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view take_until(std::string_view& text, std::string_view stops) {
  const std::string_view head = text.substr(0, text.find_first_of(stops));
  text.remove_prefix(head.size());
  return head;
}

template <class T>
T parse_number(std::string_view text) {
  if (text == "True" || text == "False") return text == "True";
  T value{};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  check(parsed.ec == std::errc() && parsed.ptr == end, "'{}' is not a number", text);
  return value;
}

template <class Enum>
Enum parse_name(std::string_view text, int count) {
  for (int i = 0; i < count; ++i) {
    if (name_of(static_cast<Enum>(i)) == text) return static_cast<Enum>(i);
  }
  fail("'{}' is not a known default", text);
}

template <class T>
Value parse_list(std::string_view text, int fixed_length) {
  SmallVector<T, 5> values;
  if (text.starts_with('[')) {
    for (const auto item : split_list(text.substr(1, text.size() - 2))) {
      values.push_back(parse_number<T>(item));
    }
  } else {
    values.resize(std::max(fixed_length, 1), parse_number<T>(text));
  }
  return Value(Span<T>(values));
}

Value parse_default(const Parameter& parameter) {
  const std::string_view text = parameter.default_text;
  if (text == "None" && parameter.optional) return {};
  switch (parameter.type) {
    case ArgType::Bool:
      return Value(parse_number<int64_t>(text) != 0);
    case ArgType::Int:
      return Value(parse_number<int64_t>(text));
    case ArgType::Float:
      return Value(parse_number<double>(text));
    case ArgType::Scalar:
      return Value(text.find_first_of(".e") == std::string_view::npos
                       ? Scalar(parse_number<int64_t>(text))
                       : Scalar(parse_number<double>(text)));
    case ArgType::Ints:
      return parse_list<int64_t>(text, parameter.fixed_length);
    case ArgType::Floats:
      return parse_list<double>(text, parameter.fixed_length);
    case ArgType::String:
      check(text.size() >= 2 && (text[0] == '"' || text[0] == '\'') && text.back() == text[0],
            "the default {} is not a string in quotes", text);
      return Value(text.substr(1, text.size() - 2));
    case ArgType::DType:
      return Value(parse_name<DType>(text, kDTypeCount));
    case ArgType::Layout:
      return Value(parse_name<Layout>(text, kLayoutCount));
    case ArgType::MemoryFormat:
      return Value(parse_name<MemoryFormat>(text, kMemoryFormatCount));
    default:
      fail("'{}' cannot be the default of a {}", text, parameter.type_text);
  }
}

Parameter parse_parameter(std::string_view whole) {
  Parameter parameter;
  std::string_view text = whole;
  const std::string_view base = take_until(text, "([? ");
  const auto* type = std::ranges::find(kTypeNames, base, &TypeName::name);
  check(type != kTypeNames.end(), "'{}' is not a known type", base);
  parameter.type = type->single;
  if (consume(text, "(")) {
    const std::string_view annotation = take_until(text, ")");
    check(!annotation.empty() && consume(text, ")"), "'{}' has a bad alias annotation", whole);
    parameter.alias_set = annotation.front();
    parameter.written = annotation.find('!') != std::string_view::npos;
  }
  parameter.optional_items = consume(text, "?[");
  if (parameter.optional_items || consume(text, "[")) {
    const std::string_view length = take_until(text, "]");
    check(type->list != ArgType::None && consume(text, "]"), "'{}' is not a known list", whole);
    parameter.type = type->list;
    if (!length.empty()) parameter.fixed_length = parse_number<uint8_t>(length);
  }
  parameter.optional = consume(text, "?");
  parameter.type_text = whole.substr(0, whole.size() - text.size());
  parameter.name = trimmed(take_until(text, "="));
  if (consume(text, "=")) {
    parameter.default_text = trimmed(text);
    parameter.default_value = parse_default(parameter);
  }
  return parameter;
}

void parse_parameters(std::string_view text, bool keyword_only, std::vector<Parameter>& parsed) {
  const std::vector<std::string_view> parts = split_list(text);
  parsed.reserve(parsed.size() + parts.size());
  for (const std::string_view part : parts) {
    if (part == "*") {
      keyword_only = true;
    } else if (part == "Options options") {
      parse_parameters(kOptions, keyword_only, parsed);
    } else {
      parsed.push_back(parse_parameter(part));
      parsed.back().keyword_only = keyword_only;
    }
  }
}

std::string list_text(const std::vector<Parameter>& parameters) {
  std::string text;
  bool starred = false;
  for (const Parameter& parameter : parameters) {
    if (!text.empty()) text += ", ";
    if (parameter.keyword_only && !std::exchange(starred, true)) text += "*, ";
    text += parameter.type_text;
    if (!parameter.name.empty()) text += " " + parameter.name;
    if (parameter.default_value) text += "=" + parameter.default_text;
  }
  return text;
}

}  // namespace

std::vector<std::string_view> split_list(std::string_view text) {
  std::vector<std::string_view> parts;
  if (trimmed(text).empty()) return parts;
  int depth = 0;
  bool quoted = false;
  size_t start = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\'' || c == '"') quoted = !quoted;
    if (quoted) continue;
    if (c == '(' || c == '[') ++depth;
    if (c == ')' || c == ']') --depth;
    if (c == ',' && depth == 0) {
      parts.push_back(trimmed(text.substr(start, i - start)));
      start = i + 1;
    }
  }
  parts.push_back(trimmed(text.substr(start)));
  return parts;
}

Schema Schema::parse(std::string_view text) try {
  Schema schema;
  std::string_view rest = text;
  schema.name = take_until(rest, ".(");
  if (consume(rest, ".")) schema.overload = take_until(rest, "(");
  const size_t arrow = rest.rfind(") -> ");
  check(rest.starts_with('(') && arrow != std::string_view::npos,
        "expected name(arguments) -> returns");
  parse_parameters(rest.substr(1, arrow - 1), false, schema.arguments);
  std::string_view returns = trimmed(rest.substr(arrow + 5));
  if (returns.starts_with('(')) returns = returns.substr(1, returns.size() - 2);
  parse_parameters(returns, false, schema.returns);
  return schema;
} catch (const Error& error) {
  fail("cannot parse the schema '{}': {}", text, error.what());
}

int Schema::index_of(std::string_view argument) const {
  const auto found = std::ranges::find(arguments, argument, &Parameter::name);
  return found == arguments.end() ? -1 : static_cast<int>(found - arguments.begin());
}

std::string Schema::full_name() const { return overload.empty() ? name : name + "." + overload; }

std::string to_text(const Schema& schema) {
  return format_text(schema.returns.size() == 1 ? "{}({}) -> {}" : "{}({}) -> ({})",
                     schema.full_name(), list_text(schema.arguments), list_text(schema.returns));
}

}  // namespace rushlight
