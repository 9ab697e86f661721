// A method's arguments, from the words of a command line.
#include <algorithm>
#include <charconv>

#include "export/runtime/commands.h"
#include "io/npy.h"
#include "ops/ops.h"

namespace rushlight::commands {
namespace {

using graph::Datum;
using graph::Type;
using graph::TypeKind;

std::vector<std::string_view> parts_of(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    parts.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

template <class Number>
std::optional<Number> number_in(std::string_view word) {
  Number value{};
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), value);
  if (parsed.ec != std::errc() || parsed.ptr != word.data() + word.size()) return {};
  return value;
}

// Ones are valid both as indices and as masks.
Tensor made_up(Ints sizes, DType dtype) {
  return is_inexact(dtype) ? randn(sizes, {}, dtype) : ones(sizes, dtype);
}

DType dtype_named(std::string_view name) {
  for (int i = 0; i < kDTypeCount; ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  fail<ErrorKind::Value>("there is no dtype named '{}'", name);
}

Tensor tensor_from(std::string_view word, const Type& type) {
  const std::vector<std::string_view> halves = parts_of(word, ':');
  Dims sizes;
  for (const std::string_view part : parts_of(halves[0], 'x'))
    sizes.push_back(number_in<int64_t>(part).value_or(-1));
  const std::optional<DType> traced = type.facts().dtype;
  if (halves.size() <= 2 && *std::min_element(sizes.begin(), sizes.end()) >= 0) {
    return made_up(sizes,
                   halves.size() == 2 ? dtype_named(halves[1]) : traced.value_or(DType::Float32));
  }
  const Tensor read = io::read_npy(std::string(word));
  // No .npy file can hold bfloat16.
  return traced == DType::BFloat16 && read.dtype() == DType::Float32 ? to(read, *traced) : read;
}

Datum argument_from(std::string_view word, const Type& type) {
  if (type.is_tensor()) return tensor_from(word, type);
  if (type.is(TypeKind::String)) return std::string(word);
  if (type.is(TypeKind::Optional))
    return word == "None" ? Datum() : argument_from(word, type.part());
  if (type.is(TypeKind::Bool) && (word == "true" || word == "True")) return true;
  if (type.is(TypeKind::Bool) && (word == "false" || word == "False")) return false;
  const bool takes_any_number = type.is(TypeKind::Number);
  if (const auto whole = number_in<int64_t>(word);
      whole && (takes_any_number || type.is(TypeKind::Int)))
    return *whole;
  if (const auto real = number_in<double>(word);
      real && (takes_any_number || type.is(TypeKind::Float)))
    return *real;
  const std::vector<std::string_view> words =
      word.empty() ? std::vector<std::string_view>() : parts_of(word, ',');
  const bool is_tuple = type.is(TypeKind::Tuple) && words.size() == type.parts().size();
  const auto is_nested = [](const Type& part) {
    return part.is(TypeKind::List) || part.is(TypeKind::Tuple);
  };
  check<ErrorKind::Value>((is_tuple || type.is(TypeKind::List)) &&
                              std::none_of(type.parts().begin(), type.parts().end(), is_nested),
                          "the model expects {}, which '{}' is not", describe(type), word);
  graph::Data items;
  for (const std::string_view item : words) {
    items.push_back(argument_from(item, type.part(is_tuple ? std::ssize(items) : 0)));
  }
  return is_tuple ? Datum::tuple(std::move(items)) : Datum::list(std::move(items));
}

std::optional<Datum> like_example(const Type& type) {
  if (type.is_tensor() && type.facts().dtype && type.facts().sizes) {
    return made_up(*type.facts().sizes, *type.facts().dtype);
  }
  if (!type.is(TypeKind::Tuple)) return {};
  graph::Data items;
  for (const Type& part : type.parts()) {
    const std::optional<Datum> item = like_example(part);
    if (!item) return {};
    items.push_back(*item);
  }
  return Datum::tuple(std::move(items));
}

}  // namespace

graph::Data arguments_for(const Model& model, const Request& request, bool makes_up) {
  const graph::Routine& method = *model.module().method(request.method);
  const graph::Values inputs = graph::Values(method.graph().inputs()).drop_first();
  std::string expected;
  for (const graph::Value* input : inputs)
    expected += format_text("\n  {}: {}", input->name, describe(input->type));

  std::vector<std::optional<Datum>> given(inputs.size());
  for (std::string_view word : request.inputs) {
    const auto* named = std::find_if(inputs.begin(), inputs.end(), [&](const graph::Value* input) {
      return word.starts_with(input->name + "=");
    });
    const int64_t position =
        named != inputs.end()
            ? named - inputs.begin()
            : std::find_if(given.begin(), given.end(), std::logical_not()) - given.begin();
    check<ErrorKind::Value>(position < inputs.size() && !given[position],
                            "'{}' is one input too many: the model expects{}", word,
                            expected.empty() ? " none" : expected);
    if (named != inputs.end()) word.remove_prefix(inputs[position]->name.size() + 1);
    try {
      given[position] = argument_from(word, inputs[position]->type);
    } catch (const Error& error) {
      throw Error(error.kind(),
                  format_text("input '{}': {}", inputs[position]->name, error.what()));
    }
  }

  graph::Data arguments;
  const int64_t first_default = inputs.size() - std::ssize(method.defaults());
  for (int64_t i = 0; i < inputs.size(); ++i) {
    std::optional<Datum> argument = given[i];
    if (!argument && i >= first_default) argument = method.defaults()[i - first_default];
    if (!argument && makes_up) argument = like_example(inputs[i]->type);
    if (!argument)
      fail<ErrorKind::Value>("input '{}' is missing: the model expects{}", inputs[i]->name,
                             expected);
    arguments.push_back(*argument);
  }
  return arguments;
}

}  // namespace rushlight::commands
