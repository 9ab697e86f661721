#include "ops/registry.h"

#include <algorithm>
#include <mutex>

#include "core/fork_gate.h"

namespace rushlight {
namespace {

struct Registry {
  std::recursive_mutex mutex;
  std::vector<const OpDef*> ops;
};

Registry& registry() {
  static Registry& instance = *new Registry;
  return instance;
}

// A Result holds one number, or tensors among which one list can be told apart.
void check_returns(const Schema& schema) {
  const std::vector<Parameter>& returns = schema.returns;
  const auto count = [&](ArgType type) {
    return std::ranges::count(returns, type, &Parameter::type);
  };
  const int64_t lists = count(ArgType::Tensors);
  const int64_t numbers =
      count(ArgType::Bool) + count(ArgType::Int) + count(ArgType::Float) + count(ArgType::Scalar);
  const bool only_tensors = count(ArgType::Tensor) + lists == std::ssize(returns);
  check<ErrorKind::NotImplemented>(
      (only_tensors && lists <= 1) || (numbers == 1 && returns.size() == 1),
      "an operator returns tensors, with at most one list, or a single number, unlike {}", schema);
}

void check_new(const Schema& schema) {
  const size_t colons = schema.name.find("::");
  check(colons != std::string::npos && colons > 0 && colons + 2 < schema.name.size() &&
            !schema.name.starts_with("aten::"),
        "expected a name of the form namespace::name outside aten, but got '{}'", schema.name);
  check(!find_registered_op(schema.full_name()), "the operator {} is registered already",
        schema.full_name());
  check_returns(schema);
}

}  // namespace

Op register_op(const Op& op) {
  const OpDef& def = op.def();
  std::vector<const OpDef*> forms{&def, def.in_place, def.functional};
  std::erase(forms, nullptr);
  const BriefLock lock(registry().mutex);
  for (const OpDef* form : forms) check_new(form->schema);
  registry().ops.insert(registry().ops.end(), forms.begin(), forms.end());
  return op;
}

void unregister_op(const OpDef& op) {
  const BriefLock lock(registry().mutex);
  for (const OpDef* form : {&op, op.in_place, op.functional}) std::erase(registry().ops, form);
}

std::vector<const OpDef*> registered_ops() {
  const BriefLock lock(registry().mutex);
  return registry().ops;
}

const OpDef* find_registered_op(std::string_view full_name) {
  for (const OpDef* op : registered_ops()) {
    if (op->schema.full_name() == full_name) return op;
  }
  return nullptr;
}

Result call_with_defaults(const OpDef& op, Args given) {
  const std::vector<Parameter>& parameters = op.schema.arguments;
  check<ErrorKind::Type>(given.size() <= std::ssize(parameters), "{} was given {} arguments",
                         op.schema, given.size());
  ArgList args(given);
  for (int64_t i = 0; i < std::ssize(parameters); ++i) {
    const Parameter& parameter = parameters[i];
    if (i < given.size()) {
      check<ErrorKind::Type>(
          given[i].type() == parameter.type || (given[i].is_none() && parameter.optional),
          "{}: argument '{}' must be {}", op.schema.name, parameter.name, parameter.type_text);
    } else if (parameter.default_value) {
      args.push_back(parameter.default_value->arg());
    } else {
      fail<ErrorKind::Type>("{} is missing the argument '{}'", op.schema.name, parameter.name);
    }
  }
  return dispatch(op, args);
}

}  // namespace rushlight
