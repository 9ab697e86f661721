#include "distributed/progress.h"

#include <pthread.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "distributed/messages.h"

namespace rushlight::distributed {
namespace {

using namespace std::chrono_literals;

constexpr auto kSpinTime = 5us;
// A waiting thread has nothing else to do. The progress thread shares a core with one that has.
constexpr auto kWaiterYieldTime = 2ms;
constexpr auto kThreadYieldTime = 30us;
constexpr auto kShortestSleep = 100us;
constexpr auto kLongestSleep = 5ms;

constexpr auto kCheckPeriod = 20ms;
// What a process sent before it went has arrived by then.
constexpr auto kDepartureGrace = 700ms;
constexpr auto kRollCallTime = 1s;
constexpr int kRanksNamed = 8;

// Sleeping for a part of the time waited so far bounds what oversleeping can cost.
void rest(Clock::duration idle, Clock::duration yield_time) {
  if (idle < kSpinTime) return;
  if (idle < yield_time) return std::this_thread::yield();
  std::this_thread::sleep_for(
      std::clamp<Clock::duration>(idle / 16, kShortestSleep, kLongestSleep));
}

std::string name_ranks(const std::vector<int>& processes) {
  std::string names = processes.size() == 1 ? "rank " : "ranks ";
  for (int i = 0; i < std::ssize(processes); ++i) {
    if (i == kRanksNamed) return format_text("{} and {} more", names, std::ssize(processes) - i);
    names += format_text(i == 0 ? "{}" : ", {}", processes[i]);
  }
  return names;
}

}  // namespace

// Never destroyed, as its thread may outlive main.
Progress& Progress::instance() {
  static auto* only = new Progress;
  return *only;
}

Progress::Progress() {
  pthread_atfork(nullptr, nullptr, [] { instance().is_forked_ = mpi::is_started(); });
}

WorkPtr Progress::submit(WorkPtr work) {
  check(!is_forked_, "a forked process cannot use its parent's process group");
  const std::lock_guard lock(submission_mutex_);
  submitted_.push_back(work);
  ++unfinished_;
  return work;
}

void Progress::drive(const Work& work, Clock::time_point& idle_since, Clock::duration longest) {
  const Clock::time_point end = Clock::now() + longest;
  ++drivers_;
  for (bool moved = poll(); !work.is_done(); moved = poll()) {
    const Clock::time_point now = Clock::now();
    if (moved) idle_since = now;
    if (now > end) break;
    rest(now - idle_since, kWaiterYieldTime);
  }
  --drivers_;
  if (has_unsent_notes_) wake_thread();
}

void Progress::wake_thread() {
  const std::lock_guard lock(submission_mutex_);
  if (!has_thread_) std::thread([this] { serve(); }).detach();
  has_thread_ = is_wanted_ = true;
  wake_.notify_one();
}

void Progress::serve() {
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  for (;;) {
    {
      std::unique_lock lock(submission_mutex_);
      wake_.wait(lock, [&] { return std::exchange(is_wanted_, false); });
    }
    for (Clock::time_point idle_since = Clock::now(); unfinished_ > 0 || has_unsent_notes_;) {
      if (drivers_ > 0) {
        std::this_thread::sleep_for(std::clamp<Clock::duration>((Clock::now() - idle_since) / 4,
                                                                4 * kShortestSleep, kLongestSleep));
      } else if (poll()) {
        idle_since = Clock::now();
      } else {
        rest(Clock::now() - idle_since, kThreadYieldTime);
      }
    }
  }
}

bool Progress::poll() {
  // Freeing a tensor may need the host's lock, so these outlive ours.
  SmallVector<WorkPtr, 2> ended;
  SmallVector<Ref<Storage>, 8> released;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return false;
  {
    const std::lock_guard submission_lock(submission_mutex_);
    for (WorkPtr& work : submitted_) admit(std::move(work));
    submitted_.clear();
  }
  const Clock::time_point now = Clock::now();
  const bool is_check_due = now >= next_check_;
  if (is_check_due) {
    next_check_ = now + kCheckPeriod;
    for (auto& entry : parked_) active_.push_back(std::move(entry.second));
    parked_.clear();
  }

  bool moved = false;
  bool has_messages = !parked_.empty();
  for (WorkPtr& work : active_) {
    moved |= advance(*work, now);
    has_messages |= !work->is_collective_;
    if (is_check_due && !work->has_ended_) check_on(*work, now);
    if (!work->has_ended_) {
      // With no transfer under way, it waits for an offer.
      if (work->transfers_.empty()) parked_[work.get()].swap(work);
      continue;
    }
    moved = true;
    if (work->group_->last_collective_ == work.get()) work->group_->last_collective_ = nullptr;
    if (work->transfers_done_ < work->transfers_.size()) {
      abandoned_.push_back(work);
    } else {
      for (Ref<Storage>& storage : work->storages_) released.push_back(std::move(storage));
    }
    WorkPtr next = std::move(work->next_);
    ended.push_back(std::exchange(work, std::move(next)));
  }
  std::erase(active_, nullptr);
  if (has_messages || is_check_due || has_unsent_notes_) moved |= read_notes();
  unfinished_ -= ended.size();
  for (const WorkPtr& work : ended) work->is_done_.store(true, std::memory_order_release);
  return moved;
}

void Progress::admit(WorkPtr work) {
  if (work->is_collective_) {
    Group& group = *work->group_;
    work->number_in_group_ = group.collectives_begun_++;
    if (Work* earlier = std::exchange(group.last_collective_, work.get())) {
      earlier->next_ = std::move(work);
      return;
    }
  }
  active_.push_back(std::move(work));
}

bool Progress::advance(Work& work, Clock::time_point now) {
  if (is_stopped_ || !work.group_->fault_.empty()) {
    give_up(work, is_stopped_ ? "this process is ending" : work.group_->fault_);
    return true;
  }
  // A send or a receive may rightly be left open for long, until somebody waits for it.
  if (work.last_progress_ == Clock::time_point() || !(work.is_collective_ || work.is_awaited_)) {
    work.last_progress_ = now;
  }
  try {
    if (!work.advance()) return false;
    work.last_progress_ = now;
    work.present_.clear();
  } catch (const Disagreement&) {
    work.error_ = std::current_exception();
    work.has_ended_ = true;
  } catch (const std::exception& error) {
    const int member = work.awaited_member();
    // A request that has failed is no more.
    if (work.transfers_done_ < work.transfers_.size()) ++work.transfers_done_;
    const std::string peer =
        member < 0 ? "" : format_text(" to reach rank {}", work.group_->process(member));
    give_up(work, format_text("rank {} failed{}: {}", mpi::rank(), peer, error.what()));
  }
  return true;
}

bool Progress::read_notes() {
  bool any = false;
  has_unsent_notes_ = false;
  if (is_stopped_ || !mpi::is_started()) return false;
  try {
    for (; const std::optional<Note> note = mailbox_.take(); any = true) answer(*note);
    has_unsent_notes_ = mailbox_.has_unsent() && departures_.empty();
  } catch (const Error& error) {
    for (const WorkPtr& work : active_) work->group_->fault_ = error.what();
    for (const auto& entry : parked_) entry.second->group_->fault_ = error.what();
    is_stopped_ = true;
  }
  return any;
}

void Progress::answer(const Note& note) {
  if (note.kind == Note::Offer) {
    const auto matched = parked_.extract(deliver_offer(note));
    if (matched) active_.push_back(std::move(matched.mapped()));
    return;
  }
  const GroupPtr group = group_on_channel(note.from, note.channel);
  const int member = group ? group->member_of(note.from) : -1;
  if (member < 0) return;
  if (note.kind == Note::Fault) {
    if (group->fault_.empty()) group->fault_ = note.text.data();
  } else if (note.kind == Note::RollCall) {
    Note reply = note;
    reply.kind = Note::Present;
    if (group->collectives_begun_ > note.number) mailbox_.post(*group, member, reply);
  } else {
    for (const WorkPtr& work : active_) {
      const bool asked = work->group_ == group && work->number_in_group_ == note.number;
      if (asked && !work->present_.empty()) work->present_[member] = true;
    }
  }
}

void Progress::check_on(Work& work, Clock::time_point now) {
  const Group& group = *work.group_;
  const int awaited = work.awaited_member();
  int others_left = group.size() - 1;
  for (const auto& [process, departure] : departures_) {
    const int member = group.member_of(process);
    if (member < 0 || now < std::max(departure.time, work.last_progress_) + kDepartureGrace) {
      continue;
    }
    const bool spoils_all = !departure.has_finished && (work.is_collective_ || awaited < 0);
    if (member == awaited || spoils_all || (--others_left == 0 && awaited < 0)) {
      return give_up(work, format_text("rank {} {}", process, departure.fate));
    }
  }
  check_deadline(work, now);
}

// The rank that a work waits for may itself be waiting, so all are asked before any is blamed.
void Progress::check_deadline(Work& work, Clock::time_point now) {
  const Group& group = *work.group_;
  const double timeout = group.timeout_seconds;
  const double asking = std::min(std::chrono::duration<double>(kRollCallTime).count(), timeout / 2);
  const auto seconds_since = [&](Clock::time_point start) {
    return std::chrono::duration<double>(now - start).count();
  };
  if (seconds_since(work.last_progress_) < timeout - (work.is_collective_ ? asking : 0)) return;

  std::vector<int> absent;
  if (work.is_collective_) {
    if (work.present_.empty()) {
      work.present_.resize(group.size());
      work.present_[group.rank()] = true;
      work.roll_call_start_ = now;
      Note question;
      question.kind = Note::RollCall;
      question.number = work.number_in_group_;
      post_to_all(group, question);
    }
    if (seconds_since(work.roll_call_start_) < asking) return;
    for (int member = 0; member < group.size(); ++member) {
      if (!work.present_[member]) absent.push_back(group.process(member));
    }
  }
  if (const int awaited = work.awaited_member(); absent.empty() && awaited >= 0) {
    absent.push_back(group.process(awaited));
  }
  absentees_.insert(absentees_.end(), absent.begin(), absent.end());
  give_up(work,
          format_text("rank {} timed out after {} s waiting for {} in {}", mpi::rank(), timeout,
                      absent.empty() ? "any rank" : name_ranks(absent), work.signature_));
}

void Progress::give_up(Work& work, const std::string& fault) {
  work.error_ = std::make_exception_ptr(
      Error(ErrorKind::Runtime, format_text("{} failed: {}", work.signature_.kind(), fault)));
  work.has_ended_ = true;
  work.withdraw();
  if (is_stopped_) return;
  try {
    for (int64_t i = work.transfers_done_; i < work.transfers_.size(); ++i) {
      if (work.transfers_[i].is_receive) mpi::cancel(work.transfers_[i].request);
    }
  } catch (const Error&) {
    is_stopped_ = true;
  }
  Group& group = *work.group_;
  if (!work.is_collective_ || !group.fault_.empty()) return;
  group.fault_ = fault;
  Note news;
  news.kind = Note::Fault;
  fault.copy(news.text.data(), news.text.size() - 1);
  post_to_all(group, news);
}

void Progress::post_to_all(const Group& group, const Note& note) {
  try {
    for (int member = 0; member < group.size() && !is_stopped_; ++member) {
      if (member == group.rank() || departures_.contains(group.process(member))) continue;
      mailbox_.post(group, member, note);
    }
  } catch (const Error&) {
    is_stopped_ = true;
  }
}

void Progress::report_gone(int process, const std::string& fate, bool has_finished) {
  const std::lock_guard lock(mutex_);
  departures_.emplace(process, Departure{fate, has_finished, Clock::now()});
}

std::vector<int> Progress::absentees() {
  const std::lock_guard lock(mutex_);
  return absentees_;
}

void Progress::stop() {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_stopped_, true) && mpi::is_started()) mailbox_.close();
}

}  // namespace rushlight::distributed
