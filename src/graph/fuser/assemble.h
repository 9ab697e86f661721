// Turns some nodes into a kernel, given examples of their values.
#pragma once

#include <vector>

#include "core/arg.h"
#include "graph/ir.h"

namespace rushlight::graph::fuser {

// For each value of a graph, by its id, what it is for one set of inputs. Tensors are stand-ins.
class Examples {
 public:
  const Datum& operator[](const Value* value) const {
    return value->constant() ? *value->constant() : data_[value->id()];
  }
  void set(int id, Datum example);
  // As the node's operator takes them.
  std::vector<rushlight::Value> arguments_of(const Node& node) const;

 private:
  Data data_;
};

ArgList borrow(Span<rushlight::Value> arguments);

// Whether a kernel reads it once for all elements.
inline bool is_uniform(const Datum& example) {
  return !example.is_tensor() || example.tensor().dim() == 0;
}

// The dimensions from the innermost, if laying them out in that order gives these very strides.
std::optional<Dims> exact_order(const Tensor& tensor);

struct Domain {
  Dims sizes;
  // The dimensions that are longer than 1, innermost first.
  Dims order;

  bool operator==(const Domain& other) const {
    return Ints(sizes) == other.sizes && Ints(order) == other.order;
  }
};

// Replaces the nodes, which are in order, with a prim::FusedKernel where the last of them stood.
void assemble(Span<Node*> nodes, const Domain& domain, Examples& examples);

}  // namespace rushlight::graph::fuser
