// A signature's text, in both directions.
#include <utility>

#include "graph/codes.h"
#include "graph/operators.h"
#include "graph/scanner.h"

namespace rushlight::graph {
namespace {

// ATen writes these defaults as words.
std::optional<Datum> named_default(Scanner& scanner) {
  if (scanner.accept_word("long")) return code_of(DType::Int64);
  if (scanner.accept_word("float")) return code_of(DType::Float32);
  if (scanner.accept_word("Mean")) return 1;
  for (int i = 0; i < kDTypeCount; ++i) {
    if (scanner.accept_word(name_of(static_cast<DType>(i)))) return code_of(static_cast<DType>(i));
  }
  for (int i = 0; i < kLayoutCount; ++i) {
    if (scanner.accept_word(name_of(static_cast<Layout>(i))))
      return code_of(static_cast<Layout>(i));
  }
  for (int i = 0; i < kMemoryFormatCount; ++i) {
    const auto format = static_cast<MemoryFormat>(i);
    if (scanner.accept_word(name_of(format))) return code_of(format);
  }
  return std::nullopt;
}

Datum parse_default(Scanner& scanner, const Argument& argument) {
  const std::optional<Datum> named = named_default(scanner);
  Datum value = named ? *named : scanner.literal();
  const Type& type = argument.type.is(TypeKind::Optional) ? argument.type.part() : argument.type;
  if (type.is(TypeKind::Float) && value.is(DatumKind::Int)) return value.real();
  if (type.is(TypeKind::List) && value.is_number()) {
    return Datum::list(Data(std::max(argument.fixed_length, 1), value));
  }
  return value;
}

Argument parse_argument(Scanner& scanner) {
  Argument argument;
  scanner.at_end();
  const size_t start = scanner.position();
  argument.type = scanner.type(&argument);
  argument.type_text = scanner.since(start);
  if (scanner.at_end() || scanner.sees(",") || scanner.sees(")")) return argument;
  argument.name = scanner.name();
  if (scanner.accept("=")) argument.default_value = parse_default(scanner, argument);
  return argument;
}

std::string list_text(const std::vector<Argument>& arguments) {
  std::string text;
  bool starred = false;
  for (const Argument& argument : arguments) {
    if (!text.empty()) text += ", ";
    if (argument.keyword_only && !std::exchange(starred, true)) text += "*, ";
    text += argument.type_text;
    if (!argument.name.empty()) text += " " + argument.name;
    if (argument.default_value) text += "=" + default_text(argument);
  }
  return text;
}

}  // namespace

std::string default_text(const Argument& argument) {
  const Datum& value = *argument.default_value;
  const auto no_tensors = [](const Datum&) -> int64_t { fail("a default cannot hold a tensor"); };
  if (value.is(DatumKind::List) && argument.fixed_length > 1 && !value.items().empty() &&
      is_identical(value, Datum::list(Data(argument.fixed_length, value.items()[0])))) {
    return stored_text(value.items()[0], no_tensors);
  }
  return value.is_tensor() ? "<Tensor>" : stored_text(value, no_tensors);
}

Signature Signature::parse(std::string_view text) {
  Scanner scanner(text);
  Signature signature;
  signature.name = scanner.qualified_name();
  if (const size_t dot = signature.name.find('.'); dot != std::string::npos) {
    signature.overload = signature.name.substr(dot + 1);
    signature.name.resize(dot);
  }
  bool keyword_only = false;
  scanner.expect("(");
  scanner.list_until(")", [&] {
    if (scanner.accept("*")) {
      keyword_only = true;
    } else if (scanner.accept("...")) {
      signature.variadic = true;
    } else {
      signature.arguments.push_back(parse_argument(scanner));
      signature.arguments.back().keyword_only = keyword_only;
    }
  });
  scanner.expect("->");
  const auto add_return = [&] { signature.returns.push_back(parse_argument(scanner)); };
  if (scanner.accept("(")) {
    scanner.list_until(")", add_return);
  } else {
    add_return();
  }
  scanner.expect_end();
  return signature;
}

int Signature::index_of(std::string_view argument) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i].name == argument) return static_cast<int>(i);
  }
  return -1;
}

std::string to_text(const Signature& signature) {
  std::string arguments = list_text(signature.arguments);
  if (signature.variadic) arguments += arguments.empty() ? "..." : ", ...";
  const std::string returns = list_text(signature.returns);
  const bool is_bare = signature.returns.size() == 1 && !returns.starts_with('(');
  return format_text("{}{}{}({}) -> {}", signature.name, signature.overload.empty() ? "" : ".",
                     signature.overload, arguments, is_bare ? returns : "(" + returns + ")");
}

}  // namespace rushlight::graph
