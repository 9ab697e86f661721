// Folds batch norm into convolution in a module that keeps its submodules and parameters.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "graph/passes/edit.h"
#include "graph/passes/inference.h"
#include "graph/passes/passes.h"
#include "graph/passes/weighted.h"
#include "ops/define.h"

namespace rushlight::graph {
namespace {

bool reads(const Value* value, std::string_view attribute) {
  return made_by(value, "prim::GetAttr") && value->node()->get("name").text() == attribute;
}

// A node that convolves with a submodule's weight and bias, and the batch norm after it, if any.
struct Site {
  Node* convolution;
  Node* norm;
};

struct ModuleUses {
  Object* module = nullptr;
  std::vector<Site> sites;
  const Object* norm = nullptr;
  // Something would notice if the weight and the bias took in the batch norm.
  bool is_blocked = false;
};

class ModuleFolder {
 public:
  explicit ModuleFolder(Object& module) {
    visit(module);
    for (const auto& entry : uses_) {
      if (entry.second.norm && !entry.second.is_blocked) fold(entry.second);
    }
    for (Graph* graph : graphs_) eliminate_dead_code(*graph);
  }

 private:
  void visit(Object& module) {
    if (!visited_.insert(&module).second) return;
    for (const auto& method : module.methods) scan(*method.second->graph_to_edit(), module);
    for (const Object::Attribute& attribute : module.attributes()) {
      if (attribute.value.is(DatumKind::Object)) visit(attribute.value.object());
    }
  }

  // Null unless the value is an attribute of a known module.
  Object* owner(const Value* value) const {
    const auto found =
        made_by(value, "prim::GetAttr") ? modules_.find(value->node()->input()) : modules_.end();
    return found == modules_.end() ? nullptr : found->second;
  }
  Datum attribute(const Value* value) const {
    const auto found =
        owner(value) ? owner(value)->find(value->node()->get("name").text()) : std::nullopt;
    return found ? found->value : Datum();
  }

  void scan(Graph& graph, Object& self) {
    graphs_.push_back(&graph);
    inline_calls(graph);
    modules_[graph.inputs().at(0)] = &self;
    for (Node* node : graph.block().all_nodes()) {
      if (!node->is("prim::GetAttr")) continue;
      const Value* read = node->output();
      if (const Datum held = attribute(read); held.is(DatumKind::Object)) {
        modules_[read] = &held.object();
      } else if (reads(read, "training") && held.is(DatumKind::Bool) && !held.boolean() &&
                 owner(read) != &self && owner(read)->find("running_mean")) {
        const InsertBefore point(node);
        replace_node(node, graph.insert_constant(false));
      }
    }
    propagate_numbers(graph);
    eliminate_dead_code(graph);
    for (Node* node : graph.block().all_nodes()) {
      for (int64_t i = 0; i < std::ssize(node->inputs()); ++i) note_use(node, i, self);
    }
  }

  void note_use(Node* user, int64_t index, const Object& self) {
    const Value* value = user->input(index);
    if (const auto found = modules_.find(value); found != modules_.end()) {
      if (!user->is("prim::GetAttr")) uses_[found->second].is_blocked = true;
      return;
    }
    if (!owner(value) || (!reads(value, "weight") && !reads(value, "bias"))) return;
    ModuleUses& uses = uses_[owner(value)];
    uses.module = owner(value);
    if (!convolves_with(*user, uses.module) || index == 0) {
      uses.is_blocked = true;
    } else if (index == 1) {
      Node* norm = norm_after(*user);
      const Object* norm_module = norm ? owner(norm->input(3)) : nullptr;
      uses.sites.push_back({user, norm});
      // Its own methods give the folded result from now on.
      if (uses.module == &self && !norm) return;
      uses.is_blocked |= !norm_module || (uses.norm && uses.norm != norm_module);
      uses.norm = norm_module;
    }
  }

  bool convolves_with(const Node& node, const Object* module) const {
    if (node.kind().find("conv") == std::string::npos || node.inputs().size() < 3) return false;
    const Value* bias = node.input(2);
    return reads(node.input(1), "weight") && owner(node.input(1)) == module &&
           (bias->type.is(TypeKind::None) || (reads(bias, "bias") && owner(bias) == module));
  }

  static Node* norm_after(const Node& convolution) {
    Node* norm = nullptr;
    for (const Use& use : convolution.output()->uses()) {
      if (use.user->is("aten::dim")) continue;
      if (norm || !use.user->is("aten::batch_norm") || use.index != 0) return nullptr;
      norm = use.user;
    }
    return norm;
  }

  // A copy with constants in place of attributes, which nothing uses.
  Node* with_constants(Node* node) const {
    Graph& graph = node->graph();
    const InsertBefore point(node);
    const auto fixed = [&](Value* input) {
      if (!owner(input)) return input;
      const Datum held = attribute(input);
      return graph.insert_constant(held.is_tensor() ? detach(held.tensor()) : held);
    };
    return graph.create_copy(*node, fixed)->move_before(node);
  }

  void fold(const ModuleUses& uses) const {
    const auto has_norm = [](const Site& site) { return site.norm != nullptr; };
    const Site& first = *std::find_if(uses.sites.begin(), uses.sites.end(), has_norm);
    std::optional<WeightedNode> layer = WeightedNode::of(with_constants(first.convolution));
    const std::optional<Affine> affine =
        layer ? affine_of_batch_norm(*with_constants(first.norm), *layer) : std::nullopt;
    if (!affine) return;
    apply_affine(*layer, *affine);
    uses.module->set("weight", layer->weight);
    uses.module->add({"bias", TypeKind::Tensor, Object::Role::Parameter, layer->bias});
    for (const Site& site : uses.sites) {
      Node* node = site.convolution;
      const InsertBefore point(node);
      Value* module = node->input(1)->node()->input();
      Node* read = node->graph().insert("prim::GetAttr", module, {TypeKind::Tensor});
      node->replace_input(2, read->set("name", "bias")->output());
      if (site.norm) replace_node(site.norm, node->output());
    }
  }

  std::unordered_set<const Object*> visited_;
  std::vector<Graph*> graphs_;
  std::unordered_map<const Value*, Object*> modules_;
  std::unordered_map<const Object*, ModuleUses> uses_;
};

}  // namespace

Ref<Object> fold_batch_norm_modules(const Object& module) {
  const PlainCalls plain;
  Ref<Object> folded = module.copy(false);
  link_calls(*folded);
  const ModuleFolder folder(*folded);
  return folded;
}

}  // namespace rushlight::graph
