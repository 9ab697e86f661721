// The one intermediate form: static single assignment, with blocks for control flow.
//
// Kinds and conventions are TorchScript's. An operator's node, such as aten::add, takes every
// argument of its schema as an input and has an output for each return. The other kinds:
//
//   prim::Constant[value]                 with no value, None
//   prim::If(condition)                   two blocks without inputs
//   prim::Loop(trips, go, carried...)     one block: (index, carried...) -> (go, carried...)
//   prim::ListConstruct, ListUnpack, TupleConstruct, TupleUnpack, TupleIndex(tuple, index),
//     DictConstruct(key, value, ...), CreateObject
//   prim::GetAttr[name](object), prim::SetAttr[name](object, value)
//   prim::CallMethod[name, callee](object, ...), prim::CallFunction[name, callee](...)
//                                         `callee` is a graph; a method without one is looked up
//   prim::fork[Subgraph](...), aten::wait(future)
//   prim::Print(...), prim::RaiseException(message, class name), prim::Uninitialized
//   prim::unchecked_cast(x), prim::isinstance[types](x)
//   prim::PythonOp[name, function](...)   calls the host
//
// graph/node_kinds.cpp lists them all, with those that only optimised plans hold.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/function_ref.h"
#include "graph/datum.h"

namespace rushlight::graph {

class Block;
class Node;
struct Operator;

// How deep blocks, types, constants and calls may nest.
inline constexpr int kMaxNesting = 200;

// The line of a user's program that made a node.
struct Place {
  std::string file;
  int line = 0;
  std::string text;
};

struct Use {
  Node* user;
  int index;
};

class Value {
 public:
  // A block's inputs belong to its prim::Param node.
  Node* node() const { return node_; }
  int index() const { return index_; }
  // Small, unique in the graph and below Graph::value_count(): good for indexing a vector.
  int id() const { return id_; }
  // In no particular order.
  const std::vector<Use>& uses() const { return uses_; }
  bool is_used() const { return !uses_.empty(); }
  // Null unless it comes from a prim::Constant.
  const Datum* constant() const;

  void replace_uses_with(Value* other);
  // Only the uses that come after the node, which leaves out the node's own.
  void replace_uses_after(const Node& node, Value* other);

  Type type;
  // A hint for the printer, which makes names unique.
  std::string name;

 private:
  friend class Graph;
  friend class Node;

  Node* node_ = nullptr;
  int index_ = 0;
  int id_ = 0;
  std::vector<Use> uses_;
};

using Values = Span<Value*>;

class Node {
 public:
  struct Attribute {
    std::string name;
    Datum value;
  };

  const std::string& kind() const { return kind_; }
  bool is(std::string_view kind) const { return kind_ == kind; }
  Graph& graph() const { return *graph_; }
  // Null while it is not inserted, and once it is destroyed.
  Block* block() const { return block_; }

  const std::vector<Value*>& inputs() const { return inputs_; }
  const std::vector<Value*>& outputs() const { return outputs_; }
  const std::vector<Block*>& blocks() const { return blocks_; }
  // These raise for an index that is out of range.
  Value* input(int64_t index = 0) const;
  Value* output(int64_t index = 0) const;

  void add_input(Value* value);
  void insert_input(int64_t index, Value* value);
  void replace_input(int64_t index, Value* value);
  void erase_input(int64_t index);
  Value* add_output(Type type);
  Value* insert_output(int64_t index, Type type);
  // It must have no uses.
  void erase_output(int64_t index);
  Block* add_block();
  void erase_block(int64_t index);

  const std::vector<Attribute>& attributes() const { return attributes_; }
  // Null, or an error, if there is none.
  const Datum* find(std::string_view attribute) const;
  const Datum& get(std::string_view attribute) const;
  Node* set(std::string_view attribute, Datum value);
  void unset(std::string_view attribute);

  // Within a block, the first node follows prim::Param and the last precedes prim::Return.
  Node* previous() const { return previous_; }
  Node* next() const { return next_; }
  // In constant time within a block. A node comes before the nodes of its own blocks.
  bool is_before(const Node& other) const;
  // These insert the node, or move it there.
  Node* move_before(Node* other);
  Node* move_after(Node* other);
  // Its outputs must have no uses. The memory stays valid for as long as the graph does.
  void destroy();
  bool is_destroyed() const { return destroyed_; }

