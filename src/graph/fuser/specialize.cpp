#include "graph/fuser/specialize.h"

#include <algorithm>
#include <unordered_map>

#include "core/stand_in.h"
#include "graph/fuser/assemble.h"
#include "graph/fuser/roles.h"
#include "graph/operators.h"
#include "graph/program.h"
#include "graph/subgraph.h"
#include "graph/tracer.h"
#include "kernels/fold.h"

namespace rushlight::graph::fuser {
namespace {

Role role_of(const Node& node) {
  const OpDef* op = tensor_op_of(node);
  return op ? fuser::role_of(*op) : Role::None;
}

Examples examples_for(const Graph& graph, const Data& inputs) {
  Examples examples;
  Program(graph).run(inputs, [&](int id, const Datum& value) { examples.set(id, value); });
  return examples;
}

// Puts the operators that a wrapper calls in its place, if the fuser knows them all.
void unwrap(Node& node, const Examples& examples) {
  const auto body = std::make_shared<Graph>();
  {
    Tracer tracer(*body);
    tracer.opens = [](const OpDef& op) { return !op.kernel; };
    for (const Value* input : node.inputs()) {
      Value* parameter = body->block().add_input(input->type);
      if (examples[input].is_tensor()) tracer.bind(examples[input], parameter);
    }
    const OpDef& op = *tensor_op_of(node);
    const std::vector<rushlight::Value> arguments = examples.arguments_of(node);
    const Result result = (op.kernel ? op.kernel : op.decomposition)(borrow(arguments));
    body->block().add_output(tracer.value_of(result.tensors[0]));
  }
  for (Node* inner : body->block().nodes()) {
    const Role role = role_of(*inner);
    if (role == Role::Convert) {
      // It names the stand-ins' device.
      const InsertBefore here(inner);
      inner->replace_input(tensor_op_of(*inner)->schema.index_of("device"),
                           body->insert_constant({}));
    } else if (role == Role::None) {
      if (!inner->is("prim::Constant") && !inner->is("prim::ListConstruct")) return;
      const Datum* constant = inner->output()->constant();
      if (constant && constant->is_tensor() && constant->tensor().is_meta()) return;
    }
  }
  replace_with_graph(&node, *body);
}

Dims long_dims(Ints order, Ints sizes) {
  Dims dims;
  for (const int64_t d : order) {
    if (sizes[d] > 1) dims.push_back(d);
  }
  return dims;
}

// Whether walking along the domain's innermost dimension stays close by in the operand.
bool reads_in_order(const Tensor& operand, const Domain& domain) {
  if (domain.order.empty()) return true;
  const int64_t inner = domain.order[0] - (domain.sizes.size() - operand.dim());
  if (inner < 0 || operand.size(inner) == 1) return true;
  for (int64_t d = 0; d < operand.dim(); ++d) {
    const int64_t stride = operand.stride(d);
    if (operand.size(d) > 1 && stride > 0 && stride < operand.stride(inner)) return false;
  }
  return true;
}

// Deals the nodes out to kernels, one open kernel for each domain. A kernel runs where its last
// node stood, so it is closed as soon as a node outside it uses one of its results.
class Partition {
 public:
  explicit Partition(Examples& examples) : examples_(examples) {}

  void add(Node* node) {
    const std::optional<Domain> domain = domain_of(*node);
    const auto is_home = [&](const Part& part) { return part.is_open && part.domain == domain; };
    auto home = std::find_if(parts_.begin(), parts_.end(), is_home);
    for (const Value* input : node->inputs()) {
      Part* source = open_part_of(input);
      if (source && (!is_home(*source) || !lines_up(input, *node))) source->is_open = false;
    }
    // A value for each row has no domain of its own.
    if (!domain || (!is_reduction(role_of(*node)) && result_of(*node).sizes() != domain->sizes &&
                    !home->is_open)) {
      return;
    }
    if (home == parts_.end() || !home->is_open) home = parts_.insert(parts_.end(), {*domain, {}});
    home->nodes.push_back(node);
    homes_[node] = home - parts_.begin();
  }

  // Returns whether there is any. One operator alone is quicker as it is.
  bool make_kernels() {
    bool has_kernel = false;
    for (const Part& part : parts_) {
      if (part.nodes.size() < 2) continue;
      assemble(part.nodes, part.domain, examples_);
      has_kernel = true;
    }
    return has_kernel;
  }

