// The "xla" device, also called "lazy". Operators on its tensors are recorded, and run when a value
// is needed or the step ends. `to(tensor, device)` moves a tensor there or back.
#pragma once

#include <memory>
#include <vector>

#include "lazy/backend.h"

namespace rushlight::lazy {

// Makes the dispatch record the device's operators. Calling it again does nothing.
void install_recording();

// Gives a device without an index this thread's default one. Raises if there is no such device.
Device resolve(Device device);
void set_default_index(Device device);

// Records one node, whose results are contiguous and have no history. Every input must be on the
// results' device.
std::vector<Tensor> record_computation(Ref<Computation> computation, Tensors inputs,
                                       Span<Spec> results);

// What has yet to run for the tensors' values, in the form that a back end with fixed shapes is
// given, with every number as a constant. It has an output for each tensor.
std::shared_ptr<graph::Graph> pending_graph(Tensors tensors);
// How many operators that is.
int64_t pending_size(const Tensor& tensor);

// These start the pending work of some tensors, or of all on a device, in the background.
void sync(Tensors tensors);
void sync_live_tensors(Device device);
// Waits for all work that has been started, and raises the first error that nobody has seen yet.
void wait_for_devices();

// Runs all that is recorded or deferred, before a setting that it depends on changes.
void finish_all();

// A tensor on each storage that the device holds a value for.
std::vector<Tensor> live_tensors(Device device);

// The state of each device's random numbers, which each random operator advances.
std::vector<uint64_t> rng_seeds();
void set_rng_seeds(std::vector<uint64_t> seeds);

}  // namespace rushlight::lazy
