#include "graph/passes/fast_path.h"

#include <algorithm>

#include "graph/passes/edit.h"
#include "graph/passes/inference.h"
#include "graph/passes/passes.h"
#include "graph/passes/weighted.h"
#include "graph/program.h"
#include "profiler/observer.h"

namespace rushlight::graph {
namespace {

struct HeldPath final : RefCounted {
  explicit HeldPath(FastPath path) : path(std::move(path)) {}
  FastPath path;
};

}  // namespace

void set_fast_path(Node* group, FastPath path) {
  group->set("kernel", Datum::opaque(make_ref<HeldPath>(std::move(path))));
}

GroupInput::GroupInput(const Node& group, const Value* value) {
  if (!value) return;
  if (const Datum* constant = value->constant()) {
    constant_ = *constant;
    return;
  }
  const std::vector<Value*>& inputs = group.inputs();
  index_ = std::find(inputs.begin(), inputs.end(), value) - inputs.begin();
  check(index_ < std::ssize(inputs), "{} does not take the value that it needs", group.kind());
}

bool can_run_at_last(Span<Node*> chain, const AliasAnalysis& aliases) {
  const Node& last = *chain.back();
  const Value* carried = nullptr;
  for (const Node* node : chain.drop_last()) {
    for (const Value* input : node->inputs()) {
      if (input != carried && !aliases.is_unchanged(input, *node, last)) return false;
    }
    carried = node->output();
  }
  return !aliases.modes_may_differ(*chain.front(), last);
}

Operation prepare_fast_path(const Node& node) {
  const Datum* kernel = node.find("kernel");
  const auto* held = kernel ? dynamic_cast<const HeldPath*>(&kernel->opaque()) : nullptr;
  check(held, "{} has no kernel: only the optimiser can make one", node.kind());
  return [path = held->path, kind = node.kind(),
          plain = std::make_shared<const Program>(*node.get("Subgraph").graph())](Call& call) {
    const profiler::Range range(kind, {}, profiler::Scope::Function);
    if (!path(call)) call.give_all(plain->run(call.inputs()));
  };
}

void optimize_for_inference(Graph& graph) {
  const PlainCalls plain;
  remove_dropout(graph);
  straighten_chains(graph);
  fuse_attention(graph);
  pack_weights(graph);
  keep_channels_last(graph);
  eliminate_dead_code(graph);
}

}  // namespace rushlight::graph
