// The one kind of node that serves all operators, driven by their gradient formulas.
#pragma once

#include <cstdint>

#include "autograd/saved_tensor.h"
#include "core/function_ref.h"
#include "core/op.h"

namespace rushlight::autograd {

// Bit k is set if the formula's target k is among the arguments.
int64_t targets_among(const Gradient& gradient, uint32_t arguments);

// "AddBackward0" for add.
std::string node_name(const OpDef& op);

class OpNode final : public Node {
 public:
  // Connects to the arguments and saves what the formulas read of them. `changed` is the argument
  // that the call is about to overwrite, if any.
  OpNode(const OpDef& op, Args args, const Tensor& changed);
  // Once the outputs have been added.
  void save_outputs(Tensors outputs);

  Grads apply(Grads grads, Span<bool> needed) override;
  void release_saved() override;
  std::string name() const override;
  std::span<SavedTensor> saved_as(std::string_view name) override;

  const OpDef& op() const { return op_; }
  int64_t first_edge_of(int argument) const { return first_edges_[argument]; }

 private:
  // What was saved for one of the operator's sources: a value, or a run of `tensors_`.
  struct Slot {
    Value value;
    int32_t first = 0;
    int32_t count = 0;
  };

  uint32_t arguments_among(FunctionRef<bool(int64_t)> has_edge) const;
  void save_argument(Slot& slot, Source source, const Arg& arg, const Tensor& changed);
  void save_tensors(Slot& slot, Tensors tensors);
  void run_formula(const Gradient& gradient, uint32_t needed, Grads& grads, Grads& results);

  const OpDef& op_;
  // Bit i is set if source i is read by a formula that can be needed.
  uint64_t kept_ = 0;
  // For each argument and one past the last.
  SmallVector<int32_t, 8> first_edges_;
  SmallVector<Slot, 3> slots_;
  SmallVector<SavedTensor, 2> tensors_;
};

}  // namespace rushlight::autograd
