// Turns a method into a function of its arguments and its module's tensors.
#include <algorithm>
#include <unordered_map>

#include "graph/alias.h"
#include "graph/object.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

class Lowering {
 public:
  Lowering(const Graph& method, Object& self) : result_{method.copy(), {}, {}} {
    Graph& graph = *result_.graph;
    check<ErrorKind::Value>(!graph.inputs().empty() && graph.inputs()[0]->type.is(TypeKind::Object),
                            "a method's graph takes its module first, but this one does not");
    inline_calls(graph);
    inline_fork_wait(graph);
    lower_simple_tuples(graph);
    // Loops pass on unchanged what they merely carry.
    propagate_numbers(graph);
    modules_.push_back({graph.inputs()[0], Ref<Object>(&self), ""});
    for (size_t i = 0; i < modules_.size(); ++i) lower_uses(Module(modules_[i]));
    for (size_t i = modules_.size(); i-- > 1;) modules_[i].value->node()->destroy();
    graph.block().param_node()->erase_output(0);
  }

  LoweredGraph take() { return std::move(result_); }

 private:
  struct Module {
    Value* value;
    Ref<Object> object;
    std::string prefix;
  };

  void lower_uses(const Module& module) {
    std::vector<Use> uses = module.value->uses();
    std::sort(uses.begin(), uses.end(),
              [](const Use& a, const Use& b) { return a.user->is_before(*b.user); });
    for (const Use& use : uses) {
      Node* node = use.user;
      if (!node->is("prim::GetAttr")) {
        fail("cannot lower a graph that passes a module to {}\n{}", node->kind(),
             describe_place(*node));
      }
      const std::string name = module.prefix + node->get("name").text();
      const Datum datum = module.object->get(node->get("name").text());
      if (datum.is(DatumKind::Object)) {
        modules_.push_back({node->output(), Ref<Object>(&datum.object()), name + '.'});
        continue;
      }
      refuse_changes(*node->output(), name);
      Value* value = nullptr;
      {
        const InsertBefore here(node);
        value = value_for(datum, node->output()->type, name);
      }
      replace_node(node, value);
    }
  }

  static void refuse_changes(const Value& attribute, const std::string& name) {
    if (!attribute.type.is(TypeKind::List) && !attribute.type.is(TypeKind::Dict)) return;
    for (const Use& use : attribute.uses()) {
      if (use.index != 0 || !(own_effects(*use.user).written & 1)) continue;
      fail("cannot lower a graph that changes the attribute {}\n{}", name,
           describe_place(*use.user));
    }
  }

  Value* value_for(const Datum& datum, const Type& declared, const std::string& name) {
    Graph& graph = *result_.graph;
    const Type& type =
        declared.is(TypeKind::Optional) && !datum.is_none() ? declared.part() : declared;
    if (datum.is_tensor()) return input_for(datum.tensor(), name);
    const bool is_tuple = type.is(TypeKind::Tuple);
    if (!is_tuple && !(type.is(TypeKind::List) && is_mutable(type.part()))) {
      return graph.insert_constant(datum, type);
    }
    std::vector<Value*> items;
    for (const Datum& item : datum.items()) {
      const int64_t index = std::ssize(items);
      items.push_back(
          value_for(item, type.part(is_tuple ? index : 0), format_text("{}.{}", name, index)));
    }
    return graph.insert(is_tuple ? "prim::TupleConstruct" : "prim::ListConstruct", items, type)
        ->output();
  }

  Value* input_for(const Tensor& tensor, const std::string& name) {
    Value*& input = inputs_[tensor.impl()];
    if (!input) {
      input = result_.graph->block().add_input(Type::like(tensor), name);
      result_.tensors.push_back(tensor);
      result_.names.push_back(name);
    }
    return input;
  }

  LoweredGraph result_;
  // Each after the one that holds it.
  std::vector<Module> modules_;
  std::unordered_map<const TensorImpl*, Value*> inputs_;
};

}  // namespace

LoweredGraph lower_graph(const Graph& method, Object& self) {
  return Lowering(method, self).take();
}

}  // namespace rushlight::graph
