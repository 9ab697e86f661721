// The errors that Rushlight raises, and the checks that raise them.
#pragma once

#include <cstdint>
#include <exception>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace rushlight {

// Each kind becomes the Python exception of the same name.
enum class ErrorKind : uint8_t {
  Runtime,
  Index,
  Value,
  Type,
  NotImplemented,
  LinAlg,
  OutOfMemory,
  Overflow,
  OS,
  Unpickling,
  Key,
  ZeroDivision,
  Timeout,
};

class Error : public std::exception {
 public:
  Error(ErrorKind kind, std::string cause);

  ErrorKind kind() const { return kind_; }
  const char* what() const noexcept override { return message_.c_str(); }

  // The dispatch calls this as the error leaves each operator, so the name that stays is that of
  // the outermost one: the one the user called.
  void attribute_to(std::string_view op);
  // Adds lines after the message, such as the place in a user's source.
  void add_note(std::string_view note);

 private:
  ErrorKind kind_;
  std::string cause_;
  std::string message_;
};

std::string to_text(int64_t value);
std::string to_text(double value);

// A borrowed value that can be formatted: a number, a string, or any type with a `to_text`.
// Erasing the type keeps formatting code out of the callers.
class Printable {
 public:
  template <class T>
  Printable(const T& value) : value_(&value), print_(&print<T>) {}

  std::string text() const { return print_(value_); }

 private:
  template <class T>
  static std::string print(const void* erased) {
    const T& value = *static_cast<const T*>(erased);
    if constexpr (std::is_same_v<T, bool>) {
      return value ? "True" : "False";
    } else if constexpr (std::is_same_v<T, char>) {
      return {value};
    } else if constexpr (std::is_integral_v<T>) {
      return to_text(static_cast<int64_t>(value));
    } else if constexpr (std::is_floating_point_v<T>) {
      return to_text(static_cast<double>(value));
    } else if constexpr (std::is_convertible_v<const T&, std::string_view>) {
      return std::string(std::string_view(value));
    } else {
      return to_text(value);
    }
  }

  const void* value_;
  std::string (*print_)(const void*);
};

std::string format_values(std::string_view pattern, std::initializer_list<Printable> values);
[[noreturn, gnu::cold]] void raise_error(ErrorKind kind, std::string_view pattern,
                                         std::initializer_list<Printable> values);

// Replaces each {} of the pattern with the next value.
template <class... Values>
std::string format_text(std::string_view pattern, const Values&... values) {
  return format_values(pattern, {values...});
}

template <ErrorKind kKind = ErrorKind::Runtime, class... Values>
[[noreturn, gnu::cold, gnu::noinline]] void fail(std::string_view pattern,
                                                 const Values&... values) {
  raise_error(kKind, pattern, {values...});
}

// Messages leave out the operator's name, which the dispatch adds. The values are evaluated even
// when the check holds, so pass cheap ones.
template <ErrorKind kKind = ErrorKind::Runtime, class... Values>
inline void check(bool holds, const char* pattern, const Values&... values) {
  if (!holds) [[unlikely]] {
    fail<kKind>(pattern, values...);
  }
}

// Arithmetic on sizes, which raises instead of overflowing.
inline int64_t checked_mul(int64_t a, int64_t b) {
  int64_t product = 0;
  check(!__builtin_mul_overflow(a, b, &product), "the size {} * {} overflows", a, b);
  return product;
}

inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  check(!__builtin_add_overflow(a, b, &sum), "the size {} + {} overflows", a, b);
  return sum;
}

// Warnings go to standard error until a host, such as Python, installs its own handler.
using WarningHandler = void (*)(const std::string& message);
void set_warning_handler(WarningHandler handler);
void warn(const std::string& message);

}  // namespace rushlight
