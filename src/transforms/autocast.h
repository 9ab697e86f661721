// Autocast: products run in a half type, and operators that need the precision in float32.
// Every setting belongs to the calling thread.
#pragma once

#include "core/options.h"

namespace rushlight::autocast {

bool is_available(DeviceType device);

// These raise for a device that has no autocast. Only the CPU's settings affect operators.
bool is_enabled(DeviceType device);
void set_enabled(DeviceType device, bool enabled);
DType half_dtype(DeviceType device);
void set_half_dtype(DeviceType device, DType dtype);

// A float32 leaf that requires a gradient is cast once, and the cast is kept until clear_cache.
bool is_cache_enabled();
void set_cache_enabled(bool enabled);
void clear_cache();

// Returns the new depth. The outermost region clears the cache when it ends.
int change_nesting(int change);

}  // namespace rushlight::autocast
