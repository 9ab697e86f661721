#include "transforms/pure_forms.h"

#include <mutex>
#include <unordered_map>

#include "core/fork_gate.h"
#include "ops/ops.h"
#include "transforms/levels.h"

namespace rushlight::transforms {
namespace {

Result change_copies(const void* target, Args args) {
  const OpDef& op = *static_cast<const OpDef*>(target);
  const MappedArgs copies(op, args, [&](const Tensor& tensor, int i) {
    return op.written_arguments >> i & 1 ? clone(tensor) : tensor;
  });
  Result result = dispatch(op, copies);
  if (op.returns_written) result.tensors.clear();
  for_each_tensor(copies, op.written_arguments,
                  [&](const Tensor& copy) { result.tensors.push_back(copy); });
  return result;
}

// copy_ gives copy, and an operator with another kind of name gains a suffix.
const OpDef* make_pure(const OpDef& mutating) {
  Schema schema = mutating.schema;
  if (schema.name.ends_with('_')) {
    schema.name.pop_back();
  } else {
    schema.name += "_functional";
  }
  if (mutating.returns_written) schema.returns.clear();
  for (Parameter& argument : schema.arguments) {
    if (!argument.written) continue;
    const size_t annotation = argument.type_text.find('(');
    argument.type_text.erase(annotation, argument.type_text.find(')') + 1 - annotation);
    argument.written = false;
    argument.alias_set = 0;
    Parameter& result = schema.returns.emplace_back();
    result.type = argument.type;
    result.type_text = argument.type_text;
  }
  auto* op = new OpDef(schema);
  op->decomposition = Function(change_copies, &mutating);
  op->takes_numbers = mutating.takes_numbers;
  op->in_place = &mutating;
  return op;
}

}  // namespace

PureForm pure_form(const OpDef& mutating) {
  if (mutating.functional) return {mutating.functional, 0};
  static std::mutex mutex;
  static auto& forms = *new std::unordered_map<const OpDef*, const OpDef*>;
  const BriefLock lock(mutex);
  const OpDef*& form = forms[&mutating];
  if (!form) form = make_pure(mutating);
  return {form, mutating.returns_written ? 0 : std::ssize(mutating.schema.returns)};
}

}  // namespace rushlight::transforms
