// How an operator is written: one block, from which its C++ function, its Python function and
// method, its in-place and out= forms, its autograd node and its stubs all follow.
//
//   const Op trace_op =
//       primitive("trace(Tensor self) -> Tensor",
//                 [](const Tensor& self) {
//                   check(self.dim() == 2, "expected a matrix, but got shape {}", self.sizes());
//                   Tensor out = allocate({}, self.options());
//                   if (out.has_data()) ...;
//                   return out;
//                 })
//           .gradient("self", "grad, self.sizes", [](const Tensor& grad, Ints sizes) { ... });
//
// The block must start a line with `const Op unique_name = family("schema"`, in namespace
// rushlight itself: tools/generate_ops.py finds it by that, and declares `trace` in ops/ops.h.
//
// A function is a lambda without captures, or a function's name. It takes the schema's arguments:
//
//   Tensor, Tensor?       const Tensor& (undefined for None)    Scalar       const Scalar&
//   Tensor[], Tensor?[]   Tensors                               str          std::string_view
//   int, float, bool      int64_t, double, bool                 ScalarType   DType
//   int[], bool[3]        Ints (int[]? is OptionalInts)         Generator?   Generator*
//   float[], Scalar[]     Floats, Span<Scalar>                  other T?     std::optional<T>
//   Options options       const Options& (dtype, layout, device and pin_memory)
//
// It returns a Tensor, a std::tuple of them, a std::vector<Tensor> or a Scalar. One that writes
// to its Tensor(a!) arguments and gives them back returns void. Python tries the overloads of a
// name in the order in which they are written, and a bare number fills an int[N].
//
// ops/clauses.h lists the clauses that may follow the family, such as `.gradient`.
#pragma once

#include <string_view>

#include "ops/clauses.h"
#include "ops/ops.h"

namespace rushlight {

// The kernel checks its arguments and allocates its results before it touches data, and skips the
// loops where `has_data()` is false: that makes it the shape rule and the meta kernel too. It runs
// below autograd, so it may call other operators, but its results must be new tensors.
Op primitive(std::string_view schema, Function kernel);

// Written in other operators, whose derivatives and shape rules it inherits. Given a `gradient` of
// its own, it must return new tensors, as a primitive does.
Op composite(std::string_view schema, Function decomposition);

// The kernel returns `restrided` handles on its first argument. Most views are composites of
// others.
Op view_primitive(std::string_view schema, Function kernel);

// What a layer runs for an operator that is defined elsewhere, found by its full name:
//   const Rule sparse_mm = rule(Layer::Sparse, "mm", [](const Tensor& a, const Tensor& b) { ... });
inline Rule rule(Layer layer, std::string_view op, Function function) {
  return {layer, op, function};
}

inline Tensor same_gradient(const Tensor& grad) { return grad; }
// For a step function or an overwritten value: zeros, where an undefined tensor would give None.
Tensor zero_gradient(const Tensor& grad);

// The tensor itself if it has that dtype already. An undefined tensor stays undefined.
Tensor cast(const Tensor& tensor, DType dtype);
// Zeros that take no memory, and so are only for reading.
Tensor broadcast_zeros(Ints sizes, const Options& options);
// Sums over the dimensions along which `sizes` was broadcast.
Tensor sum_to(const Tensor& tensor, Ints sizes);

}  // namespace rushlight
