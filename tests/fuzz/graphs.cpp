#include "graphs.h"

#include <algorithm>
#include <atomic>

#include "autograd/history.h"
#include "core/threads.h"
#include "graph/containers.h"
#include "graph/future.h"
#include "graph/node_kinds.h"
#include "graph/passes/passes.h"
#include "graph/passes/pipeline.h"
#include "graph/program.h"
#include "harness.h"
#include "io/crc32c.h"
#include "ops/ops.h"

namespace rushlight::fuzzing {
namespace {

using graph::Data;
using graph::Datum;
using graph::DatumKind;
using graph::Type;
using graph::TypeKind;

constexpr int64_t kMostItems = 4096;
constexpr int kMostSteps = 2000;
constexpr int kStepsPerPoll = 1000;

std::atomic<int> steps{0};

void take_steps(int count) { check((steps += count) <= kMostSteps, "the run is too long"); }

// An empty tensor can still have a long loop over its other dimensions.
bool is_small(Ints sizes) {
  double count = 1;
  for (const int64_t size : sizes) count *= static_cast<double>(std::max<int64_t>(size, 1));
  return count <= kMostItems;
}

// Shared parts count each time, as they do when a value is printed or compared.
void check_small(const Datum& datum, int64_t& items) {
  const graph::Descent descent;
  items += datum.is(DatumKind::String) ? std::ssize(datum.text()) : 1;
  check(items <= kMostItems && (!datum.is_tensor() || is_small(datum.tensor().sizes())),
        "a value is too large");
  if (datum.is(DatumKind::List) || datum.is(DatumKind::Tuple)) {
    for (const Datum& item : datum.items()) check_small(item, items);
  } else if (datum.is(DatumKind::Dict)) {
    for (const auto& entry : datum.dict().entries()) check_small(entry.second, items);
  }
}

void watch(int /*id*/, const Datum& value) {
  take_steps(1);
  int64_t items = 0;
  check_small(value, items);
  if (value.is_tensor()) touch(value.tensor());
}

Tensor made_up_tensor(const graph::TensorFacts& facts, bool needs_grad) {
  Dims sizes = facts.sizes && is_small(*facts.sizes) ? *facts.sizes : Dims{2, 3};
  std::replace(sizes.begin(), sizes.end(), graph::kUnknownSize, int64_t{1});
  const Tensor tensor = ones(sizes, facts.dtype.value_or(DType::Float32));
  return needs_grad && is_inexact(tensor.dtype()) ? autograd::set_requires_grad(tensor) : tensor;
}

Datum made_up(const Type& type, bool needs_grad) {
  Data parts;
  for (const Type& part : type.parts()) parts.push_back(made_up(part, needs_grad));
  switch (type.kind()) {
    case TypeKind::Tensor:
      return made_up_tensor(type.facts(), needs_grad);
    case TypeKind::Bool:
      return true;
    case TypeKind::Int:
    case TypeKind::Number:
      return 2;
    case TypeKind::Float:
      return 0.5;
    case TypeKind::String:
      return "a b";
    case TypeKind::Device:
      return Device();
    case TypeKind::Optional:
      return parts[0];
    case TypeKind::List:
      return Datum::list({parts[0], parts[0]});
    case TypeKind::Tuple:
      return Datum::tuple(parts);
    case TypeKind::Dict: {
      auto dict = make_ref<graph::Dict>();
      dict->set(parts[0], parts[1]);
      return dict;
    }
    default:
      return {};
  }
}

void run(const graph::Graph& graph, Data inputs, bool needs_grad) {
  const GradMode mode(needs_grad);
  for (size_t i = inputs.size(); i < graph.inputs().size(); ++i) {
    inputs.push_back(made_up(graph.inputs()[i]->type, needs_grad));
  }
  steps = 0;
  // Constants go to operators unwatched.
  for (const graph::Node* node : graph.block().all_nodes()) {
    if (node->is("prim::Constant")) watch(0, *node->output()->constant());
  }
  graph::Program(graph).run(std::move(inputs), &watch);
}

}  // namespace

Turn turn_for(std::string_view input) {
  return static_cast<Turn>(io::crc32c(input) % (static_cast<int>(Turn::Training) + 1));
}

void exercise(const graph::Graph& graph, const Data& given, Turn turn) {
  graph::host().print = [](const std::string& /*line*/) {};
  set_interrupt_poll([] { take_steps(kStepsPerPoll); });
  steps = 0;
  is_finished([&] {
    const std::shared_ptr<graph::Graph> plan = graph.copy();
    if (turn == Turn::AsWritten) {
      graph::inline_calls(*plan);
    } else {
      graph::optimize_plan(*plan, turn == Turn::Training);
    }
    run(*plan, given, turn == Turn::Training);
  });
  graph::finish_tasks();
  set_interrupt_poll([] {});
}

}  // namespace rushlight::fuzzing
