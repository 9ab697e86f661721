// The autograd layer of the dispatch, which builds the backward graph.
#pragma once

#include "autograd/saved_tensor.h"
#include "core/function_ref.h"
#include "core/op.h"

namespace rushlight::autograd {

// Called when a tensor first requires a gradient, so programs without autograd link none of it.
void install_recording();

inline bool differentiates_by_decomposition(const OpDef& op) {
  return op.decomposition && op.gradients.empty() && op.differentiable;
}

// An in-place form with a kernel shares the formulas of its functional form.
const OpDef& formulas_of(const OpDef& op);

// Gives the results of `call`, which runs the operator with grad mode off, their history.
Result record(const OpDef& op, Args args, FunctionRef<Result()> call);

// Whether grad mode is off only because this thread is inside such a call.
bool is_recording_call();

// What the forward half of a user's own function did.
struct CustomCall {
  // The node has an edge for each; those that were no tensors are undefined.
  Tensors inputs;
  Tensors changed;
  Tensors not_differentiable;
};

// Makes `node` the history of the outputs, replacing those that must be new tensors to carry it.
// `node` is null if the call is not recorded.
void attach_custom(const Ref<Node>& node, const CustomCall& call, Grads& outputs);

}  // namespace rushlight::autograd
