// Lowers whatever a function does, views and changes in place included. Its primitives are traced,
// and then replayed on the meta device, where each storage stands for one array.
#include <unordered_map>

#include "core/dispatch.h"
#include "export/stablehlo/lowering.h"
#include "graph/codes.h"
#include "graph/operation.h"
#include "graph/operators.h"
#include "graph/tracer.h"

namespace rushlight::stablehlo {
namespace {

using graph::Data;
using graph::Datum;
using graph::DatumKind;

std::shared_ptr<graph::Graph> trace_primitives(Tensors inputs,
                                               FunctionRef<std::vector<Tensor>()> function) {
  auto traced = std::make_shared<graph::Graph>();
  const NoGrad no_grad;
  graph::Tracer tracer(*traced);
  tracer.opens = [](const OpDef& op) { return static_cast<bool>(op.decomposition); };
  // The function may go on to change a constant, and the replay will do so again.
  std::unordered_map<const Storage*, std::pair<Ref<Storage>, Ref<Storage>>> snapshots;
  tracer.find_unknown = [&](const Tensor& tensor) -> graph::Value* {
    if (!tensor.has_data() || tensor.impl()->payload || tensor.is_quantized()) return nullptr;
    const Ref<Storage>& storage = tensor.storage();
    auto& [kept, copy] = snapshots[storage.get()];
    if (!copy) {
      kept = storage;
      copy = make_ref<Storage>(storage->nbytes(), Device());
      std::copy_n(storage->data(), storage->nbytes(), copy->data());
    }
    return traced->insert_constant(
        tensor_on(copy, tensor.dtype(), tensor.sizes(), tensor.strides(), tensor.offset()));
  };
  for (const Tensor& input : inputs) {
    tracer.bind(input, traced->block().add_input(graph::Type::like(input)));
  }
  for (const Tensor& result : function()) traced->block().add_output(tracer.value_of(result));
  return traced;
}

class Replay {
 public:
  explicit Replay(Context& context) : context_(context) {}

  Arrays run(const graph::Graph& graph, Tensors examples, const Arrays& inputs) {
    Data values(graph.value_count());
    for (int64_t i = 0; i < examples.size(); ++i) {
      const Tensor& example = examples[i];
      const Tensor input = allocate_strided(example.sizes(), dense_strides_like(example),
                                            {example.dtype(), DeviceType::Meta});
      write(input, inputs[i]);
      values[graph.inputs()[i]->id()] = input;
    }
    for (const graph::Node* node : graph.block().nodes()) {
      Data given;
      for (const graph::Value* input : node->inputs()) given.push_back(values[input->id()]);
      const Data results = run_node(*node, std::move(given));
      for (size_t i = 0; i < results.size(); ++i) values[node->outputs()[i]->id()] = results[i];
    }
    Arrays results;
    for (const graph::Value* output : graph.outputs()) {
      const Datum& result = values[output->id()];
      results.push_back(result.is_none() ? Array() : read(on_meta(result).tensor()));
    }
    return results;
  }

 private:
  struct Contents {
    // The storage's elements, as a vector.
    Array line;
    // What was written last, which spares most reads the way through `line`.
    Tensor window;
    Array values;
  };

  Array line_of(const Tensor& tensor) {
    const Array line = contents_[tensor.storage().get()].line;
    if (line.defined()) return reinterpreted(line, tensor.dtype());
    return context_.builder.full(tensor.storage()->nbytes() / tensor.itemsize(), 0, tensor.dtype());
  }

  Array read(const Tensor& tensor) {
    const auto found = contents_.find(tensor.storage().get());
    if (found != contents_.end()) {
      const Tensor& window = found->second.window;
      if (window.defined() && window.dtype() == tensor.dtype() &&
          window.sizes() == tensor.sizes() && window.strides() == tensor.strides() &&
          window.offset() == tensor.offset()) {
        return found->second.values;
      }
    }
    return read_strided(line_of(tensor), tensor.sizes(), tensor.strides(), tensor.offset());
  }

  // The window also keeps the storage alive, so that its address is not used again.
  void write(const Tensor& tensor, Array values) {
    const Array line = write_strided(line_of(tensor), values, tensor.strides(), tensor.offset());
    contents_[tensor.storage().get()] = {line, shallow_copy(tensor), values};
  }

  // A tensor with data is a constant, which gets a twin.
  Datum on_meta(const Datum& datum) {
    if (datum.is(DatumKind::Device)) return Device(DeviceType::Meta);
    if (datum.is(DatumKind::List)) {
      Data items;
      for (const Datum& item : datum.items()) items.push_back(on_meta(item));
      return Datum::list(std::move(items));
    }
    if (!datum.is_tensor() || datum.tensor().is_meta()) return datum;
    const Tensor& real = datum.tensor();
    check<ErrorKind::NotImplemented>(!real.is_sparse() && !real.is_quantized(),
                                     "StableHLO export takes only dense tensors");
    auto& [kept, twin] = twins_[real.storage().get()];
    const bool is_new = !twin;
    if (is_new) twin = make_ref<Storage>(real.storage()->nbytes(), DeviceType::Meta);
    kept = real.storage();
    const Tensor result =
        tensor_on(twin, real.dtype(), real.sizes(), real.strides(), real.offset());
    if (is_new) {
      const int64_t length = twin->nbytes() / real.itemsize();
      const bool is_whole = real.is_dense() && real.numel() == length;
      write(is_whole ? result : restrided(result, length, 1, 0),
            context_.builder.constant(is_whole ? real : restrided(real, length, 1, 0)));
    }
    return result;
  }

