#include "distributed/work.h"

#include "core/deferred.h"
#include "core/host_unlocked.h"
#include "core/threads.h"
#include "distributed/progress.h"
#include "ops/walk.h"
#include "profiler/observer.h"

namespace rushlight::distributed {
namespace {

// A long transfer goes in pieces, so that it is seen to progress.
constexpr int64_t kLargestTransfer = int64_t{4} << 20;
constexpr auto kInterruptPeriod = std::chrono::milliseconds(50);

void check_dense_on_cpu(const Tensor& tensor) {
  check(tensor.device().type == DeviceType::CPU && !tensor.is_sparse() && !tensor.is_quantized(),
        "only dense, unquantized tensors on the CPU can be sent, but this one is {} on {}",
        tensor.layout(), tensor.device());
}

}  // namespace

void Work::wait(std::optional<double> seconds) {
  const profiler::Range range(std::string("mpi:").append(signature_.kind()));
  const Clock::time_point start = Clock::now();
  is_awaited_ = true;
  Clock::time_point idle_since = start;
  while (!is_done()) {
    {
      const HostUnlocked unlocked;
      Progress::instance().drive(*this, idle_since, kInterruptPeriod);
    }
    if (is_done()) break;
    const std::chrono::duration<double> waited = Clock::now() - start;
    // If this thread leaves now, the other ranks must not be left waiting.
    run_in_background();
    poll_interrupt();
    check(!seconds || waited.count() < *seconds, "{} timed out after {} s", signature_,
          seconds.value_or(0));
  }
  if (error_) std::rethrow_exception(error_);
}

void Work::run_in_background() {
  if (!is_done()) Progress::instance().wake_thread();
}

Bytes Work::held(const Tensor& contiguous) {
  storages_.push_back(contiguous.storage());
  return {contiguous.bytes(), contiguous.numel() * contiguous.itemsize()};
}

Bytes Work::readable(const Tensor& tensor) {
  check_dense_on_cpu(tensor);
  return held(packed(tensor));
}

Bytes Work::writable(const Tensor& tensor, bool is_read_too) {
  check_dense_on_cpu(tensor);
  finish_deferred_work("a collective");
  if (thread_layers.included & ~thread_layers.excluded & bit(Layer::Tracer)) {
    warn(format_text("{} is not recorded in a trace, which will leave it out", signature_.kind()));
  }
  if (tensor.is_contiguous()) return held(tensor);
  // Work that is pending on the storage ends here, on the caller's thread.
  tensor.bytes();
  const Tensor copy = is_read_too ? packed(tensor) : allocate(tensor.sizes(), tensor.options());
  copies_back_.emplace_back(shallow_copy(tensor), copy);
  return held(copy);
}

Bytes Work::scratch(int64_t size) {
  storages_.push_back(make_ref<Storage>(size, Device()));
  return {storages_.back()->data(), size};
}

void Work::send(int member, Bytes bytes, int tag) { transfer(member, bytes, tag, false); }
void Work::receive(int member, Bytes bytes, int tag) { transfer(member, bytes, tag, true); }

void Work::transfer(int member, Bytes bytes, int tag, bool is_receive) {
  const int process = group_->process(member);
  for (int64_t start = 0; start < bytes.size; start += kLargestTransfer) {
    const Bytes piece = bytes.part(start, kLargestTransfer);
    const auto size = static_cast<int>(piece.size);
    transfers_.push_back({is_receive ? mpi::receive(piece.data, size, process, tag)
                                     : mpi::send(piece.data, size, process, tag),
                          member, is_receive});
  }
}

bool Work::advance() {
  for (bool moved = false;; moved = true) {
    for (; transfers_done_ < transfers_.size(); ++transfers_done_, moved = true) {
      if (!mpi::is_done(transfers_[transfers_done_].request)) return moved;
    }
    transfers_.resize(0);
    transfers_done_ = 0;
    const Step next = step();
    if (next == Step::Blocked) return moved;
    if (next == Step::Finished) break;
  }
  for (const auto& [tensor, copy] : copies_back_) copy_elements(tensor, copy);
  has_ended_ = true;
  return true;
}

int Work::awaited_member() const {
  return transfers_done_ < transfers_.size() ? transfers_[transfers_done_].member : peer_;
}

}  // namespace rushlight::distributed
