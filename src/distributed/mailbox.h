// Short notes between processes, which may come at any time: that a tensor is on its way, or that
// something is wrong. This is also where MPI's tags are shared out.
#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>

#include "distributed/group.h"
#include "distributed/mpi.h"
#include "distributed/signature.h"

namespace rushlight::distributed {

struct Note {
  enum Kind : int32_t {
    // The tensor of `signature` follows under `data_tag`. `number` is the user's tag.
    Offer,
    // Has the receiver begun the group's collective of that `number`?
    RollCall,
    Present,
    // The sender has given up on the group, for the reason in `text`.
    Fault,
  };

  Kind kind = Offer;
  int32_t from = 0;
  int32_t channel = 0;
  int32_t data_tag = 0;
  int64_t number = 0;
  Signature signature;
  std::array<char, 264> text{};
};

// The tag of all the collectives' transfers between this process and a member.
int collective_tag(const Group& group, int member);

// Only under the lock of Progress.
class Mailbox {
 public:
  // Fills in `from` and `channel`.
  void post(const Group& group, int member, Note note);
  std::optional<Note> take();
  bool has_unsent();
  // A tag that no other tensor on its way from this process has.
  int new_data_tag();
  void close();

 private:
  struct Outgoing {
    Note note;
    mpi::Request request = 0;
  };

  std::list<Outgoing> outgoing_;
  Note incoming_;
  std::optional<mpi::Request> listening_;
  int64_t offers_made_ = 0;
};

}  // namespace rushlight::distributed
