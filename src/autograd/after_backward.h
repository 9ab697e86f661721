// Work that is put off until a backward pass has run all its nodes.
#pragma once

#include <functional>

namespace rushlight::autograd {

// Whether this thread is in a pass that adds to the gradient of every leaf that it reaches.
bool is_in_whole_backward();

// Only during a backward pass. Nested passes leave it to the outermost one on this thread, and a
// pass that raises drops it.
void run_after_backward(std::function<void()> callback);

}  // namespace rushlight::autograd