  Arrays arrays_of(const Arg& arg) {
    Arrays arrays;
    for (const Tensor& tensor : arg.tensors()) {
      if (tensor.defined() && tensor.impl()->is_number) {
        arrays.push_back(context_.builder.constant(tensor));
      } else {
        arrays.push_back(tensor.defined() ? read(tensor) : Array());
      }
    }
    if (arg.type() >= ArgType::Bool && arg.type() <= ArgType::Scalar) {
      arrays.push_back(context_.builder.scalar(arg.scalar(), arg.scalar().exact_dtype()));
    }
    return arrays;
  }

  // Arithmetic on sizes, which are fixed here.
  static bool is_on_known_numbers(const OpDef& op, const Data& inputs) {
    const auto is_known = [](const Datum& input) {
      return !input.is_tensor() || (!input.tensor().is_meta() && input.tensor().dim() == 0);
    };
    const bool gives_number = !op.schema.returns.empty() && !op.schema.returns[0].holds_tensors();
    return (op.pointwise || gives_number) && std::ranges::all_of(inputs, is_known);
  }

  Data run_node(const graph::Node& node, Data inputs) {
    if (node.is("prim::Constant")) return {*node.output()->constant()};
    const OpDef* op = graph::tensor_op_of(node);
    if (!op || is_on_known_numbers(*op, inputs)) return graph::evaluate(node, std::move(inputs));
    std::vector<rushlight::Value> values;
    ArgList args;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Parameter& parameter = op->schema.arguments.at(i);
      inputs[i] = parameter.type == ArgType::Device ? Device(DeviceType::Meta) : on_meta(inputs[i]);
      args.push_back(values.emplace_back(graph::argument_from(inputs[i], parameter)).arg());
    }
    if (op->is_view) return outputs_of(*op, dispatch(*op, args));
    if (!can_lower(*op, args)) {
      fail<ErrorKind::NotImplemented>("aten::{} has no StableHLO form{}{}", op->schema.full_name(),
                                      node.place ? "\n" : "", graph::describe_place(node));
    }
    Call call{context_, *op, args, {}, {}};
    for (const Arg& arg : args) call.arrays.push_back(arrays_of(arg));
    const Result result = dispatch(*op, args);
    for (const Tensor& it : result.tensors) call.results.push_back({it.sizes(), it.dtype()});
    const Arrays arrays = lower_call(std::move(call));
    for (int64_t i = 0; i < result.tensors.size(); ++i) write(result.tensors[i], arrays[i]);
    return outputs_of(*op, result);
  }

  static Data outputs_of(const OpDef& op, const Result& result) {
    if (op.schema.returns.at(0).type == ArgType::Tensors) return {Datum::tensors(result.tensors)};
    return {result.tensors.begin(), result.tensors.end()};
  }

  Context& context_;
  std::unordered_map<const Storage*, Contents> contents_;
  std::unordered_map<const Storage*, std::pair<Ref<Storage>, Ref<Storage>>> twins_;
};

}  // namespace

Arrays lower_decomposition(const Call& call) {
  std::vector<Tensor> examples;
  Arrays inputs;
  for_each_bit(call.op.tensor_arguments, [&](int i) {
    const Tensors tensors = call.args[i].tensors();
    for (int64_t k = 0; k < tensors.size(); ++k) {
      if (!tensors[k].defined() || !tensors[k].is_meta()) continue;
      examples.push_back(tensors[k]);
      inputs.push_back(call.arrays[i][k]);
    }
  });
  const auto traced = trace_primitives(examples, [&] {
    const Result result = dispatch(call.op, call.args);
    return std::vector<Tensor>(result.tensors.begin(), result.tensors.end());
  });
  return Replay(call.context).run(*traced, examples, inputs);
}

Program trace_program(Tensors inputs, FunctionRef<std::vector<Tensor>()> function,
                      bool full_precision) {
  const auto traced = trace_primitives(inputs, function);
  Context context;
  context.builder.full_precision = full_precision;
  Arrays parameters;
  for (const Tensor& input : inputs) {
    parameters.push_back(context.builder.parameter({input.sizes(), input.dtype()}));
  }
  const Arrays results = Replay(context).run(*traced, inputs, parameters);
  if (context.seed.defined()) parameters.push_back(context.seed);
  return context.builder.finish(parameters, results);
}

}  // namespace rushlight::stablehlo
