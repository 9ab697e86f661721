#include "core/start_thread.h"

#include <pthread.h>
#include <sys/mman.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace rushlight {
namespace {

bool prepare_thread() {
  constexpr size_t kRoom = size_t{1} << 20;
  void* probe = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (probe == MAP_FAILED) return false;
  munmap(probe, kRoom);
  prepare_to_throw();
  sigset_t interrupts;
  sigemptyset(&interrupts);
  sigaddset(&interrupts, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupts, nullptr);
  return true;
}

}  // namespace

// The caller waits, as it might otherwise use up the room that the thread has just found.
bool start_thread(std::function<void()> body) try {
  std::mutex mutex;
  std::condition_variable answered;
  std::optional<bool> answer;
  std::thread([&, body = std::move(body)] {
    const bool is_ready = prepare_thread();
    {
      const std::lock_guard lock(mutex);
      answer = is_ready;
      answered.notify_one();
    }
    if (is_ready) body();
  }).detach();
  std::unique_lock lock(mutex);
  answered.wait(lock, [&] { return answer.has_value(); });
  return answer == true;
} catch (const std::exception&) {
  return false;
}

}  // namespace rushlight
