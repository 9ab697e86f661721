// Puts the bodies of calls and forks in their places.
#include <algorithm>

#include "graph/limits.h"
#include "graph/passes/attribute_path.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"
#include "graph/subgraph.h"

namespace rushlight::graph {
namespace {

std::string joined(const std::string& outer, const std::string& inner) {
  return outer.empty() || inner.empty() ? outer + inner : outer + '.' + inner;
}

// For the nodes between two of one block. Those without a scope take `scope`.
void inline_between(const Node* before, const Node* end, const std::string& scope) {
  for (Node* node = before->next(); node != end;) {
    Node* next = node->next();
    if (node->scope.empty()) node->scope = scope;
    for (const Block* block : node->blocks()) {
      inline_between(block->param_node(), block->return_node(), scope);
    }
    if (const Datum* callee = node->find("callee")) {
      const std::string path = node->is("prim::CallMethod") ? attribute_path(node->input()) : "";
      if (!path.empty()) node->scope = path;
      const std::string inner_scope = node->scope;
      const std::shared_ptr<Graph> body = callee->graph();
      const Node* start = node->previous();
      replace_with_graph(node, *body);
      inline_between(start, next, inner_scope);
    } else if (node->is("prim::fork")) {
      const std::shared_ptr<Graph> task = node->get("Subgraph").graph()->copy();
      inline_between(task->block().param_node(), task->block().return_node(), scope);
      node->set("Subgraph", task);
    }
    node = next;
  }
}

void inline_fork(Node* fork) {
  Value* future = fork->output();
  const std::vector<Use> uses = future->uses();
  if (!std::ranges::all_of(uses, [](const Use& use) { return use.user->is("aten::wait"); })) return;
  const std::shared_ptr<Graph> task = fork->get("Subgraph").graph()->copy();
  inline_fork_wait(*task);
  {
    const InsertBefore here(fork);
    const std::vector<Value*> results = fork->graph().insert_copy(task->block(), fork->inputs());
    Value* result =
        results.size() == 1 ? results[0] : insert_tuple(fork->graph(), results)->output();
    for (const Use& use : uses) replace_node(use.user, result);
  }
  fork->destroy();
}

}  // namespace

std::string attribute_path(const Value* module) {
  std::string path;
  for (int depth = 0; depth < kMaxNesting && made_by(module, "prim::GetAttr"); ++depth) {
    path = joined(module->node()->get("name").text(), path);
    module = module->node()->input();
  }
  return path;
}

void inline_calls(Graph& graph) {
  SizeLimit().enforce(graph);
  inline_between(graph.block().param_node(), graph.block().return_node(), "");
}

void inline_fork_wait(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (!node->is_destroyed() && node->is("prim::fork")) inline_fork(node);
  }
}

}  // namespace rushlight::graph
