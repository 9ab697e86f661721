#include "lazy/to_graph.h"

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "graph/codes.h"
#include "graph/operators.h"
#include "lazy/native.h"
#include "ops/table.h"

namespace rushlight::lazy {
namespace {

using graph::Datum;
using graph::DatumKind;
using graph::Type;
using graph::TypeKind;
using graph::Value;

// The stand-ins of a Window or a Put are inputs only of native graphs.
bool is_geometry(const Operand& operand) { return operand.value.is_tensor(); }

class Describer {
 public:
  explicit Describer(bool fixed_shapes) : fixed_shapes_(fixed_shapes) {}

  Description run(Terms terms, Span<Output*> outputs) {
    for (const Ref<Term>& term : terms) {
      add(reinterpret_cast<intptr_t>(term->op) + term->kind);
      add(std::ssize(term->operands) << 32 | std::ssize(term->outputs));
      for (const Operand& operand : term->operands) add_operand(operand);
      for (Output& output : term->outputs) {
        output.number = values_++;
        add_example(output.example);
      }
    }
    for (const Output* output : outputs) add(output->number);
    return std::move(description_);
  }

 private:
  void add(int64_t word) { description_.key.push_back(word); }

  void add_ints(Ints values) {
    description_.key.insert(description_.key.end(), values.begin(), values.end());
  }

  void add_text(const std::string& text) {
    add(std::ssize(text));
    description_.key.insert(description_.key.end(), text.begin(), text.end());
  }

  void add_example(const Tensor& example) {
    add(example.defined() ? example.dim() << 8 | static_cast<int64_t>(example.dtype()) : -1);
    if (fixed_shapes_ && example.defined()) add_ints(example.sizes());
  }

  void add_operand(const Operand& operand) {
    add(int64_t{operand.items} * 1024 + static_cast<int64_t>(operand.value.kind()) * 8 +
        operand.varies * 4 + operand.is_written * 2 + static_cast<bool>(operand.tensor));
    if (operand.tensor) {
      Output& source = operand.tensor.output();
      const bool is_new = source.number < 0;
      if (is_new) source.number = values_++;
      add(source.number);
      if (!is_new) return;
      add_example(source.example);
      description_.inputs.push_back({source.slot, {}});
    } else if (is_geometry(operand) ? !fixed_shapes_ : operand.varies) {
      description_.inputs.push_back({{}, operand.value});
    } else {
      add_constant(operand.value);
    }
  }

  void add_constant(const Datum& value) {
    add(static_cast<int64_t>(value.kind()));
    if (value.is(DatumKind::Bool) || value.is(DatumKind::Int)) {
      add(value.integer());
    } else if (value.is_number()) {
      const auto parts = value.scalar().to<Complex128>();
      add_ints({std::bit_cast<int64_t>(parts.real()), std::bit_cast<int64_t>(parts.imag())});
    } else if (value.is(DatumKind::String)) {
      add_text(value.text());
    } else if (value.is(DatumKind::Opaque)) {
      add_text(static_cast<const Computation&>(value.opaque()).key());
    } else if (value.is(DatumKind::List)) {
      add(std::ssize(value.items()));
      for (const Datum& item : value.items()) add_constant(item);
    } else if (value.is_tensor()) {
      add_example(value.tensor());
      add_ints(value.tensor().strides());
      add(value.tensor().offset());
    }
  }

  bool fixed_shapes_;
  int64_t values_ = 0;
  Description description_;
};

// Makes the graph's inputs in the order in which a Describer lists them.
class Builder {
 public:
  explicit Builder(Dialect dialect) : dialect_(dialect) {}

  std::shared_ptr<graph::Graph> run(Terms terms, Span<Output*> outputs) {
    for (const Ref<Term>& term : terms) {
      if (term->kind == Term::Call) {
        add_call(*term);
      } else if (term->kind == Term::Compute) {
        add_computation(*term);
      } else {
        values_[term->outputs.data()] = is_native() ? native_view(*term) : portable_view(*term);
      }
    }
    for (const Output* output : outputs) graph_->block().add_output(value_of(*output));
    return std::move(graph_);
  }

