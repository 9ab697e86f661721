#include "profiler/execution_trace.h"

#include <unistd.h>

#include <cmath>
#include <utility>

#include "core/dispatch.h"
#include "core/watch.h"
#include "profiler/inputs.h"
#include "profiler/json.h"

namespace rushlight::profiler {
namespace {

// JSON has no numbers for infinity, NaN or complex values, so those become strings.
std::string number_text(const Scalar& value) {
  if (value.category() == Category::Bool) return value.to<bool>() ? "true" : "false";
  if (!value.is_inexact()) return to_text(value.to<int64_t>());
  const bool is_plain = !value.is_complex() && std::isfinite(value.to<double>());
  return is_plain ? to_text(value.to<double>()) : json_string(to_text(value));
}

std::string shape_text(const Arg& arg) {
  if (arg.type() == ArgType::Tensors) return json_list(arg.tensors(), shape_text);
  return list_text(arg.type() == ArgType::Tensor ? arg.tensor().sizes() : Ints());
}

std::string type_text(const Arg& arg) {
  Words words;
  pack(arg, words);
  const std::string_view name = unpack(words)[0].type_name();
  if (arg.type() == ArgType::Tensor) return json_string(format_text("Tensor({})", name));
  if (arg.is_none()) return "\"None\"";
  return json_string(name.empty() ? "Other" : name);
}

}  // namespace

ExecutionTrace::ExecutionTrace(std::function<void(std::string_view)> write)
    : write_(std::move(write)) {
  const std::string nothing = values_text({});
  write_(format_text(R"({{"schema": "1.1.1-chakra.0.0.4", "pid": {}, "nodes": [)"
                     "\n"
                     R"({{"id": 1, "name": "[pytorch|profiler|execution_trace|process]", )"
                     R"("ctrl_deps": 1, "attrs": [], "inputs": {}, "outputs": {}}})",
                     getpid(), nothing, nothing));
}

int64_t ExecutionTrace::id_of(const void* object) {
  int64_t& id = ids_[object];
  if (id == 0) id = ++last_id_;
  return id;
}

std::string ExecutionTrace::tensor_text(const Tensor& tensor) {
  if (!tensor.defined()) return "\"<None>\"";
  const int64_t id = id_of(tensor.impl());
  return format_text("[{}, {}, {}, {}, {}, \"{}\"]", id, id_of(tensor.storage().get()),
                     tensor.offset(), tensor.numel(), tensor.itemsize(), tensor.device());
}

std::string ExecutionTrace::value_text(const Arg& arg) {
  switch (arg.type()) {
    case ArgType::Tensor:
      return tensor_text(arg.tensor());
    case ArgType::Tensors:
      return json_list(arg.tensors(), [&](const Tensor& tensor) { return tensor_text(tensor); });
    case ArgType::Bool:
    case ArgType::Int:
    case ArgType::Float:
    case ArgType::Scalar:
      return number_text(arg.scalar());
    case ArgType::Ints:
      return list_text(arg.as<Ints>());
    case ArgType::Floats:
      return json_list(arg.as<Floats>(), number_text);
    case ArgType::Scalars:
      return json_list(arg.as<Span<Scalar>>(), number_text);
    case ArgType::String:
      return json_string(arg.as<std::string_view>());
    case ArgType::DType:
      return json_string(to_text(arg.as<DType>()));
    case ArgType::Layout:
      return json_string(to_text(arg.as<Layout>()));
    case ArgType::MemoryFormat:
      return json_string(to_text(arg.as<MemoryFormat>()));
    case ArgType::Device:
      return json_string(to_text(arg.as<Device>()));
    default:
      return arg.is_none() ? "\"<None>\"" : "\"<Object>\"";
  }
}

std::string ExecutionTrace::values_text(Args args) {
  return format_text(R"({{"values": {}, "shapes": {}, "types": {}}})",
                     json_list(args, [&](const Arg& arg) { return value_text(arg); }),
                     json_list(args, shape_text), json_list(args, type_text));
}

uint64_t ExecutionTrace::begin(void* /*state*/, const Call& call) {
  const std::lock_guard lock(mutex_);
  if (finished_) return 0;
  const uint64_t id = ++last_id_;
  std::vector<uint64_t>& stack = stacks_[thread_number()];
  const bool has_schema = call.op && call.scope == Scope::Function;
  const std::string schema = has_schema ? "aten::" + to_text(call.op->schema) : "";
  open_[id] = {
      format_text(R"({{"id": {}, "name": {}, "ctrl_deps": {}, "attrs": [)"
                  R"({{"name": "seq_id", "type": "int64", "value": {}}}, )"
                  R"({{"name": "tid", "type": "uint64", "value": {}}}, )"
                  R"({{"name": "op_schema", "type": "string", "value": {}}}], "inputs": {})",
                  id, json_string(display_name(call)), stack.empty() ? 1 : stack.back(),
                  call.sequence, thread_number(), json_string(schema), values_text(call.args)),
      thread_number()};
  stack.push_back(id);
  return id;
}

// Addresses are reused, so a result keeps the id at its address only if an input has it too.
void ExecutionTrace::renumber_new_tensors(const Call& call, const Result& result) {
  for (const Tensor& output : result.tensors) {
    if (!output.defined()) continue;
    bool is_input = false;
    bool shares_storage = false;
    for_each_tensor(call.args, call.op->tensor_arguments, [&](const Tensor& input) {
      is_input |= input.is_same(output);
      shares_storage |= input.storage() == output.storage();
    });
    if (!is_input) ids_.erase(output.impl());
    if (!shares_storage) ids_.erase(output.storage().get());
  }
}

void ExecutionTrace::write_node(const OpenCall& call, Args outputs) {
  if (!failure_) write_(",\n" + call.text + ", \"outputs\": " + values_text(outputs) + "}");
}

void ExecutionTrace::end(void* /*state*/, uint64_t id, const Call* call, const Result* result) {
  const std::lock_guard lock(mutex_);
  const auto open = open_.extract(id);
  if (!open) return;
  std::erase(stacks_[open.mapped().thread], id);
  try {
    ArgList outputs;
    if (result) {
      renumber_new_tensors(*call, *result);
      for (const Tensor& tensor : result->tensors) outputs.push_back(tensor);
      const std::vector<Parameter>& returns = call->op->schema.returns;
      if (!returns.empty() && !returns[0].holds_tensors()) outputs.push_back(result->scalar);
    }
    write_node(open.mapped(), outputs);
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

void ExecutionTrace::finish() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(finished_, true)) return;
  for (const auto& [id, call] : std::exchange(open_, {})) write_node(call, {});
  if (failure_) std::rethrow_exception(failure_);
  write_("\n]}\n");
}

}  // namespace rushlight::profiler
