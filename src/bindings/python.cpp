#include "bindings/python.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <new>

#include "core/interruption.h"
#include "core/threads.h"

namespace rushlight::python {
namespace {

PyObject* linalg_error = nullptr;
PyObject* out_of_memory_error = nullptr;

nb::object class_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Index:
      return nb::borrow(PyExc_IndexError);
    case ErrorKind::Value:
      return nb::borrow(PyExc_ValueError);
    case ErrorKind::Type:
      return nb::borrow(PyExc_TypeError);
    case ErrorKind::NotImplemented:
      return nb::borrow(PyExc_NotImplementedError);
    case ErrorKind::LinAlg:
      return nb::borrow(linalg_error);
    case ErrorKind::OutOfMemory:
      return nb::borrow(out_of_memory_error);
    case ErrorKind::Overflow:
      return nb::borrow(PyExc_OverflowError);
    case ErrorKind::OS:
      return nb::borrow(PyExc_OSError);
    case ErrorKind::Unpickling:
      return nb::module_::import_("pickle").attr("UnpicklingError");
    case ErrorKind::Key:
      return nb::borrow(PyExc_KeyError);
    case ErrorKind::ZeroDivision:
      return nb::borrow(PyExc_ZeroDivisionError);
    case ErrorKind::Timeout:
      return nb::borrow(PyExc_TimeoutError);
    default:
      return nb::borrow(PyExc_RuntimeError);
  }
}

bool is_of_numpy_type(nb::handle object, const char* name, PyTypeObject*& type) {
  if (!type) {
    static PyObject* const kNumpy = PyUnicode_InternFromString("numpy");
    const nb::handle numpy = PyDict_GetItem(PyImport_GetModuleDict(), kNumpy);
    if (!numpy || !nb::hasattr(numpy, name)) return false;
    type = reinterpret_cast<PyTypeObject*>(nb::getattr(numpy, name).release().ptr());
  }
  return PyObject_TypeCheck(object.ptr(), type);
}

using Clock = std::chrono::steady_clock;

// Only the main thread handles signals. Without the GIL it looks rarely, since that may mean a
// wait.
bool is_time_to_look(Clock::time_point& next) {
  if (gettid() != getpid()) return false;
  const Clock::time_point now = Clock::now();
  if (now < next) return false;
  next = now + std::chrono::milliseconds(100);
  return true;
}

// Whether a Ctrl-C is pending that will raise KeyboardInterrupt. A handler of the user's may want
// the operator's result, and cannot run while that is being made, so it waits for the end.
bool will_be_interrupted() {
  static Clock::time_point next;
  if (!is_time_to_look(next)) return false;
  const nb::gil_scoped_acquire lock;
  const nb::error_scope keeps_error;
  const nb::handle signals = PyDict_GetItemString(PyImport_GetModuleDict(), "_signal");
  if (!signals || !signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler")) ||
      PyOS_InterruptOccurred() == 0) {
    return false;
  }
  // Asking has taken it back.
  PyErr_SetInterrupt();
  return true;
}

PyObject* new_error_class(nb::module_& module, const char* name) {
  PyObject* type =
      PyErr_NewException(format_text("rushlight._C.{}", name).c_str(), PyExc_RuntimeError, nullptr);
  module.attr(name) = nb::handle(type);
  return type;
}

}  // namespace

void set_python_error(const std::exception& error) {
  if (const auto* raised = dynamic_cast<const nb::python_error*>(&error)) {
    const_cast<nb::python_error*>(raised)->restore();
    return;
  }
  if (dynamic_cast<const Interrupted*>(&error)) {
    if (PyErr_CheckSignals() == 0) PyErr_SetNone(PyExc_KeyboardInterrupt);
    return;
  }
  ErrorKind kind = ErrorKind::Runtime;
  if (const auto* ours = dynamic_cast<const Error*>(&error)) kind = ours->kind();
  if (dynamic_cast<const std::bad_alloc*>(&error)) kind = ErrorKind::OutOfMemory;
  if (dynamic_cast<const nb::cast_error*>(&error)) kind = ErrorKind::Type;
  // A message may quote bytes from a damaged file.
  const std::string_view message = error.what();
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(message.data(), std::ssize(message), "backslashreplace"));
  if (text) PyErr_SetObject(class_of(kind).ptr(), text.ptr());
}

std::string_view text_of(nb::handle string) {
  Py_ssize_t length = 0;
  const char* text = PyUnicode_AsUTF8AndSize(string.ptr(), &length);
  if (!text) nb::raise_python_error();
  return {text, static_cast<size_t>(length)};
}

std::shared_ptr<void> share(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            if (!Py_IsInitialized()) return;
            const nb::gil_scoped_acquire lock;
            Py_XDECREF(held);
          }};
}

bool is_numpy_array(nb::handle object) {
  static PyTypeObject* type = nullptr;
  return is_of_numpy_type(object, "ndarray", type);
}

bool is_numpy_scalar(nb::handle object) {
  static PyTypeObject* type = nullptr;
  return is_of_numpy_type(object, "generic", type);
}

std::optional<Scalar> scalar_from(nb::handle object) {
  PyObject* value = object.ptr();
  if (PyFloat_CheckExact(value)) return PyFloat_AS_DOUBLE(value);
  if (PyBool_Check(value)) return value == Py_True;
  if (PyLong_Check(value)) {
    int overflow = 0;
    const int64_t integer = PyLong_AsLongLongAndOverflow(value, &overflow);
    check<ErrorKind::Overflow>(overflow == 0, "an integer does not fit in 64 bits");
    return integer;
  }
  if (PyFloat_Check(value)) return PyFloat_AS_DOUBLE(value);
  if (PyComplex_Check(value)) {
    return Complex128(PyComplex_RealAsDouble(value), PyComplex_ImagAsDouble(value));
  }
  if (!is_numpy_scalar(object)) return std::nullopt;
  const nb::object item = object.attr("item")();
  return is_numpy_scalar(item) ? std::nullopt : scalar_from(item);
}

nb::object to_python(const Scalar& value) {
  switch (value.category()) {
    case Category::Bool:
      return nb::bool_(value.to<bool>());
    case Category::Integer:
      return owned(PyLong_FromLongLong(value.to<int64_t>()));
    case Category::Floating:
      return owned(PyFloat_FromDouble(value.to<double>()));
    default:
      return owned(PyComplex_FromDoubles(value.to<double>(), value.to<Complex128>().imag()));
  }
}

void bind_errors(nb::module_& module) {
  linalg_error = new_error_class(module, "_LinAlgError");
  out_of_memory_error = new_error_class(module, "OutOfMemoryError");
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      set_python_error(error);
    } catch (const Interrupted& interrupted) {
      set_python_error(interrupted);
    }
  });
  set_stop_request(will_be_interrupted);
  set_warning_handler([](const std::string& message) {
    const nb::gil_scoped_acquire lock;
    if (PyErr_WarnEx(PyExc_UserWarning, message.c_str(), 1) < 0) nb::raise_python_error();
  });
  set_interrupt_poll([] {
    static Clock::time_point next;
    if (!PyGILState_Check() && !is_time_to_look(next)) return;
    const nb::gil_scoped_acquire lock;
    if (PyErr_CheckSignals() < 0) nb::raise_python_error();
  });
}

}  // namespace rushlight::python
