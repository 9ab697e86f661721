#include "distributed/collectives.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "core/threads.h"
#include "distributed/agreement.h"
#include "distributed/progress.h"

namespace rushlight::distributed {
namespace {

// What a round of a reduction takes from all ranks together stays in the second-level cache,
// unless there are so many that the messages would be too short.
constexpr int64_t kRoundBytes = 512 << 10;
constexpr int64_t kShortestPiece = 128 << 10;
constexpr int kEveryRank = -1;

void copy(Bytes to, const char* from) {
  if (to.size > 0 && to.data != from) std::memmove(to.data, from, to.size);
}

// A binomial tree, in which the ranks that have the data double in each round.
class Broadcast final : public Collective {
 public:
  Broadcast(const GroupPtr& group, const Tensor& tensor, int root)
      : Collective(group, Signature("broadcast").of(tensor).rooted_at(group->process(root))),
        data_(rank() == root ? readable(tensor) : writable(tensor)),
        root_(root) {}

 private:
  bool run_round(int64_t round) override {
    const int place = (rank() - root_ + size()) % size();
    const int from_parent = static_cast<int>(std::bit_floor(static_cast<unsigned>(place)));
    if (round == 0 && place > 0) receive((rank() - from_parent + size()) % size(), data_);
    if (round == 0) return true;
    const int64_t to_child = int64_t{std::max(2 * from_parent, 1)} << (round - 1);
    if (place + to_child >= size()) return false;
    send(static_cast<int>((rank() + to_child) % size()), data_);
    return true;
  }

  Bytes data_;
  int root_;
};

// Each rank combines one slice, piece by piece, and passes the result to those that want it. No
// rank sends or receives more than twice the tensor, however many there are.
class Reduction final : public Collective {
 public:
  // The whole result replaces the tensor of `target`, or of every rank.
  Reduction(const GroupPtr& group, const Signature& signature, ReduceOp op, const Tensor& tensor,
            int target)
      : Collective(group, signature), op_(op), target_(target) {
    const Bytes whole = is_target(rank()) ? writable(tensor, true) : readable(tensor);
    is_carried_ = carry_if_small(whole);
    if (is_carried_) {
      result_ = whole;
      return;
    }
    const int64_t length = ceil_div(tensor.numel(), size()) * tensor.itemsize();
    for (int m = 0; m < size(); ++m) slices_.push_back(whole.part(m * length, length));
    result_ = slices_[rank()];
  }

  // Each rank keeps its slice of the result.
  Reduction(const GroupPtr& group, const Signature& signature, ReduceOp op, const Tensor& output,
            Tensors inputs)
      : Collective(group, signature), op_(op), result_(writable(output)), is_scattered_(true) {
    for (const Tensor& input : inputs) slices_.push_back(readable(input));
  }

 private:
  bool is_target(int member) const { return target_ == kEveryRank || target_ == member; }
  int64_t piece() const { return std::max(kRoundBytes / size() / 64 * 64, kShortestPiece); }
  Bytes piece_of(Bytes slice, int64_t number) const {
    return slice.part(number * piece(), piece());
  }
  Bytes slot_of(int member, int64_t length) const {
    return slots_.part(member * (slots_.size / size()), length);
  }

  bool run_round(int64_t round) override {
    if (is_carried_) {
      SmallVector<const char*, 8> sources;
      for (int m = 0; m < size(); ++m) sources.push_back(carried_from(m));
      if (is_target(rank())) combine_into(result_, sources);
      return false;
    }
    if (round == 0) {
      for (const Bytes slice : slices_) pieces_ = std::max(pieces_, ceil_div(slice.size, piece()));
      slots_ = scratch(size() * std::min(piece(), result_.size));
      if (!is_target(rank())) spare_ = scratch(std::min(piece(), result_.size));
    }
    if (round > pieces_) return false;
    if (round > 0) finish_piece(round - 1);
    for (int step = 1; step < size(); ++step) {
      const int from = (rank() - step + size()) % size();
      const int to = (rank() + step) % size();
      receive(from, slot_of(from, piece_of(result_, round).size));
      send(to, piece_of(slices_[to], round));
    }
    return true;
  }

  void finish_piece(int64_t number) {
    const Bytes own = piece_of(slices_[rank()], number);
    SmallVector<const char*, 8> sources;
    for (int m = 0; m < size(); ++m) sources.push_back((m == rank() ? own : slot_of(m, 0)).data);
    const Bytes done = is_target(rank()) ? piece_of(result_, number) : spare_.part(0, own.size);
    combine_into(done, sources);
    for (int step = 1; step < size() && !is_scattered_; ++step) {
      const int from = (rank() - step + size()) % size();
      const int to = (rank() + step) % size();
      if (is_target(rank())) receive(from, piece_of(slices_[from], number));
      if (is_target(to)) send(to, done);
    }
  }

