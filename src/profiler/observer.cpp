#include "profiler/observer.h"

#include <pthread.h>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "autograd/op_node.h"
#include "autograd/watch.h"
#include "core/dispatch.h"

namespace rushlight::profiler {

// The observers of one thread. Once made it never changes, so calls read it without a lock.
struct Audience {
  struct Member {
    std::shared_ptr<Observer> observer;
    Coverage coverage;
    int32_t thread = 0;
    std::shared_ptr<void> state;
  };
  std::vector<Member> members;
  // How many forks had led to the process in which it was made.
  int forks = 0;
};

namespace {

// The generation moves on with every change, which tells threads to renew their audience.
constinit std::atomic<uint64_t> generation{1};
constinit int forks = 0;
constinit std::mutex registry_mutex;
// Never freed, because other threads may outlive the static objects.
constinit Audience* registry = nullptr;

struct ThreadAudiences {
  std::shared_ptr<const Audience> current;
  // Older ones that calls in progress still use.
  std::vector<std::shared_ptr<const Audience>> retired;
  ~ThreadAudiences();
};
thread_local ThreadAudiences audiences;

// Kept apart from the above, so that reading it needs no check for construction.
struct ThreadState {
  const Audience* audience = nullptr;
  uint64_t generation = 0;
  uint64_t random = 0x9e3779b97f4a7c15;
  int32_t calls_in_progress = 0;
  bool hidden = false;
};
constinit thread_local ThreadState thread;

ThreadAudiences::~ThreadAudiences() { thread.hidden = true; }

[[gnu::noinline]] void renew_audience() {
  auto renewed = std::make_shared<Audience>();
  uint64_t seen = 0;
  {
    const std::lock_guard lock(registry_mutex);
    *renewed = *registry;
    seen = generation;
  }
  std::erase_if(renewed->members, [](const Audience::Member& member) {
    return !member.coverage.all_threads && member.thread != thread_number();
  });
  for (Audience::Member& member : renewed->members) member.state = member.observer->attach();
  audiences.retired.push_back(std::exchange(audiences.current, renewed));
  if (thread.calls_in_progress == 0) audiences.retired.clear();
  thread.audience = renewed.get();
  thread.generation = seen;
}

// Null if the thread is hidden.
const Audience* current_audience() {
  if (thread.hidden) return nullptr;
  if (thread.generation != generation.load(std::memory_order_relaxed)) renew_audience();
  return thread.audience;
}

bool is_drawn(double probability) {
  uint64_t& bits = thread.random;
  bits ^= bits << 13;
  bits ^= bits >> 7;
  bits ^= bits << 17;
  return static_cast<double>(bits >> 11) * 0x1p-53 < probability;
}

// A call that begins and ends in one stack frame.
class Observation {
 public:
  Observation(const Audience& audience, const Call& call) : audience_(audience) {
    witnesses_.begin(audience, call);
  }
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;
  ~Observation() { witnesses_.end(audience_, nullptr, nullptr); }

  void returned(const Call& call, const Result& result) {
    witnesses_.end(audience_, &call, &result);
  }

