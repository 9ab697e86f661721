// A call that is under way: a series of steps, each of which starts some transfers.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/tensor.h"
#include "distributed/group.h"
#include "distributed/mpi.h"
#include "distributed/signature.h"

namespace rushlight::distributed {

using Clock = std::chrono::steady_clock;

// The one error that a step can raise and leave all ranks in step.
struct Disagreement : Error {
  template <class... Values>
  explicit Disagreement(std::string_view pattern, const Values&... values)
      : Error(ErrorKind::Runtime, "ranks disagree: " + format_text(pattern, values...)) {}
};

struct Bytes {
  char* data = nullptr;
  int64_t size = 0;

  // As much of that range as there is.
  Bytes part(int64_t start, int64_t length) const {
    start = std::min(start, size);
    return {data + start, std::min(length, size - start)};
  }
};

// Nothing moves until some thread waits for a work, or one is sent to the background.
class Work {
 public:
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  virtual ~Work() = default;

  // Raises what the call met with. After `seconds` it raises too, and the call goes on.
  void wait(std::optional<double> seconds = std::nullopt);
  // Lets the progress thread carry it on.
  void run_in_background();
  bool is_done() const { return is_done_.load(std::memory_order_acquire); }
  // The member at the other end of a send, or of a receive that is done.
  int peer() const { return peer_; }

 protected:
  enum class Step : uint8_t { Started, Blocked, Finished };

  Work(GroupPtr group, const Signature& signature, bool is_collective)
      : group_(std::move(group)), signature_(signature), is_collective_(is_collective) {}

  // Runs under the lock of Progress, whenever the transfers of the last step have ended.
  virtual Step step() = 0;
  // Runs instead when the work is given up.
  virtual void withdraw() {}

  Group& group() const { return *group_; }
  const Signature& signature() const { return signature_; }

  // A tensor's elements in row-major order, for as long as the work lives. If they are a copy,
  // those that are written go back to the tensor at the end. Only for constructors.
  Bytes readable(const Tensor& tensor);
  Bytes writable(const Tensor& tensor, bool is_read_too = false);
  Bytes scratch(int64_t size);

  // Transfers between two ranks match in the order in which they start. Empty ones are left out.
  void send(int member, Bytes bytes, int tag);
  void receive(int member, Bytes bytes, int tag);

  int peer_ = -1;

 private:
  friend class Progress;

  struct Transfer {
    mpi::Request request;
    int member;
    bool is_receive;
  };

  void transfer(int member, Bytes bytes, int tag, bool is_receive);
  Bytes held(const Tensor& contiguous);
  // Whether anything happened.
  bool advance();
  // The member without whom the work cannot go on, or -1 if any will do.
  int awaited_member() const;

  GroupPtr group_;
  Signature signature_;
  bool is_collective_;

  SmallVector<Transfer, 4> transfers_;
  int64_t transfers_done_ = 0;
  SmallVector<Ref<Storage>, 4> storages_;
  std::vector<std::pair<Tensor, Tensor>> copies_back_;

  // The group's next collective, which starts when this one ends.
  std::shared_ptr<Work> next_;
  int64_t number_in_group_ = 0;
  Clock::time_point last_progress_;
  std::atomic<bool> is_awaited_{false};
  // Who has answered the roll call that a timeout starts.
  std::vector<bool> present_;
  Clock::time_point roll_call_start_;

  bool has_ended_ = false;
  std::exception_ptr error_;
  std::atomic<bool> is_done_{false};
};

using WorkPtr = std::shared_ptr<Work>;

}  // namespace rushlight::distributed
