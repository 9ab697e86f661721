// Reverse mode as a transform. Its wrappers have a backward graph of their own, apart from that
// of the tensors that they wrap.
#pragma once

#include <vector>

#include "transforms/levels.h"

namespace rushlight::transforms {

class GradLevel final : public Level {
 public:
  Result run(const OpDef& op, Args args) override;
  Tensor value_for_others(const Tensor& wrapper) override { return own(wrapper)->value; }

  // A wrapper with no history, and one that is a leaf of this level's graph.
  Tensor wrap(const Tensor& value);
  Tensor track(const Tensor& value);
  // Any other tensor is returned as it is.
  Tensor unwrap(const Tensor& tensor) const;
  // Hides a tensor's own history or inference mark, which belong to an outer level.
  Tensor lift(const Tensor& tensor);

  // Whether the levels outside record: a no_grad around the transform applies to them alone.
  bool outer_grad_mode() const { return outer_grad_mode_; }

 private:
  Result pass_on(const OpDef& op, Args args);

  bool outer_grad_mode_ = is_grad_enabled();
};

}  // namespace rushlight::transforms
