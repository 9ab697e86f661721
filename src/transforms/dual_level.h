// Forward mode: while a level is open, any tensor can carry a tangent for it.
#pragma once

#include <vector>

#include "autograd/history.h"
#include "transforms/levels.h"

namespace rushlight::transforms {

class DualLevel final : public Level {
 public:
  DualLevel() { ++autograd::open_dual_levels; }
  ~DualLevel() override { count_as_closed(); }

  Result run(const OpDef& op, Args args) override;
  void close() override;
  Tensor value_for_others(const Tensor& wrapper) override { return wrapper; }

  // The following run outside the level.

  // A tensor on the primal's memory that has this tangent.
  Tensor make_dual(const Tensor& primal, const Tensor& tangent);
  // The same memory and history, with no tangent.
  static Tensor primal_of(const Tensor& dual);
  // Undefined if it has none.
  Tensor tangent_of(const Tensor& tensor);
  void set_tangent(const Tensor& tensor, const Tensor& tangent);
  // After a change in place, which for a view changes its base's tangent too.
  void replace_tangent(const Tensor& tensor, const Tensor& tangent);

 private:
  autograd::Tangents::Entry* entry_of(const Tensor& tensor) const;
  Result run_in_place(const OpDef& op, Args args);
  void count_as_closed();

  // Tangents that a backward graph also holds, which may be cycles until the level closes.
  std::vector<Ref<autograd::Tangents>> shared_;
  bool counted_ = true;
};

}  // namespace rushlight::transforms
