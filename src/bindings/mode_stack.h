// A thread's stack of modes, of either kind: __torch_function__ or __torch_dispatch__.
#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <utility>
#include <vector>

#include "bindings/python.h"
#include "core/layers.h"

namespace rushlight::python {

class ModeStack {
 public:
  // `changed` is told how many modes came or went.
  ModeStack(const char* kind, void (*changed)(int64_t)) : kind_(kind), changed_(changed) {}

  int64_t size() const { return std::ssize(modes_); }
  // None may stand in for a mode, and then hides those further out.
  bool is_active() const { return !modes_.empty() && modes_.back() != Py_None; }
  nb::object innermost() const { return modes_.empty() ? nb::none() : at(size() - 1); }

  nb::object at(int64_t index) const {
    check(index >= 0 && index < size(), "there is no mode {} among {}", index, size());
    return nb::borrow(modes_[index]);
  }

  void push(nb::object mode) {
    modes_.push_back(mode.release().ptr());
    changed_(1);
  }

  nb::object pop() {
    check(!modes_.empty(), "there is no {} mode to leave", kind_);
    return take();
  }

  void replace_innermost(nb::object mode) {
    check<ErrorKind::Type>(mode.is_none() || nb::hasattr(mode, kind_),
                           "expected None or a mode with {}, but got a {}", kind_,
                           type_name_of(mode));
    if (!modes_.empty()) take();
    if (!modes_.empty() || !mode.is_none()) push(std::move(mode));
  }

 private:
  friend class ModeSetAside;

  nb::object take() {
    nb::object mode = nb::steal(modes_.back());
    modes_.pop_back();
    changed_(-1);
    return mode;
  }

  const char* kind_;
  void (*changed_)(int64_t);
  // Plain references, since a thread's end is too late to release them.
  std::vector<PyObject*> modes_;
};

// Hides the innermost mode while it runs, so that it does not see its own calls. If it raises,
// whatever it had switched is switched back.
class ModeSetAside {
 public:
  explicit ModeSetAside(ModeStack& stack) : stack_(stack), mode_(stack.pop()) {}
  ModeSetAside(const ModeSetAside&) = delete;
  ModeSetAside& operator=(const ModeSetAside&) = delete;

  ~ModeSetAside() {
    if (std::uncaught_exceptions() > exceptions_) {
      while (stack_.size() > depth_) stack_.take();
      thread_layers.excluded = before_.excluded;
      thread_layers.inference_mode = before_.inference_mode;
    }
    stack_.push(std::move(mode_));
  }

  nb::handle mode() const { return mode_; }

 private:
  ModeStack& stack_;
  nb::object mode_;
  int64_t depth_ = stack_.size();
  ThreadLayers before_ = thread_layers;
  int exceptions_ = std::uncaught_exceptions();
};

// `kind` is "function" or "dispatch", and `stack` gives the calling thread's.
inline void bind_mode_stack(nb::module_& module, const char* kind, ModeStack& (*stack)()) {
  const auto def = [&](const char* pattern, auto function, const auto&... extras) {
    module.def(format_text(pattern, kind).c_str(), function, extras...);
  };
  def("_push_on_torch_{}_stack", [stack](nb::object mode) { stack().push(std::move(mode)); });
  def("_pop_torch_{}_stack", [stack] { return stack().pop(); });
  def("_len_torch_{}_stack", [stack] { return stack().size(); });
  def("_get_{}_stack_at", [stack](int64_t index) { return stack().at(index); });
  def("_get_torch_{}_mode", [stack] { return stack().innermost(); });
  def(
      "_set_torch_{}_mode",
      [stack](nb::object mode) { stack().replace_innermost(std::move(mode)); },
      nb::arg("mode").none());
}

}  // namespace rushlight::python
