// The steps that make an ONNX graph smaller.
#include <algorithm>
#include <unordered_map>

#include "export/onnx/steps.h"
#include "export/onnx/wire.h"
#include "ops/ops.h"

namespace rushlight::onnx {
namespace {

using graph::Datum;
using graph::Graph;
using graph::Node;

constexpr int64_t kSmallBytes = 4096;

const Tensor* constant_of(graph::Value* value) { return Wire(value, 0).constant(); }

Dims ints_in(const Tensor& tensor) {
  const Tensor packed = contiguous(to(tensor, DType::Int64));
  return Ints(packed.data<int64_t>(), packed.numel());
}

int64_t int_attribute(const Node& node, std::string_view name, int64_t otherwise) {
  const Datum* value = node.find(name);
  return value ? value->integer() : otherwise;
}

Tensor sliced(const std::vector<Tensor>& in) {
  const Dims starts = ints_in(in[1]);
  const Dims ends = ints_in(in[2]);
  const Dims axes = in.size() > 3 ? ints_in(in[3]) : all_dims(starts.size());
  const Dims steps = in.size() > 4 ? ints_in(in[4]) : Dims(starts.size(), 1);
  Tensor result = in[0];
  for (int64_t i = 0; i < starts.size(); ++i) {
    result = slice(result, axes[i], starts[i], ends[i], steps[i]);
  }
  return result;
}

// Undefined for an operator that is not folded.
Tensor folded(const Node& node, const std::vector<Tensor>& in) {
  const std::string_view kind = op_type(node);
  if (kind == "Transpose" && node.find("perm")) return permute(in[0], node.get("perm").ints());
  if (kind == "Cast") {
    const std::optional<DType> dtype = dtype_of_element(node.get("to").integer());
    return dtype ? to(in[0], *dtype) : Tensor();
  }
  if (kind == "Shape" && node.attributes().empty()) return int64s(in[0].sizes());
  if (kind == "Concat") return cat(in, node.get("axis").integer());
  if (kind == "Slice") return sliced(in);
  if (kind == "Neg") return neg(in[0]);
  if (kind == "Abs") return abs(in[0]);
  if (kind == "Sqrt") return sqrt(in[0]);
  if (kind == "Reciprocal") return reciprocal(in[0]);
  if (kind == "ConstantOfShape" && node.find("value") && product(ints_in(in[0])) <= kSmallBytes) {
    return expand(reshape(node.get("value").tensor(), {}), ints_in(in[0]));
  }
  if (in.size() != 2) return {};
  if (kind == "Squeeze") return squeeze(in[0], ints_in(in[1]));
  if (kind == "Unsqueeze") {
    Dims axes = wrap_dims(ints_in(in[1]), in[0].dim() + in[1].numel());
    std::sort(axes.begin(), axes.end());
    Tensor result = in[0];
    for (const int64_t axis : axes) result = unsqueeze(result, axis);
    return result;
  }
  if (kind == "Reshape" && !Ints(ints_in(in[1])).contains(0)) return reshape(in[0], ints_in(in[1]));
  if (kind == "Gather") {
    std::vector<Tensor> indices(wrap_dim(int_attribute(node, "axis", 0), in[0].dim()));
    indices.push_back(in[1]);
    return index(in[0], indices);
  }
  const bool may_grow = product(broadcast_sizes(in[0].sizes(), in[1].sizes())) >
                        std::max(in[0].numel(), in[1].numel());
  if (may_grow || in[0].dtype() != in[1].dtype()) return {};
  if (kind == "Add") return in[0] + in[1];
  if (kind == "Sub") return in[0] - in[1];
  if (kind == "Mul") return in[0] * in[1];
  if (kind == "Div")
    return is_floating(in[0].dtype()) ? in[0] / in[1] : _trunc_divide(in[0], in[1]);
  if (kind == "Max") return maximum(in[0], in[1]);
  return kind == "Min" ? minimum(in[0], in[1]) : Tensor();
}

// What the node gives without computing anything, or null.
graph::Value* shortcut(Node* node, bool sizes_are_fixed) {
  const std::string_view kind = op_type(*node);
  if (node->inputs().empty()) return nullptr;
  graph::Value* input = node->input();
  const Node& producer = *input->node();
  if (kind == "Identity") return input;
  if (kind == "Cast" && known_dtype(*input) &&
      element_type(*known_dtype(*input)) == node->get("to").integer()) {
    return input;
  }
  if (kind == "Transpose" && node->find("perm")) {
    Dims order = node->get("perm").ints();
    if (producer.is("onnx::Transpose") && producer.find("perm")) {
      const Dims first = producer.get("perm").ints();
      for (int64_t& d : order) d = first[wrap_dim(d, first.size())];
      node->replace_input(0, producer.input());
      node->set("perm", Datum::ints(order));
    }
    if (Ints(order) == all_dims(order.size())) return node->input();
  }
  const bool undoes = (kind == "Squeeze" && producer.is("onnx::Unsqueeze")) ||
                      (kind == "Unsqueeze" && producer.is("onnx::Squeeze"));
  if (undoes && node->inputs().size() == 2 && producer.inputs().size() == 2) {
    const Tensor* ours = constant_of(node->input(1));
    const Tensor* theirs = constant_of(producer.input(1));
    if (ours && theirs && Ints(ints_in(*ours)) == ints_in(*theirs)) return producer.input();
  }
  if (kind == "Shape" && sizes_are_fixed && node->attributes().empty() && input->type.is_tensor()) {
    const std::optional<Dims>& sizes = input->type.facts().sizes;
    if (sizes && !Ints(*sizes).contains(graph::kUnknownSize)) {
      const graph::InsertBefore before(node);
      return Builder{&node->graph(), 0}.constant(int64s(*sizes)).value();
    }
  }
  return nullptr;
}

// Equal for two nodes that compute the same. Empty for a node that must stay.
std::string fingerprint(const Node& node) {
  const std::string_view kind = op_type(node);
  if (kind.empty() || !node.blocks().empty() || kind.starts_with("Random") ||
      is_among(kind, "Dropout Multinomial Bernoulli")) {
    return {};
  }
  std::string text = format_text("{} {}", kind, node.outputs().size());
  for (const graph::Value* input : node.inputs()) {
    text += input->type.is(graph::TypeKind::None) ? " -" : format_text(" {}", input->id());
  }
  for (const Node::Attribute& attribute : node.attributes()) {
    text += " " + attribute.name + "=";
    if (!attribute.value.is_tensor()) {
      text += graph::repr_of(attribute.value);
      continue;
    }
    const Tensor& tensor = attribute.value.tensor();
    text += format_text("{}{}", tensor.dtype(), tensor.sizes());
    if (bytes_in(tensor) > kSmallBytes || !tensor.is_contiguous()) {
      text += format_text("@{}", reinterpret_cast<intptr_t>(tensor.impl()));
    } else if (tensor.numel() > 0) {
      text.append("=").append(tensor.bytes(), bytes_in(tensor));
    }
  }
  return text;
}

void simplify(graph::Block& block, bool sizes_are_fixed,
              std::unordered_map<std::string, Node*>& seen) {
  std::vector<std::string> added;
  for (Node* node : block.nodes()) {
    for (graph::Block* inner : node->blocks()) simplify(*inner, sizes_are_fixed, seen);
    if (graph::Value* same = shortcut(node, sizes_are_fixed)) {
      node->output()->replace_uses_with(same);
      continue;
    }
    std::string key = fingerprint(*node);
    if (key.empty()) continue;
    const auto [entry, is_new] = seen.emplace(key, node);
    if (is_new) added.push_back(std::move(key));
    for (int64_t i = 0; !is_new && i < std::ssize(node->outputs()); ++i) {
      node->output(i)->replace_uses_with(entry->second->output(i));
    }
  }
  for (const std::string& key : added) seen.erase(key);
}

}  // namespace

void remove_unused_nodes(graph::Block& block) {
  const std::vector<Node*> nodes = block.nodes();
  for (auto each = nodes.rbegin(); each != nodes.rend(); ++each) {
    Node* node = *each;
    const std::vector<graph::Value*>& outputs = node->outputs();
    // TorchScript's own nodes may have effects.
    const bool is_pure =
        (!node->kind().starts_with("aten::") && !node->kind().starts_with("prim::")) ||
        node->is("prim::Constant") || node->is("prim::ListConstruct");
    if (is_pure &&
        std::none_of(outputs.begin(), outputs.end(), [](auto* v) { return v->is_used(); })) {
      node->destroy();
      continue;
    }
    for (int64_t i = std::ssize(outputs) - 1; node->is("onnx::If") && i >= 0; --i) {
      if (outputs[i]->is_used()) continue;
      node->erase_output(i);
      for (const graph::Block* branch : node->blocks()) branch->return_node()->erase_input(i);
    }
    for (graph::Block* inner : node->blocks()) remove_unused_nodes(*inner);
  }
}

void peephole(Graph& graph, bool sizes_are_fixed) {
  std::unordered_map<std::string, Node*> seen;
  simplify(graph.block(), sizes_are_fixed, seen);
  remove_unused_nodes(graph.block());
}

void fold_constants(Graph& graph, Weights& weights) {
  const NoGrad no_grad;
  const auto weight_of = [&](const graph::Value* value) {
    const auto found = weights.find(value->name);
    return value->node() == graph.block().param_node() && found != weights.end() ? &found->second
                                                                                 : nullptr;
  };
  for (Node* node : graph.block().all_nodes()) {
    if (op_type(*node).empty() || node->inputs().empty() || node->outputs().size() != 1) continue;
    std::vector<Tensor> inputs;
    const graph::Value* first_weight = nullptr;
    int64_t freed = kSmallBytes;
    for (graph::Value* input : node->inputs()) {
      const Tensor* value = weight_of(input) ? weight_of(input) : constant_of(input);
      if (!value || value->is_quantized()) break;
      inputs.push_back(*value);
      if (!first_weight && weight_of(input)) first_weight = input;
      if (input->uses().size() == 1) freed += bytes_in(*value);
    }
    if (inputs.size() < node->inputs().size()) continue;
    Tensor result;
    try {
      result = folded(*node, inputs);
    } catch (const Error&) {
      // It may be in a branch that never runs, or be a case that only ONNX's operator has.
      continue;
    }
    if (!result.defined() || bytes_in(result) > freed) continue;

    const graph::InsertBefore before(node);
    graph::Value* replacement = nullptr;
    if (first_weight && !node->is("onnx::Shape")) {
      std::string name = format_text("{}/{}", first_weight->name, op_type(*node));
      if (weights.contains(name)) name += format_text("_{}", graph.value_count());
      replacement =
          graph.block().add_input(tensor_type(result.dtype(), Dims(result.sizes())), name);
      weights[name] = result;
    } else {
      replacement = Builder{&graph, 0}.constant(contiguous(result)).value();
    }
    node->output()->replace_uses_with(replacement);
    node->destroy();
  }
  remove_unused_nodes(graph.block());
  for (int64_t i = std::ssize(graph.inputs()) - 1; i >= 0; --i) {
    const graph::Value* input = graph.inputs()[i];
    if (input->is_used() || !weight_of(input)) continue;
    weights.erase(input->name);
    graph.block().param_node()->erase_output(i);
  }
}

}  // namespace rushlight::onnx
