// Functionalization: changes in place and views, run as pure operators.
//
// Aliases share one base value. A change computes the alias's new value, carries it back along
// the alias's views to the base, and leaves the other aliases to catch up when they are next used.
#pragma once

#include <memory>
#include <vector>

#include "transforms/levels.h"
#include "transforms/view_steps.h"

namespace rushlight::transforms {

// What a tensor and all its aliases share.
struct FunctionalStorage final : RefCounted {
  Tensor base;
  // The base's geometry as eager mode has it, which as_strided refers to.
  Tensor layout;
  int64_t generation = 0;
  bool frozen = false;

  int64_t mutations = 0;
  int64_t mutations_hidden_from_autograd = 0;
  int64_t mutations_without_grad = 0;
  int64_t original_nbytes = 0;
  int64_t nbytes = 0;
};

struct FunctionalWrapper final : Wrapper {
  Ref<FunctionalStorage> storage;
  // From the base to this tensor.
  std::vector<ViewStep> steps;
  // The storage's generation that `value` shows.
  int64_t generation = 0;
  bool has_metadata_mutation = false;
  bool storage_changed = false;
  bool is_multi_output_view = false;
};

// Null unless the tensor is one.
FunctionalWrapper* functional_of(const Tensor& tensor);

class Functionalizer final : public Level {
 public:
  // Without `reapply_views`, views become their *_copy operators.
  explicit Functionalizer(bool reapply_views) : reapply_views_(reapply_views) {}
  // The one that is a layer of its own, below autograd, and is on no stack.
  static Functionalizer& below_autograd();

  Result run(const OpDef& op, Args args) override;
  Tensor value_for_others(const Tensor& wrapper) override { return unwrap(wrapper); }

  Tensor wrap(const Tensor& value);
  // The current value. Any other tensor is returned as it is.
  Tensor unwrap(const Tensor& tensor);
  // Gives the tensor a new value, which its aliases see after commit.
  void replace(const Tensor& tensor, const Tensor& value);
  void commit(const Tensor& tensor);
  // The same views as lead to the tensor, taken of another base.
  Tensor replay_views(const Tensor& tensor, Tensor base);
  // Makes the tensor an alias of all of `source`.
  void share_storage(const Tensor& tensor, const Tensor& source);

 private:
  class Below;

  FunctionalWrapper* state_of(const Tensor& tensor) const;
  bool reapplies_views() const;
  Layer layer() const;
  Result pass_on(const OpDef& op, Args args);
  Result run_view(const OpDef& op, Args args);
  Result run_mutation(const OpDef& op, Args args);
  void resize(const Tensor& tensor, Ints sizes);

  bool reapply_views_;
};

// For Functionalizer::below_autograd, on this thread.
void set_reapply_views(bool reapply);
bool reapply_views();

}  // namespace rushlight::transforms
