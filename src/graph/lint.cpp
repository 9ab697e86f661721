// The invariants of a graph.
#include "graph/ir.h"
#include "graph/text.h"

namespace rushlight::graph {
namespace {

class Linter {
 public:
  explicit Linter(const Graph& graph) : visible_(graph.value_count()) { visit(graph.block(), 0); }

 private:
  static void require(bool holds, const Node& node, const char* rule) {
    if (!holds) fail("the graph is malformed: {}:\n{}", rule, node);
  }

  static void check_arity(const Node& node) {
    const size_t inputs = node.inputs().size();
    const size_t outputs = node.outputs().size();
    const std::vector<Block*>& blocks = node.blocks();
    if (node.is("prim::If")) {
      require(inputs == 1 && blocks.size() == 2, node, "an If has a condition and two blocks");
      for (const Block* block : blocks) {
        require(block->inputs().empty() && block->outputs().size() == outputs, node,
                "each branch takes nothing, and returns as many values as the If does");
      }
    } else if (node.is("prim::Loop")) {
      require(
          inputs == outputs + 2 && blocks.size() == 1, node,
          "a Loop has one block, and takes a count, a condition and each value that it returns");
      require(
          blocks[0]->inputs().size() == outputs + 1 && blocks[0]->outputs().size() == outputs + 1,
          node, "a Loop's block takes an index and returns a condition, with each carried value");
    } else if (node.is("prim::Constant")) {
      require(inputs == 0 && outputs == 1, node, "a constant has no inputs and one output");
    }
  }

  void check_inputs(const Node& node) const {
    for (const Value* input : node.inputs()) {
      require(visible_[input->id()], node, "a value is used where it is not defined");
    }
  }

  void show_outputs(const Node& node, bool visible) {
    for (const Value* output : node.outputs()) visible_[output->id()] = visible;
  }

  void visit(const Block& block, int depth) {
    check(depth <= kMaxNesting, "blocks cannot be nested more than {} deep", kMaxNesting);
    show_outputs(*block.param_node(), true);
    for (const Node* node : block.nodes()) {
      check_inputs(*node);
      for (const Block* inner : node->blocks()) visit(*inner, depth + 1);
      check_arity(*node);
      show_outputs(*node, true);
    }
    check_inputs(*block.return_node());
    for (const Node* node = block.param_node(); node; node = node->next())
      show_outputs(*node, false);
  }

  std::vector<bool> visible_;
};

}  // namespace

void lint(const Graph& graph) { const Linter linter(graph); }

}  // namespace rushlight::graph
