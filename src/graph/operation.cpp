// Runs the nodes that call an operator.
#include "graph/operation.h"

#include <array>
#include <numeric>

#include "core/dispatch.h"
#include "graph/codes.h"
#include "graph/operators.h"
#include "graph/text.h"

namespace rushlight::graph {
namespace {

class TensorOperation {
 public:
  TensorOperation(const Node& node, const OpDef& op) : op_(&op) {
    const std::vector<Parameter>& parameters = op.schema.arguments;
    for (int i = 0; i < std::ssize(parameters); ++i) {
      if (i >= std::ssize(node.inputs())) {
        kept_.push_back(*parameters[i].default_value);
      } else if (is_baked_in(node, i)) {
        constants_.push_back(*node.input(i)->constant());
        kept_.push_back(argument_from(constants_.back(), parameters[i]));
      } else {
        kept_.emplace_back();
        varying_.push_back(i);
      }
      args_.push_back(kept_.back().arg());
    }
  }

  void operator()(Call& call) const {
    ArgList args(args_);
    SmallVector<rushlight::Value, 2> converted;
    for (const int i : varying_) {
      const Parameter& parameter = op_->schema.arguments[i];
      if (call[i].is_tensor() && parameter.type == ArgType::Tensor) [[likely]] {
        args[i] = call[i].tensor();
      } else {
        args[i] = converted.emplace_back(argument_from(call[i], parameter)).arg();
      }
    }
    Result result = dispatch(*op_, args);
    const std::vector<Parameter>& returns = op_->schema.returns;
    int64_t next = 0;
    for (int64_t i = 0; i < call.output_count(); ++i) {
      if (returns[i].type == ArgType::Tensor) {
        call.give(std::move(result.tensors[next++]), i);
      } else if (returns[i].type == ArgType::Tensors) {
        const int64_t count = result.tensors.size() - (std::ssize(returns) - 1);
        call.give(Datum::tensors({result.tensors.data() + next, count}), i);
        next += count;
      } else {
        call.give(result.scalar, i);
      }
    }
  }

 private:
  const OpDef* op_;
  Data constants_;
  std::vector<rushlight::Value> kept_;
  ArgList args_;
  std::vector<int> varying_;
};

Operation builtin_operation(const Node& node, const Operator& op) {
  const std::vector<Argument>& arguments = op.signature.arguments;
  if (node.inputs().size() >= arguments.size()) return op.builtin;
  return [&op](Call& call) {
    Data inputs = call.inputs();
    for (size_t i = inputs.size(); i < op.signature.arguments.size(); ++i) {
      inputs.push_back(*op.signature.arguments[i].default_value);
    }
    call.give_all(run_operation(op.builtin, std::move(inputs), call.output_count()));
  };
}

[[noreturn]] void fail_without_overload(const Node& node) {
  const std::vector<const Operator*> overloads = operators_named(node.kind());
  check<ErrorKind::NotImplemented>(!overloads.empty(), "there is no operator {}", node.kind());
  std::string given;
  for (const Value* input : node.inputs())
    given += (given.empty() ? "" : ", ") + annotation_of(input->type);
  std::string known;
  for (const Operator* op : overloads) known += format_text("\n * {}", op->signature);
  fail("no overload of {} takes ({}):{}", node.kind(), given, known);
}

}  // namespace

Data Call::inputs() const {
  Data values;
  values.reserve(size());
  for (const int input : inputs_) values.push_back(registers_[input]);
  return values;
}

bool Call::is_spare(int64_t input) const {
  if (input >= 64 || (last_uses_ >> input & 1) == 0 || !(*this)[input].is_tensor()) return false;
  const TensorImpl& tensor = *(*this)[input].tensor().impl();
  return tensor.use_count() == 1 && tensor.layers == 0 && !tensor.base && !tensor.host_object &&
         !tensor.grad_state && tensor.storage->use_count() == 1 && tensor.storage->resizable();
}

void Call::give_all(Data values) const {
  check<ErrorKind::Value>(std::ssize(values) == output_count(), "expected {} values, but got {}",
                          output_count(), values.size());
  for (int64_t i = 0; i < output_count(); ++i) give(std::move(values[i]), i);
}

bool is_baked_in(const Node& node, int64_t input) {
  const Value* value = node.input(input);
  const Datum* constant = value->constant();
  if (!constant || !tensor_op_of(node)) return false;
  if (!constant->is(DatumKind::List)) return true;
  // Any other node might change the list.
  return std::all_of(value->uses().begin(), value->uses().end(),
                     [](const Use& use) { return tensor_op_of(*use.user) != nullptr; });
}

Operation prepare(const Node& node) {
  check(node.blocks().empty(), "{} cannot have blocks", node.kind());
  if (const NodeKind* kind = find_node_kind(node.kind())) return kind->prepare(node);
  const Operator* op = operator_of(node);
  if (!op) fail_without_overload(node);
  check(node.outputs().size() == op->signature.returns.size(), "{} has {} outputs, not {}",
        op->signature, op->signature.returns.size(), node.outputs().size());
  if (op->builtin) return builtin_operation(node, *op);
  try {
    return TensorOperation(node, *op->tensor_op);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::OutOfMemory) throw;
    // A constant that does not suit the operator is harmless in a branch that is never taken.
    return [error](Call&) { throw Error(error); };
  }
}

Data run_operation(const Operation& operation, Data inputs, int64_t output_count) {
  const int64_t input_count = std::ssize(inputs);
  std::vector<int> places(input_count + output_count);
  std::iota(places.begin(), places.end(), 0);
  inputs.resize(places.size());
  Call call(inputs.data(), Span<int>(places).first(input_count),
            Span<int>(places).last(output_count), 0);
  operation(call);
  inputs.erase(inputs.begin(), inputs.begin() + input_count);
  return inputs;
}

Data evaluate(const Node& node, Data inputs) {
  check(inputs.size() == node.inputs().size(), "{} takes {} inputs, not {}", node.kind(),
        node.inputs().size(), inputs.size());
  return run_operation(prepare(node), std::move(inputs), std::ssize(node.outputs()));
}

}  // namespace rushlight::graph
