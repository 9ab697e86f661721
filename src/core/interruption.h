// Stopping long work when the host's user asks for it, as with Ctrl-C.
//
// poll_interrupt, in core/threads.h, may run any of the host's signal handlers, so its place is
// between operators. Inside one, count_work runs none of the user's code.
#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <utility>

namespace rushlight {

// It is no Error, so that code which recovers from those lets it pass. The host's request stays
// pending, and so is not lost even where this is swallowed.
class Interrupted final : public std::exception {
 public:
  const char* what() const noexcept override { return "the work was interrupted"; }
};

// Each thread that computes asks `wants_stop` about once a millisecond. One yes stops the job.
void set_stop_request(bool (*wants_stop)());

extern constinit thread_local int64_t steps_until_look;
[[gnu::cold]] void stop_if_interrupted();

// In a body that the pool runs, throws Interrupted if the work is to be given up. The pool looks
// between slices of a long range, so only a loop whose single items may take long needs this. No
// lock may be held, as it may take the host's.
inline void count_work(int64_t steps) {
  steps_until_look -= steps;
  if (steps_until_look < 0) stop_if_interrupted();
}

enum class Shield : uint8_t {
  None,
  // Against Interrupted. The pool then also keeps each thread's range in one piece.
  Kernels,
  // Against poll_interrupt as well.
  Everything,
};
extern constinit thread_local Shield thread_shield;

// For a scope whose work must not be left half done.
class Uninterrupted {
 public:
  explicit Uninterrupted(Shield shield = Shield::Everything)
      : outer_(std::exchange(thread_shield, std::max(shield, thread_shield))) {}
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted() { thread_shield = outer_; }

 private:
  Shield outer_;
};

}  // namespace rushlight
