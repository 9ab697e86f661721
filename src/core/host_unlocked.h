// Gives up the host's interpreter lock for a scope that waits, if this thread holds it.
#pragma once

namespace rushlight {

class HostUnlocked {
 public:
  HostUnlocked();
  HostUnlocked(const HostUnlocked&) = delete;
  HostUnlocked& operator=(const HostUnlocked&) = delete;
  // Python ends a daemon thread that asks for its lock during exit by unwinding the thread.
  ~HostUnlocked() noexcept(false);

 private:
  void* token_;
};

}  // namespace rushlight
