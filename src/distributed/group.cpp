#include "distributed/group.h"

#include <algorithm>
#include <mutex>

#include "core/error.h"
#include "distributed/mpi.h"

namespace rushlight::distributed {
namespace {

struct Channels {
  std::mutex mutex;
  std::vector<std::vector<std::weak_ptr<Group>>> by_process;
};

// Never destroyed, as the progress thread may outlive main.
Channels& channels() {
  static auto* all = new Channels;
  return *all;
}

}  // namespace

GroupPtr Group::create(std::vector<int> processes, double timeout_seconds) {
  std::vector<bool> seen(mpi::size());
  for (const int process : processes) {
    check<ErrorKind::Value>(process >= 0 && process < mpi::size(),
                            "there is no rank {} in a job of {}", process, mpi::size());
    check<ErrorKind::Value>(!seen[process], "rank {} is in the group twice", process);
    seen[process] = true;
  }
  check<ErrorKind::Value>(seen[mpi::rank()], "rank {} is not in the group", mpi::rank());

  auto group = std::make_shared<Group>();
  group->processes_ = std::move(processes);
  group->rank_ = group->member_of(mpi::rank());
  group->timeout_seconds = timeout_seconds;
  // Such a group may be made before MPI has told this process its rank.
  if (group->size() == 1) return group;
  const std::lock_guard lock(channels().mutex);
  channels().by_process.resize(mpi::size());
  for (const int process : group->processes_) {
    std::vector<std::weak_ptr<Group>>& shared = channels().by_process[process];
    group->channels_.push_back(static_cast<int>(shared.size()));
    shared.emplace_back(group);
  }
  return group;
}

int Group::member_of(int process) const {
  const auto found = std::find(processes_.begin(), processes_.end(), process);
  return found == processes_.end() ? -1 : static_cast<int>(found - processes_.begin());
}

void Group::check_member(int64_t member) const {
  check<ErrorKind::Value>(member >= 0 && member < size(), "there is no rank {} in a group of {}",
                          member, size());
}

GroupPtr group_on_channel(int process, int channel) {
  const std::lock_guard lock(channels().mutex);
  const auto& all = channels().by_process;
  if (process >= std::ssize(all) || channel >= std::ssize(all[process])) return nullptr;
  return all[process][channel].lock();
}

}  // namespace rushlight::distributed
