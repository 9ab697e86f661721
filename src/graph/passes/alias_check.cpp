#include "graph/passes/alias_check.h"

#include <algorithm>

#include "core/generator.h"
#include "graph/alias.h"
#include "graph/operation.h"
#include "graph/operators.h"

namespace rushlight::graph {
namespace {

std::vector<Tensor> tensors_in(const Datum& datum) {
  std::vector<Tensor> tensors;
  if (datum.is_tensor()) tensors.push_back(datum.tensor());
  if (!datum.is(DatumKind::List) && !datum.is(DatumKind::Tuple)) return tensors;
  for (const Datum& item : datum.items()) {
    if (item.is_tensor()) tensors.push_back(item.tensor());
  }
  return tensors;
}

// All that a write could change, as bytes.
std::string state_of(const Datum& datum) {
  std::string state;
  for (const Tensor& tensor : tensors_in(datum)) {
    state += format_text("{} {} {};", tensor.sizes(), tensor.strides(), tensor.offset());
    const Storage& storage = *tensor.storage();
    if (storage.data()) state.append(storage.data(), storage.nbytes());
  }
  if (datum.is(DatumKind::List)) {
    for (const Datum& item : datum.items()) state += format_text("{},", hash_of(item));
  }
  return state;
}

bool share_memory(const Datum& a, const Datum& b) {
  if (a.is(DatumKind::List) && a.identity() == b.identity()) return true;
  const std::vector<Tensor> others = tensors_in(b);
  return std::ranges::any_of(tensors_in(a), [&](const Tensor& tensor) {
    return std::ranges::any_of(others, [&](const Tensor& other) {
      return tensor.storage() == other.storage() && tensor.numel() > 0;
    });
  });
}

bool may_share(const Argument& a, const Argument& b) {
  return a.alias_set == '*' || (a.alias_set != 0 && a.alias_set == b.alias_set);
}

Data run_checked(const Node& node, const Signature& signature, const Data& inputs) {
  std::vector<std::string> before;
  for (const Datum& input : inputs) before.push_back(state_of(input));
  const std::vector<uint8_t> generator = default_generator().get_state();
  Data outputs = evaluate(node, inputs);
  const Effects effects = own_effects(node);
  check(is_random(node) || generator == default_generator().get_state(),
        "{} drew random numbers, which its schema does not suggest", signature);

  const size_t count = std::min(inputs.size(), signature.arguments.size());
  // An input that shares memory with another is excused with it.
  const auto holds_for_an_alias = [&](size_t input, const auto& test) {
    for (size_t i = 0; i < count; ++i) {
      if ((i == input || share_memory(inputs[i], inputs[input])) && test(i)) return true;
    }
    return false;
  };
  for (size_t i = 0; i < count; ++i) {
    const std::string& name = signature.arguments[i].name;
    const bool may_write =
        holds_for_an_alias(i, [&](size_t k) { return effects.written >> k & 1; });
    check(may_write || before[i] == state_of(inputs[i]), "{} wrote to '{}'", signature, name);
    for (size_t k = 0; k < outputs.size(); ++k) {
      const bool is_stated = holds_for_an_alias(
          i, [&](size_t j) { return may_share(signature.returns[k], signature.arguments[j]); });
      check(is_stated || effects.keeps_arguments || !share_memory(outputs[k], inputs[i]),
            "{} returned an alias of '{}'", signature, name);
    }
  }
  for (size_t k = 0; k < outputs.size(); ++k) {
    for (size_t j = 0; j < k; ++j) {
      check(may_share(signature.returns[k], signature.returns[j]) ||
                !share_memory(outputs[k], outputs[j]),
            "results {} and {} of {} share memory", j, k, signature);
    }
  }
  return outputs;
}

}  // namespace

void check_alias_annotation(const Graph& graph, Data inputs, std::string_view kind) {
  check<ErrorKind::Value>(inputs.size() == graph.inputs().size(),
                          "the graph takes {} inputs, but is given {}", graph.inputs().size(),
                          inputs.size());
  Data values(graph.value_count());
  for (const Value* input : graph.inputs()) values[input->id()] = std::move(inputs[input->index()]);
  bool is_found = kind.empty();
  for (const Node* node : graph.block().nodes()) {
    Data given;
    for (const Value* input : node->inputs()) given.push_back(values[input->id()]);
    const Operator* op = operator_of(*node);
    const bool is_checked =
        op && (kind.empty() || node->is(kind) || node->is(format_text("aten::{}", kind)));
    is_found |= is_checked;
    Data results =
        is_checked ? run_checked(*node, op->signature, given) : evaluate(*node, std::move(given));
    for (const Value* output : node->outputs())
      values[output->id()] = std::move(results[output->index()]);
  }
  check<ErrorKind::Value>(is_found, "the graph calls no operator {}", kind);
}

}  // namespace rushlight::graph
