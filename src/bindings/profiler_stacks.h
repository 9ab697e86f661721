// Python's call stacks, for the profiler.
#pragma once

#include <memory>

#include "profiler/recorder.h"

namespace rushlight::python {

std::shared_ptr<profiler::StackSource> python_stacks();

}  // namespace rushlight::python
