#include "bindings/profiler_stacks.h"

#include <map>
#include <tuple>

#include "bindings/python.h"

namespace rushlight::python {
namespace {

// A tree of the places from which calls were made. Nothing is formatted until it is read, and
// the GIL guards it.
class PythonStacks final : public profiler::StackSource {
 public:
  int32_t capture() override {
    if (!PyGILState_Check()) return -1;
    // Asking for a frame may start the garbage collector, and so let another thread in here.
    SmallVector<nb::object, 32> stack;
    for (nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame())); frame;
         frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(as_frame(frame))))) {
      stack.push_back(frame);
    }
    int32_t place = -1;
    for (int64_t i = stack.size() - 1; i >= 0; --i) place = place_of(as_frame(stack[i]), place);
    return place;
  }

  std::vector<profiler::Frame> frames() const override {
    std::vector<profiler::Frame> frames;
    for (const Place& place : places_) {
      const auto* code = static_cast<PyCodeObject*>(place.code.get());
      // A file's name need not be valid Unicode.
      const nb::object file =
          owned(PyUnicode_AsEncodedString(code->co_filename, "utf-8", "backslashreplace"));
      frames.push_back({place.caller, format_text("{}({}): {}", PyBytes_AS_STRING(file.ptr()),
                                                  place.line, text_of(code->co_name))});
    }
    return frames;
  }

 private:
  struct Place {
    int32_t caller;
    int line;
    std::shared_ptr<void> code;
  };

  static PyFrameObject* as_frame(nb::handle frame) {
    return reinterpret_cast<PyFrameObject*>(frame.ptr());
  }

  int32_t place_of(PyFrameObject* frame, int32_t caller) {
    const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
    const auto [found, is_new] =
        numbers_.try_emplace({caller, code.ptr(), PyFrame_GetLasti(frame)}, places_.size());
    if (is_new) places_.push_back({caller, PyFrame_GetLineNumber(frame), share(code)});
    return found->second;
  }

  std::vector<Place> places_;
  // By caller, code and instruction.
  std::map<std::tuple<int32_t, PyObject*, int>, int32_t> numbers_;
};

}  // namespace

std::shared_ptr<profiler::StackSource> python_stacks() { return std::make_shared<PythonStacks>(); }

}  // namespace rushlight::python
