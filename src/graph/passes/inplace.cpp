// Replaces writes with functions. A tensor and its views are a family: a write to any of them makes
// a new value for the root, and the views are taken afresh from that where they are next used.
#include <algorithm>
#include <array>
#include <unordered_map>
#include <unordered_set>

#include "graph/alias.h"
#include "graph/codes.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

// A longer chain of views is left as it is, since each write would walk it.
constexpr int kMaxViewDepth = 16;

Value* call(std::string_view kind, Values arguments) {
  return insert_call(arguments[0]->node()->graph(), kind, arguments)->output();
}

// The node's inputs, with other values first.
std::vector<Value*> with_leading(Values leading, const Node& node) {
  std::vector<Value*> inputs(leading.begin(), leading.end());
  inputs.insert(inputs.end(), node.inputs().begin() + 1, node.inputs().end());
  return inputs;
}

Value* insert_like(const Node& model, const OpDef& op, Value* first) {
  const Operator& wrapped = operator_for(op);
  Node* node =
      model.graph().insert(wrapped.signature.name, with_leading(first, model), first->type);
  pin_overload(*node, wrapped);
  node->output()->type = model.output()->type;
  return node->output();
}

// How a changed view goes back into its parent.
enum class Inverse : uint8_t { None, Scatter, Narrow, Reshape, Itself, Permute };

Inverse inverse_of(const Node& node) {
  constexpr std::array<std::pair<std::string_view, Inverse>, 11> kInverses{{
      {"select", Inverse::Scatter},
      {"slice", Inverse::Scatter},
      {"diagonal", Inverse::Scatter},
      {"narrow", Inverse::Narrow},
      {"view", Inverse::Reshape},
      {"view_as", Inverse::Reshape},
      {"squeeze", Inverse::Reshape},
      {"unsqueeze", Inverse::Reshape},
      {"t", Inverse::Itself},
      {"transpose", Inverse::Itself},
      {"permute", Inverse::Permute},
  }};
  const OpDef* op = tensor_op_of(node);
  if (!op || op->schema.overload == "dtype") return Inverse::None;
  for (const auto& [name, inverse] : kInverses) {
    if (op->schema.name != name) continue;
    if (inverse == Inverse::Permute && !node.input(1)->constant() &&
        !made_by(node.input(1), "prim::ListConstruct")) {
      break;
    }
    // A start that counts from the end has no stop that slice_scatter could take.
    if (inverse == Inverse::Narrow && constant_integer(node.input(2)).value_or(-1) < 0) break;
    return inverse;
  }
  return Inverse::None;
}

std::optional<Dims> inverse_permutation(const Value* dims) {
  Dims order;
  if (dims->constant()) order = dims->constant()->ints();
  for (const Value* dim : dims->node()->inputs()) {
    const std::optional<int64_t> known = constant_integer(dim);
    if (!known) return {};
    order.push_back(*known);
  }
  Dims inverse(order.size());
  for (int64_t i = 0; i < order.size(); ++i) {
    if (order[i] < -order.size() || order[i] >= order.size()) return {};
    inverse[order[i] < 0 ? order[i] + order.size() : order[i]] = i;
  }
  return inverse;
}

Value* put_back(const Node& view, Value* parent, Value* changed) {
  switch (inverse_of(view)) {
    case Inverse::Scatter:
      return call(view.kind() + "_scatter", with_leading({parent, changed}, view));
    case Inverse::Narrow:
      return call("aten::slice_scatter", {parent, changed, view.input(1), view.input(2),
                                          call("aten::add", {view.input(2), view.input(3)})});
    case Inverse::Reshape:
      return call("aten::reshape_as", {changed, parent});
    case Inverse::Permute:
      return call("aten::permute", {changed, view.graph().insert_constant(
                                                 Datum::ints(*inverse_permutation(view.input(1))),
                                                 Type::list(TypeKind::Int))});
    default:
      return insert_like(view, *tensor_op_of(view), changed);
  }
}

// The operator, if the node writes to its first input alone and gives that back.
const OpDef* in_place_op(const Node& node) {
  const OpDef* op = tensor_op_of(node);
  const bool fits = op && op->returns_written && op->written_arguments == 1 &&
                    op->schema.arguments[0].type == ArgType::Tensor;
  return fits ? op : nullptr;
}

