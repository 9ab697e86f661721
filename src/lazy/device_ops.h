// What the lazy layer does with a call that involves a device.
#pragma once

#include <optional>

#include "core/generator.h"
#include "lazy/term.h"

namespace rushlight::lazy {

// That of the call's first tensor on a lazy device or, if it has no tensors, the one it asks for.
std::optional<Device> device_of(const OpDef& op, Args args);

Result call_on_device(const OpDef& op, Args args, LayerSet below, Device device);

// For one random operator. It is seeded from `given`, or else from the device's own state.
std::shared_ptr<Generator> next_generator(Device device, Generator* given);

// Starts the value's work if it has grown deep, so that a program that never ends a step is
// bounded.
void trim(const Handle& value, Device device);

}  // namespace rushlight::lazy
