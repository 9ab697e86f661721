// Small questions and edits that several passes share.
#pragma once

#include <optional>

#include "core/layers.h"
#include "graph/ir.h"

namespace rushlight::graph {

// Of a constant int or bool.
inline std::optional<int64_t> constant_integer(const Value* value) {
  const Datum* constant = value->constant();
  if (!constant || !(constant->is(DatumKind::Int) || constant->is(DatumKind::Bool))) return {};
  return constant->integer();
}

// Null unless a node of that kind makes the value.
inline Node* made_by(const Value* value, std::string_view kind) {
  return value->node()->is(kind) ? value->node() : nullptr;
}

// Hands the uses of the node's outputs to the values, which may be its own inputs, and destroys it.
inline void replace_node(Node* node, Values values) {
  const std::vector<Value*> kept(values.begin(), values.end());
  check(kept.size() == node->outputs().size(), "a {} has {} outputs, but is given {} values",
        node->kind(), node->outputs().size(), kept.size());
  for (Value* output : node->outputs()) output->replace_uses_with(kept[output->index()]);
  node->destroy();
}

// Before the insert point.
inline Node* insert_tuple(Graph& graph, Values items) {
  std::vector<Type> types;
  for (const Value* item : items) types.push_back(item->type);
  return graph.insert("prim::TupleConstruct", items, Type::tuple(std::move(types)));
}

// For a scope, operators run plainly: no tracer, mode or profiler of this thread sees them.
class PlainCalls {
 public:
  explicit PlainCalls(bool with_grad = false) : before_(thread_layers) {
    thread_layers = {};
    set_excluded(Layer::Autograd, !with_grad);
  }
  PlainCalls(const PlainCalls&) = delete;
  PlainCalls& operator=(const PlainCalls&) = delete;
  ~PlainCalls() { thread_layers = before_; }

 private:
  ThreadLayers before_;
};

}  // namespace rushlight::graph
