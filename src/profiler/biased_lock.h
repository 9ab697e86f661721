// A lock that costs its owning thread no atomic instruction, and any other thread a system call.
#pragma once

#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

namespace rushlight::profiler {

// Each side raises its flag and then looks at the other's, which needs a fence between the two
// steps. A visitor has the kernel run the owner's fence for it, where the kernel can.
class BiasedLock {
 public:
  class Guard {
   public:
    Guard(BiasedLock& lock, bool is_owner) : flag_(is_owner ? lock.enter() : lock.visit()) {}
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { flag_.store(false, std::memory_order_release); }

   private:
    std::atomic<bool>& flag_;
  };

 private:
  static bool ask_kernel(int command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

  std::atomic<bool>& enter() {
    while (true) {
      owner_inside_.store(true, std::memory_order_relaxed);
      if (kernel_fences_) [[likely]] {
        std::atomic_signal_fence(std::memory_order_seq_cst);
      } else {
        std::atomic_thread_fence(std::memory_order_seq_cst);
      }
      if (!visitor_inside_.load(std::memory_order_acquire)) [[likely]] {
        return owner_inside_;
      }
      owner_inside_.store(false, std::memory_order_release);
      while (visitor_inside_) sched_yield();
    }
  }

  std::atomic<bool>& visit() {
    while (visitor_inside_.exchange(true)) sched_yield();
    if (kernel_fences_) ask_kernel(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    while (owner_inside_) sched_yield();
    return visitor_inside_;
  }

  const bool kernel_fences_ = ask_kernel(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
  std::atomic<bool> owner_inside_{false};
  std::atomic<bool> visitor_inside_{false};
};

}  // namespace rushlight::profiler
