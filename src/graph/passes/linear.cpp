// Recognises aten::linear in the products that spell it out.
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"
#include "graph/rewrite.h"

namespace rushlight::graph {
namespace {

bool is_one(const Datum* factor) {
  return factor && (factor->is(DatumKind::Int) || factor->is(DatumKind::Float)) &&
         factor->real() == 1;
}

// linear takes less than add does: a bias of the product's dtype that does not enlarge it. One that
// breaks this raises, so the types are only asked whether they know of a reason against.
bool may_be_bias(const Match& match) {
  const Type& bias = match.value("bias")->type;
  if (!bias.is_tensor() || !is_one(match.constant("alpha"))) return false;
  const TensorFacts& facts = bias.facts();
  const TensorFacts& weight = match.value("weight")->type.facts();
  return (!facts.sizes || facts.sizes->size() == 1) &&
         (!weight.sizes || weight.sizes->size() == 2) &&
         (!facts.dtype || !weight.dtype || facts.dtype == weight.dtype);
}

constexpr const char* kLinear = R"(
  graph(%input, %weight, %bias, %beta, %alpha):
    %y = aten::linear(%input, %weight, %bias)
    return (%y))";

Rewrite with_bias(std::string_view add) {
  return {format_text(R"(
            graph(%input, %weight, %bias, %beta, %alpha):
              %transposed = aten::t(%weight)
              %product = aten::matmul(%input, %transposed)
              %y = {}(%product, %bias, %alpha)
              return (%y))",
                      add),
          kLinear, may_be_bias};
}

}  // namespace

void fuse_linear(Graph& graph) {
  static const Rewriter biased({
      {R"(graph(%input, %weight, %bias, %beta, %alpha):
            %transposed = aten::t(%weight)
            %y = aten::addmm(%bias, %input, %transposed, %beta, %alpha)
            return (%y))",
       kLinear,
       [](const Match& match) {
         return is_one(match.constant("beta")) && is_one(match.constant("alpha"));
       }},
      with_bias("aten::add"),
      with_bias("aten::add_"),
  });
  static const Rewriter plain({Rewrite{R"(graph(%input, %weight):
                                     %transposed = aten::t(%weight)
                                     %y = aten::matmul(%input, %transposed)
                                     return (%y))",
                                       R"(graph(%input, %weight):
                                     %none : NoneType = prim::Constant()
                                     %y = aten::linear(%input, %weight, %none)
                                     return (%y))"}});
  biased.run(graph);
  plain.run(graph);
}

}  // namespace rushlight::graph
