// How every collective begins: the ranks learn whether they have all made the same call.
#pragma once

#include <cstdint>

#include "distributed/work.h"

namespace rushlight::distributed {

// The agreement takes log2(ranks) steps, and is a barrier. If it fails, every rank raises the same
// error, no data has been written, and the group can go on.
class Collective : public Work {
 public:
  Collective(const GroupPtr& group, const Signature& signature) : Work(group, signature, true) {}

 protected:
  // Starts the transfers of a round. False if there is no such round.
  virtual bool run_round(int64_t /*round*/) { return false; }

  // Lets the agreement take these bytes to every rank, if they are few, which saves all later
  // rounds. Their number must follow from the signature.
  bool carry_if_small(Bytes own);
  char* carried_from(int member) const;

  int rank() const { return group().rank(); }
  int size() const { return group().size(); }
  void send(int member, Bytes bytes);
  void receive(int member, Bytes bytes);

 private:
  Step step() final;
  void begin();
  void take_in();
  int64_t blocks_at(int distance) const { return std::min(distance, size() - distance); }

  Bytes carried_;
  // What is known so far, and then the carried bytes of this rank and of those after it.
  Bytes outgoing_;
  Bytes incoming_;
  int distance_ = 0;
  int64_t round_ = 0;
};

}  // namespace rushlight::distributed
