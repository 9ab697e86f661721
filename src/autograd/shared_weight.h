// The gradient of a weight that many steps use on a few rows each, as a recurrent network's is.
//
// A product for each step would write the whole gradient each time. The steps' rows are collected
// instead, and make one product.
#pragma once

#include <cstdint>
#include <vector>

#include "autograd/node.h"

namespace rushlight::autograd {

// With fewer uses than this there is little to save.
inline constexpr int kLeastSharedUses = 3;
// The edge of `linear` and `mm` that leads to the weight.
inline constexpr int kWeightEdge = 1;

// One step's part of the gradient: left' right, where both have been flattened to rows.
struct WeightTerm {
  Tensor left;
  Tensor right;
};

// Whether the node is a product of few rows, and nobody can see the gradient that it gives.
bool can_put_off_weight(const Node& node, const Tensor& grad);
// The same for a transpose, which a term passes by swapping its factors.
bool is_unwatched_transpose(const Node& node);
// For a node that can put off its weight.
WeightTerm weight_term(Node& node, const Tensor& grad);

class WeightTerms {
 public:
  // Returns a part of the gradient once enough rows have gathered.
  Tensor add(const WeightTerm& term);
  // Undefined if there are no terms.
  Tensor take_sum();

 private:
  std::vector<Tensor> left_;
  std::vector<Tensor> right_;
  int64_t rows_ = 0;
};

}  // namespace rushlight::autograd