 private:
  bool is_native() const { return dialect_ == Dialect::Native; }

  Type type_of(Ints sizes, DType dtype) const {
    if (is_native()) return TypeKind::Tensor;
    return Type::tensor({dtype, Dims(sizes), contiguous_strides(sizes), false, Device()});
  }

  Type type_of(const Output& output) const {
    const Tensor& example = output.example;
    return example.defined() ? type_of(example.sizes(), example.dtype()) : TypeKind::None;
  }

  Value* value_of(const Output& output) {
    Value*& value = values_[&output];
    if (!value) value = graph_->block().add_input(type_of(output));
    return value;
  }

  Value* value_of(const Operand& operand) {
    if (operand.tensor) return value_of(operand.tensor.output());
    const Datum& given = operand.value;
    const bool is_input = is_geometry(operand) || given.is(DatumKind::Generator) ||
                          (operand.varies && dialect_ != Dialect::Shown);
    // A list that comes as a value holds numbers, even if it is empty.
    const bool is_empty = given.is(DatumKind::List) && given.items().empty();
    const Type type = is_empty ? Type::list(TypeKind::Int) : graph::type_of(given).without_facts();
    return is_input ? graph_->block().add_input(type) : graph_->insert_constant(given, type);
  }

  graph::Node* insert(const graph::Operator& op, graph::Values inputs, Span<Type> outputs) {
    graph::Node* node = graph_->insert(op.signature.name, inputs, outputs);
    node->resolved = &op;
    return node;
  }

  // The constants follow the tensors.
  Value* call(std::string_view name, std::vector<Value*> inputs, const graph::Data& constants,
              const Type& result) {
    for (const Datum& constant : constants) {
      const bool is_list = constant.is(DatumKind::List);
      inputs.push_back(graph_->insert_constant(
          constant, is_list ? Type::list(TypeKind::Int) : graph::type_of(constant)));
    }
    return insert(graph::operator_for(*find_op(name)), inputs, result)->output();
  }

  void unpack(Value* list, const Output* outputs, int64_t count) {
    graph::Node* node = graph_->insert("prim::ListUnpack", list);
    for (int64_t i = 0; i < count; ++i)
      values_[&outputs[i]] = node->add_output(type_of(outputs[i]));
  }

  void add_call(const Term& term) {
    const OpDef& op = *term.op;
    const auto written_count = std::ranges::count_if(term.operands, &Operand::is_written);
    const bool gives_new_value = op.returns_written && written_count == 1;
    std::vector<Value*> written;
    auto next = term.operands.begin();
    const auto read = [&] {
      const Operand& operand = *next++;
      Value* value = operand.items >= 0 ? nullptr : value_of(operand);
      if (operand.is_written && (is_native() || !gives_new_value)) {
        value = is_native() ? insert(native_operators().writable, value, value->type)->output()
                            : call("clone", {value}, {Datum()}, value->type);
      }
      if (operand.is_written) written.push_back(value);
      return std::pair(value, operand.items);
    };
    std::vector<Value*> inputs;
    for (const Parameter& parameter : op.schema.arguments) {
      auto [value, count] = read();
      if (count >= 0) {
        std::vector<Value*> items(count);
        for (Value*& item : items) item = read().first;
        const Type item =
            parameter.optional_items ? Type::optional(TypeKind::Tensor) : TypeKind::Tensor;
        value = graph_->insert("prim::ListConstruct", items, Type::list(item))->output();
      }
      inputs.push_back(value);
    }

    graph::Node* node = insert(graph::operator_for(op), inputs, {});
    const int64_t own_count = std::ssize(term.outputs) - written_count;
    const Output* output = term.outputs.data();
    for (const Parameter& result : op.schema.returns) {
      if (result.type == ArgType::Tensors) {
        const int64_t count = own_count - (std::ssize(op.schema.returns) - 1);
        unpack(node->add_output(Type::list(TypeKind::Tensor)), output, count);
        output += count;
      } else if (op.returns_written) {
        node->add_output(gives_new_value ? written[0]->type : TypeKind::Tensor);
      } else {
        values_[output] = node->add_output(type_of(*output));
        ++output;
      }
    }
    for (Value* value : written) values_[output++] = gives_new_value ? node->output() : value;
  }

