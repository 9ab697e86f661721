// A set of processes that make collective calls together.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace rushlight::distributed {

class Work;

// Making one takes no messages. Any two processes must make the groups that they share in the same
// order, which is how they come to the same numbers for their channels.
class Group {
 public:
  // `processes` are ranks in the job, and this one is among them. A member's rank in the group is
  // its position there. Messages to the user name ranks in the job.
  static std::shared_ptr<Group> create(std::vector<int> processes, double timeout_seconds);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(processes_.size()); }
  int process(int member) const { return processes_[member]; }
  // The group's number among those that this process shares with the member.
  int channel(int member) const { return channels_[member]; }
  // -1 for a process outside the group.
  int member_of(int process) const;
  void check_member(int64_t member) const;

  // How long a call may go without progress.
  std::atomic<double> timeout_seconds{0};

 private:
  friend class Progress;

  std::vector<int> processes_;
  std::vector<int> channels_;
  int rank_ = 0;

  // These are under the lock of Progress.
  int64_t collectives_begun_ = 0;
  Work* last_collective_ = nullptr;
  // Why the members are no longer in step. Every later call raises it.
  std::string fault_;
};

using GroupPtr = std::shared_ptr<Group>;

// Null if that group is not made yet, or no more.
GroupPtr group_on_channel(int process, int channel);

}  // namespace rushlight::distributed
