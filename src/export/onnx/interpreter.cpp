#include "export/onnx/interpreter.h"

#include <algorithm>
#include <set>

#include "graph/codes.h"
#include "graph/containers.h"
#include "graph/node_kinds.h"
#include "graph/object.h"
#include "graph/operation.h"
#include "ops/ops.h"

namespace rushlight::onnx {
namespace {

using graph::Data;
using graph::Datum;
using graph::DatumKind;
using graph::Node;

size_t position_of(const Symbol& object, const Datum& name) {
  const auto is_it = [&](const Datum& key) { return key.text() == name.text(); };
  return std::find_if(object.keys.begin(), object.keys.end(), is_it) - object.keys.begin();
}

std::string name_for_user(const Node& node) {
  const Datum* name = node.is("prim::PythonOp") ? node.find("name") : nullptr;
  return name ? format_text("the Python function {}", name->text()) : node.kind();
}

}  // namespace

Interpreter::Frame::Frame(const graph::Graph& graph)
    : symbols(graph.value_count()), uses_left(graph.value_count()) {}

void Interpreter::Frame::bind(const std::vector<graph::Value*>& values, const Symbols& given) {
  check(values.size() == given.size(), "expected {} values, but got {}", values.size(),
        given.size());
  for (size_t i = 0; i < values.size(); ++i) {
    symbols[values[i]->id()] = given[i];
    uses_left[values[i]->id()] = values[i]->uses().size();
  }
}

SymbolPtr Interpreter::make(Content content) {
  auto symbol = std::make_shared<Symbol>(std::move(content));
  symbol->serial = ++serial_;
  return symbol;
}

SymbolPtr Interpreter::container(const Datum& kind, Symbols items, Data keys) {
  Content content;
  content.example = kind;
  content.is_container = true;
  content.items = std::move(items);
  content.keys = std::move(keys);
  return make(std::move(content));
}

void Interpreter::add_weight(const std::string& name, const Tensor& tensor) {
  if (by_identity_.contains(tensor.impl()) || weights_.contains(name)) return;
  Content content;
  content.example = tensor;
  content.is_constant = weights_are_constant;
  content.wire = {builder_.graph->block().add_input(wire_type(content), name), builder_.opset};
  weights_[name] = tensor;
  by_identity_[tensor.impl()] = make(std::move(content));
}

SymbolPtr Interpreter::constant(const Datum& datum, const std::string& path) {
  const graph::Descent descent;
  if (datum.is_tensor() && !path.empty()) add_weight(path, datum.tensor());
  const bool has_identity = datum.is_tensor() || datum.is(DatumKind::Object);
  const void* identity = datum.is_tensor() ? datum.tensor().impl() : datum.identity();
  if (const auto found = by_identity_.find(identity); has_identity && found != by_identity_.end()) {
    return found->second;
  }
  const auto below = [&](const std::string& name) { return path.empty() ? "" : path + "." + name; };
  SymbolPtr symbol = container(datum, {});
  if (datum.is(DatumKind::Object)) {
    by_identity_[identity] = symbol;
    for (const graph::Object::Attribute& attribute : datum.object().attributes()) {
      symbol->keys.emplace_back(attribute.name);
      symbol->items.push_back(
          constant(attribute.value, path.empty() ? attribute.name : below(attribute.name)));
    }
  } else if (datum.is(DatumKind::List) || datum.is(DatumKind::Tuple)) {
    for (const Datum& item : datum.items()) {
      symbol->items.push_back(constant(item, below(std::to_string(symbol->items.size()))));
    }
  } else if (datum.is(DatumKind::Dict)) {
    for (const graph::Dict::Entry& entry : datum.dict().entries()) {
      symbol->keys.push_back(entry.first);
      symbol->items.push_back(constant(entry.second, below(to_text(entry.first))));
    }
  } else {
    symbol->is_container = false;
    symbol->is_constant = true;
  }
  return symbol;
}

Symbols Interpreter::call(const graph::Graph& graph, const Symbols& inputs) {
  const graph::Descent descent;
  std::shared_ptr<graph::Graph>& ready = prepared_[&graph];
  if (!ready) ready = prepared(graph);
  Frame frame(*ready);
  // Only the outermost call may turn a raise into an error: a branch around any other catches it.
  const bool is_outermost = prepared_.size() == 1;
  return is_outermost ? run_to_the_end(ready->block(), inputs, frame)
                      : run(ready->block(), inputs, frame);
}

Symbols Interpreter::call(const graph::Block& block, const Symbols& inputs,
                          const std::map<const graph::Value*, SymbolPtr>& outer) {
  Frame frame(block.return_node()->graph());
  for (const auto& [value, symbol] : outer) frame.symbols[value->id()] = symbol;
  return run_to_the_end(block, inputs, frame);
}

Symbols Interpreter::run_to_the_end(const graph::Block& block, const Symbols& inputs,
                                    Frame& frame) {
  try {
    return run(block, inputs, frame);
  } catch (const Raises& raises) {
    fail("the model raises an exception for inputs like the example\n{}", raises.place);
  }
}

Symbols Interpreter::run(const graph::Block& block, const Symbols& inputs, Frame& frame) {
  const auto symbols_for = [&](const Node& node) {
    Symbols symbols;
    for (const graph::Value* input : node.inputs()) {
      SymbolPtr& symbol = frame.symbols[input->id()];
      if (!symbol && input->constant()) symbol = constant(*input->constant());
      check(symbol != nullptr, "{} reads a value from outside the block that was not given",
            node.kind());
      symbols.push_back(symbol);
      if (input->node()->block() == &block && --frame.uses_left[input->id()] == 0) symbol.reset();
    }
    return symbols;
  };
  frame.bind(block.inputs(), inputs);
  for (const Node* node : block.nodes()) {
    if (node->place) builder_.graph->place = node->place;
    if (opened_.empty()) builder_.graph->scope = node->scope;
    frame.bind(node->outputs(), lower(*node, symbols_for(*node), frame));
  }
  return symbols_for(*block.return_node());
}

Symbols Interpreter::lower(const Node& node, const Symbols& inputs, Frame& frame) {
  if (node.is("prim::If")) return lower_if(node, inputs[0], frame);
  if (node.is("prim::Loop")) return lower_loop(node, inputs, frame);
  if (node.is("prim::RaiseException")) throw Raises{graph::describe_place(node)};
  if (node.is("prim::fork")) return call(*node.get("Subgraph").graph(), inputs);
  if (node.is("prim::CallFunction") || node.is("prim::CallMethod")) {
    if (const Datum* callee = node.find("callee")) return call(*callee->graph(), inputs);
    return call(inputs[0]->example.object().method(node.get("name").text())->graph(), inputs);
  }
  try {
    if (!is_running_ && symbolics_.covers && symbolics_.covers(node)) {
      return lower_as_told(node, inputs);
    }
    const OpDef* op = graph::tensor_op_of(node);
    if (!op) return lower_structure(node, inputs);
    if (!node.find("whole")) {
      Symbols results = apply(*op, inputs);
      if (node.find("reshapes") && !is_running_) inputs[0]->is_reshaped = true;
      return results;
    }
    const DType dtype = inputs[0]->example.tensor().dtype();
    write(inputs[0], apply("to.dtype", {inputs[1], constant(graph::code_of(dtype))}));
    return {inputs[0]};
  } catch (Error& error) {
    if (error.kind() == ErrorKind::NotImplemented) {
      refuse("{}", complaint(name_for_user(node), error.what()));
    }
    error.add_note(graph::describe_place(node));
    throw;
  }
}

Symbols Interpreter::lower_structure(const Node& node, const Symbols& inputs) {
  if (node.is("prim::Constant")) {
    const Datum& value = *node.output()->constant();
    SymbolPtr symbol = constant(value);
    if (value.is_tensor() && !by_identity_.contains(value.tensor().impl())) {
      // It keeps its contents from one run of a block to the next, as the tensor itself would.
      symbol->serial = -symbol->serial;
      by_identity_[value.tensor().impl()] = symbol;
      kept_.push_back(value);
    }
    return {symbol};
  }
  if (node.is("prim::ListConstruct")) return {container(Datum::list({}), inputs)};
  if (node.is("prim::TupleConstruct")) return {container(Datum::tuple({}), inputs)};
  if (node.is("prim::ListUnpack") || node.is("prim::TupleUnpack")) {
    return unpack(inputs[0], node.outputs().size());
  }
  if (node.is("prim::TupleIndex")) return {item_at(inputs[0], inputs[1])};
  if (is_among(node.kind(), "prim::unchecked_cast aten::wait aten::requires_grad_ aten::detach_")) {
    return {inputs[0]};
  }
  if (node.is("prim::Uninitialized")) {
    const SymbolPtr unset = constant({});
    unset->is_unset = true;
    return {unset};
  }
  if (node.is("prim::DictConstruct")) {
    const SymbolPtr dict = container(make_ref<graph::Dict>(), {});
    for (size_t i = 0; i + 1 < inputs.size(); i += 2) {
      if (!is_known(*inputs[i])) refuse("the keys of a dict must be constants");
      dict->keys.push_back(inputs[i]->example);
      dict->items.push_back(inputs[i + 1]);
    }
    return {dict};
  }
  if (node.is("prim::CreateObject")) return {container(graph::evaluate(node, {})[0], {})};
  if (node.is("prim::GetAttr") || node.is("prim::SetAttr")) {
    Symbol& object = *inputs[0];
    const size_t position = position_of(object, node.get("name"));
    if (node.is("prim::GetAttr")) {
      check(position < object.items.size(), "there is no attribute '{}'", node.get("name").text());
      return {object.items[position]};
    }
    touch(inputs[0]);
    if (position == object.keys.size()) object.keys.push_back(node.get("name"));
    object.items.resize(object.keys.size());
    object.items[position] = inputs[1];
    return {};
  }
  if (node.is("prim::PythonOp") && !is_running_) refuse("it has no `symbolic` method");
  return lower_builtin(node, inputs);
}

graph::Value* Interpreter::value_for_user(const Content& content) {
  const Datum& example = content.example;
  if (content.is_container && example.is(DatumKind::List) && is_all_constant(content) &&
      (content.items.empty() || content.items[0]->example.is(DatumKind::Int))) {
    return vector_of(content, builder_).value();
  }
  if (content.is_container) {
    std::vector<graph::Value*> items;
    for (const SymbolPtr& item : content.items) items.push_back(value_for_user(*item));
    const graph::Type type = graph::Type::list(graph::TypeKind::Tensor);
    return builder_.graph->insert("prim::ListConstruct", items, type)->output();
  }
  if (content.wire || example.is_tensor() || example.is_number()) {
    return wire_of(content, builder_).value();
  }
  return builder_.graph->insert_constant(example);
}

Symbols Interpreter::lower_as_told(const Node& node, const Symbols& inputs) {
  std::vector<graph::Value*> given;
  for (const SymbolPtr& input : inputs) given.push_back(value_for_user(*current(input)));
  const std::vector<graph::Value*> made = symbolics_.lower(node, *builder_.graph, given);
  Symbols results = opaque_results(node, inputs);
  const Symbols& leaves =
      results.size() == 1 && results[0]->is_container ? results[0]->items : results;
  check(made.size() == leaves.size(), "the symbolic of {} gave {} values for its {} results",
        name_for_user(node), made.size(), leaves.size());
  for (size_t i = 0; i < made.size(); ++i) {
    leaves[i]->wire = {made[i], builder_.opset};
    const bool is_new = std::find(given.begin(), given.end(), made[i]) == given.end();
    if (is_new && !leaves[i]->wire.constant()) made[i]->type = wire_type(*leaves[i]);
  }
  const OpDef* op = graph::tensor_op_of(node);
  if (!op || op->written_arguments == 0) return results;
  if (op->written_arguments != 1 || !op->returns_written) refuse("it writes to its arguments");
  write(inputs[0], results[0]);
  return {inputs[0]};
}

Symbols Interpreter::opaque_results(const Node& node, const Symbols& inputs) {
  Data examples;
  const OpDef* op = graph::tensor_op_of(node);
  const bool may_write = node.is("prim::PythonOp") || (op && op->written_arguments != 0);
  SymbolPtr first_tensor;
  for (const SymbolPtr& input : inputs) {
    const SymbolPtr now = current(input);
    const bool is_tensor = now->example.is_tensor();
    if (is_tensor && !first_tensor) first_tensor = now;
    examples.push_back(is_tensor && may_write ? clone(now->example.tensor()) : example_of(*now));
  }
  const auto opaque = [&](const auto& self, const Datum& example) -> SymbolPtr {
    if (example.is_none()) return constant(example);
    if (example.is(DatumKind::Tuple) || example.is(DatumKind::List)) {
      Symbols items;
      for (const Datum& item : example.items()) items.push_back(self(self, item));
      return container(example, std::move(items));
    }
    Content content;
    content.example = example;
    content.varies =
        example.is_tensor() && example.tensor().dim() == 0 ? Varies::Never : Varies::WithData;
    if (example.is_tensor() && first_tensor &&
        example.tensor().sizes() == first_tensor->example.tensor().sizes() &&
        example.tensor().dtype() == first_tensor->example.tensor().dtype()) {
      content.probes = first_tensor->probes;
    }
    return make(std::move(content));
  };
  Symbols results;
  for (const Datum& example : graph::evaluate(node, std::move(examples))) {
    results.push_back(opaque(opaque, example));
  }
  return results;
}

Symbols Interpreter::refused(const Node& node, const Symbols& inputs, std::string_view why) {
  Symbols results = opaque_results(node, inputs);
  for (const SymbolPtr& result : results) {
    // Even the length of a list, or whether there is a value, is in doubt.
    if (result->is_container) result->example = example_of(*result);
    result->is_container = result->is_constant = false;
    result->items.clear();
    result->varies = Varies::WithData;
    result->wire = placeholder(*result, name_for_user(node), why);
    // It may hold what the inputs hold, so a write through it must not go unnoticed.
    for (const SymbolPtr& input : inputs) {
      if (result->example.is_number() || result->example.is(DatumKind::String)) break;
      if (input->example.is_tensor() || input->rivals) make_rivals(result, input);
      for (const SymbolPtr& item : input->items) make_rivals(result, item);
    }
  }
  return results;
}

std::string Interpreter::complaint(std::string_view kind, std::string_view why) const {
  if (why.starts_with("cannot export ")) return std::string(why);
  const std::string what =
      opened_.empty() ? std::string(kind)
                      : format_text("aten::{} (it calls {})", opened_[0]->schema.name, kind);
  const Node* marker = builder_.graph->create(kRefused);
  const std::string place = graph::describe_place(*marker);
  return format_text("cannot export {} to ONNX opset {}: {}{}{}", what, builder_.opset, why,
                     place.empty() || place.starts_with('\n') ? "" : "\n", place);
}

Wire Interpreter::placeholder(const Content& content, std::string_view kind, std::string_view why) {
  ++placeholders_;
  return builder_.ops(kRefused, {}, wire_type(content), {{"reason", complaint(kind, why)}})[0];
}

std::vector<std::string> refusals_in(const graph::Block& block) {
  std::vector<std::string> reasons;
  std::set<std::string> seen;
  for (const Node* node : block.all_nodes()) {
    if (node->is(kRefused) && seen.insert(node->get("reason").text()).second) {
      reasons.push_back(node->get("reason").text());
    }
  }
  return reasons;
}

}  // namespace rushlight::onnx
