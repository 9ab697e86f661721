#include "distributed/agreement.h"

#include <algorithm>
#include <cstring>

#include "distributed/mailbox.h"

namespace rushlight::distributed {
namespace {

// For all ranks together.
constexpr int64_t kMostCarried = 32768;

// The two most different calls that a rank has heard of. Hearing of one twice changes nothing.
struct Extremes {
  Signature least;
  Signature greatest;
  int64_t least_process;
  int64_t greatest_process;

  void merge(const Extremes& other) {
    const int low = other.least.compare(least);
    if (low < 0 || (low == 0 && other.least_process < least_process)) {
      least = other.least;
      least_process = other.least_process;
    }
    const int high = other.greatest.compare(greatest);
    if (high > 0 || (high == 0 && other.greatest_process < greatest_process)) {
      greatest = other.greatest;
      greatest_process = other.greatest_process;
    }
  }

  void check_equal() const {
    if (least.compare(greatest) == 0) return;
    const bool in_order = least_process < greatest_process;
    throw Disagreement("rank {} called {}, but rank {} called {}",
                       std::min(least_process, greatest_process), in_order ? least : greatest,
                       std::max(least_process, greatest_process), in_order ? greatest : least);
  }
};

constexpr int64_t kHeader = sizeof(Extremes);
static_assert(kHeader % alignof(Complex128) == 0);

Extremes& extremes_in(Bytes bytes) { return *reinterpret_cast<Extremes*>(bytes.data); }

}  // namespace

bool Collective::carry_if_small(Bytes own) {
  if (own.size > kMostCarried / size()) return false;
  carried_ = own;
  return true;
}

char* Collective::carried_from(int member) const {
  return outgoing_.data + kHeader + (member - rank() + size()) % size() * carried_.size;
}

void Collective::send(int member, Bytes bytes) {
  Work::send(member, bytes, collective_tag(group(), member));
}

void Collective::receive(int member, Bytes bytes) {
  Work::receive(member, bytes, collective_tag(group(), member));
}

void Collective::begin() {
  outgoing_ = scratch(kHeader + size() * carried_.size);
  // Room for the most that any call may send, since the other rank's may be another.
  incoming_ = scratch(kHeader + kMostCarried);
  new (outgoing_.data) Extremes{signature(), signature(), mpi::rank(), mpi::rank()};
  std::copy_n(carried_.data, carried_.size, carried_from(rank()));
  distance_ = 1;
}

void Collective::take_in() {
  extremes_in(outgoing_).merge(extremes_in(incoming_));
  std::memcpy(carried_from((rank() + distance_) % size()), incoming_.data + kHeader,
              blocks_at(distance_) * carried_.size);
  distance_ *= 2;
}

// Bruck's all-gather: each step doubles the number of ranks that one has heard from.
Work::Step Collective::step() {
  if (distance_ == 0) {
    begin();
  } else if (distance_ < size()) {
    take_in();
  }
  if (distance_ < size()) {
    receive((rank() + distance_) % size(), incoming_);
    send((rank() - distance_ + size()) % size(),
         outgoing_.part(0, kHeader + blocks_at(distance_) * carried_.size));
    return Step::Started;
  }
  if (round_ == 0) extremes_in(outgoing_).check_equal();
  return run_round(round_++) ? Step::Started : Step::Finished;
}

}  // namespace rushlight::distributed