 private:
  struct Part {
    Domain domain;
    std::vector<Node*> nodes;
    bool is_open = true;
  };

  const Tensor& result_of(const Node& node) const { return examples_[node.output()].tensor(); }

  Part* open_part_of(const Value* value) {
    const auto found = homes_.find(value->node());
    return found != homes_.end() && parts_[found->second].is_open ? &parts_[found->second]
                                                                  : nullptr;
  }

  // Broadcasting would set a reduction that has dropped its dimension against the wrong ones.
  bool lines_up(const Value* operand, const Node& user) const {
    return is_reduction(role_of(user)) ||
           examples_[operand].tensor().dim() == result_of(user).dim();
  }

  // None if the node has to run by itself.
  std::optional<Domain> domain_of(const Node& node) {
    const Role role = role_of(node);
    if (role == Role::None || role == Role::Wrapper) return std::nullopt;
    const Tensor& result = result_of(node);
    const std::optional<Dims> order = exact_order(result);
    if (!order || result.dim() == 0) return std::nullopt;
    if (is_reduction(role)) return domain_of_reduction(node);
    if (role == Role::Convert && is_complex(examples_[node.input()].tensor().dtype())) {
      return std::nullopt;
    }
    for (const Value* input : node.inputs()) {
      const Part* source = open_part_of(input);
      if (!source) continue;
      const Ints sizes = examples_[input].tensor().sizes();
      if (sizes != source->domain.sizes && sizes == result.sizes()) return source->domain;
    }
    Domain domain{result.sizes(), long_dims(*order, result.sizes())};
    for (const Value* input : node.inputs()) {
      const Datum& operand = examples_[input];
      if (!is_uniform(operand) && !reads_in_order(operand.tensor(), domain)) return std::nullopt;
    }
    return domain;
  }

  std::optional<Domain> domain_of_reduction(const Node& node) const {
    const Tensor& input = examples_[node.input()].tensor();
    const Datum& dim = examples_[node.input(1)];
    if (dim.is_none() || input.dim() == 0) return std::nullopt;
    const Dims dims = dim.is_number() ? Dims{dim.integer()} : dim.ints();
    if (dims.size() != 1 || wrap_dim(dims[0], input.dim()) != input.dim() - 1) return std::nullopt;
    if (input.size(-1) < 2 || input.size(-1) > kernels::kLongestRow || input.stride(-1) != 1 ||
        !is_floating(input.dtype()) || result_of(node).dtype() != input.dtype()) {
      return std::nullopt;
    }
    if (const Value* correction = input_named(node, "correction")) {
      // Larger corrections may have to warn, and float64 takes a further pass.
      const Datum& given = examples_[correction];
      const bool is_plain = given.is_none() || given.scalar().equals(0) || given.scalar().equals(1);
      if (!is_plain || input.dtype() == DType::Float64) return std::nullopt;
    }
    Dims order = all_dims(input.dim());
    std::reverse(order.begin(), order.end());
    return Domain{input.sizes(), long_dims(exact_order(input).value_or(order), input.sizes())};
  }

  Examples& examples_;
  std::vector<Part> parts_;
  std::unordered_map<const Node*, int64_t> homes_;
};

}  // namespace

std::shared_ptr<Graph> specialize(const Graph& group, const Data& inputs) {
  const UnseenCalls unseen;
  Data stand_ins;
  for (const Datum& input : inputs) {
    stand_ins.push_back(input.is_tensor() ? Datum(stand_in_for(input.tensor())) : input);
  }
  std::shared_ptr<Graph> graph = group.copy();
  Examples examples = examples_for(*graph, stand_ins);
  const auto is_wrapper = [](const Node* node) { return role_of(*node) == Role::Wrapper; };
  if (const std::vector<Node*> nodes = graph->block().nodes();
      std::ranges::any_of(nodes, is_wrapper)) {
    // From the last, so that each still has the inputs that the examples describe.
    for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
      if (is_wrapper(*node)) unwrap(**node, examples);
    }
    examples = examples_for(*graph, stand_ins);
  }
  Partition partition(examples);
  for (Node* node : graph->block().nodes()) partition.add(node);
  return partition.make_kernels() ? graph : nullptr;
}

}  // namespace rushlight::graph::fuser
