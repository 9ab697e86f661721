#include "lazy/compile.h"

#include <algorithm>
#include <array>

#include "autograd/watch.h"
#include "core/deferred.h"
#include "core/dispatch.h"
#include "core/stand_in.h"
#include "core/suspend_layer.h"
#include "graph/fuser/roles.h"
#include "lazy/cell.h"
#include "lazy/jobs.h"
#include "lazy/native.h"
#include "lazy/record.h"
#include "transforms/levels.h"

namespace rushlight::lazy {
namespace {

using graph::fuser::Role;

// Below this a tensor stays in the cache between operators anyway.
constexpr int64_t kLeastDeferred = 65536;
// What recording an operator costs, in elements that fusing must keep out of memory to repay it.
constexpr int64_t kCostOfTerm = 49152;
constexpr int kEagerCallsPerTrial = 128;
constexpr int kDeepestGraph = 96;
// Deferred work keeps its inputs alive: at most this much, and a few as large as the largest.
constexpr int64_t kMostHeldBytes = 32 << 20;
constexpr int64_t kMostHeldInputs = 6;

std::atomic<int64_t> least_deferred{kLeastDeferred};
// Of all graphs so far, in elements.
std::atomic<int64_t> total_gain{0};
std::atomic<int64_t> held_bytes{0};
std::atomic<int64_t> largest_held{0};
std::atomic<bool> is_watching{false};

std::shared_ptr<GraphWatcher>& graph_watcher() {
  static auto& watcher = *new std::shared_ptr<GraphWatcher>;
  return watcher;
}

// The sequence numbers of the backward nodes that the latest compiled calls have made. Recording a
// node's backward or not is a matter of speed alone, so races and near misses do no harm.
class CompiledNodes {
 public:
  bool covers(uint64_t sequence) const {
    return std::ranges::any_of(ranges_, [&](const Range& range) {
      return sequence >= range.begin.load(std::memory_order_relaxed) &&
             sequence < range.end.load(std::memory_order_relaxed);
    });
  }

  void add(uint64_t begin, uint64_t end) {
    Range* range = &ranges_[latest_ % ranges_.size()];
    if (range->end == 0 || begin - range->end > kWidestGap) {
      range = &ranges_[++latest_ % ranges_.size()];
      range->begin = begin;
    }
    range->end = end;
  }

 private:
  static constexpr uint64_t kWidestGap = 64;