  std::shared_ptr<const Place> place;
  // The path of the module that it came from, such as "layer1.0.conv1".
  std::string scope;
  // What operator_of(), in graph/operators.h, has found. Reset it if the overload should change.
  mutable const Operator* resolved = nullptr;

 private:
  friend class Block;
  friend class Graph;
  friend class Value;

  void link_use(int64_t index);
  void unlink_use(int64_t index);
  void unlink();
  void take_position();

  std::string kind_;
  Graph* graph_ = nullptr;
  Block* block_ = nullptr;
  Node* previous_ = nullptr;
  Node* next_ = nullptr;
  uint64_t position_ = 0;
  bool destroyed_ = false;
  std::vector<Value*> inputs_;
  // Where each input's Use stands in its value's list.
  std::vector<int> use_positions_;
  std::vector<Value*> outputs_;
  std::vector<Block*> blocks_;
  std::vector<Attribute> attributes_;
};

class Block {
 public:
  // Null for a graph's own block.
  Node* owner() const { return owner_; }
  // The block's inputs are the first's outputs, and its outputs the second's inputs: edit those.
  Node* param_node() const { return param_; }
  Node* return_node() const { return return_; }
  const std::vector<Value*>& inputs() const { return param_->outputs(); }
  const std::vector<Value*>& outputs() const { return return_->inputs(); }
  Value* add_input(Type type, std::string name = {});
  void add_output(Value* value) { return_->add_input(value); }

  // A copy of the list, so a loop over it may insert and destroy nodes.
  std::vector<Node*> nodes() const;
  // The same, each node followed by those of its blocks.
  std::vector<Node*> all_nodes() const;

 private:
  friend class Graph;
  friend class Node;

  Node* owner_ = nullptr;
  Node* param_ = nullptr;
  Node* return_ = nullptr;
};

// Gives the value that stands for another graph's, or another block's, in a copy.
using ValueMap = FunctionRef<Value*(Value*)>;

// Always held by a shared_ptr. It owns its nodes, values and blocks.
class Graph : public std::enable_shared_from_this<Graph> {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph();

  Block& block() const { return *block_; }
  const std::vector<Value*>& inputs() const { return block_->inputs(); }
  const std::vector<Value*>& outputs() const { return block_->outputs(); }
  int value_count() const { return static_cast<int>(values_.size()); }

  // Not yet inserted. It takes `place` and `scope` from the graph.
  Node* create(std::string_view kind, Values inputs = {}, Span<Type> outputs = {});
  // Not yet inserted. Values from outside the node go through the map.
  Node* create_copy(const Node& node, ValueMap map);

  // These three insert before `insert_point`. graph/operators.h has insert_call, for operators.
  Node* insert(std::string_view kind, Values inputs = {}, Span<Type> outputs = {});
  Value* insert_constant(Datum value, std::optional<Type> type = {});
  // Copies a block of any graph, with `inputs` for its inputs, and returns its outputs. Values
  // from outside the block stay as they are, so only a block of this graph may use any.
  std::vector<Value*> insert_copy(const Block& body, Values inputs);

  // Subgraphs in attributes are shared, so replace one rather than edit it.
  std::shared_ptr<Graph> copy() const;

  // At first, the end of the graph.
  Node* insert_point = nullptr;
  std::shared_ptr<const Place> place;
  std::string scope;

 private:
  friend class Node;

  Block* create_block(Node* owner);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<std::unique_ptr<Value>> values_;
  std::vector<std::unique_ptr<Block>> blocks_;
  Block* block_ = nullptr;
};

// For a scope, new nodes go before the given one and take its place in the user's source.
class InsertBefore {
 public:
  explicit InsertBefore(Node* node);
  // At the block's end.
  explicit InsertBefore(Block* block) : InsertBefore(block->return_node()) {}
  InsertBefore(const InsertBefore&) = delete;
  InsertBefore& operator=(const InsertBefore&) = delete;
  ~InsertBefore();

 private:
  Graph& graph_;
  Node* point_;
  std::shared_ptr<const Place> place_;
  std::string scope_;
};

// Raises unless every value is defined before its uses and in scope there, and control flow has
// the inputs and outputs that it should.
void lint(const Graph& graph);

// `  File "model.py", line 3` and the line itself, or nothing.
std::string describe_place(const Node& node);

}  // namespace rushlight::graph
