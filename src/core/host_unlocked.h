// Gives up the host's interpreter lock for a scope that waits, if this thread holds it.
#pragma once

namespace rushlight {

class HostUnlocked {
 public:
  HostUnlocked();
  HostUnlocked(const HostUnlocked&) = delete;
  HostUnlocked& operator=(const HostUnlocked&) = delete;
  ~HostUnlocked();

 private:
  void* token_;
};

}  // namespace rushlight
