#include "graph/tracer.h"

#include <array>
#include <utility>

#include "core/dispatch.h"
#include "core/suspend_layer.h"
#include "graph/codes.h"
#include "graph/containers.h"
#include "graph/operators.h"

namespace rushlight::graph {
namespace {

// Tensors that nothing else holds are forgotten whenever this many new bytes or entries are held.
constexpr int64_t kBytesBetweenSweeps = int64_t{16} << 20;
constexpr int64_t kBytesPerEntry = 16 << 10;

constinit thread_local Tracer* innermost = nullptr;

}  // namespace

// Holds its tensors, so that no other takes the address of one.
struct Tracer::Known {
  struct Entry {
    Tensor tensor;
    Value* value;
  };

  void set(const Tensor& tensor, Value* value) {
    entries[tensor.impl()] = {tensor, value};
    new_bytes += kBytesPerEntry + (tensor.impl()->base ? 0 : tensor.storage()->nbytes());
    if (new_bytes < std::max(kBytesBetweenSweeps, kBytesPerEntry * std::ssize(entries))) return;
    new_bytes = 0;
    std::erase_if(entries, [](const auto& entry) {
      return entry.first->use_count() == 1 && !entry.first->host_object;
    });
  }

  std::unordered_map<const TensorImpl*, Entry> entries;
  int64_t new_bytes = 0;
};

Tracer::Tracer(Graph& graph)
    : graph_(graph),
      outer_(std::exchange(innermost, this)),
      layers_before_(thread_layers),
      known_(std::make_unique<Known>()) {
  install_layer(Layer::Tracer, record);
  set_included(Layer::Tracer, true);
  set_excluded(Layer::Tracer, false);
}

Tracer::~Tracer() {
  innermost = outer_;
  set_included(Layer::Tracer, layers_before_.included & bit(Layer::Tracer));
  set_excluded(Layer::Tracer, layers_before_.excluded & bit(Layer::Tracer));
}

Tracer* Tracer::current() {
  return is_included(Layer::Tracer) && !is_excluded(Layer::Tracer) ? innermost : nullptr;
}

void Tracer::bind(const Datum& datum, Value* value) {
  if (datum.is_tensor()) return known_->set(datum.tensor(), value);
  if (datum.is(DatumKind::Dict)) {
    for (const Dict::Entry& entry : datum.dict().entries()) {
      const std::array arguments{value, graph_.insert_constant(entry.first)};
      bind(entry.second,
           graph_.insert("aten::__getitem__", arguments, type_of(entry.second))->output());
    }
  } else if (datum.is(DatumKind::List) || datum.is(DatumKind::Tuple)) {
    Node* unpack =
        graph_.insert(datum.is(DatumKind::List) ? "prim::ListUnpack" : "prim::TupleUnpack", value);
    for (const Datum& item : datum.items()) bind(item, unpack->add_output(type_of(item)));
  }
}

Value* Tracer::value_of(const Datum& datum) {
  std::vector<Value*> parts;
  switch (datum.kind()) {
    case DatumKind::Tensor: {
      const Tensor& tensor = datum.tensor();
      if (tensor.impl()->is_number) return graph_.insert_constant(datum_of(tensor));
      const auto found = known_->entries.find(tensor.impl());
      if (found != known_->entries.end()) return found->second.value;
      Value* value = find_unknown ? find_unknown(tensor) : nullptr;
      if (!value) value = graph_.insert_constant(datum);
      known_->set(tensor, value);
      return value;
    }
    case DatumKind::List:
    case DatumKind::Tuple:
      for (const Datum& item : datum.items()) parts.push_back(value_of(item));
      return graph_
          .insert(datum.is(DatumKind::List) ? "prim::ListConstruct" : "prim::TupleConstruct", parts,
                  type_of(datum))
          ->output();
    case DatumKind::Dict:
      for (const Dict::Entry& entry : datum.dict().entries()) {
        parts.insert(parts.end(), {value_of(entry.first), value_of(entry.second)});
      }
      return graph_.insert("prim::DictConstruct", parts, type_of(datum))->output();
    default:
      return graph_.insert_constant(datum);
  }
}

void Tracer::record_apart(FunctionRef<void()> task) {
  auto before = std::make_unique<Known>(*known_);
  task();
  known_ = std::move(before);
}

void Tracer::note_number(int argument, Value* value, int item) {
  numbers_.push_back({argument, item, value});
}

Value* Tracer::argument_value(const Parameter& parameter, const Arg& arg, int index,
                              Span<NotedNumber> numbers) {
  const Datum datum = datum_of(arg);
  const bool is_list = datum.is(DatumKind::List);
  std::vector<Value*> items(is_list ? datum.items().size() : 1);
  bool is_constant = arg.tensors().empty();
  for (const NotedNumber& number : numbers) {
    if (number.argument != index) continue;
    is_constant = false;
    // One number may stand for all those of an int[2].
    for (int i = 0; i < std::ssize(items); ++i) {
      if (number.item < 0 || number.item == i) items[i] = number.value;
    }
  }
  if (!is_list) return items[0] ? items[0] : value_of(datum);
  const Type item = parameter.type == ArgType::Tensors  ? TypeKind::Tensor
                    : parameter.type == ArgType::Ints   ? TypeKind::Int
                    : parameter.type == ArgType::Floats ? TypeKind::Float
                                                        : TypeKind::Number;
  const Type type = Type::list(parameter.optional_items ? Type::optional(item) : item);
  if (is_constant && parameter.type_text.starts_with("bool")) {
    for (Datum& flag : datum.items()) flag = flag.boolean();
    return graph_.insert_constant(datum, Type::list(TypeKind::Bool));
  }
  if (is_constant) return graph_.insert_constant(datum, type);
  for (size_t i = 0; i < items.size(); ++i) {
    if (!items[i]) items[i] = value_of(datum.items()[i]);
  }
  return graph_.insert("prim::ListConstruct", items, type)->output();
}

Result Tracer::record(const OpDef& op, Args args, LayerSet below) {
  Tracer* tracer = innermost;
  if (!tracer) return redispatch(op, args, below);
  const std::vector<NotedNumber> numbers = std::exchange(tracer->numbers_, {});
  if (op.decomposition && tracer->opens && tracer->opens(op)) return run_decomposition(op, args);
  const ExcludeLayer parts_unseen(Layer::Tracer);
  Graph& graph = tracer->graph_;
  if (tracer->before_node) tracer->before_node();

  // A stretch under no_grad has to stay out of autograd when the graph runs, too.
  const bool detaches =
      !is_grad_enabled() && !(tracer->layers_before_.excluded & bit(Layer::Autograd));
  const auto detached = [&](Value* value) {
    const std::optional<DType> dtype = value->type.facts().dtype;
    if (!detaches || !value->type.is_tensor() || (dtype && !is_inexact(*dtype))) return value;
    return graph.insert("aten::detach", value, value->type)->output();
  };
  std::vector<Value*> inputs;
  for (int i = 0; i < args.size(); ++i) {
    Value* input = tracer->argument_value(op.schema.arguments[i], args[i], i, numbers);
    inputs.push_back(op.written_arguments != 0 ? detached(input) : input);
  }

  Result result = redispatch(op, args, below);
  const Operator& called = operator_for(op);
  Node* node = graph.insert(called.signature.name, inputs);
  pin_overload(*node, called);
  const std::vector<Parameter>& returns = op.schema.returns;
  Tensors rest = result.tensors;
  for (size_t i = 0; i < returns.size(); ++i) {
    Value* output = node->add_output(called.signature.returns[i].type);
    if (!returns[i].holds_tensors()) continue;
    const bool is_list = returns[i].type == ArgType::Tensors;
    const Tensors made =
        rest.first(is_list ? result.tensors.size() - (std::ssize(returns) - 1) : 1);
    rest = rest.drop_first(made.size());
    Node* unpack = is_list ? graph.insert("prim::ListUnpack", output) : nullptr;
    for (const Tensor& tensor : made) {
      Value* value = is_list ? unpack->add_output(TypeKind::Tensor) : output;
      if (!tensor.defined()) continue;
      value->type = Type::like(tensor);
      // x.float() and its like may give x itself here, and a copy for another input. A later
      // use of either then refers to the result, as it does in PyTorch.
      if (!detaches || op.written_arguments == 0) tracer->known_->set(tensor, detached(value));
    }
  }
  return result;
}

}  // namespace rushlight::graph
