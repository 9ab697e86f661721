// Puts the bodies of calls and forks in their places.
#include <algorithm>
#include <unordered_map>

#include "graph/passes/attribute_path.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"
#include "graph/subgraph.h"

namespace rushlight::graph {
namespace {

std::string joined(const std::string& outer, const std::string& inner) {
  return outer.empty() || inner.empty() ? outer + inner : outer + '.' + inner;
}

constexpr int64_t kMostInlinedNodes = 4'000'000;

// Graphs that each call the next one twice are a small file, but inline to an exponential size.
int64_t checked_inlined_size(const Graph& graph, std::unordered_map<const Graph*, int64_t>& known,
                             int depth) {
  if (const auto found = known.find(&graph); found != known.end()) return found->second;
  check(depth <= kMaxNesting, "calls and blocks nest more than {} deep", kMaxNesting);
  int64_t size = 0;
  for (const Node* node : graph.block().all_nodes()) {
    ++size;
    for (const char* name : {"callee", "Subgraph"}) {
      if (const Datum* body = node->find(name))
        size += checked_inlined_size(*body->graph(), known, depth + 1);
    }
    check(size <= kMostInlinedNodes, "with its calls inlined, the graph has more than {} nodes",
          kMostInlinedNodes);
  }
  return known[&graph] = size;
}

// For the nodes between two of one block. Those without a scope take `scope`.
void inline_between(const Node* before, const Node* end, const std::string& scope, int depth) {
  check(depth <= kMaxNesting, "calls and blocks nest more than {} deep", kMaxNesting);
  for (Node* node = before->next(); node != end;) {
    Node* next = node->next();
    if (node->scope.empty()) node->scope = scope;
    for (const Block* block : node->blocks()) {
      inline_between(block->param_node(), block->return_node(), scope, depth + 1);
    }
    if (const Datum* callee = node->find("callee")) {
      const std::string path = node->is("prim::CallMethod") ? attribute_path(node->input()) : "";
      if (!path.empty()) node->scope = path;
      const std::string inner_scope = node->scope;
      const std::shared_ptr<Graph> body = callee->graph();
      const Node* start = node->previous();
      replace_with_graph(node, *body);
      inline_between(start, next, inner_scope, depth + 1);
    } else if (node->is("prim::fork")) {
      const std::shared_ptr<Graph> task = node->get("Subgraph").graph()->copy();
      inline_between(task->block().param_node(), task->block().return_node(), scope, depth + 1);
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
  std::unordered_map<const Graph*, int64_t> sizes;
  checked_inlined_size(graph, sizes, 0);
  inline_between(graph.block().param_node(), graph.block().return_node(), "", 0);
}

void inline_fork_wait(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (!node->is_destroyed() && node->is("prim::fork")) inline_fork(node);
  }
}

}  // namespace rushlight::graph
