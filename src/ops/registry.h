// Operators that a program adds to the library's own. One is written with the same block, under
// a name with a namespace, and then goes through the same dispatch:
//
//   const Op cube = register_op(
//       primitive("demo::cube(Tensor x) -> Tensor", [](const Tensor& x) { return x * x * x; })
//           .gradient("x", "grad, x", [](const Tensor& grad, const Tensor& x) { ... }));
//
//   const Tensor y = call_op(cube.def(), x).tensors[0];
#pragma once

#include <string_view>
#include <vector>

#include "ops/define.h"

namespace rushlight {

// Also registers the forms that `with_in_place` and `with_functional` made. Raises if the name has
// no namespace or is taken. The operator lives as long as the program.
Op register_op(const Op& op);
// Frees the name. Graphs that have recorded the operator stay valid.
void unregister_op(const OpDef& op);

std::vector<const OpDef*> registered_ops();
// By full name, as in "demo::cube" or "demo::cube.out". Null if there is none.
const OpDef* find_registered_op(std::string_view full_name);

// Checks the leading arguments against the schema, and gives the others their defaults.
Result call_with_defaults(const OpDef& op, Args given);

// Integers must be int64_t, and a Scalar must be passed as one.
template <class... Given>
Result call_op(const OpDef& op, const Given&... given) {
  return call_with_defaults(op, ArgList{Arg(given)...});
}

}  // namespace rushlight