// Null if there is none.
const OpDef* functional_form(const OpDef& op) {
  if (op.functional) return op.functional;
  const std::string& name = op.schema.name;
  const auto is_alike = [](const Parameter& a, const Parameter& b) { return a.type == b.type; };
  for (const Operator* other : operators_named("aten::" + name.substr(0, name.size() - 1))) {
    const OpDef* found = other->tensor_op;
    if (found && found->written_arguments == 0 && !name.starts_with("resize") &&
        name != "bernoulli_" && name != "normal_" &&
        std::ranges::equal(found->schema.arguments, op.schema.arguments, is_alike)) {
      return found;
    }
  }
  return nullptr;
}

// A write keeps its tensor's dtype, where a function promotes, or gives bool.
bool may_change_dtype(const Node& node, const OpDef& op) {
  constexpr std::array<std::string_view, 10> kOwnDtype{"eq_", "ne_",      "lt_", "le_",  "gt_",
                                                       "ge_", "logical_", "cum", "sign", "float_"};
  // Written as an in-place operator, its functional form works on a copy.
  if (op.functional && op.functional->decomposition && op.kernel && !op.functional->kernel)
    return false;
  const std::string& name = op.schema.name;
  if (std::ranges::any_of(kOwnDtype,
                          [&](std::string_view start) { return name.starts_with(start); })) {
    return true;
  }
  const std::optional<DType> own = node.input(0)->type.facts().dtype;
  return std::any_of(node.inputs().begin() + 1, node.inputs().end(), [&](const Value* input) {
    const Type& type = input->type.is(TypeKind::Optional) ? input->type.part() : input->type;
    return type.is_tensor() && (!own || type.facts().dtype != own);
  });
}

Value* insert_function(const Node& write, Value* self) {
  const OpDef& op = *in_place_op(write);
  Graph& graph = write.graph();
  if (op.schema.name == "zero_") return call("aten::fill", {self, graph.insert_constant(0)});

  if (op.schema.name == "copy_") {
    if (write.input(1)->type.is_number()) return call("aten::fill", {self, write.input(1)});
    // The mask brings the strides, and `self` still gets its gradient of zeros.
    const Keyword as_bool{"dtype", graph.insert_constant(code_of(DType::Bool))};
    Value* nowhere = insert_call(graph, "aten::zeros_like", self, as_bool)->output();
    return call("aten::where", {nowhere, self, call("aten::type_as", {write.input(1), self})});
  }
  Value* result = insert_like(write, *functional_form(op), self);
  if (!may_change_dtype(write, op)) return result;
  result->type = TypeKind::Tensor;
  return call("aten::type_as", {result, self});
}

class Remover {
 public:
  Remover(Graph& graph, bool writes_inputs) : graph_(graph), writes_inputs_(writes_inputs) {}

  void run() {
    std::vector<Node*> writes;
    for (Node* node : graph_.block().all_nodes()) {
      if (!in_place_op(*node)) continue;
      node->output()->replace_uses_with(node->input(0));
      writes.push_back(node);
    }
    if (writes.empty()) return;
    const AliasAnalysis aliases(graph_);
    std::unordered_set<const Value*> tried;
    for (const Node* write : writes) {
      Value* root = root_of(write->input(0));
      if (root && tried.insert(root).second) adopt_family(root, aliases);
    }
    rewrite(graph_.block());
  }

 private:
  struct Member {
    Value* root = nullptr;
    // Null for the root.
    Value* parent = nullptr;
    // The root's value when the view was made.
    Value* made_from = nullptr;
    // The view as it was last taken afresh, and from which value of the root.
    Value* fresh = nullptr;
    Value* fresh_from = nullptr;
  };

  static bool is_invertible(const Node& node) {
    const Inverse inverse = inverse_of(node);
    return inverse == Inverse::Permute ? inverse_permutation(node.input(1)).has_value()
                                       : inverse != Inverse::None;
  }

  static Value* root_of(Value* value) {
    for (int depth = 0; is_invertible(*value->node()); ++depth) {
      if (depth == kMaxViewDepth) return nullptr;
      value = value->node()->input(0);
    }
    return value;
  }

