#include "graph/future.h"

#include <pthread.h>

#include <deque>
#include <thread>
#include <utility>

#include "core/threads.h"

namespace rushlight::graph {
namespace {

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

  void add(Ref<Future> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    if (std::ssize(tasks_) > idle_ && threads_ < std::max(num_threads() - 1, 1)) {
      std::thread([this] { work(); }).detach();
      ++threads_;
    }
    added_.notify_one();
  }

  void finish() {
    std::unique_lock lock(mutex_);
    rested_.wait(lock, [&] { return tasks_.empty() && idle_ == threads_; });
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
    while (true) next()->run();
  }

  std::mutex mutex_;
  std::condition_variable added_;
  std::condition_variable rested_;
  std::deque<Ref<Future>> tasks_;
  int threads_ = 0;
  int idle_ = 0;
};

}  // namespace

Ref<Future> Future::fork(std::function<Datum()> task, Type type) {
  auto future = Ref<Future>::adopt(new Future(std::move(type)));
  future->task_ = std::move(task);
  future->layers_ = thread_layers;
  if ((thread_layers.included & ~bit(Layer::Observers)) != 0) {
    future->run();
  } else {
    TaskPool::get().add(future);
  }
  return future;
}

void finish_tasks() { TaskPool::get().finish(); }

bool Future::is_done() const {
  const std::lock_guard lock(mutex_);
  return done_;
}

void Future::run() {
  std::unique_lock lock(mutex_);
  const std::function<Datum()> task = std::exchange(task_, nullptr);
  lock.unlock();
  if (!task) return;
  const ThreadLayers own = std::exchange(thread_layers, layers_);
  try {
    value_ = task();
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  thread_layers = own;
  const std::lock_guard finishing(mutex_);
  done_ = true;
  finished_.notify_all();
}

Datum Future::wait() {
  run();
  std::unique_lock lock(mutex_);
  finished_.wait(lock, [&] { return done_; });
  if (error_) std::rethrow_exception(error_);
  return value_;
}

}  // namespace rushlight::graph
