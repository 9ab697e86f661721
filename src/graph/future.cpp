#include "graph/future.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <new>
#include <utility>
#include <vector>

#include "core/fork_gate.h"
#include "core/start_thread.h"
#include "core/threads.h"

namespace rushlight::graph {
namespace {

// A wait looks for Ctrl-C, and lets a fork pass, this often.
constexpr auto kPollTime = std::chrono::milliseconds(20);

// Tasks call operators, which the kernels' pool forbids, so they have threads of their own: one
// fewer than it has, because whoever waits works too.
class TaskPool {
 public:
  static TaskPool& get() {
    static TaskPool* pool = [] {
      // A child has none of the threads, and its waits run the tasks.
      pthread_atfork(nullptr, nullptr, [] { pool = new TaskPool; });
      return new TaskPool;
    }();
    return *pool;
  }

  // False if the system gives no thread at all, or the pool is closed.
  bool add(Ref<Future> task) {
    const std::lock_guard lock(mutex_);
    if (is_closed_) return false;
    const bool wants_more =
        std::ssize(tasks_) >= idle_ && threads_ < std::max(num_threads() - 1, 1);
    if (wants_more && start_thread([this] { work(); })) ++threads_;
    if (threads_ == 0) return false;
    tasks_.push_back(std::move(task));
    added_.notify_one();
    return true;
  }

  void finish() {
    for (;; poll_interrupt()) {
      std::unique_lock lock(mutex_);
      // Other threads could otherwise add tasks for ever.
      is_closed_ = true;
      if (rested_.wait_for(lock, kPollTime, [&] { return tasks_.empty() && idle_ == threads_; })) {
        return;
      }
    }
  }

  void set_running(const Future* task, bool is_running) {
    const std::lock_guard lock(mutex_);
    if (is_running) return running_.push_back(task);
    std::erase(running_, task);
  }

  bool is_running(const Future* task) {
    const std::lock_guard lock(mutex_);
    return std::ranges::find(running_, task) != running_.end();
  }

 private:
  Ref<Future> next() {
    std::unique_lock lock(mutex_);
    ++idle_;
    rested_.notify_all();
    added_.wait(lock, [&] { return !tasks_.empty(); });
    --idle_;
    Ref<Future> task = std::move(tasks_.front());
    tasks_.pop_front();
    return task;
  }

  [[noreturn]] void work() {
    while (true) {
      try {
        next()->run();
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): its wait will run it
      }
    }
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable rested_;
  std::deque<Ref<Future>> tasks_;
  // In this process: a task that had started before a fork is missing.
  std::vector<const Future*> running_;
  int threads_ = 0;
  int idle_ = 0;
  bool is_closed_ = false;
};

}  // namespace

Ref<Future> Future::fork(std::function<Datum()> task, Type type) {
  auto future = Ref<Future>::adopt(new Future(std::move(type)));
  future->task_ = std::move(task);
  future->layers_ = thread_layers;
  TaskPool& pool = TaskPool::get();
  if ((thread_layers.included & ~bit(Layer::Observers)) != 0 || !pool.add(future)) future->run();
  return future;
}

void finish_tasks() { TaskPool::get().finish(); }

bool Future::is_done() const {
  const BriefLock lock(mutex_);
  return done_ || (!task_ && !TaskPool::get().is_running(this));
}

void Future::run() {
  std::function<Datum()> task;
  {
    const BriefLock lock(mutex_);
    if (!task_) return;
    TaskPool::get().set_running(this, true);
    task = std::exchange(task_, nullptr);
  }
  const ThreadLayers own = std::exchange(thread_layers, layers_);
  try {
    value_ = task();
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  thread_layers = own;
  const BriefLock lock(mutex_);
  TaskPool::get().set_running(this, false);
  done_ = true;
  finished_.notify_all();
}

Datum Future::wait() {
  run();
  for (;; poll_interrupt()) {
    const NoFork no_fork;
    std::unique_lock lock(mutex_);
    check(done_ || TaskPool::get().is_running(this),
          "the process was forked before this task finished");
    if (finished_.wait_for(lock, kPollTime, [&] { return done_; })) break;
  }
  if (error_) std::rethrow_exception(error_);
  return value_;
}

}  // namespace rushlight::graph