  // Whether nothing but the value itself leads to its memory.
  bool is_private(const Value* value) const {
    for (int depth = 0; depth < kMaxViewDepth; ++depth) {
      const Node* node = value->node();
      if (node == graph_.block().param_node()) return !writes_inputs_ && value->type.is_tensor();
      const OpDef* op = tensor_op_of(*node);
      if (!op || op->written_arguments != 0 || own_effects(*node).keeps_arguments) {
        return false;
      }
      if (!op->may_alias) return true;
      // Some views repeat their elements, and a detached one has a history of its own.
      const bool is_plain = !op->is_view && !op->schema.name.starts_with("expand") &&
                            !op->schema.name.starts_with("broadcast");
      value = node->input(0);
      if (!is_plain || value->uses().size() != 1 || value->node()->block() != node->block()) break;
      while (is_invertible(*value->node()) && value->node()->input(0)->uses().size() == 1 &&
             value->node()->input(0)->node()->block() == node->block() && ++depth < kMaxViewDepth) {
        value = value->node()->input(0);
      }
    }
    return false;
  }

  static bool only_reads(const Use& use, const AliasAnalysis& aliases) {
    const Node& user = *use.user;
    if (user.is("prim::ListConstruct")) {
      return std::ranges::all_of(user.output()->uses(), [&](const Use& next) {
        return tensor_op_of(*next.user) && only_reads(next, aliases) &&
               aliases.is_unchanged(user.output(), user, *next.user);
      });
    }
    const Effects effects = own_effects(user);
    if (effects.is_opaque || (use.index < 32 && (effects.written >> use.index & 1))) return false;
    if (const OpDef* op = tensor_op_of(user)) {
      return !op->schema.arguments[use.index].alias_set && !effects.keeps_arguments;
    }
    return (operator_of(user) || user.is("prim::Print")) && effects.written == 0 &&
           !user.is("aten::__is__") && !user.is("aten::__isnot__") &&
           std::none_of(user.outputs().begin(), user.outputs().end(), [](const Value* output) {
             return is_mutable(output->type) && !output->type.is_list_of(TypeKind::Int);
           });
  }

  static bool is_convertible(const Node& write) {
    const OpDef* op = in_place_op(write);
    return op && (op->schema.name == "copy_" || op->schema.name == "zero_" || functional_form(*op));
  }

  // The node of that block that is this one, or holds it.
  static const Node* within(const Block* block, const Node* node) {
    while (node->block() != block) node = node->block()->owner();
    return node;
  }

  void adopt_family(Value* root, const AliasAnalysis& aliases) {
    if (!is_private(root)) return;
    const Block* home = root->node()->block();
    std::vector<std::pair<Value*, int>> family{{root, 0}};
    std::vector<Node*> writes;
    // Uses that may keep an alias, which is harmless only once the last write is over.
    std::vector<const Node*> keepers;
    for (size_t i = 0; i < family.size(); ++i) {
      const auto [member, depth] = family[i];
      for (const Use& use : member->uses()) {
        Node* user = use.user;
        const auto is_steady = [&](const Value* input) {
          return !input->type.is(TypeKind::List) || !aliases.is_written(input);
        };
        const bool makes_view =
            use.index == 0 && depth < kMaxViewDepth && is_invertible(*user) &&
            std::all_of(user->inputs().begin(), user->inputs().end(), is_steady);
        if (makes_view) {
          family.emplace_back(user->output(), depth + 1);
        } else if (use.index == 0 && is_convertible(*user)) {
          writes.push_back(user);
        } else if (!only_reads(use, aliases)) {
          keepers.push_back(user);
          continue;
        }
        if (aliases.modes_may_differ(*root->node(), *user)) return;
      }
    }
    if (writes.empty()) return;
    const Node* last = within(home, writes[0]);
    for (const Node* write : writes) {
      // Such as t_, which changes what the one handle shows.
      if (in_place_op(*write)->is_view && family.size() > 1) return;
      if (last->is_before(*within(home, write))) last = within(home, write);
    }
    for (const Node* keeper : keepers) {
      if (!last->is_before(*within(home, keeper))) return;
    }

    for (const auto& entry : family) {
      Value* member = entry.first;
      members_[member] = {root, member == root ? nullptr : member->node()->input(0)};
    }
    current_[root] = root;
    std::unordered_set<const Node*> carriers;
    for (const Node* write : writes) {
      writes_.insert(write);
      for (const Block* block = write->block(); block != home; block = block->owner()->block()) {
        if (carriers.insert(block->owner()).second) carried_[block->owner()].push_back(root);
      }
    }
  }

