// Lowers a graph whose values share no memory, node by node.
#include "export/stablehlo/export.h"

#include "core/generator.h"
#include "export/stablehlo/lowering.h"
#include "graph/codes.h"
#include "graph/operators.h"

namespace rushlight::stablehlo {
namespace {

using graph::Datum;
using graph::DatumKind;
using graph::TypeKind;

Shape shape_of(const graph::Value& value) {
  const graph::TensorFacts& facts = value.type.facts();
  check(facts.sizes && facts.dtype, "a tensor in the graph has no known shape");
  return {*facts.sizes, *facts.dtype};
}

template <class T>
void add_vector(std::vector<Tensor>& packed, const std::vector<T>& values) {
  if (values.empty()) return;
  packed.push_back(allocate(std::ssize(values), {dtype_of<T>(), Device()}));
  std::ranges::copy(values, packed.back().data<T>());
}

class GraphLowering {
 public:
  GraphLowering(const graph::Graph& graph, bool full_precision, OtherNodes lower_other)
      : graph_(graph), lower_other_(lower_other), known_(graph.value_count()) {
    context_.builder.full_precision = full_precision;
  }

  Lowered run() && {
    add_parameters();
    for (const graph::Node* node : graph_.block().nodes()) lower(*node);
    Arrays results;
    for (const graph::Value* output : graph_.outputs()) results.push_back(arrays_of(*output).at(0));
    if (context_.seed.defined()) parameters_.push_back(context_.seed);
    if (!context_.faults.empty()) {
      Array first = builder().scalar(-1, DType::Int64);
      for (int64_t i = std::ssize(context_.faults); i-- > 0;) {
        first = where(context_.occurrences[i], like(first, i), first);
      }
      results.push_back(first);
    }
    return {builder().finish(parameters_, results), std::move(context_.faults)};
  }

 private:
  // A datum that stands for the value, and the arrays that hold it.
  struct Known {
    Datum datum;
    Arrays arrays;
  };

  Builder& builder() { return context_.builder; }

  void bind(const graph::Value& value, Array array) {
    known_[value.id()] = {allocate(array.sizes(), {array.dtype(), DeviceType::Meta}), {array}};
  }

  void add_parameters() {
    int64_t reals = 0;
    int64_t integers = 0;
    for (const graph::Value* input : graph_.inputs()) {
      if (input->type.is_tensor()) {
        parameters_.push_back(builder().parameter(shape_of(*input)));
        bind(*input, parameters_.back());
      } else if (input->type.is(TypeKind::Float) || input->type.is(TypeKind::Complex)) {
        reals += input->type.is(TypeKind::Complex) ? 2 : 1;
      } else {
        ++integers;
      }
    }
    const auto vector_of = [&](int64_t count, DType dtype) {
      return count > 0 ? parameters_.emplace_back(builder().parameter({{count}, dtype})) : Array();
    };
    const Array all_reals = vector_of(std::exchange(reals, 0), DType::Float64);
    const Array all_integers = vector_of(std::exchange(integers, 0), DType::Int64);
    const auto next_real = [&] { return reshape(narrow(all_reals, 0, reals++, 1), {}); };
    const auto next_integer = [&] { return reshape(narrow(all_integers, 0, integers++, 1), {}); };
    for (const graph::Value* input : graph_.inputs()) {
      Known& known = known_[input->id()];
      switch (input->type.kind()) {
        case TypeKind::Tensor:
          break;
        case TypeKind::Bool:
          known = {false, {next_integer() != 0}};
          break;
        case TypeKind::Int:
          known = {0, {next_integer()}};
          break;
        case TypeKind::Generator:
          known = {{}, {next_integer()}};
          break;
        case TypeKind::Float:
          known = {0.0, {next_real()}};
          break;
        case TypeKind::Complex: {
          const Array real_part = next_real();
          known = {Scalar(Complex128()), {complex(real_part, next_real())}};
          break;
        }
        default:
          fail<ErrorKind::NotImplemented>("a program cannot take a {}", input->type);
      }
    }
  }

