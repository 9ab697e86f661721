#include "distributed/mailbox.h"

namespace rushlight::distributed {
namespace {

// Groups have the lower half of the other tags, and sent tensors the upper.
constexpr int kNoteTag = 0;
int half_of_tags() { return mpi::largest_tag() / 2; }

}  // namespace

int collective_tag(const Group& group, int member) {
  return 1 + group.channel(member) % half_of_tags();
}

int Mailbox::new_data_tag() {
  return 1 + half_of_tags() + static_cast<int>(offers_made_++ % half_of_tags());
}

void Mailbox::post(const Group& group, int member, Note note) {
  note.from = mpi::rank();
  note.channel = group.channel(member);
  outgoing_.push_back({note});
  Outgoing& last = outgoing_.back();
  last.request = mpi::send(&last.note, sizeof(Note), group.process(member), kNoteTag);
}

std::optional<Note> Mailbox::take() {
  if (!listening_) listening_ = mpi::receive(&incoming_, sizeof(Note), mpi::kAnyRank, kNoteTag);
  if (!mpi::is_done(*listening_)) return std::nullopt;
  listening_.reset();
  return incoming_;
}

bool Mailbox::has_unsent() {
  while (!outgoing_.empty() && mpi::is_done(outgoing_.front().request)) outgoing_.pop_front();
  return !outgoing_.empty();
}

void Mailbox::close() {
  if (!listening_) return;
  mpi::cancel(*listening_);
  mpi::is_done(*listening_);
  listening_.reset();
}

}  // namespace rushlight::distributed
