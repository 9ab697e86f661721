// The one mechanism by which profilers see operators, backward nodes, named ranges and memory.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "core/op.h"

namespace rushlight::profiler {

enum class Scope : uint8_t {
  // An operator, or the forward of a custom function.
  Function,
  // A node's formula, and the engine's whole task around it.
  Backward,
  BackwardTask,
  User,
  Module,
};

constexpr uint32_t bit(Scope scope) { return 1U << static_cast<int>(scope); }

// What is about to run. It is borrowed, and lasts only until `begin` returns.
struct Call {
  Scope scope = Scope::User;
  // The operator, or the one that a node differentiates. Without one there is a name.
  const OpDef* op = nullptr;
  std::string_view name = {};
  Args args = {};
  // Of a backward node; -1 otherwise.
  int64_t sequence = -1;
};

// "aten::add", "AddBackward0", and so on.
std::string display_name(const Call& call);

// Callbacks run on the observed thread, and must not call operators.
class Observer {
 public:
  virtual ~Observer() = default;

  // The calling thread's own state, which the other callbacks get back. It may be asked for again.
  virtual std::shared_ptr<void> attach() { return nullptr; }
  // Returns a token for `end`.
  virtual uint64_t begin(void* state, const Call& call) = 0;
  // Follows each `begin`, even after removal; for a Range, possibly on another thread. Only an
  // operator that returned has a `call` and a `result`.
  virtual void end(void* state, uint64_t token, const Call* call, const Result* result) = 0;
  virtual void memory(void* /*state*/, const void* /*address*/, int64_t /*bytes*/) {}
};

struct Coverage {
  // Otherwise only the thread that adds the observer.
  bool all_threads = true;
  // The chance that a call is seen.
  double probability = 1;
  uint32_t scopes = ~0U;
  bool memory = false;
};

// The child of a fork starts with no observers.
void add_observer(std::shared_ptr<Observer> observer, const Coverage& coverage = {});
void remove_observer(const Observer* observer);
void clear_observers();
// Hides the calling thread from all observers, or shows it again.
void set_thread_observed(bool observed);

struct Audience;

// Which observers have seen a call begin, and their tokens.
class Witnesses {
 public:
  void begin(const Audience& audience, const Call& call);
  void end(const Audience& audience, const Call* call, const Result* result) noexcept;

 private:
  struct Witness {
    int64_t member;
    uint64_t token;
  };
  SmallVector<Witness, 4> seen_;
};

// A named span of time, from its construction until it is closed or destroyed.
class Range {
 public:
  explicit Range(std::string_view name, Args args = {}, Scope scope = Scope::User);
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() { close(); }

  // Returns whether it was still open.
  bool close() noexcept;

 private:
  std::shared_ptr<const Audience> audience_;
  Witnesses witnesses_;
  bool open_ = true;
};

}  // namespace rushlight::profiler
