#include "distributed/messages.h"

#include <list>

#include "distributed/progress.h"

namespace rushlight::distributed {
namespace {

int checked_peer(const Group& group, int64_t member) {
  group.check_member(member);
  check<ErrorKind::Value>(member != group.rank(), "rank {} cannot send to itself", mpi::rank());
  return static_cast<int>(member);
}

class Send final : public Work {
 public:
  Send(const GroupPtr& group, const Tensor& tensor, int64_t destination, int64_t tag)
      : Work(group, Signature("send").of(tensor), false), data_(readable(tensor)), tag_(tag) {
    peer_ = checked_peer(*group, destination);
  }

 private:
  Step step() override {
    if (std::exchange(has_started_, true)) return Step::Finished;
    Mailbox& mailbox = Progress::instance().mailbox();
    Note offer;
    offer.number = tag_;
    offer.data_tag = mailbox.new_data_tag();
    offer.signature = signature();
    mailbox.post(group(), peer_, offer);
    send(peer_, data_, offer.data_tag);
    return Step::Started;
  }

  Bytes data_;
  int64_t tag_;
  bool has_started_ = false;
};

class Receive;

// Both in the order of their coming, and under the lock of Progress.
struct Unmatched {
  std::list<Receive*> receives;
  std::list<Note> offers;
};

Unmatched& unmatched() {
  static auto* all = new Unmatched;
  return *all;
}

class Receive final : public Work {
 public:
  Receive(const GroupPtr& group, const Tensor& tensor, std::optional<int64_t> source, int64_t tag)
      : Work(group, Signature("recv").of(tensor), false), data_(writable(tensor)), tag_(tag) {
    check<ErrorKind::Value>(group->size() > 1, "there is no other rank to receive from");
    if (source) peer_ = checked_peer(*group, *source);
  }

  bool accept(const Note& offer) {
    if (offer.number != tag_ || (peer_ >= 0 && group().process(peer_) != offer.from)) return false;
    const int member = peer_ >= 0 ? peer_ : group().member_of(offer.from);
    if (member < 0 || group().channel(member) != offer.channel) return false;
    peer_ = member;
    offered_ = offer.signature;
    data_tag_ = offer.data_tag;
    stage_ = Matched;
    return true;
  }

 private:
  enum Stage : uint8_t { New, Listed, Matched, Receiving };

  Step step() override {
    if (stage_ == New) look_for_offer();
    if (stage_ == Listed) return Step::Blocked;
    const bool fits =
        offered_.dtype() == signature().dtype() && offered_.numel() == signature().numel();
    if (std::exchange(stage_, Receiving) == Matched) {
      // One that does not fit is taken all the same, so that its sender is not left waiting.
      const int64_t size = offered_.numel() * size_of(offered_.dtype());
      receive(peer_, fits ? data_ : scratch(size), data_tag_);
      return Step::Started;
    }
    if (fits) return Step::Finished;
    throw Disagreement("rank {} called {}, but rank {} called {}", group().process(peer_), offered_,
                       mpi::rank(), signature());
  }

  void look_for_offer() {
    std::list<Note>& offers = unmatched().offers;
    for (auto offer = offers.begin(); offer != offers.end(); ++offer) {
      if (!accept(*offer)) continue;
      offers.erase(offer);
      return;
    }
    unmatched().receives.push_back(this);
    stage_ = Listed;
  }

  void withdraw() override {
    if (stage_ == Listed) unmatched().receives.remove(this);
  }

  Bytes data_;
  int64_t tag_;
  Stage stage_ = New;
  Signature offered_;
  int data_tag_ = 0;
};

}  // namespace

WorkPtr send(const GroupPtr& group, const Tensor& tensor, int64_t destination, int64_t tag) {
  return Progress::instance().submit(std::make_shared<Send>(group, tensor, destination, tag));
}

WorkPtr receive(const GroupPtr& group, const Tensor& tensor, std::optional<int64_t> source,
                int64_t tag) {
  return Progress::instance().submit(std::make_shared<Receive>(group, tensor, source, tag));
}

Work* deliver_offer(const Note& offer) {
  std::list<Receive*>& receives = unmatched().receives;
  for (auto receive = receives.begin(); receive != receives.end(); ++receive) {
    if (!(*receive)->accept(offer)) continue;
    Work* matched = *receive;
    receives.erase(receive);
    return matched;
  }
  unmatched().offers.push_back(offer);
  return nullptr;
}

}  // namespace rushlight::distributed