  // A constant gets its array on first use, as most never need one.
  const Arrays& arrays_of(const graph::Value& value) {
    Known& known = known_[value.id()];
    if (!known.arrays.empty()) return known.arrays;
    if (known.datum.is_tensor()) {
      known.arrays = {builder().constant(known.datum.tensor())};
    } else if (known.datum.is_number()) {
      known.arrays = {builder().scalar(known.datum.scalar(), known.datum.scalar().exact_dtype())};
    } else if (known.datum.is(DatumKind::Generator)) {
      known.arrays = {builder().scalar(known.datum.generator().initial_seed(), DType::Int64)};
    }
    return known.arrays;
  }

  void gather_list(const graph::Node& node) {
    graph::Data items;
    Arrays arrays;
    for (const graph::Value* input : node.inputs()) {
      items.push_back(known_[input->id()].datum);
      arrays.push_back(items.back().is_none() ? Array() : arrays_of(*input).at(0));
    }
    known_[node.output()->id()] = {Datum::list(std::move(items)), std::move(arrays)};
  }

  // A list of results is known by the node that unpacks it.
  static std::vector<graph::Value*> results_of(const graph::Node& node) {
    if (node.outputs().size() != 1 || !node.output()->type.is(TypeKind::List))
      return node.outputs();
    for (const graph::Use& use : node.output()->uses()) {
      if (use.user->is("prim::ListUnpack")) return use.user->outputs();
    }
    return {};
  }

  Arrays lower_operator(const OpDef& op, const graph::Node& node) {
    std::vector<rushlight::Value> values;
    ArgList args;
    std::vector<Arrays> arrays;
    for (size_t i = 0; i < node.inputs().size(); ++i) {
      const graph::Value& input = *node.inputs()[i];
      const Parameter& parameter = op.schema.arguments.at(i);
      args.push_back(
          values.emplace_back(graph::argument_from(known_[input.id()].datum, parameter)).arg());
      arrays.push_back(arrays_of(input));
    }
    Call call{context_, op, args, std::move(arrays), {}};
    const std::vector<graph::Value*> results = results_of(node);
    const bool is_direct = !op.decomposition || can_lower(op, args);
    if (!is_direct) return lower_decomposition(call);
    for (const graph::Value* result : results) call.results.push_back(shape_of(*result));
    return lower_call(std::move(call));
  }

  void lower(const graph::Node& node) {
    if (node.is("prim::Constant")) {
      known_[node.output()->id()].datum = *node.output()->constant();
      return;
    }
    if (node.is("prim::ListConstruct")) return gather_list(node);
    if (node.is("prim::ListUnpack")) return;
    Arrays results;
    if (const OpDef* op = graph::tensor_op_of(node)) {
      results = lower_operator(*op, node);
    } else {
      Arrays tensors;
      for (const graph::Value* input : node.inputs()) {
        if (input->type.is_tensor()) tensors.push_back(arrays_of(*input).at(0));
      }
      results = lower_other_(builder(), node, tensors);
    }
    const std::vector<graph::Value*> outputs = results_of(node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (results.at(i).defined()) bind(*outputs[i], results[i]);
    }
  }

  const graph::Graph& graph_;
  OtherNodes lower_other_;
  Context context_;
  std::vector<Known> known_;
  Arrays parameters_;
};

}  // namespace

Lowered lower_graph(const graph::Graph& graph, bool full_precision, OtherNodes lower_other) {
  return GraphLowering(graph, full_precision, lower_other).run();
}

std::vector<Tensor> pack_numbers(const graph::Data& inputs) {
  std::vector<double> reals;
  std::vector<int64_t> integers;
  for (const Datum& input : inputs) {
    if (input.is(DatumKind::Generator)) {
      integers.push_back(static_cast<int64_t>(input.generator().initial_seed()));
    } else if (input.is(DatumKind::Bool) || input.is(DatumKind::Int)) {
      integers.push_back(input.integer());
    } else if (input.is_number()) {
      const auto value = input.scalar().to<Complex128>();
      reals.push_back(value.real());
      if (input.is(DatumKind::Complex)) reals.push_back(value.imag());
    }
  }
  std::vector<Tensor> packed;
  add_vector(packed, reals);
  add_vector(packed, integers);
  return packed;
}

}  // namespace rushlight::stablehlo
