// Every operator as a typed C++ function, and C++'s own operators on tensors.
#pragma once

#include <concepts>

#include "core/dispatch.h"
#include "core/tensor.h"
#include "ops/clauses.h"

// The library's own sources are each given just the declarations that they use, so that a new
// operator rebuilds one file rather than all.
#ifdef RUSHLIGHT_USED_OPS
#include RUSHLIGHT_USED_OPS
#else
#include "generated/all_ops.h"
#endif

namespace rushlight {

// A tensor with a tensor or a number, in either order.
template <class A, class B>
concept TensorOperands = (std::derived_from<A, Tensor> && std::convertible_to<B, Operand>) ||
                         (std::derived_from<B, Tensor> && std::convertible_to<A, Operand>);

#define RUSHLIGHT_OPERATOR(symbol, function) \
  template <class A, class B>                \
  requires TensorOperands<A, B> Tensor operator symbol(const A& a, const B& b) { return function; }

RUSHLIGHT_OPERATOR(+, add(a, b))
RUSHLIGHT_OPERATOR(-, sub(a, b))
RUSHLIGHT_OPERATOR(*, mul(a, b))
RUSHLIGHT_OPERATOR(/, div(Operand(a), Operand(b)))
RUSHLIGHT_OPERATOR(==, eq(a, b))
RUSHLIGHT_OPERATOR(!=, ne(a, b))
RUSHLIGHT_OPERATOR(<, lt(a, b))
RUSHLIGHT_OPERATOR(<=, le(a, b))
RUSHLIGHT_OPERATOR(>, gt(a, b))
RUSHLIGHT_OPERATOR(>=, ge(a, b))

#undef RUSHLIGHT_OPERATOR

inline Tensor operator-(const Tensor& a) { return neg(a); }

}  // namespace rushlight
