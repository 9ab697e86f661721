// Simplifications that look at one node and at those that make its inputs.
#include <algorithm>
#include <unordered_map>

#include "graph/alias.h"
#include "graph/operators.h"
#include "graph/passes/edit.h"
#include "graph/passes/passes.h"

namespace rushlight::graph {
namespace {

// Each gives the value that can stand for the node's only output, or null.
using Simplify = Value* (*)(Node& node, const AliasAnalysis& aliases);

// What the list was built from, if it still holds just that.
const Node* construction_of(const Value* list, const AliasAnalysis& aliases, const Node& user) {
  const Node* node = made_by(list, "prim::ListConstruct");
  if (!node) return nullptr;
  return list->uses().size() == 1 || aliases.is_unchanged(list, *node, user) ? node : nullptr;
}

// The tensor whose present sizes the list holds.
Value* measured_by(const Value* list, const AliasAnalysis& aliases, const Node& user) {
  const Node* node = made_by(list, "aten::size");
  if (!node || node->inputs().size() != 1 || aliases.is_written(list)) return nullptr;
  return aliases.is_unchanged(node->input(), *node, user) ? node->input() : nullptr;
}

Value* item_of(const Node& construction, const Value* index) {
  const int64_t count = std::ssize(construction.inputs());
  const std::optional<int64_t> i = constant_integer(index);
  return i && *i >= -count && *i < count ? construction.input(*i < 0 ? *i + count : *i) : nullptr;
}

Value* simplify_item(Node& node, const AliasAnalysis& aliases) {
  const Node* list = construction_of(node.input(0), aliases, node);
  return list ? item_of(*list, node.input(1)) : nullptr;
}

Value* simplify_length(Node& node, const AliasAnalysis& aliases) {
  if (const Node* list = construction_of(node.input(), aliases, node)) {
    return node.graph().insert_constant(list->inputs().size());
  }
  Value* tensor = measured_by(node.input(), aliases, node);
  return tensor ? insert_call(node.graph(), "aten::dim", tensor)->output() : nullptr;
}

template <bool kIs>
Value* simplify_identity(Node& node, const AliasAnalysis& /*aliases*/) {
  const auto is_none = [](const Value* value) -> std::optional<bool> {
    if (value->constant()) return value->constant()->is_none();
    if (value->type.is(TypeKind::Optional) || value->type.is(TypeKind::Any)) return {};
    return value->type.is(TypeKind::None);
  };
  const std::optional<bool> a = is_none(node.input(0));
  const std::optional<bool> b = is_none(node.input(1));
  if (!a || !b || (!*a && !*b)) return nullptr;
  return node.graph().insert_constant((*a == *b) == kIs);
}

Value* simplify_cast(Node& node, const AliasAnalysis& /*aliases*/) {
  return node.input()->type == node.output()->type ? node.input() : nullptr;
}

Value* simplify_negation(Node& node, const AliasAnalysis& /*aliases*/) {
  const Node* inner = made_by(node.input(), "aten::__not__");
  return inner && inner->input()->type.is(TypeKind::Bool) ? inner->input() : nullptr;
}

Value* simplify_unwrapping(Node& node, const AliasAnalysis& aliases) {
  const Node* wrap = made_by(node.input(), "prim::NumToTensor");
  if (!wrap || !(wrap->input()->type == node.output()->type)) return nullptr;
  return aliases.is_written(node.input()) ? nullptr : wrap->input();
}

template <int64_t kNeutral, bool kCommutes>
Value* simplify_arithmetic(Node& node, const AliasAnalysis& /*aliases*/) {
  if (node.inputs().size() != 2) return nullptr;
  Value* a = node.input(0);
  Value* b = node.input(1);
  if (!a->type.is(TypeKind::Int) || !b->type.is(TypeKind::Int)) return nullptr;
  if (constant_integer(b) == kNeutral) return a;
  return kCommutes && constant_integer(a) == kNeutral ? b : nullptr;
}

// A view can be told from its base by whoever gets hold of it, or changes it in place, as t_ does.
Value* simplify_transpose(Node& node, const AliasAnalysis& aliases) {
  const Node* inner = made_by(node.input(), node.kind());
  if (!inner || inner->inputs().size() != node.inputs().size()) return nullptr;
  for (size_t i = 1; i < node.inputs().size(); ++i) {
    const std::optional<int64_t> dim = constant_integer(node.inputs()[i]);
    if (!dim || dim != constant_integer(inner->inputs()[i])) return nullptr;
  }
  const bool differs = aliases.is_written(node.input()) || aliases.modes_may_differ(*inner, node);
  const auto is_operand = [](const Use& use) { return tensor_op_of(*use.user) != nullptr; };
  return differs || !std::ranges::all_of(node.output()->uses(), is_operand) ? nullptr
                                                                            : inner->input();
}

Value* simplify_likeness(Node& node, const AliasAnalysis& /*aliases*/) {
  return node.input(0) == node.input(1) ? node.input(0) : nullptr;
}

Value* simplify_dropout(Node& node, const AliasAnalysis& /*aliases*/) {
  const Datum* rate = node.input(1)->constant();
  const bool is_valid =
      rate && rate->is(DatumKind::Float) && rate->real() >= 0 && rate->real() <= 1;
  return is_valid && constant_integer(node.input(2)) == 0 ? node.input(0) : nullptr;
}

const std::unordered_map<std::string_view, Simplify>& simplifications() {
  static const std::unordered_map<std::string_view, Simplify> table{
      {"aten::__getitem__", simplify_item},
      {"aten::len", simplify_length},
      {"aten::__is__", simplify_identity<true>},
      {"aten::__isnot__", simplify_identity<false>},
      {"prim::unchecked_cast", simplify_cast},
      {"aten::__not__", simplify_negation},
      {"aten::Int", simplify_unwrapping},
      {"aten::add", simplify_arithmetic<0, true>},
      {"aten::sub", simplify_arithmetic<0, false>},
      {"aten::mul", simplify_arithmetic<1, true>},
      {"aten::floordiv", simplify_arithmetic<1, false>},
      {"aten::t", simplify_transpose},
      {"aten::transpose", simplify_transpose},
      {"aten::type_as", simplify_likeness},
      {"aten::dropout", simplify_dropout},
      {"aten::dropout_", simplify_dropout},
      {"aten::feature_dropout", simplify_dropout},
      {"aten::alpha_dropout", simplify_dropout},
  };
  return table;
}

// addmm neither promotes, nor broadcasts the product.
bool suits_addmm(const Value* bias, const Value* product) {
  if (!bias->type.is_tensor()) return false;
  const TensorFacts& a = bias->type.facts();
  const TensorFacts& b = product->type.facts();
  if (!a.dtype || a.dtype != b.dtype || !a.sizes || !b.sizes) return false;
  if (a.sizes->size() > 2 || b.sizes->size() != 2) return false;
  for (int64_t i = 1; i <= a.sizes->size(); ++i) {
    const int64_t size = (*a.sizes)[a.sizes->size() - i];
    if (size != 1 && (size == kUnknownSize || size != (*b.sizes)[2 - i])) return false;
  }
  return true;
}

Value* fuse_addmm(Node& add, const AliasAnalysis& aliases) {
  if (add.inputs().size() != 3 || constant_integer(add.input(2)) != 1) return nullptr;
  for (const int side : {0, 1}) {
    const Node* product = made_by(add.input(side), "aten::mm");
    Value* bias = add.input(1 - side);
    if (!product || product->output()->uses().size() != 1 || product->block() != add.block() ||
        !suits_addmm(bias, product->output()) || !aliases.can_move(*product, add)) {
      continue;
    }
    Value* fused =
        insert_call(add.graph(), "aten::addmm", {bias, product->input(0), product->input(1)})
            ->output();
    fused->type = add.output()->type;
    return fused;
  }
  return nullptr;
}

void simplify_branch(Node& node) {
  for (Value* output : node.outputs()) {
    if (!output->type.is(TypeKind::Bool)) continue;
    const auto yields = [&](int block) {
      return constant_integer(node.blocks().at(block)->return_node()->input(output->index()));
    };
    if (yields(0) == 1 && yields(1) == 0) output->replace_uses_with(node.input());
  }
}

}  // namespace

void peephole(Graph& graph, bool fuses_addmm) {
  lower_simple_tuples(graph);
  AliasAnalysis aliases(graph);
  for (Node* node : graph.block().all_nodes()) {
    if (node->is("prim::If")) {
      simplify_branch(*node);
    } else if (node->is("prim::ListUnpack")) {
      const Node* list = construction_of(node->input(), aliases, *node);
      if (list && list->inputs().size() == node->outputs().size())
        replace_node(node, list->inputs());
    } else if (const auto found = simplifications().find(node->kind());
               found != simplifications().end() && node->outputs().size() == 1) {
      Value* simpler = nullptr;
      {
        const InsertBefore here(node);
        simpler = found->second(*node, aliases);
        if (!simpler && fuses_addmm && node->is("aten::add")) simpler = fuse_addmm(*node, aliases);
      }
      if (!simpler) continue;
      aliases.equate(node->output(), simpler);
      replace_node(node, simpler);
    }
  }
  eliminate_dead_code(graph);
}

void remove_expands(Graph& graph) {
  for (Node* node : graph.block().all_nodes()) {
    if (node->is("aten::expand") && node->inputs().size() == 3 &&
        constant_integer(node->input(2)) == 1) {
      replace_node(node, node->input(0));
    }
  }
}

}  // namespace rushlight::graph