 private:
  // Keeps the audience alive, even if observers change while one of them is being told.
  struct InProgress {
    InProgress() { ++count; }
    ~InProgress() { --count; }
    int32_t& count = thread.calls_in_progress;
  } in_progress_;
  const Audience& audience_;
  Witnesses witnesses_;
};

// Asking a contiguous tensor to be so is a query rather than work, and PyTorch leaves it out too.
bool is_idle_contiguous(const OpDef& op, Args args) {
  return op.may_alias && std::string_view(op.schema.name) == "contiguous" &&
         args[1].as<MemoryFormat>() != MemoryFormat::Preserve &&
         args[0].tensor().is_contiguous(args[1].as<MemoryFormat>());
}

// Only the products inside a contraction tell how much arithmetic it does.
bool shows_its_parts(const OpDef& op) {
  const std::string_view name = op.schema.name;
  return !op.kernel && (name == "einsum" || name == "tensordot" || name == "linalg_multi_dot");
}

Result observed_call(const Audience& audience, const OpDef& op, Args args, LayerSet below) {
  const Call call{.scope = Scope::Function, .op = &op, .args = args};
  Observation observation(audience, call);
  Result result = redispatch(op, args, below);
  observation.returned(call, result);
  return result;
}

[[gnu::flatten]] Result observers_layer(const OpDef& op, Args args, LayerSet below) {
  const ExcludeLayer parts_unseen(Layer::Observers, !shows_its_parts(op));
  const Audience* audience = current_audience();
  if (!audience || is_idle_contiguous(op, args)) return redispatch(op, args, below);
  return observed_call(*audience, op, args, below);
}

void watch_node(const autograd::Node& node, autograd::Stage stage, Tensors grads,
                FunctionRef<void()> run) {
  const Audience* audience = current_audience();
  if (!audience) return run();
  const auto* op_node = dynamic_cast<const autograd::OpNode*>(&node);
  std::string name = op_node ? std::string() : node.name();
  if (name == "GraphRoot") return run();
  ArgList args;
  for (const Tensor& grad : grads) args.push_back(grad);
  const bool is_task = stage == autograd::Stage::Task;
  // An accumulator's sequence, the greatest there is, becomes -1.
  const Observation observation(*audience, {is_task ? Scope::BackwardTask : Scope::Backward,
                                            op_node ? &op_node->op() : nullptr, name, args,
                                            static_cast<int64_t>(node.sequence())});
  run();
}

void watch_memory(const void* address, int64_t bytes) noexcept try {
  const Audience* audience = current_audience();
  if (!audience) return;
  for (const Audience::Member& member : audience->members) {
    if (member.coverage.memory) member.observer->memory(member.state.get(), address, bytes);
  }
} catch (const std::exception&) {
  // Destructors get here, so the event is lost rather than the process.
  return;
}

// With the registry locked.
void publish() {
  const auto& members = registry->members;
  const bool wants_memory = std::ranges::any_of(
      members, [](const Audience::Member& member) { return member.coverage.memory; });
  ++generation;
  memory_watcher = wants_memory ? watch_memory : nullptr;
  if (members.empty()) {
    process_layers &= ~bit(Layer::Observers);
  } else {
    process_layers |= bit(Layer::Observers);
  }
}

// The parent's observers are abandoned, not destroyed: its other threads may have been inside them.
void start_afresh_in_child() {
  registry = new Audience{{}, ++forks};
  publish();
  registry_mutex.unlock();
}

void install() {
  registry = new Audience;
  install_layer(Layer::Observers, observers_layer);
  autograd::node_watcher = watch_node;
  pthread_atfork([] { registry_mutex.lock(); }, [] { registry_mutex.unlock(); },
                 start_afresh_in_child);
}

void remove_where(FunctionRef<bool(const Audience::Member&)> is_removed) {
  const std::lock_guard lock(registry_mutex);
  if (!registry) return;
  std::erase_if(registry->members, is_removed);
  publish();
}

}  // namespace

std::string display_name(const Call& call) {
  if (call.scope == Scope::Backward || call.scope == Scope::BackwardTask) {
    std::string name = call.op ? autograd::node_name(*call.op) : std::string(call.name);
    if (name == "AccumulateGrad") name = "torch::autograd::" + name;
    return call.scope == Scope::Backward ? name : "autograd::engine::evaluate_function: " + name;
  }
  if (!call.op) return std::string(call.name);
  const std::string& name = call.op->schema.name;
  return name.find("::") == std::string::npos ? "aten::" + name : name;
}

void add_observer(std::shared_ptr<Observer> observer, const Coverage& coverage) {
  check<ErrorKind::Value>(coverage.probability > 0 && coverage.probability <= 1,
                          "a sampling probability must be above 0 and at most 1, but got {}",
                          coverage.probability);
  const std::lock_guard lock(registry_mutex);
  if (!registry) install();
  registry->members.push_back({std::move(observer), coverage, thread_number(), nullptr});
  publish();
}

void remove_observer(const Observer* observer) {
  remove_where([&](const Audience::Member& member) { return member.observer.get() == observer; });
}

void clear_observers() {
  remove_where([](const Audience::Member&) { return true; });
}

void set_thread_observed(bool observed) { thread.hidden = !observed; }

void Witnesses::begin(const Audience& audience, const Call& call) {
  for (int64_t i = 0; i < std::ssize(audience.members); ++i) {
    const Audience::Member& member = audience.members[i];
    if (!(member.coverage.scopes & bit(call.scope))) continue;
    if (member.coverage.probability < 1 && !is_drawn(member.coverage.probability)) continue;
    seen_.push_back({i, member.observer->begin(member.state.get(), call)});
  }
}

void Witnesses::end(const Audience& audience, const Call* call, const Result* result) noexcept {
  if (audience.forks != forks) return;
  for (; !seen_.empty(); seen_.pop_back()) {
    const Audience::Member& member = audience.members[seen_.back().member];
    member.observer->end(member.state.get(), seen_.back().token, call, result);
  }
}

Range::Range(std::string_view name, Args args, Scope scope) {
  if (!is_watched() || !current_audience()) return;
  audience_ = audiences.current;
  witnesses_.begin(*audience_, {.scope = scope, .name = name, .args = args});
}

bool Range::close() noexcept {
  if (audience_) witnesses_.end(*std::exchange(audience_, nullptr), nullptr, nullptr);
  return std::exchange(open_, false);
}

}  // namespace rushlight::profiler
