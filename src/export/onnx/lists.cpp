// Lists, tuples and dicts. While its length is known, a container exists only in the exporter; a
// list of tensors whose length is not becomes an ONNX sequence.
#include <algorithm>

#include "export/onnx/interpreter.h"
#include "graph/containers.h"
#include "graph/operation.h"
#include "graph/operators.h"

namespace rushlight::onnx {
namespace {

using graph::Data;
using graph::Datum;
using graph::DatumKind;

// These move the items of containers without looking at them.
constexpr std::string_view kRearrangements =
    "aten::__getitem__ aten::_set_item aten::slice aten::add aten::add_ aten::mul aten::mul_ "
    "aten::extend aten::insert aten::pop aten::reverse aten::clear aten::copy aten::list "
    "aten::Delete aten::keys aten::values aten::items aten::get aten::setdefault aten::update "
    "aten::popitem";

// Stands for an item while a built-in function moves it.
struct Token final : RefCounted {
  explicit Token(SymbolPtr held) : symbol(std::move(held)) {}
  SymbolPtr symbol;
};

Datum token_for(const SymbolPtr& symbol) {
  if (symbol->is_constant && !symbol->example.is_tensor()) return symbol->example;
  return Datum::opaque(make_ref<Token>(symbol));
}

Datum tokens_in(const Content& container) {
  Content shallow = container;
  for (SymbolPtr& item : shallow.items) {
    Content token;
    token.example = token_for(item);
    item = std::make_shared<Symbol>(std::move(token));
  }
  return example_of(shallow);
}

bool is_sequence(const Content& content) {
  return !content.is_container && content.example.is(DatumKind::List);
}

const Datum* item_of(const Datum& list, int64_t index) {
  const int64_t count = list.is_none() ? 0 : std::ssize(list.items());
  return index < -count || index >= count ? nullptr
                                          : &list.items()[index < 0 ? index + count : index];
}

}  // namespace

std::optional<Symbols> Interpreter::lower_list_call(const graph::Node& node,
                                                    const Symbols& inputs) {
  const SymbolPtr& list = inputs[0];
  if (is_running_ && is_sequence(*list)) assign(list, *constant(list->example));
  if (!list->is_container && !is_sequence(*list)) return {};
  const bool is_dict = list->example.is(DatumKind::Dict);
  if (node.is("aten::len") && list->is_container && !list->is_unknown) {
    return Symbols{constant(list->items.size())};
  }
  if (node.is("aten::len")) {
    return Symbols{computed_number(node, inputs, op("SequenceLength", {current(list)->wire}))};
  }
  if (node.is("aten::append")) {
    append(list, inputs[1]);
    return Symbols{list};
  }
  if (node.is("aten::__getitem__") && !is_dict) return Symbols{item_at(list, inputs[1])};
  if ((node.is("aten::add_") || node.is("aten::extend")) && is_sequence(*list) &&
      inputs[1]->is_container) {
    for (const SymbolPtr& item : inputs[1]->items) append(list, item);
    return node.outputs().empty() ? Symbols() : Symbols{list};
  }
  const graph::Operator* builtin = graph::operator_of(node);
  const bool writes = builtin && builtin->signature.arguments[0].written;
  const bool moves_items =
      is_among(node.kind(), kRearrangements) || (is_dict && node.is("aten::__contains__"));
  if (!moves_items && !writes) return {};
  const bool is_possible =
      list->is_container && !list->is_unknown &&
      (moves_items || std::all_of(list->items.begin(), list->items.end(), [&](const auto& item) {
         return item->is_constant && !item->example.is_tensor();
       }));
  try {
    if (is_possible) return rearrange(node, inputs);
  } catch (const Error& error) {
    // A token where a number was wanted.
    if (error.kind() == ErrorKind::Index || error.kind() == ErrorKind::Key) throw;
  }
  constexpr std::string_view kWhy =
      "the length of the list, or the position, depends on the inputs";
  if (writes) refuse(kWhy);
  return refused(node, inputs, kWhy);
}

Symbols Interpreter::rearrange(const graph::Node& node, const Symbols& inputs) {
  const bool takes_two = is_among(node.kind(), "aten::add aten::add_ aten::extend aten::update");
  Data arguments;
  for (const SymbolPtr& input : inputs) {
    const bool is_opened = arguments.empty() || takes_two;
    const bool is_key = arguments.size() == 1 && inputs[0]->example.is(DatumKind::Dict);
    check(is_opened ? input->is_container : !is_key || is_known(*input), "it is not known");
    if (is_opened) {
      arguments.push_back(tokens_in(*input));
    } else {
      arguments.push_back(is_running_ && input->example.is_number() ? input->example
                                                                    : token_for(input));
    }
  }
  const auto symbol_for = [&](const auto& self, const Datum& datum) -> SymbolPtr {
    if (datum.is(DatumKind::Opaque)) return static_cast<const Token&>(datum.opaque()).symbol;
    Symbols items;
    Data keys;
    if (datum.is(DatumKind::Dict)) {
      for (const graph::Dict::Entry& entry : datum.dict().entries()) {
        keys.push_back(entry.first);
        items.push_back(self(self, entry.second));
      }
    } else if (datum.is(DatumKind::List) || datum.is(DatumKind::Tuple)) {
      for (const Datum& item : datum.items()) items.push_back(self(self, item));
    } else {
      return constant(datum);
    }
    return container(datum, std::move(items), std::move(keys));
  };
  Symbols results;
  for (const Datum& result : graph::evaluate(node, arguments)) {
    const bool is_first = result.identity() == arguments[0].identity();
    results.push_back(is_first ? inputs[0] : symbol_for(symbol_for, result));
  }
  if (graph::operator_of(node)->signature.arguments[0].written) {
    touch_memory(inputs[0]);
    assign(inputs[0], *symbol_for(symbol_for, arguments[0]));
  }
  return results;
}

SymbolPtr Interpreter::item_at(const SymbolPtr& list, const SymbolPtr& index) {
  const int64_t position = index->example.integer();
  if (list->is_container && !list->is_unknown && is_known(*index)) {
    const int64_t count = std::ssize(list->items);
    check<ErrorKind::Index>(position >= -count && position < count,
                            "a list of {} items has no item {}", count, position);
    return list->items[position < 0 ? position + count : position];
  }
  const SymbolPtr now = current(list);
  const Datum examples = example_of(*now);
  if (examples.items().empty())
    refuse("the list is empty for the example, so its items are unknown");
  const Datum* example = item_of(examples, position);
  Content item;
  item.example = example ? *example : examples.items()[0];
  item.varies = index->is_constant && !now->is_container ? now->varies : Varies::WithData;
  if (item.example.is_number() && now->is_container) {
    Terms numbers;
    for (const SymbolPtr& each : now->items)
      numbers.emplace_back(wire_of(*each, builder_).unsqueeze(0));
    item.wire = join(numbers).gather(0, wire_of(*index, builder_));
  } else {
    const auto has_other_rank = [&](const Datum& each) {
      return !each.is_tensor() || each.tensor().dim() != item.example.tensor().dim();
    };
    if (!item.example.is_tensor() ||
        std::any_of(examples.items().begin(), examples.items().end(), has_other_rank)) {
      refuse("a list that is indexed at run time must hold numbers, or tensors of one rank");
    }
    for (int probe = 0; probe < kProbes; ++probe) {
      if (const Datum* probed = item_of(now->probes[probe], position)) item.probes[probe] = *probed;
    }
    item.wire = op("SequenceAt", {wire_of(*now, builder_), wire_of(*index, builder_)});
  }
  item.wire.value()->type = wire_type(item);
  SymbolPtr result = make(std::move(item));
  if (!result->example.is_tensor()) return result;
  make_rivals(result, list);
  for (const SymbolPtr& each : list->items) make_rivals(result, each);
  return result;
}

void Interpreter::append(const SymbolPtr& list, const SymbolPtr& item) {
  touch_memory(list);
  if (list->is_container) return list->items.push_back(item);
  const SymbolPtr now = current(item);
  const Wire added = wire_of(*now, builder_);
  const Wire sequence = current(list)->wire;
  if (added.dtype() != sequence.dtype()) refuse("a list whose length varies must hold one dtype");
  Data examples = list->example.items();
  examples.push_back(now->example);
  list->example = Datum::list(std::move(examples));
  list->probes = {};
  list->varies = Varies::WithData;
  list->wire = op("SequenceInsert", {sequence, added});
  make_rivals(list, item);
}

Symbols Interpreter::unpack(const SymbolPtr& list, size_t count) {
  const size_t length = list->is_container ? list->items.size() : list->example.items().size();
  check<ErrorKind::Value>(length == count, "cannot unpack {} values into {}", length, count);
  if (list->is_container) return list->items;
  if (is_running_) return constant(list->example)->items;
  uint32_t surviving = live_probes;
  for (int probe = 0; probe < kProbes; ++probe) {
    const Datum& probed = list->probes[probe];
    if (!probed.is_none() && probed.items().size() != count) surviving &= ~(1U << probe);
  }
  if (live_probes != 0 && surviving == 0) {
    refuse(
        "the number of tensors in the list depends on a dynamic axis, and the model takes {}: "
        "script the loop over them",
        count);
  }
  if (!scope_) live_probes = surviving;
  const Wire mismatch = op("Abs", {op("SequenceLength", {current(list)->wire}) - count});
  Symbols items;
  for (size_t i = 0; i < count; ++i) {
    items.push_back(item_at(list, constant(i)));
    Symbol& item = *items.back();
    item.wire = guarded(item.wire, mismatch);
    item.wire.value()->type = wire_type(item);
  }
  return items;
}

}  // namespace rushlight::onnx
