#include "ops/promoting.h"

#include "core/promotion.h"

namespace rushlight {
namespace {

struct Decompositions {
  Function plain;
  Function widened;
};

Result call_promoted(const void* target, Args args) {
  const auto* both = static_cast<const Decompositions*>(target);
  Promotion promotion;
  for (const Arg& arg : args) {
    for (const Tensor& tensor : arg.tensors()) promotion.add(tensor);
  }
  return is_half(promotion.result()) ? both->widened(args) : both->plain(args);
}

}  // namespace

Op promoting_composite(std::string_view schema, Function decomposition) {
  const Op op = composite(schema, decomposition).computes_in_float32();
  Function& chosen = const_cast<OpDef&>(op.def()).decomposition;
  chosen = Function(call_promoted, new Decompositions{decomposition, chosen});
  return op;
}

}  // namespace rushlight