  std::vector<Value*> values_of(Span<Operand> operands) {
    std::vector<Value*> values;
    for (const Operand& operand : operands) values.push_back(value_of(operand));
    return values;
  }

  void add_computation(const Term& term) {
    const std::vector<Value*> inputs = values_of(term.operands);
    if (is_native()) {
      Value* list =
          insert(native_operators().computation, inputs, Type::list(TypeKind::Tensor))->output();
      return unpack(list, term.outputs.data(), std::ssize(term.outputs));
    }
    graph::Node* node = graph_->insert("lazy::computation", inputs);
    node->set("name", static_cast<const Computation&>(term.operands[0].value.opaque()).name());
    for (const Output& output : term.outputs) values_[&output] = node->add_output(type_of(output));
  }

  Value* native_view(const Term& term) {
    const NativeOperators& ops = native_operators();
    return insert(term.kind == Term::Window ? ops.window : ops.put, values_of(term.operands),
                  Type(TypeKind::Tensor))
        ->output();
  }

  // The base is flattened in the order of its memory, where strides mean what they say.
  Value* portable_view(const Term& term) {
    const Tensor& layout = term.operands[1].value.tensor();
    const Tensor& view = term.operands[2].value.tensor();
    Dims order = memory_order(layout.sizes(), layout.strides());
    std::reverse(order.begin(), order.end());
    Dims stored(order);
    Dims inverse(order);
    for (int64_t d = 0; d < order.size(); ++d) {
      stored[d] = layout.sizes()[order[d]];
      inverse[order[d]] = d;
    }
    const DType dtype = layout.dtype();
    const Type flat_type = type_of(layout.numel(), dtype);
    const Type seen_type =
        type_of(layout.numel() * layout.itemsize() / view.itemsize(), view.dtype());
    const bool permutes = !layout.is_contiguous();
    const bool reinterprets = view.dtype() != dtype;

    Value* flat = value_of(term.operands[0]);
    if (permutes) flat = call("permute", {flat}, {Datum::ints(order)}, type_of(stored, dtype));
    if (layout.dim() != 1) flat = call("reshape", {flat}, {Datum::ints(layout.numel())}, flat_type);
    if (reinterprets) flat = call("view.dtype", {flat}, {graph::code_of(view.dtype())}, seen_type);
    const graph::Data geometry{Datum::ints(view.sizes()), Datum::ints(view.strides()),
                               view.offset()};
    if (term.kind == Term::Window)
      return call("as_strided", {flat}, geometry, type_of(term.outputs[0]));

    flat = call("as_strided_scatter", {flat, value_of(term.operands[3])}, geometry, seen_type);
    if (reinterprets) flat = call("view.dtype", {flat}, {graph::code_of(dtype)}, flat_type);
    const Ints sizes = permutes ? Ints(stored) : layout.sizes();
    if (layout.dim() != 1)
      flat = call("reshape", {flat}, {Datum::ints(sizes)}, type_of(sizes, dtype));
    return permutes ? call("permute", {flat}, {Datum::ints(inverse)}, type_of(term.outputs[0]))
                    : flat;
  }

  Dialect dialect_;
  std::shared_ptr<graph::Graph> graph_ = std::make_shared<graph::Graph>();
  std::unordered_map<const Output*, Value*> values_;
};

}  // namespace

Description describe(Terms terms, Span<Output*> outputs, bool fixed_shapes) {
  return Describer(fixed_shapes).run(terms, outputs);
}

std::shared_ptr<graph::Graph> to_graph(Terms terms, Span<Output*> outputs, Dialect dialect) {
  return Builder(dialect).run(terms, outputs);
}

}  // namespace rushlight::lazy
