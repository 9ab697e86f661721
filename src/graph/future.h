// The result of a forked task.
#pragma once

#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>

#include "graph/datum.h"

namespace rushlight::graph {

class Future final : public RefCounted {
 public:
  // Runs the task on another thread, in this one's grad mode. Under a tracer, a transform or a
  // dispatch mode, which belong to this thread, it runs at once.
  static Ref<Future> fork(std::function<Datum()> task, Type type);

  const Type& type() const { return type_; }
  bool is_done() const;
  // Runs the task itself if no thread has started it, so that nested forks cannot deadlock.
  // Rethrows what the task threw.
  Datum wait();
  // Does nothing if some thread has started the task.
  void run();

 private:
  explicit Future(Type type) : type_(std::move(type)) {}

  Type type_;
  mutable std::mutex mutex_;
  std::condition_variable finished_;
  std::function<Datum()> task_;
  ThreadLayers layers_;
  bool done_ = false;
  Datum value_;
  std::exception_ptr error_;
};

// For the end of the program: waits for every task, and makes later ones run where they are forked.
void finish_tasks();

}  // namespace rushlight::graph
