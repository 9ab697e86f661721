// One view, remembered so that it can be taken again of a new value, or be undone.
#pragma once

#include <vector>

#include "core/op.h"

namespace rushlight::transforms {

// In each function `layout` is the geometry of the base in eager mode, and `as_view` chooses
// between real views and *_copy operators.
class ViewStep {
 public:
  // For output `index` of a call of a view operator, whose results had the geometry of `views`.
  ViewStep(const OpDef& op, Args args, Tensors views, int64_t index);
  // The as_strided that leads from the base to `view`.
  explicit ViewStep(const Tensor& view);

  // Strides refer to the base's memory, whatever the view was taken of.
  bool is_from_base() const;
  // Whether several of its elements can be one element of the parent.
  bool may_repeat() const;

  Tensor apply(const Tensor& parent, const Tensor& layout, bool as_view) const;
  // The parent, with `value` where the view looks.
  Tensor put_back(const Tensor& parent, const Tensor& value, const Tensor& layout,
                  bool as_view) const;

 private:
  void remember(const OpDef& op, Args rest);
  ArgList arguments_for(const Tensor& parent) const;

  const OpDef* op_ = nullptr;
  // All but the tensor.
  std::vector<Value> rest_;
};

// The steps that lead to `view`, given those that lead to its parent.
std::vector<ViewStep> with_step(std::vector<ViewStep> steps, const ViewStep& step,
                                const Tensor& view, const Tensor& layout);

}  // namespace rushlight::transforms
