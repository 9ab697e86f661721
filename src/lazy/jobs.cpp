#include "lazy/jobs.h"

#include <pthread.h>

#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <new>

#include "core/fork_gate.h"
#include "core/host_unlocked.h"
#include "core/interruption.h"
#include "core/recent.h"
#include "core/stand_in.h"
#include "core/start_thread.h"
#include "core/threads.h"
#include "core/watch.h"
#include "lazy/metrics.h"
#include "lazy/native.h"
#include "profiler/observer.h"

namespace rushlight::lazy {

class Plan {
 public:
  Plan(std::shared_ptr<graph::Graph> graph, Backend& target, int device)
      : graph_(std::move(graph)), target_(target), device_(device) {}

  bool is_for_device() const { return device_ >= 0; }

  bool carries_failures() const { return is_for_device() && &target_ == &native_backend(); }

  // A thread that a fork left behind may have been compiling it.
  bool is_usable() const { return is_compiled_ || forks_ == fork_count(); }

  // Tries again after a failure.
  const Executable& executable() {
    if (is_compiled_) return *executable_;
    const std::lock_guard lock(mutex_);
    if (is_compiled_) return *executable_;
    const Uninterrupted whole;
    const UnseenCalls unseen;
    std::optional<Timed> timed;
    if (is_for_device()) timed.emplace("CompileTime");
    executable_ = target_.compile(graph_->copy(), device_);
    graph_ = nullptr;
    is_compiled_ = true;
    return *executable_;
  }

