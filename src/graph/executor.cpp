#include "graph/executor.h"

#include <array>
#include <atomic>

#include "core/fork_gate.h"
#include "graph/containers.h"
#include "graph/node_kinds.h"
#include "graph/passes/pipeline.h"

namespace rushlight::graph {
namespace {

// Further kinds of arguments still find their plan, by a slightly longer way.
constexpr size_t kListedPlans = 64;
constexpr uint32_t kNoTensor = ~0U;

std::atomic<bool> optimizing{true};

// Fused operators would hide from these layers what they have to see.
constexpr LayerSet kPlainLayers = bit(Layer::Observers) | bit(Layer::Autograd);

template <class Visit>
void for_each_leaf(const Datum& datum, const Visit& visit) {
  if (datum.is(DatumKind::List) || datum.is(DatumKind::Tuple)) {
    const Descent descent;
    for (const Datum& item : datum.items()) for_each_leaf(item, visit);
  } else if (datum.is(DatumKind::Dict)) {
    const Descent descent;
    for (const Dict::Entry& entry : datum.dict().entries()) for_each_leaf(entry.second, visit);
  } else {
    visit(datum);
  }
}

bool reads_attributes(const Graph& graph, const Data& inputs) {
  return !inputs.empty() && inputs[0].is(DatumKind::Object) && !graph.inputs().empty() &&
         graph.inputs()[0]->is_used();
}

}  // namespace

ArgumentSpec::ArgumentSpec(const Data& inputs) {
  words.reserve(inputs.size() + 1);
  words.push_back(is_grad_enabled());
  for (const Datum& input : inputs) {
    for_each_leaf(input, [&](const Datum& leaf) {
      if (leaf.is_none()) words.push_back(kNoTensor);
      if (!leaf.is_tensor()) return;
      const Tensor& tensor = leaf.tensor();
      words.push_back(static_cast<uint32_t>(tensor.dim()) << 16 |
                      static_cast<uint32_t>(tensor.dtype()) << 8 |
                      static_cast<uint32_t>(tensor.device().type) << 1 |
                      uint32_t{tensor.requires_grad() && is_grad_enabled()});
    });
  }
}

std::string to_text(const ArgumentSpec& spec) {
  std::string text = spec.words[0] != 0 ? "{grad mode" : "{no grad";
  for (const uint32_t word : Span<uint32_t>(spec.words).drop_first()) {
    text += word == kNoTensor
                ? "; None"
                : format_text("; Tensor(device={}, type={}, requires_grad={}, dims={})",
                              name_of(static_cast<DeviceType>(word >> 1 & 0x7f)),
                              name_of(static_cast<DType>(word >> 8 & 0xff)), word & 1, word >> 16);
  }
  return text + "}";
}

// Optimising may run operators, and so the host's code, which no lock may be held across. Two
// threads may therefore make the same plan; the first one to finish is kept.
std::shared_ptr<const Plan> Executor::optimized(bool needs_grad) const {
  std::shared_ptr<const Plan>& kept = needs_grad ? training_ : inference_;
  std::shared_ptr<Graph> graph;
  {
    const BriefLock lock(mutex_);
    if (kept) return kept;
    graph = graph_->copy();
  }
  lint(*graph);
  optimize_plan(*graph, needs_grad);
  const auto plan = std::make_shared<const Plan>(graph);
  const BriefLock lock(mutex_);
  if (!kept) kept = plan;
  return kept;
}

std::shared_ptr<const Plan> Executor::fallback() const {
  std::shared_ptr<Graph> graph;
  {
    const BriefLock lock(mutex_);
    if (fallback_) return fallback_;
    graph = graph_->copy();
  }
  const auto plan = std::make_shared<const Plan>(graph);
  const BriefLock lock(mutex_);
  if (!fallback_) fallback_ = plan;
  return fallback_;
}

std::shared_ptr<const Plan> Executor::plan_for(const Data& inputs) const {
  LayerSet layers = thread_layers.included;
  for (const Datum& input : inputs) {
    for_each_leaf(
        input, [&](const Datum& leaf) { layers |= leaf.is_tensor() ? leaf.tensor().layers() : 0; });
  }
  if ((layers & ~kPlainLayers) != 0 || !is_optimizing()) return fallback();
  ArgumentSpec spec(inputs);
  const auto listed = [&]() -> std::shared_ptr<const Plan> {
    for (const Entry& entry : plans_) {
      if (entry.first == spec) return entry.second;
    }
    return nullptr;
  };
  {
    const BriefLock lock(mutex_);
    if (std::shared_ptr<const Plan> plan = listed()) return plan;
  }
  // A module's parameters are likely to want gradients.
  const bool wants_grad = (layers & bit(Layer::Autograd)) != 0 || reads_attributes(*graph_, inputs);
  std::shared_ptr<const Plan> plan = optimized(wants_grad && is_grad_enabled());
  const BriefLock lock(mutex_);
  if (plans_.size() < kListedPlans && !listed()) plans_.emplace_back(std::move(spec), plan);
  return plan;
}

Data Executor::run(Data inputs) const {
  const std::shared_ptr<const Plan> plan = plan_for(inputs);
  return plan->program.run(std::move(inputs));
}

void Executor::prepare_for_inference() const { optimized(false); }

void Executor::forget() const {
  // The plans' constants may be the host's, which must not be freed under the lock.
  std::vector<Entry> listed;
  std::array<std::shared_ptr<const Plan>, 3> made;
  const BriefLock lock(mutex_);
  listed.swap(plans_);
  made = {std::move(inference_), std::move(training_), std::move(fallback_)};
}

std::vector<Executor::Entry> Executor::plans() const {
  const BriefLock lock(mutex_);
  return plans_;
}

bool set_optimizing(bool enabled) { return optimizing.exchange(enabled); }
bool is_optimizing() { return optimizing.load(std::memory_order_relaxed); }

}  // namespace rushlight::graph
