// The handle that an operator's block defines, and the clauses that add to the definition.
#pragma once

#include <string_view>

#include "core/op.h"

namespace rushlight {

class Op {
 public:
  explicit Op(OpDef* def) : def_(def) {}

  const OpDef& def() const { return *def_; }
  const OpDef& in_place() const { return *def_->in_place; }
  const OpDef& functional() const { return *def_->functional; }

  // A fast implementation of a composite. It runs unless autograd has to see the decomposition,
  // and may leave a case to the decomposition by returning an empty std::optional. A fused
  // backward operator written this way gets its own derivatives from its decomposition.
  Op kernel(Function function) const;

  // The gradient for the arguments named in `targets`: a Tensor, a tuple for several, a vector
  // for a list. It is written in public operators. The engine sums it over broadcast dimensions
  // and casts it to the argument's dtype, and an undefined tensor stands for zero.
  //
  // `reads` names the formula's parameters, and autograd saves nothing else:
  //   grad, grad1, grad_NAME    an output's gradient (zeros if only another one has any)
  //   result, result1, NAME     an output; one whose gradient no formula reads has none
  //   grads, results            Tensors, for an operator that returns a list
  //   ARG                       an argument, as it was before any change in place
  //   ARG.sizes, .strides, .offset, .dtype     Ints, Ints, int64_t, DType
  //   ARG.specs                 Span<Spec>, for a tensor or a list of them
  //   needed                    Needed, which tells the targets that want a gradient
  //
  // Backward raises NotImplementedError for an argument that no formula covers.
  Op gradient(std::string_view targets, std::string_view reads, Function formula) const;
  // The results never require a gradient. Integer and bool results need no such mark.
  Op not_differentiable() const;

  // If the first tensor is float16 or bfloat16, all half tensors are widened, and the float32
  // results are narrowed again. Goes after `kernel`.
  Op computes_in_float32() const;

  // Adds `name_`, which writes the result to `self`.
  Op with_in_place() const;
  // The reverse, for an operator written as `name_`: adds `name`, which works on a copy.
  Op with_functional(MemoryFormat of_copy = MemoryFormat::Preserve) const;

  // In Python an operator is torch.name, and also a method if it has a `Tensor self`. One whose
  // name starts with linalg_, fft_ or special_ goes to that module instead.
  Op alias(std::string_view name) const;
  Op function_only() const;
  Op method_only() const;
  // Only torch.nn.functional.name, or that as well.
  Op in_nn() const;
  Op also_in_nn() const;
  // Only in _C._VariableFunctions, for backward operators and those behind a Python wrapper.
  Op internal() const;
  // Python and C++ may pass numbers for its tensors.
  Op takes_numbers() const;

 protected:
  OpDef* def_;
};

struct Rule {
  Layer layer;
  std::string_view op;
  Function function;
};

}  // namespace rushlight