  void combine_into(Bytes result, Span<const char*> sources) const {
    const DType dtype = signature().dtype();
    combine(op_, dtype, sources, result.data, result.size / size_of(dtype));
  }

  ReduceOp op_;
  int target_ = kEveryRank;
  std::vector<Bytes> slices_;
  Bytes result_;
  Bytes slots_;
  Bytes spare_;
  int64_t pieces_ = 0;
  bool is_carried_ = false;
  bool is_scattered_ = false;
};

// Each rank sends to each directly.
class Exchange : public Collective {
 public:
  Exchange(const GroupPtr& group, const Signature& signature)
      : Collective(group, signature), sends_(size()), receives_(size()) {}

  void give(int member, const Tensor& tensor) { sends_[member] = readable(tensor); }
  void take(int member, const Tensor& tensor) { receives_[member] = writable(tensor); }
  void give_each(Tensors tensors) {
    for (int m = 0; m < tensors.size(); ++m) give(m, tensors[m]);
  }
  void take_each(Tensors tensors) {
    for (int m = 0; m < tensors.size(); ++m) take(m, tensors[m]);
  }
  void give_all(const Tensor& tensor, bool are_all_alike) {
    sends_.assign(size(), readable(tensor));
    is_carried_ = are_all_alike && carry_if_small(sends_[0]);
  }

 protected:
  bool run_round(int64_t round) override {
    if (round > 0) return false;
    if (is_carried_) {
      for (int m = 0; m < size(); ++m) copy(receives_[m], carried_from(m));
      return false;
    }
    for (int step = 1; step < size(); ++step) {
      const int from = (rank() - step + size()) % size();
      const int to = (rank() + step) % size();
      receive(from, receives_[from]);
      send(to, sends_[to]);
    }
    copy(receives_[rank()], sends_[rank()].data);
    return true;
  }

  std::vector<Bytes> sends_;
  std::vector<Bytes> receives_;

 private:
  bool is_carried_ = false;
};

// Only each pair knows what it should exchange, so each pair compares that first. The two ranks of
// a pair that disagrees raise, after they have served the others.
class AllToAll final : public Exchange {
 public:
  AllToAll(const GroupPtr& group, Tensors outputs, Tensors inputs)
      : Exchange(group, Signature("all_to_all").of(inputs[0].dtype())), theirs_(size()) {
    give_each(inputs);
    take_each(outputs);
    for (int m = 0; m < size(); ++m) ours_.push_back({inputs[m].numel(), outputs[m].numel()});
  }

 private:
  struct Counts {
    int64_t sent;
    int64_t expected;

    Bytes bytes() { return {reinterpret_cast<char*>(this), sizeof(Counts)}; }
  };

  bool run_round(int64_t round) override {
    for (int m = 0; m < size(); ++m) {
      if (round == 0 && m == rank()) {
        theirs_[m] = ours_[m];
      } else if (round == 0) {
        receive(m, theirs_[m].bytes());
        send(m, ours_[m].bytes());
      } else if (round == 1) {
        if (ours_[m].sent != theirs_[m].expected) sends_[m] = {};
        if (theirs_[m].sent != ours_[m].expected) receives_[m] = {};
      } else {
        check_pair(rank(), ours_[m].sent, m, theirs_[m].expected);
        check_pair(m, theirs_[m].sent, rank(), ours_[m].expected);
      }
    }
    return round == 0 || Exchange::run_round(round - 1);
  }

  void check_pair(int sender, int64_t sent, int receiver, int64_t expected) const {
    if (sent == expected) return;
    throw Disagreement("in all_to_all rank {} sends {} elements, but rank {} expects {}",
                       group().process(sender), sent, group().process(receiver), expected);
  }

