// Lets the interpreter end while daemon threads are inside the extension.
//
// Python ends a thread that asks for the GIL during exit by unwinding its stack. C++ frames turn
// that into an abort, or run destructors that need the GIL. Such a thread sleeps until the process
// is gone instead. The linker sends the extension's calls of the functions below through here,
// nanobind's among them: see --wrap in CMakeLists.txt.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "bindings/python.h"
#include "core/working_threads.h"

namespace rushlight::python {
namespace {

constexpr auto kGraceTime = std::chrono::milliseconds(200);

std::atomic<pid_t> exiting_thread{0};

bool is_late() { return !Py_IsInitialized() && gettid() != exiting_thread && gettid() != getpid(); }

[[noreturn]] void sleep_for_good() {
  retire_thread();
  while (true) pause();
}

// Python's functions throw nothing, so only the end of the thread can unwind through this.
template <class Call>
auto unless_ended(const Call& call) {
  struct Watch {
    bool has_returned = false;
    ~Watch() {
      if (!has_returned) sleep_for_good();
    }
  } watch;
  const auto result = call();
  watch.has_returned = true;
  return result;
}

// The handlers that follow free what a running operator may use, such as LAPACK's buffers. If one
// will not end soon, the process ends without them.
void wait_for_working_threads(int status, void* /*unused*/) {
  const auto deadline = std::chrono::steady_clock::now() + kGraceTime;
  while (are_others_working()) {
    if (std::chrono::steady_clock::now() > deadline) {
      std::fflush(nullptr);
      _exit(status);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

void bind_late_threads() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    exiting_thread = gettid();
    // The last handler to be registered runs first.
    Py_AtExit([] { on_exit(wait_for_working_threads, nullptr); });
  }));
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
#define RUSHLIGHT_MAY_RUN_PYTHON(name, parameters, arguments)     \
  PyObject* __real_##name parameters;                             \
  PyObject* __wrap_##name parameters {                            \
    return unless_ended([&] { return __real_##name arguments; }); \
  }

extern "C" {

RUSHLIGHT_MAY_RUN_PYTHON(PyObject_Call, (PyObject * f, PyObject* args, PyObject* keywords),
                         (f, args, keywords))
RUSHLIGHT_MAY_RUN_PYTHON(PyObject_Vectorcall,
                         (PyObject * f, PyObject* const* args, size_t count, PyObject* names),
                         (f, args, count, names))
RUSHLIGHT_MAY_RUN_PYTHON(PyObject_VectorcallMethod,
                         (PyObject * name, PyObject* const* args, size_t count, PyObject* names),
                         (name, args, count, names))
RUSHLIGHT_MAY_RUN_PYTHON(PyObject_GetAttr, (PyObject * object, PyObject* name), (object, name))
RUSHLIGHT_MAY_RUN_PYTHON(PyImport_ImportModule, (const char* name), (name))
RUSHLIGHT_MAY_RUN_PYTHON(PyIter_Next, (PyObject * iterator), (iterator))

int __real_PyErr_WarnEx(PyObject* category, const char* message, Py_ssize_t level);
int __wrap_PyErr_WarnEx(PyObject* category, const char* message, Py_ssize_t level) {
  return unless_ended([&] { return __real_PyErr_WarnEx(category, message, level); });
}

PyThreadState* __real_PyEval_SaveThread();
PyThreadState* __wrap_PyEval_SaveThread() {
  count_as_working(1);
  return __real_PyEval_SaveThread();
}

void __real_PyEval_RestoreThread(PyThreadState* state);
void __wrap_PyEval_RestoreThread(PyThreadState* state) {
  unless_ended([&] { return __real_PyEval_RestoreThread(state), true; });
  count_as_working(-1);
}

// Once the interpreter is gone, this one would crash, and the next would say yes to any thread.
PyGILState_STATE __real_PyGILState_Ensure();
PyGILState_STATE __wrap_PyGILState_Ensure() {
  if (is_late()) sleep_for_good();
  return unless_ended(__real_PyGILState_Ensure);
}

int __real_PyGILState_Check();
int __wrap_PyGILState_Check() { return __real_PyGILState_Check() != 0 && !is_late() ? 1 : 0; }

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace rushlight::python