 private:
  std::mutex mutex_;
  std::shared_ptr<graph::Graph> graph_;
  Backend& target_;
  int device_;
  std::shared_ptr<const Executable> executable_;
  std::atomic<bool> is_compiled_{false};
  int forks_ = fork_count();
};

namespace {

// A program that records faster than the device runs would otherwise fill the memory with inputs.
constexpr size_t kMostQueued = 2;
constexpr auto kPollTime = std::chrono::milliseconds(100);

RecentlyUsed<std::shared_ptr<Plan>>& plans() {
  static auto& cache = *[] {
    const char* setting = std::getenv("XLA_COMPILATION_CACHE_SIZE");
    const int64_t size = setting ? std::strtol(setting, nullptr, 10) : 0;
    return new RecentlyUsed<std::shared_ptr<Plan>>(size > 0 ? size : kKeptPlans);
  }();
  return cache;
}

void fail_outputs(const Job& job, const Error& error) {
  for (const Ref<Slot>& output : job.outputs) output->error = error;
}

// Nothing if an input has failed, and with it the job.
std::optional<graph::Data> take_inputs(Job& job) {
  graph::Data inputs;
  inputs.reserve(job.inputs.size());
  for (Input& input : job.inputs) {
    const Ref<Slot> slot = std::move(input.slot);
    if (!slot) {
      inputs.push_back(std::move(input.value));
    } else if (!slot->error) {
      // The last reader of a value takes it, and so may change it in place.
      inputs.push_back(slot->use_count() > 1 ? slot->buffer : std::exchange(slot->buffer, {}));
    } else if (job.plan->carries_failures()) {
      inputs.push_back(Buffer::opaque(make_ref<Failure>(*slot->error)));
    } else {
      fail_outputs(job, *slot->error);
      return std::nullopt;
    }
  }
  return inputs;
}

// Returns the error if it arose here, rather than in the job that gave an input.
std::optional<Error> execute(Job& job) {
  std::optional<Error> failure;
  try {
    std::optional<graph::Data> inputs = take_inputs(job);
    if (!inputs) return std::nullopt;
    // A step that stopped halfway would take the model's parameters with it.
    const Uninterrupted whole;
    const Executable& executable = job.plan->executable();
    std::optional<profiler::Range> range;
    if (is_watched()) range.emplace(job.plan->is_for_device() ? "xla::execute" : "CompiledGraph");
    const UnseenCalls unseen;
    std::optional<Timed> timed;
    if (job.plan->is_for_device()) timed.emplace("ExecuteTime");
    std::vector<Buffer> results = executable.run(std::move(*inputs));
    for (size_t i = 0; i < job.outputs.size(); ++i) {
      if (const Failure* failed = Failure::in(results.at(i))) job.outputs[i]->error = failed->error;
      job.outputs[i]->buffer = std::move(results[i]);
    }
    if (results.size() > job.outputs.size()) failure = Failure::in(results.back())->error;
    return failure;
  } catch (const Error& error) {
    failure = error;
  } catch (const std::bad_alloc&) {
    failure.emplace(ErrorKind::OutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    failure.emplace(ErrorKind::Runtime, error.what());
  }
  fail_outputs(job, *failure);
  return failure;
}

// Takes out the terms that read a value which is known to have failed, so that they do not fail the
// others. Returns whether there was any.
bool drop_doomed(Terms terms) {
  const auto has_failed = [](const Operand& operand) {
    const Slot* slot = operand.tensor ? operand.tensor.output().slot.get() : nullptr;
    return slot && slot->is_done && slot->error;
  };
  bool has_dropped = false;
  for (const Ref<Term>& term : terms) {
    const auto cause = std::ranges::find_if(term->operands, has_failed);
    if (cause == term->operands.end()) continue;
    for (Output& output : term->outputs) output.slot = cause->tensor.output().slot;
    term->mark_scheduled();
    has_dropped = true;
  }
  return has_dropped;
}

class Queue {
 public:
  void push(Job job) {
    const std::lock_guard lock(mutex_);
    jobs_.push_back(std::move(job));
  }

  void wake_worker() {
    {
      const std::lock_guard lock(mutex_);
      // Without a worker, the threads that wait run the jobs.
      if (!has_worker_) has_worker_ = start_thread([this] { serve(); });
    }
    changed_.notify_all();
    help_with_all_but(kMostQueued);
  }

  // Jobs that are added meanwhile do not count, or other threads could keep this one for ever.
  void help_with_all_but(size_t newest) {
    std::unique_lock lock(mutex_);
    const size_t pushed = finished_ + jobs_.size();
    lock.unlock();
    help_until([&] { return finished_ + newest >= pushed; });
  }

  // For a job that its own thread runs, outside the order.
  void begin(Job& job) {
    const std::lock_guard lock(mutex_);
    unqueued_.push_back(&job);
  }

  void finish(Job& job) {
    {
      const std::lock_guard lock(mutex_);
      std::erase(unqueued_, &job);
      mark_done(job);
    }
    changed_.notify_all();
  }

  // The condition is tested under the queue's lock.
  void help_until(FunctionRef<bool()> holds) {
    if (const std::lock_guard lock(mutex_); holds()) return;
    for (;; poll_interrupt()) {
      const HostUnlocked unlocked;
      std::unique_lock lock(mutex_);
      while (changed_.wait_for(lock, kPollTime, [&] { return holds() || can_start(); })) {
        if (holds()) return;
        run_first(lock);
      }
    }
  }

  std::optional<Error> take_unseen_error() {
    const std::lock_guard lock(mutex_);
    return std::exchange(unseen_error_, std::nullopt);
  }

  // Never destroyed, as the worker outlives main. A forked child has no worker, so it gives up the
  // jobs and takes a new queue.
  static Queue& current() {
    static Queue* queue = [] {
      // A fork takes the two locks in the order in which `start` does. The first call registers
      // a handler, which cannot be done inside one.
      recording_mutex();
      const auto lock = [] {
        recording_mutex().lock();
        queue->mutex_.lock();
      };
      const auto unlock = [] {
        queue->mutex_.unlock();
        recording_mutex().unlock();
      };
      pthread_atfork(lock, unlock, [] { std::exchange(queue, new Queue)->abandon(); });
      std::atexit([] { queue->stop(); });
      return new Queue;
    }();
    return *queue;
  }

 private:
  static void mark_done(Job& job) {
    for (const Ref<Slot>& output : job.outputs) output->is_done = true;
    job.outputs.clear();
  }

  bool can_start() const { return !is_running_ && !jobs_.empty(); }

  void run_first(std::unique_lock<std::mutex>& lock) {
    is_running_ = true;
    Job& job = jobs_.front();
    lock.unlock();
    std::optional<Error> failure = execute(job);
    lock.lock();
    if (!unseen_error_) unseen_error_ = std::move(failure);
    mark_done(job);
    jobs_.pop_front();
    ++finished_;
    is_running_ = false;
    changed_.notify_all();
  }

  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return can_start() && !is_stopped_; });
      run_first(lock);
    }
  }

  // No job may be running while the process takes itself apart.
  void stop() {
    std::unique_lock lock(mutex_);
    is_stopped_ = true;
    changed_.wait(lock, [this] { return !is_running_; });
  }

  void abandon() {
    const auto give_up = [](Job& job) {
      fail_outputs(job,
                   {ErrorKind::Runtime, "the process was forked before this value was computed"});
      mark_done(job);
    };
    for (Job& job : jobs_) give_up(job);
    for (Job* job : unqueued_) give_up(*job);
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  // The first one stays while it runs.
  std::deque<Job> jobs_;
  size_t finished_ = 0;
  std::vector<Job*> unqueued_;
  std::optional<Error> unseen_error_;
  bool is_running_ = false;
  bool is_stopped_ = false;
  bool has_worker_ = false;
};

}  // namespace

