// The history of views whose base, or which themselves, are changed in place.
#pragma once

#include "autograd/node.h"

namespace rushlight::autograd {

// Where a view lies in its base. Any chain of views amounts to one strided window, apart from a
// change between complex numbers and their parts.
class Window {
 public:
  Window(const Tensor& view, const Tensor& base);

  // `whole` has the base's strides.
  Tensor of(const Tensor& whole) const;

 private:
  Dims sizes_;
  Dims strides_;
  int64_t byte_offset_;
  bool complex_;
};

// The edge of the same view, taken afresh from its base.
Edge replayed_view_edge(const Tensor& view);

// The base's new node, once `change` has altered the view. Its edge number `own_edge` leads to
// the view's old self.
Ref<Node> changed_through_view(const Tensor& view, Ref<Node> change, int64_t own_edge);

}  // namespace rushlight::autograd