  std::vector<Counts> ours_;
  std::vector<Counts> theirs_;
};

int checked_root(const Group& group, int64_t root) {
  group.check_member(root);
  return static_cast<int>(root);
}

void check_list(std::string_view kind, const Group& group, Tensors list, DType dtype) {
  check<ErrorKind::Value>(list.size() == group.size(),
                          "{}: expected a tensor for each of {} ranks, but got {}", kind,
                          group.size(), list.size());
  for (const Tensor& tensor : list) {
    check<ErrorKind::Value>(tensor.dtype() == dtype, "{}: got tensors of both {} and {}", kind,
                            dtype, tensor.dtype());
  }
}

void check_fits(std::string_view kind, const Tensor& listed, const Tensor& own) {
  check(listed.numel() == own.numel(), "{}: a tensor of shape {} does not fit one of shape {}",
        kind, listed.sizes(), own.sizes());
}

bool are_alike(Tensors list) {
  return std::all_of(list.begin(), list.end(),
                     [&](const Tensor& tensor) { return tensor.numel() == list[0].numel(); });
}

// For a list that every rank has, and in which `own` has this rank's place.
Signature signature_of_list(std::string_view kind, const Group& group, Tensors list,
                            const Tensor& own) {
  check_list(kind, group, list, own.dtype());
  check_fits(kind, list[group.rank()], own);
  if (are_alike(list)) return Signature(kind).of(own);
  std::vector<int64_t> lengths;
  for (const Tensor& tensor : list) lengths.push_back(tensor.numel());
  return Signature(kind).of_parts(own.dtype(), lengths);
}

// For a list that only the root has.
std::shared_ptr<Exchange> rooted_exchange(std::string_view kind, const GroupPtr& group,
                                          Tensors list, const Tensor& own, int root) {
  if (group->rank() == root) {
    check_list(kind, *group, list, own.dtype());
    for (const Tensor& tensor : list) check_fits(kind, tensor, own);
  } else {
    check<ErrorKind::Value>(list.empty(), "{}: only the root, rank {}, may pass a list", kind,
                            group->process(root));
  }
  return std::make_shared<Exchange>(group, Signature(kind).of(own).rooted_at(group->process(root)));
}

WorkPtr submit(WorkPtr work) { return Progress::instance().submit(std::move(work)); }

}  // namespace

WorkPtr barrier(const GroupPtr& group) {
  return submit(std::make_shared<Collective>(group, Signature("barrier")));
}

WorkPtr agree_on(const GroupPtr& group, std::string_view name, const Tensor& tensor) {
  return submit(std::make_shared<Collective>(group, Signature(name).of(tensor)));
}

WorkPtr broadcast(const GroupPtr& group, const Tensor& tensor, int64_t root) {
  return submit(std::make_shared<Broadcast>(group, tensor, checked_root(*group, root)));
}

WorkPtr all_reduce(const GroupPtr& group, const Tensor& tensor, ReduceOp op) {
  check_reducible(op, tensor.dtype());
  const Signature signature = Signature("all_reduce").of(tensor).with(op);
  return submit(std::make_shared<Reduction>(group, signature, op, tensor, kEveryRank));
}

WorkPtr reduce(const GroupPtr& group, const Tensor& tensor, ReduceOp op, int64_t root) {
  check_reducible(op, tensor.dtype());
  const int target = checked_root(*group, root);
  const Signature signature =
      Signature("reduce").of(tensor).with(op).rooted_at(group->process(target));
  return submit(std::make_shared<Reduction>(group, signature, op, tensor, target));
}

WorkPtr reduce_scatter(const GroupPtr& group, const Tensor& output, Tensors inputs, ReduceOp op) {
  check_reducible(op, output.dtype());
  const Signature signature = signature_of_list("reduce_scatter", *group, inputs, output).with(op);
  return submit(std::make_shared<Reduction>(group, signature, op, output, inputs));
}

WorkPtr all_gather(const GroupPtr& group, Tensors outputs, const Tensor& input) {
  auto work =
      std::make_shared<Exchange>(group, signature_of_list("all_gather", *group, outputs, input));
  work->give_all(input, are_alike(outputs));
  work->take_each(outputs);
  return submit(std::move(work));
}

WorkPtr gather(const GroupPtr& group, Tensors outputs, const Tensor& input, int64_t root) {
  const int target = checked_root(*group, root);
  auto work = rooted_exchange("gather", group, outputs, input, target);
  work->give(target, input);
  work->take_each(outputs);
  return submit(std::move(work));
}

WorkPtr scatter(const GroupPtr& group, const Tensor& output, Tensors inputs, int64_t root) {
  const int source = checked_root(*group, root);
  auto work = rooted_exchange("scatter", group, inputs, output, source);
  work->give_each(inputs);
  work->take(source, output);
  return submit(std::move(work));
}

WorkPtr all_to_all(const GroupPtr& group, Tensors outputs, Tensors inputs) {
  const DType dtype = inputs.empty() ? DType::Float32 : inputs[0].dtype();
  check_list("all_to_all", *group, inputs, dtype);
  check_list("all_to_all", *group, outputs, dtype);
  return submit(std::make_shared<AllToAll>(group, outputs, inputs));
}

}  // namespace rushlight::distributed
