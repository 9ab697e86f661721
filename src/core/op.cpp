#include "core/op.h"

#include <algorithm>
#include <utility>

namespace rushlight {
namespace {

constexpr size_t kMaxArguments = 32;

struct TypedSource {
  Source source;
  ParamType type;
};

// "result", "result1" and "values" name returns; so do "grad", "grad1" and "grad_values".
int return_named(const Schema& schema, std::string_view word, std::string_view stem,
                 std::string_view prefix) {
  for (size_t i = 0; i < schema.returns.size(); ++i) {
    const std::string& name = schema.returns[i].name;
    if ((i == 0 && word == stem) || word == std::string(stem) + std::to_string(i) ||
        (!name.empty() && word == std::string(prefix) + name)) {
      return static_cast<int>(i);
    }
  }
  return -1;
}

TypedSource parse_source(const Schema& schema, std::string_view word) {
  const auto source = [](Source::Kind kind, int index, ArgType type, bool optional = false) {
    return TypedSource{{kind, static_cast<uint8_t>(index)}, {type, optional}};
  };
  const size_t dot = word.find('.');
  if (const int i = schema.index_of(word.substr(0, dot)); i >= 0) {
    const Parameter& argument = schema.arguments[i];
    const bool optional = argument.optional;
    if (dot == std::string_view::npos) return source(Source::Argument, i, argument.type, optional);
    const std::string_view property = word.substr(dot + 1);
    if (property == "specs") return source(Source::Specs, i, ArgType::Specs);
    check(argument.type == ArgType::Tensor, "'{}' is not about a tensor", word);
    if (property == "sizes") return source(Source::Sizes, i, ArgType::Ints, optional);
    if (property == "strides") return source(Source::Strides, i, ArgType::Ints, optional);
    if (property == "offset") return source(Source::Offset, i, ArgType::Int, optional);
    if (property == "dtype") return source(Source::DType, i, ArgType::DType, optional);
  }
  if (word == "grads") return source(Source::Grads, 0, ArgType::Tensors);
  if (word == "results") return source(Source::Outputs, 0, ArgType::Tensors);
  if (word == "needed") return source(Source::Needed, 0, ArgType::Int);
  if (const int i = return_named(schema, word, "grad", "grad_"); i >= 0) {
    return source(Source::Grad, i, ArgType::Tensor);
  }
  const int i = return_named(schema, word, "result", "");
  check(i >= 0, "a gradient of {} reads '{}', which it does not have", schema.full_name(), word);
  return source(Source::Output, i, ArgType::Tensor);
}

void check_parameters(const Schema& schema, const Function& function, Span<ParamType> given) {
  const Span<ParamType> taken = function.params();
  if (taken.empty()) return;
  check(taken.size() == given.size(), "a function of {} takes {} values but is given {}",
        schema.name, taken.size(), given.size());
  for (int64_t i = 0; i < given.size(); ++i) {
    check(taken[i].type == given[i].type && (taken[i].optional || !given[i].optional),
          "parameter {} of a function of {} has the wrong type, or must be optional", i,
          schema.name);
  }
}

}  // namespace

OpDef::OpDef(Schema parsed) : schema(std::move(parsed)) {
  check(schema.arguments.size() <= kMaxArguments, "{} has more than {} arguments", schema.name,
        kMaxArguments);
  for (size_t i = 0; i < schema.arguments.size(); ++i) {
    if (schema.arguments[i].holds_tensors()) tensor_arguments |= 1U << i;
    if (schema.arguments[i].written) written_arguments |= 1U << i;
  }
  may_alias = std::ranges::any_of(schema.returns, &Parameter::alias_set);
  returns_written = may_alias && std::ranges::all_of(schema.returns, &Parameter::written);
  const int self = schema.index_of("self");
  if (self >= 0 && schema.arguments[self].type == ArgType::Tensor) exposure |= AsMethod;
}

void OpDef::check_signature(const Function& function) const {
  SmallVector<ParamType, 16> given;
  for (const Parameter& argument : schema.arguments) {
    given.push_back({argument.type, argument.optional});
  }
  check_parameters(schema, function, given);
}

void OpDef::add_gradient(std::string_view targets, std::string_view reads, Function formula) {
  Gradient gradient{{}, {}, formula};
  for (const std::string_view name : split_list(targets)) {
    const int index = schema.index_of(name);
    check(index >= 0 && schema.arguments[index].holds_tensors(), "{} has no tensor named '{}'",
          schema.name, name);
    gradient.targets.push_back(index);
    gradient_targets |= 1U << index;
  }
  SmallVector<ParamType, 16> given;
  for (const std::string_view word : split_list(reads)) {
    const TypedSource read = parse_source(schema, word);
    given.push_back(read.type);
    const auto position = std::ranges::find(sources, read.source) - sources.begin();
    if (position == std::ssize(sources)) sources.push_back(read.source);
    gradient.reads.push_back(static_cast<int>(position));
    if (read.source.kind == Source::Grad) differentiable_returns |= 1U << read.source.index;
    if (read.source.kind == Source::Grads) differentiable_returns = ~0U;
  }
  check_parameters(schema, formula, given);
  gradients.push_back(std::move(gradient));
}

}  // namespace rushlight
