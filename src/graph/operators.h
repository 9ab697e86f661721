// What a node's kind can name: the tensor operators of src/ops, as aten::NAME, those that a program
// has registered, and the built-in functions of numbers, lists, dicts and strings.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/op.h"
#include "graph/ir.h"

namespace rushlight::graph {

class Call;  // graph/operation.h

// An argument or a return.
struct Argument {
  std::string name;
  Type type;
  // As written, alias annotation included.
  std::string type_text;
  std::optional<Datum> default_value;
  // The N of int[N], or zero.
  int fixed_length = 0;
  bool keyword_only = false;
  // The letter that ties a return to an argument that it may be or hold; '*' for any; or zero.
  char alias_set = 0;
  bool written = false;
};

// A schema whose types are a graph's: "aten::append.t(t[](a!) self, t(c) item) -> t[](a!)".
struct Signature {
  std::string name;
  std::string overload;
  std::vector<Argument> arguments;
  std::vector<Argument> returns;
  // Written "...": any more arguments of any types may follow.
  bool variadic = false;

  static Signature parse(std::string_view text);
  // -1 if there is none.
  int index_of(std::string_view argument) const;
};

std::string to_text(const Signature& signature);
std::string default_text(const Argument& argument);

// One overload. These live as long as the program.
struct Operator {
  Signature signature;
  // One of these two is set.
  const OpDef* tensor_op = nullptr;
  void (*builtin)(Call& call) = nullptr;
  // It does more than its signature says, as printing and raising do.
  bool has_side_effects = false;
};

// Built-in functions come first.
std::vector<const Operator*> operators_named(std::string_view kind);
std::vector<const Operator*> all_operators();
const Operator& operator_for(const OpDef& op);

// The overload that the node's inputs fit. Null for the kinds of graph/ir.h, and if none fits.
const Operator* operator_of(const Node& node);
// Makes the node call this overload. Where its types alone would choose another, an attribute
// keeps the choice in the graph's text.
void pin_overload(Node& node, const Operator& op);
// The tensor operator, or null.
const OpDef* tensor_op_of(const Node& node);
// The input for the argument of that name; null if the operator has none.
Value* input_named(const Node& node, std::string_view argument);

struct Keyword {
  std::string name;
  Value* value;
};

// Calls an operator as Python would: picks the overload, fills in defaults, and converts where
// TorchScript does (an int for an int[2], a tuple for a list, a tensor for a number). The node
// goes before the graph's insert point. Raises TypeError with each overload's reason.
Node* insert_call(Graph& graph, std::string_view kind, Values arguments,
                  Span<Keyword> keywords = {});

}  // namespace rushlight::graph
