// Carries on all the calls that are under way, and gives up those that can never end.
//
// A thread that waits for one call moves them all, so no order of waiting can deadlock. While
// nobody waits, one thread of its own does. Either yields when nothing moves, and soon sleeps.
#pragma once

#include <atomic>
#include <condition_variable>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "distributed/mailbox.h"
#include "distributed/work.h"

namespace rushlight::distributed {

class Progress {
 public:
  static Progress& instance();

  WorkPtr submit(WorkPtr work);
  // Returns when the work is done, or after `longest`. Call it without the host's lock.
  void drive(const Work& work, Clock::time_point& idle_since, Clock::duration longest);
  void wake_thread();
  // One look at everything. Whether anything moved.
  bool poll();

  // The calls that need this process fail with "rank 3 " and then `fate`. One that has finished
  // its program may have done its part already, so only those that wait for it directly fail.
  void report_gone(int process, const std::string& fate, bool has_finished);
  // The processes that a timeout has blamed.
  std::vector<int> absentees();
  // Makes no more calls to MPI.
  void stop();

  // For the steps of a work.
  Mailbox& mailbox() { return mailbox_; }

 private:
  struct Departure {
    std::string fate;
    bool has_finished;
    Clock::time_point time;
  };

  Progress();
  [[noreturn]] void serve();

  void admit(WorkPtr work);
  bool advance(Work& work, Clock::time_point now);
  bool read_notes();
  void answer(const Note& note);
  void check_on(Work& work, Clock::time_point now);
  void check_deadline(Work& work, Clock::time_point now);
  void give_up(Work& work, const std::string& fault);
  void post_to_all(const Group& group, const Note& note);

  // Never held for long, so a thread that holds the host's lock may take it.
  std::mutex submission_mutex_;
  std::condition_variable wake_;
  std::vector<WorkPtr> submitted_;
  bool is_wanted_ = false;
  bool has_thread_ = false;

  std::atomic<int64_t> unfinished_{0};
  std::atomic<int> drivers_{0};
  std::atomic<bool> has_unsent_notes_{false};
  bool is_forked_ = false;

  // Guards the rest, and MPI.
  std::mutex mutex_;
  std::vector<WorkPtr> active_;
  // Receives that no send has matched. Only a check looks at them, so that many do not slow a poll.
  std::unordered_map<const Work*, WorkPtr> parked_;
  // MPI may still touch their memory.
  std::vector<WorkPtr> abandoned_;
  Mailbox mailbox_;
  std::map<int, Departure> departures_;
  std::vector<int> absentees_;
  Clock::time_point next_check_;
  bool is_stopped_ = false;
};

}  // namespace rushlight::distributed
