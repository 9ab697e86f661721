// The one path by which every operator is called.
#pragma once

#include <bit>
#include <cstdint>
#include <tuple>
#include <vector>

#include "core/op.h"

namespace rushlight {

// `args` match the schema one for one.
Result dispatch(const OpDef& op, Args args);

// A layer is one function for all operators. It passes the call on with redispatch(op, args,
// below), and excludes itself meanwhile if it should not see the calls that the operator makes.
using LayerHandler = Result (*)(const OpDef& op, Args args, LayerSet below);
void install_layer(Layer layer, LayerHandler handler);
Result redispatch(const OpDef& op, Args args, LayerSet layers);

// Runs one of an operator's implementations, and does what its schema promises around it:
// the versions of written tensors advance, and views learn their base.
Result run_kernel(const OpDef& op, const Function& kernel, Args args);
Result run_decomposition(const OpDef& op, Args args);

// Calls visit(i) for each set bit i, lowest first.
template <class Visit>
void for_each_bit(uint32_t bits, const Visit& visit) {
  for (; bits != 0; bits &= bits - 1) visit(std::countr_zero(bits));
}

// Calls visit(tensor) for each defined tensor among the arguments whose bits are set.
template <class Visit>
void for_each_tensor(Args args, uint32_t bits, const Visit& visit) {
  for_each_bit(bits, [&](int i) {
    for (const Tensor& tensor : args[i].tensors()) {
      if (tensor.defined()) visit(tensor);
    }
  });
}

// What the generated, typed functions call.
Tensor call_for_tensor(const OpDef& op, Args args);
std::vector<Tensor> call_for_list(const OpDef& op, Args args);
Scalar call_for_scalar(const OpDef& op, Args args);

template <size_t kCount>
auto call_for_tuple(const OpDef& op, Args args) {
  Result result = dispatch(op, args);
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::tuple(std::move(result.tensors[kIndex])...);
  }
  (std::make_index_sequence<kCount>());
}

}  // namespace rushlight