Job schedule(Terms terms, int device) {
  Backend& target = device < 0 ? native_backend() : backend();
  std::vector<Output*> outputs;
  for (const Ref<Term>& term : terms) {
    for (Output& output : term->outputs) {
      if (output.handles > output.inner_uses) outputs.push_back(&output);
    }
  }
  Description description = describe(terms, outputs, target.fixed_shapes());
  description.key.push_back(device);

  Job job{nullptr, std::move(description.inputs), {}};
  if (const auto* cached = plans().find(description.key)) job.plan = *cached;
  if (job.plan && !job.plan->is_usable()) {
    job.plan = nullptr;
    plans().clear();
  }
  if (device >= 0) count(job.plan ? "CachedCompile" : "UncachedCompile");
  if (!job.plan) {
    const Dialect dialect = target.fixed_shapes() ? Dialect::Portable : Dialect::Native;
    job.plan = std::make_shared<Plan>(to_graph(terms, outputs, dialect), target, device);
    plans().add(description.key, job.plan);
  }
  for (Output* output : outputs) job.outputs.push_back(output->slot = make_ref<Slot>());
  for (const Ref<Term>& term : terms) term->mark_scheduled();
  return job;
}

int64_t cached_plans() {
  const std::lock_guard lock(recording_mutex());
  return plans().size();
}

void forget_plans() {
  const std::lock_guard lock(recording_mutex());
  plans().clear();
}

void run(Job job) {
  // Others wait for its outputs.
  const Uninterrupted whole;
  Queue::current().begin(job);
  for (const Input& input : job.inputs) {
    if (input.slot) wait_for(*input.slot);
  }
  execute(job);
  Queue::current().finish(job);
}

void start(std::vector<Handle> values, int device, bool in_background) {
  std::shared_ptr<Plan> plan;
  {
    const std::lock_guard lock(recording_mutex());
    std::vector<Ref<Term>> terms = pending_terms(values);
    if (backend().fixed_shapes() && drop_doomed(terms)) {
      // The terms that only the dropped ones needed have to be gone before uses are counted.
      terms.clear();
      terms = pending_terms(values);
    }
    if (terms.empty()) return;
    Job job = schedule(terms, device);
    values.clear();
    plan = job.plan;
    Queue::current().push(std::move(job));
  }
  if (!in_background) return;
  try {
    // So that the metrics count a compile by the time the step has ended.
    const HostUnlocked unlocked;
    plan->executable();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the job meets it too, and reports it
  }
  Queue::current().wake_worker();
}

void wait_for(const Slot& slot) {
  if (!slot.is_done) Queue::current().help_until([&] { return slot.is_done.load(); });
}

void wait_for_jobs() { Queue::current().help_with_all_but(0); }

void raise_unseen_error() {
  if (const std::optional<Error> error = Queue::current().take_unseen_error()) raise_late(*error);
}

// The dispatch will put the name of the operator that waited in front.
void raise_late(const Error& error) {
  throw Error(error.kind(), format_text("recorded work failed: {}", error.what()));
}

}  // namespace rushlight::lazy
