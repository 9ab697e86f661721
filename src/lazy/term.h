// Recorded work: terms, which refer to one another's results and never change their values.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "lazy/backend.h"

namespace rushlight::lazy {

// Guards terms, cells and the order of jobs. No operator is called, and nothing is waited for,
// while it is held.
std::recursive_mutex& recording_mutex();

// Where a value arrives. The other fields may be read once `is_done` holds.
struct Slot final : RefCounted {
  Buffer buffer;
  std::optional<Error> error;
  std::atomic<bool> is_done{false};
};

struct Term;

// One result of one term. A result's slot is dropped with the last handle on it.
class Handle {
 public:
  Handle() = default;
  Handle(Ref<Term> term, int64_t index);
  Handle(const Handle& other);
  Handle(Handle&& other) noexcept = default;
  Handle& operator=(Handle other) noexcept;
  ~Handle();

  explicit operator bool() const { return static_cast<bool>(term_); }
  bool operator==(const Handle& other) const = default;
  Term& term() const { return *term_; }
  struct Output& output() const;

 private:
  Ref<Term> term_;
  int64_t index_ = 0;
};

struct Output {
  // A stand-in that has its sizes and dtype. Undefined where the operator gives None.
  Tensor example;
  // Null until the term is scheduled.
  Ref<Slot> slot;
  std::atomic<int> handles{0};
  // Scratch for a walk: how many of the handles belong to its terms, and the value's number.
  int inner_uses = 0;
  int64_t number = -1;
};

// A tensor, any other value, or the head of a list whose items follow it.
struct Operand {
  Handle tensor;
  graph::Datum value;
  // The value is an input of the graph rather than a constant.
  bool varies = false;
  bool is_written = false;
  int items = -1;
};

struct Term final : RefCounted {
  enum Kind : uint8_t {
    // Its results have their slots, and it has no operands any more.
    Scheduled,
    // The operator's own results, and then the new value of each written operand.
    Call,
    // (base, layout, view): what a view shows of the base, if the base's elements lay as `layout`'s
    // do. The last two are stand-ins.
    Window,
    // (base, layout, view, value): the base with the value where the view looks.
    Put,
    // (computation, tensors...)
    Compute,
  };

  Term(Kind kind, const OpDef* op, std::vector<Operand> operands, Tensors examples);

  void mark_scheduled();

  Kind kind;
  const OpDef* op;
  std::vector<Operand> operands;
  std::vector<Output> outputs;
  uint64_t sequence;
  // The longest chain of terms that ends here and has yet to be scheduled.
  int depth = 0;
  uint64_t last_walk = 0;
};

Handle handle_on(Buffer buffer, const Tensor& example);

// The terms that have to run for the handles' values, in the order in which they were recorded. It
// sets their outputs' `inner_uses`. The caller holds the mutex for as long as it uses them.
std::vector<Ref<Term>> pending_terms(Span<Handle> roots);

}  // namespace rushlight::lazy