  struct Range {
    std::atomic<uint64_t> begin{0};
    std::atomic<uint64_t> end{0};
  };
  std::array<Range, 8> ranges_;
  std::atomic<size_t> latest_{0};
};

CompiledNodes compiled_nodes;

uint64_t next_sequence() { return autograd::sequence_of(thread_number(), autograd::nodes_made); }

bool is_pending(const Tensor& tensor) { return tensor.storage() && tensor.storage()->pending; }

// Whether another library, a file or a process can change the bytes unseen.
bool is_exposed(const Tensor& tensor) { return !tensor.storage()->resizable(); }

int64_t gain_of(Terms terms) {
  int64_t gain = 0;
  for (const Ref<Term>& term : terms) {
    for (const Output& output : term->outputs) {
      if (output.inner_uses == 0) continue;
      // A value that is fused is not read back, and one that nothing else holds is not written.
      gain += output.example.numel() * (output.inner_uses + (output.handles == output.inner_uses));
    }
    gain -= kCostOfTerm;
  }
  return gain;
}

bool is_worth_deferring(const OpDef& op, Args args) {
  const Role role = graph::fuser::role_of(op);
  if (role == Role::None) return false;
  int64_t largest = 0;
  int64_t largest_exposed = 0;
  bool continues = false;
  bool can_fail = true;
  for_each_tensor(args, op.tensor_arguments, [&](const Tensor& tensor) {
    largest = std::max(largest, tensor.numel());
    if (is_exposed(tensor)) largest_exposed = std::max(largest_exposed, tensor.numel());
    continues |= is_pending(tensor);
    // Only a division of integers raises for some values.
    can_fail &= tensor.impl()->is_number || category_of(tensor.dtype()) == Category::Integer;
  });
  if (role == Role::Convert) {
    const Arg& device = args[op.schema.index_of("device")];
    if (!device.is_none() && device.as<Device>().type != DeviceType::CPU) return false;
  }
  // An exposed input is copied now, which has to be cheap.
  const bool is_cheap = largest_exposed <= std::max(largest / 8, kLeastDeferred / 8);
  return (continues || largest >= least_deferred) && largest > 0 && is_cheap && !can_fail;
}

Handle input_value(const Tensor& tensor) {
  if (is_pending(tensor)) {
    if (Handle value = whole_value_of(tensor)) return value;
    finish_deferred("a view of a result was read");
  }
  Tensor kept = is_exposed(tensor)
                    ? copy_as(tensor, layout_like(tensor))
                    : restrided(tensor, tensor.sizes(), tensor.strides(), tensor.offset());
  const Tensor example = stand_in_for(kept);
  const int64_t bytes = kept.storage()->nbytes();
  held_bytes += bytes;
  largest_held = std::max(largest_held.load(), bytes);
  return handle_on(std::move(kept), example);
}

// Null if the operator has to run at once after all.
Ref<Term> defer(const OpDef& op, Args args) {
  const Result like = results_like(op, args, [](const Tensor&) { return true; });
  for (const Tensor& result : like.tensors) {
    if (!result.is_meta() || !fills_storage(result)) return {};
  }
  if (category_of(like.tensors[0].dtype()) == Category::Integer && op.pointwise) return {};
  return make_ref<Term>(Term::Call, &op, operands_for(op, args, 0, native_backend(), &input_value),
                        like.tensors);
}

std::optional<Result> try_to_defer(const OpDef& op, Args args) {
  // A change in place joins the graph if it is to all of one of the graph's own results.
  const bool changes = op.form == Form::InPlace && op.functional && op.functional->pointwise;
  const Tensor& self = changes ? args[std::countr_zero(op.written_arguments)].tensor() : kNoTensor;
  if (changes && (!is_pending(self) || !whole_value_of(self) || self.impl()->is_inference)) {
    return std::nullopt;
  }
  const OpDef& pure = changes ? *op.functional : op;
  if (!is_worth_deferring(pure, args)) return std::nullopt;
  const Ref<Term> term = defer(pure, args);
  if (!term) return std::nullopt;

  Result result;
  if (changes) {
    if (!is_pending(self) || !is_laid_out_as(self, term->outputs[0].example)) return std::nullopt;
    assign(self, {term, 0});
    self.bump_version();
    result.tensors.push_back(self);
  } else {
    for (int64_t i = 0; i < std::ssize(term->outputs); ++i) {
      result.tensors.push_back(tensor_holding({term, i}, term->outputs[i].example, Device()));
    }
  }
  if (term->depth >= kDeepestGraph ||
      held_bytes > kMostHeldBytes + kMostHeldInputs * largest_held) {
    finish_deferred("the graph reached its greatest size");
  }
  return result;
}

// Deferred work holds the storages that it reads.
bool may_be_read_later(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  const int own_holders = impl.base && impl.base->storage == impl.storage ? 2 : 1;
  return impl.payload || (impl.storage && impl.storage->use_count() > own_holders);
}

void finish_before(const OpDef& op, Args args) {
  if (op.is_view) return;
  const bool writes = transforms::any_tensor(args, op.written_arguments, &may_be_read_later) ||
                      transforms::hides_mutation(op, args);
  if (!writes && !(op.kernel && transforms::any_tensor(args, op.tensor_arguments, &is_pending)))
    return;
  const char* cause = writes ? "changes a tensor in place" : "is not fused";
  finish_deferred(is_watching ? format_text("{} {}", op.schema.name, cause) : "");
}

}  // namespace

void Compiled::run(int64_t input_elements, FunctionRef<void()> body) {
  const bool rests = input_elements <= fruitless_elements_.load(std::memory_order_relaxed) &&
                     eager_calls_left_.load(std::memory_order_relaxed) > 0 && !is_watching;
  if (rests) eager_calls_left_.fetch_sub(1, std::memory_order_relaxed);
  if (rests || is_included(Layer::Lazy)) return body();

  const int64_t gain_before = total_gain;
  const uint64_t first_node = next_sequence();
  try {
    const SuspendLayer restored(Layer::Lazy);
    set_included(Layer::Lazy, true);
    body();
  } catch (const std::exception&) {
    finish_deferred_work("the call raised");
    throw;
  }
  finish_deferred_work("the call returned");

  if (total_gain <= gain_before && least_deferred >= kLeastDeferred) {
    fruitless_elements_ = input_elements;
    eager_calls_left_ = kEagerCallsPerTrial;
  } else if (next_sequence() != first_node) {
    compiled_nodes.add(first_node, next_sequence());
    lazy_hooks.is_compiled = [](uint64_t sequence) { return compiled_nodes.covers(sequence); };
  }
}

int64_t set_least_deferred(int64_t elements) { return least_deferred.exchange(elements); }

void watch_graphs(GraphWatcher watcher) {
  auto replaced = watcher ? std::make_shared<GraphWatcher>(std::move(watcher)) : nullptr;
  const std::lock_guard lock(recording_mutex());
  graph_watcher().swap(replaced);
  is_watching = graph_watcher() != nullptr;
}

void finish_deferred(std::string_view reason) {
  std::vector<Ref<Storage>> storages;
  // Another thread has scheduled these, and their failure is its own, or that of a fork.
  std::vector<Ref<Storage>> taken;
  std::optional<Job> job;
  std::shared_ptr<GraphWatcher> watcher;
  std::vector<std::string> operators;
  {
    const std::lock_guard lock(recording_mutex());
    held_bytes = largest_held = 0;
    storages = deferred_storages();
    for (const Ref<Storage>& storage : storages) {
      for (const Handle& value : values_in(Span<Ref<Storage>>(&storage, 1))) {
        if (value.output().slot) taken.push_back(storage);
      }
    }
    const std::vector<Ref<Term>> terms = pending_terms(values_in(storages));
    if (!terms.empty()) {
      total_gain += gain_of(terms);
      watcher = graph_watcher();
      for (size_t i = 0; watcher && i < terms.size(); ++i)
        operators.push_back(terms[i]->op->schema.name);
      job = schedule(terms, -1);
    }
  }
  if (job) run(std::move(*job));
  // Each one has to hear of a failure, or it would be waited for again.
  std::optional<Error> failure;
  for (const Ref<Storage>& storage : storages) {
    try {
      settle(*storage);
    } catch (const Error& error) {
      if (std::ranges::find(taken, storage) == taken.end()) failure = error;
    }
  }
  if (failure) throw Error(*failure);
  if (watcher) (*watcher)(operators, reason);
}

Result call_on_cpu(const OpDef& op, Args args, LayerSet below) {
  if (op.kernel && below == 0 && is_included(Layer::Lazy)) {
    if (std::optional<Result> deferred = try_to_defer(op, args)) return std::move(*deferred);
  }
  if (has_deferred_work()) finish_before(op, args);
  if (!op.kernel) return redispatch(op, args, below);
  // A kernel reads its own temporaries at once.
  const SuspendLayer eager(Layer::Lazy);
  return redispatch(op, args, below);
}

}  // namespace rushlight::lazy
