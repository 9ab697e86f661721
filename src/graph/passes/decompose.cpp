// Opens composites, by tracing their decompositions on the meta device.
#include <algorithm>
#include <exception>
#include <unordered_set>

#include "autograd/record.h"
#include "graph/alias.h"
#include "graph/codes.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/kinds.h"
#include "graph/passes/passes.h"
#include "graph/tracer.h"

namespace rushlight::graph {
namespace {

using Keeps = bool (*)(const OpDef&);

// A composite with a gradient of its own may have it because that of its parts is wrong somewhere.
bool can_open(const OpDef& op, Keeps keeps, bool needs_grad) {
  return op.decomposition && (!needs_grad || autograd::differentiates_by_decomposition(op)) &&
         !(keeps && keeps(op));
}

bool needs_grad(const Node& node) {
  return std::any_of(node.outputs().begin(), node.outputs().end(), [](const Value* output) {
    return !output->type.is_tensor() || output->type.facts().requires_grad != false;
  });
}

// Undefined unless the type says enough.
Tensor example_of(const Type& type) {
  if (!type.is_tensor()) return {};
  const TensorFacts& facts = type.facts();
  if (!facts.dtype || !facts.sizes || !facts.strides || Ints(*facts.sizes).contains(kUnknownSize))
    return {};
  return allocate_strided(*facts.sizes, *facts.strides, Options(*facts.dtype, DeviceType::Meta));
}

// The alias groups in which a tensor may take on another shape, of which its type says nothing.
std::unordered_set<int> reshaped_groups(const Graph& graph, const AliasAnalysis& aliases) {
  std::unordered_set<int> groups;
  for (const Node* node : graph.block().all_nodes()) {
    const OpDef* op = tensor_op_of(*node);
    if (op && (op->is_view || op->form == Form::Out || op->schema.name == "set_" ||
               op->schema.name.starts_with("resize"))) {
      aliases.for_each_written_group(*node, [&](int group) { groups.insert(group); });
    }
  }
  return groups;
}

// One node's decomposition, as a graph of the tensors that it takes.
class Opening {
 public:
  bool trace(const Node& node, const AliasAnalysis& aliases, Keeps keeps) {
    const PlainCalls plainly;
    Tracer tracer(*body_);
    tracer.opens = [&](const OpDef& op) { return can_open(op, keeps, needs_grad(node)); };
    Data inputs;
    for (Value* input : node.inputs()) {
      if (input->type.is(TypeKind::List) && aliases.is_written(input) && input->uses().size() > 1)
        return false;
      std::optional<Datum> datum = example_for(input, tracer);
      if (!datum) return false;
      inputs.push_back(std::move(*datum));
    }
    try {
      for (const Datum& result : evaluate(node, std::move(inputs))) {
        body_->block().add_output(tracer.value_of(result));
      }
    } catch (const std::exception&) {
      // It needs the tensors' values.
      return false;
    }
    return leave_meta_device();
  }

  const std::vector<Value*>& tensors() const { return tensors_; }
  const Graph& body() const { return *body_; }

 private:
  std::optional<Datum> example_for(Value* value, Tracer& tracer) {
    const Datum* constant = value->constant();
    if (constant && !constant->is_tensor()) {
      const bool holds_tensors = is_mutable(value->type) && constant->is(DatumKind::List) &&
                                 is_mutable(value->type.part());
      return holds_tensors ? std::nullopt : std::optional(*constant);
    }
    if (made_by(value, "prim::ListConstruct")) {
      Data items;
      for (Value* input : value->node()->inputs()) {
        std::optional<Datum> item = example_for(input, tracer);
        if (!item) return {};
        items.push_back(std::move(*item));
      }
      return Datum::list(std::move(items));
    }
    const Type type = constant ? Type::like(constant->tensor()) : value->type;
    const Tensor example = example_of(type);
    if (!example.defined()) return {};
    device_ = type.facts().device.value_or(Device());
    tracer.bind(example, body_->block().add_input(type));
    tensors_.push_back(value);
    return example;
  }

  bool leave_meta_device() {
    for (Node* node : body_->block().all_nodes()) {
      for (Value* output : node->outputs()) {
        if (!output->type.is_tensor()) continue;
        TensorFacts facts = output->type.facts();
        facts.device = device_;
        output->type = Type::tensor(std::move(facts));
      }
      const Datum* constant = node->find("value");
      if (constant && constant->is_tensor() && constant->tensor().is_meta()) return false;
      if (constant && constant->is(DatumKind::Device) &&
          constant->device().type == DeviceType::Meta) {
        node->set("value", device_);
      }
    }
    return true;
  }

  std::shared_ptr<Graph> body_ = std::make_shared<Graph>();
  std::vector<Value*> tensors_;
  Device device_;
};

}  // namespace

Operation prepare_check_facts(const Node& node) {
  check(node.inputs().size() == 1 && node.outputs().empty(), "{} takes one tensor", node.kind());
  return [dtype = dtype_coded(node.get("dtype").integer()), sizes = node.get("sizes").ints(),
          strides = node.get("strides").ints()](Call& call) {
    const Tensor& tensor = call[0].tensor();
    check(tensor.dtype() == dtype && tensor.sizes() == Ints(sizes) &&
              tensor.strides() == Ints(strides),
          "the graph was decomposed for a {} tensor of shape {} and strides {}, but got {}, {} and "
          "{}",
          dtype, Ints(sizes), Ints(strides), tensor.dtype(), tensor.sizes(), tensor.strides());
  };
}

void decompose_ops(Graph& graph, Keeps keeps) {
  const AliasAnalysis aliases(graph);
  const std::unordered_set<int> reshaped = reshaped_groups(graph, aliases);
  // All are traced before any is replaced, since the groups hold only until the first edit.
  std::vector<std::pair<Node*, Opening>> openings;
  for (Node* node : graph.block().all_nodes()) {
    const OpDef* op = tensor_op_of(*node);
    if (!op || !can_open(*op, keeps, needs_grad(*node))) continue;
    bool is_steady = true;
    for (const Value* input : node->inputs()) {
      aliases.for_each_group(input, [&](int group) { is_steady &= !reshaped.contains(group); });
    }
    Opening opening;
    if (is_steady && opening.trace(*node, aliases, keeps))
      openings.emplace_back(node, std::move(opening));
  }
  // From last to first, so that the tensors which an opening takes are still there.
  for (auto at = openings.rbegin(); at != openings.rend(); ++at) {
    const auto& [node, opening] = *at;
    const InsertBefore here(node);
    for (Value* tensor : opening.tensors()) {
      if (tensor->constant()) continue;
      graph.insert("prim::CheckFacts", tensor)
          ->set("dtype", code_of(*tensor->type.facts().dtype))
          ->set("sizes", Datum::ints(*tensor->type.facts().sizes))
          ->set("strides", Datum::ints(*tensor->type.facts().strides));
    }
    replace_node(node, graph.insert_copy(opening.body().block(), opening.tensors()));
  }
  eliminate_dead_code(graph);
}

}  // namespace rushlight::graph
