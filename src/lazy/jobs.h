// Schedules pending terms as jobs, and runs the jobs: in order, in the background.
#pragma once

#include <memory>
#include <vector>

#include "lazy/to_graph.h"

namespace rushlight::lazy {

// The cache holds this many plans, or as many as XLA_COMPILATION_CACHE_SIZE says.
inline constexpr int64_t kKeptPlans = 256;

// A graph, and its executable from the first time that one is needed.
class Plan;

struct Job {
  std::shared_ptr<Plan> plan;
  std::vector<Input> inputs;
  std::vector<Ref<Slot>> outputs;
};

// Gives a slot to each result that has a handle outside the terms, which are as pending_terms has
// just returned them. A device of -1 stands for CPU tensors.
Job schedule(Terms terms, int device);
int64_t cached_plans();
void forget_plans();

// On the calling thread. An error is left in the outputs' slots.
void run(Job job);

// Schedules what the values need and queues it behind all earlier jobs. A caller that will wait at
// once has no use for the background thread.
void start(std::vector<Handle> values, int device, bool in_background);

// Either runs queued jobs itself if the background thread has not begun them.
void wait_for(const Slot& slot);
// For those that are queued by now.
void wait_for_jobs();
// Raises the first error of a queued job that has not been raised yet, if there is one.
void raise_unseen_error();
[[noreturn]] void raise_late(const Error& error);

}  // namespace rushlight::lazy
