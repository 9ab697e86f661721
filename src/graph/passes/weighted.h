// Recognises the nodes that multiply an input by constant weights, in all their spellings.
#pragma once

#include <optional>
#include <string_view>

#include "graph/alias.h"
#include "graph/operators.h"

namespace rushlight::graph {

// Null unless the node's operator has such an argument and it is a constant.
const Datum* constant_named(const Node& node, std::string_view argument);
// A real number, or a tensor of rank 0 that holds one.
std::optional<double> number_in(const Datum* datum);

// The name of the node's tensor operator, that of its functional form if it works in place.
std::string_view functional_name(const Node& node);
bool works_in_place(const Node& node);
// The node that makes the only use of the value, if it is in the value's own block.
Node* sole_user(const Value* value);
// Leaves more results with one user. After `x.relu_()`, later uses of x go to its result, and a
// check of the rank of a layer's result asks the layer's input.
void straighten_chains(Graph& graph);

// A trace holds a tensor that is not an attribute as a constant, even if it writes to it.
bool reads_written_constant(const Node& node, const AliasAnalysis& aliases);

// A linear layer or a convolution. Its weight and bias are floating constants of one dtype.
struct WeightedNode {
  enum class Kind : uint8_t { Linear, Convolution, Transposed };

  static std::optional<WeightedNode> of(Node* node);

  Value* input() const { return node->input(node->is("aten::addmm") ? 1 : 0); }
  int64_t channels() const {
    return kind == Kind::Transposed ? weight.size(1) * groups : weight.size(0);
  }
  // mm and addmm refuse any input but a matrix.
  bool needs_matrix() const { return node->is("aten::mm") || node->is("aten::addmm"); }

  Node* node = nullptr;
  Kind kind = Kind::Linear;
  // (outputs, inputs) for a linear layer, however the node takes it.
  Tensor weight;
  // The constant itself, which tells the nodes that share a weight.
  const void* identity = nullptr;
  // Undefined, or a value for each channel.
  Tensor bias;
  int64_t groups = 1;
};

// channel * scale + shift. Each is undefined, or has a float64 value for each channel.
struct Affine {
  Tensor scale;
  Tensor shift;
};

// For a batch_norm in evaluation whose statistics and parameters are constants that fit the layer.
std::optional<Affine> affine_of_batch_norm(const Node& node, const WeightedNode& layer);
// Changes the struct's weight and bias, not the node's.
void apply_affine(WeightedNode& layer, const Affine& affine);

}  // namespace rushlight::graph
