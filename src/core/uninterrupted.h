// Keeps poll_interrupt quiet on this thread for a scope, whose work must not be left half done.
#pragma once

namespace rushlight {

class Uninterrupted {
 public:
  Uninterrupted();
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted();

 private:
  bool was_quiet_;
};

}  // namespace rushlight
