// Keeps fork from copying a lock that another thread holds, which the child could never take.
#pragma once

#include <mutex>

namespace rushlight {

// A fork waits until no other thread is in such a scope. The scope must therefore end by itself:
// it must not need the host's lock, which the forking thread holds. Scopes may nest.
class NoFork {
 public:
  NoFork();
  NoFork(const NoFork&) = delete;
  NoFork& operator=(const NoFork&) = delete;
  ~NoFork();
};

// The guard for any mutex that a forked child may go on using.
template <class Mutex>
class BriefLock {
 public:
  explicit BriefLock(Mutex& mutex) : lock_(mutex) {}

 private:
  NoFork no_fork_;
  std::lock_guard<Mutex> lock_;
};

// How many forks lie between the first process and this one. What a thread had claimed under a
// lower number, it will never finish here.
int fork_count();

}  // namespace rushlight