  // What the member holds by now. New nodes go before the insert point.
  Value* present(Value* value) {
    const auto found = members_.find(value);
    if (found == members_.end()) return value;
    Member& member = found->second;
    Value* root = current_[member.root];
    if (!member.parent) return root;
    if (member.made_from == root) return value;
    if (member.fresh_from != root ||
        member.fresh->node()->block() != graph_.insert_point->block()) {
      const Node& view = *value->node();
      Value* parent = present(member.parent);
      member.fresh = insert_like(view, *tensor_op_of(view), parent);
      member.fresh_from = root;
    }
    return member.fresh;
  }

  void replace_write(Node* write, Value* target) {
    Value* changed = insert_function(*write, write->input(0));
    changed->type = write->output()->type;
    for (; members_[target].parent; target = members_[target].parent) {
      Value* parent = members_[target].parent;
      changed = put_back(*target->node(), present(parent), changed);
      changed->type = parent->type;
    }
    current_[target] = changed;
  }

  void rewrite_control_flow(Node* node) {
    const std::vector<Value*> roots = std::move(carried_[node]);
    std::vector<Value*> before;
    before.reserve(roots.size());
    for (Value* root : roots) before.push_back(current_[root]);
    for (Block* block : node->blocks()) {
      for (size_t i = 0; i < roots.size(); ++i) {
        current_[roots[i]] = before[i];
        if (!node->is("prim::Loop")) continue;
        node->add_input(before[i]);
        current_[roots[i]] = block->add_input(roots[i]->type);
      }
      rewrite(*block);
      for (Value* root : roots) block->add_output(current_[root]);
    }
    for (Value* root : roots) current_[root] = node->add_output(root->type);
  }

  void rewrite(const Block& block) {
    std::vector<Node*> nodes = block.nodes();
    nodes.push_back(block.return_node());
    for (Node* node : nodes) {
      Value* first = node->inputs().empty() ? nullptr : node->input(0);
      {
        const InsertBefore here(node);
        for (int64_t i = 0; i < std::ssize(node->inputs()); ++i) {
          Value* value = present(node->input(i));
          if (value != node->input(i)) node->replace_input(i, value);
        }
        if (writes_.contains(node)) replace_write(node, first);
      }
      if (writes_.contains(node)) {
        node->destroy();
      } else if (!node->blocks().empty()) {
        rewrite_control_flow(node);
      } else if (const auto view =
                     node->outputs().empty() ? members_.end() : members_.find(node->output());
                 view != members_.end() && view->second.parent) {
        view->second.made_from = current_[view->second.root];
      }
    }
  }

  Graph& graph_;
  bool writes_inputs_;
  std::unordered_map<const Value*, Member> members_;
  std::unordered_map<const Value*, Value*> current_;
  std::unordered_set<const Node*> writes_;
  // The roots that are written to inside each branch or loop, and made outside it.
  std::unordered_map<const Node*, std::vector<Value*>> carried_;
};

void absorb_appends(Node* list) {
  std::vector<Use> uses = list->output()->uses();
  std::sort(uses.begin(), uses.end(),
            [](const Use& a, const Use& b) { return a.user->is_before(*b.user); });
  for (const Use& use : uses) {
    Node* append = use.user;
    if (!append->is("aten::append") || append->block() != list->block() || use.index != 0 ||
        append->input(1) == list->output() ||
        (!append->outputs().empty() && append->output()->is_used())) {
      return;
    }
    list->add_input(append->input(1));
    list->move_before(append);
    append->destroy();
  }
}

}  // namespace

bool remove_inplace_ops(Graph& graph, bool writes_inputs) {
  for (Node* node : graph.block().all_nodes()) {
    if (node->is("prim::ListConstruct")) absorb_appends(node);
  }
  Remover(graph, writes_inputs).run();
  eliminate_dead_code(graph);
  const std::vector<Node*> nodes = graph.block().nodes();
  return std::none_of(nodes.begin(), nodes.end(),
                      [](const Node* node) { return is_writer(*node); });
}

}  // namespace rushlight::graph
