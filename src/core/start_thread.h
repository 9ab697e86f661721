// Starts the library's own threads, so that a lack of memory is an error and never an abort.
#pragma once

#include <exception>
#include <functional>
#include <tuple>

namespace rushlight {

// Runs `body` on a detached thread, which leaves Ctrl-C to the others. False if the system has no
// thread or no memory for one.
bool start_thread(std::function<void()> body);

// In a loaded library, the runtime allocates a thread's record of exceptions at its first use, and
// aborts if it cannot. That must not be the throw that reports the lack.
inline void prepare_to_throw() { std::ignore = std::current_exception(); }

}  // namespace rushlight
