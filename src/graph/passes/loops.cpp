// Unrolls the loops that count their trips.
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

constexpr int64_t kMaxBodyNodes = 32;
constexpr int64_t kMaxTripsWrittenOut = 64;
constexpr int64_t kTripsAtATime = 8;

// Stops counting once it is past the limit.
int64_t count_work(const Block& block, int64_t limit) {
  int64_t count = 0;
  for (Node* node = block.param_node()->next(); node != block.return_node() && count <= limit;
       node = node->next()) {
    count += node->is("prim::Constant") ? 0 : 1;
    for (const Block* inner : node->blocks()) count += count_work(*inner, limit - count);
  }
  return count;
}

bool is_counted(const Node& loop) {
  return constant_integer(loop.input(1)) == 1 &&
         constant_integer(loop.blocks().at(0)->return_node()->input(0)) == 1;
}

// Inserts one trip, and returns what it carries on.
std::vector<Value*> insert_trip(const Block& body, Value* index, std::vector<Value*> carried) {
  carried.insert(carried.begin(), index);
  carried = index->node()->graph().insert_copy(body, carried);
  carried.erase(carried.begin());
  return carried;
}

Value* insert_arithmetic(std::string_view kind, Value* a, Value* b) {
  return insert_call(a->node()->graph(), kind, {a, b})->output();
}

// A loop that runs `width` trips of the model's body on each of its own. The first value that it
// carries is the index of the next trip.
std::vector<Value*> insert_loop(const Node& model, Value* trips, int64_t width, Values carried) {
  Graph& graph = model.graph();
  Node* loop = graph.insert("prim::Loop", {trips, model.input(1)});
  Block* body = loop->add_block();
  body->add_input(TypeKind::Int);
  std::vector<Value*> state;
  for (int64_t i = 0; i < carried.size(); ++i) {
    const Type type = i == 0 ? Type(TypeKind::Int) : model.output(i - 1)->type;
    loop->add_input(carried[i]);
    loop->add_output(type);
    state.push_back(body->add_input(type));
  }
  const InsertBefore inside(body);
  Value* index = state.front();
  state.erase(state.begin());
  Value* one = graph.insert_constant(1);
  for (int64_t i = 0; i < width; ++i) {
    state = insert_trip(*model.blocks()[0], index, std::move(state));
    index = insert_arithmetic("aten::add", index, one);
  }
  body->add_output(model.input(1));
  body->add_output(index);
  for (Value* value : state) body->add_output(value);
  return loop->outputs();
}

std::vector<Value*> insert_unrolled(Node* loop) {
  Graph& graph = loop->graph();
  const InsertBefore here(loop);
  std::vector<Value*> carried(loop->inputs().begin() + 2, loop->inputs().end());
  Value* trips = loop->input(0);
  if (const std::optional<int64_t> count = constant_integer(trips);
      count && *count <= kMaxTripsWrittenOut) {
    for (int64_t i = 0; i < *count; ++i) {
      carried = insert_trip(*loop->blocks()[0], graph.insert_constant(i), std::move(carried));
    }
    return carried;
  }
  carried.insert(carried.begin(), graph.insert_constant(0));
  Value* rounds = insert_arithmetic("aten::floordiv", trips, graph.insert_constant(kTripsAtATime));
  carried = insert_loop(*loop, rounds, kTripsAtATime, carried);
  carried = insert_loop(*loop, insert_arithmetic("aten::sub", trips, carried[0]), 1, carried);
  carried.erase(carried.begin());
  return carried;
}

// Inner loops go first, which mostly leaves the outer ones too large.
void unroll_in(const Block& block) {
  for (Node* node : block.nodes()) {
    for (const Block* inner : node->blocks()) unroll_in(*inner);
    if (node->is("prim::Loop") && is_counted(*node) &&
        count_work(*node->blocks()[0], kMaxBodyNodes) <= kMaxBodyNodes) {
      replace_node(node, insert_unrolled(node));
    }
  }
}

}  // namespace

void unroll_loops(Graph& graph) {
  unroll_in(graph.block());
  eliminate_dead_code(graph);
}

}  // namespace rushlight::graph
