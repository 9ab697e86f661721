// How one node runs.
#pragma once

#include <functional>
#include <string_view>

#include "graph/ir.h"

namespace rushlight::graph {

// One run of one node: its inputs, and the places for its outputs.
class Call {
 public:
  Call(Datum* registers, Span<int> inputs, Span<int> outputs, uint64_t last_uses)
      : registers_(registers), inputs_(inputs), outputs_(outputs), last_uses_(last_uses) {}

  int64_t size() const { return inputs_.size(); }
  const Datum& operator[](int64_t input) const { return registers_[inputs_[input]]; }
  Data inputs() const;
  // Whether nothing else can see the tensor or its memory any more, so that a result may take it.
  bool is_spare(int64_t input) const;

  int64_t output_count() const { return outputs_.size(); }
  void give(Datum value, int64_t output = 0) const {
    registers_[outputs_[output]] = std::move(value);
  }
  void give_all(Data values) const;

 private:
  Datum* registers_;
  Span<int> inputs_;
  Span<int> outputs_;
  uint64_t last_uses_;
};

// Many threads may run one operation at once.
using Operation = std::function<void(Call& call)>;

// A kind of node that no signature describes. `prepare` runs once for each node of a plan, and
// the operation must not refer to the node.
struct NodeKind {
  std::string_view kind;
  Operation (*prepare)(const Node& node);
  bool has_side_effects = false;
};

// Null if there is none.
const NodeKind* find_node_kind(std::string_view kind);

// For any node without blocks. Raises if its kind is unknown or no overload fits.
Operation prepare(const Node& node);
// Whether the operation holds the input, a constant, itself and never reads it from the call.
bool is_baked_in(const Node& node, int64_t input);
Data run_operation(const Operation& operation, Data inputs, int64_t output_count);
// Prepares and runs a node without blocks, as constant folding does.
Data evaluate(const Node& node, Data inputs);

// A function of numbers, lists, dicts or strings. graph/builtins/ holds tables of them.
struct Builtin {
  std::string_view signature;
  void (*run)(Call& call);
  bool has_side_effects = false;
};

}  // namespace rushlight::graph
