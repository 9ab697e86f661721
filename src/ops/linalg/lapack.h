// Calls into LAPACK, which is loaded on first use.
//
// It runs on the calling thread alone, and operators divide their work by shape on our own pool.
// So results do not depend on the thread count, and there is no second pool to spin or to fork.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "core/dtype.h"
#include "core/function_ref.h"

namespace rushlight::lapack {

// A host may name the library to try before the system's. The path may be empty.
void set_locator(std::string (*locate)());
// Raises if there is none. Comes before any call, and not from the pool, as it may call the host.
void load();

// Fortran takes every argument by its address.
class Argument {
 public:
  Argument(const void* pointer) : pointer_(pointer) {}
  Argument(char letter) : letter_(letter), pointer_(&letter_) {}
  Argument(int integer) : integer_(integer), pointer_(&integer_) {}
  Argument(int64_t integer);
  Argument(const Argument&) = delete;
  Argument& operator=(const Argument&) = delete;
  ~Argument() = default;

  const void* address() const { return pointer_; }

 private:
  char letter_ = 0;
  int32_t integer_ = 0;
  const void* pointer_;
};

// One routine in its four precisions, named without the letter that tells them apart.
class Routine {
 public:
  constexpr explicit Routine(const char* name) : Routine(name, name) {}
  constexpr Routine(const char* real_name, const char* complex_name)
      : real_name_(real_name), complex_name_(complex_name) {}

  template <class... Values>
  void operator()(DType dtype, const Values&... values) const {
    // The lengths of up to four letters follow unseen. A routine ignores those that it lacks.
    using Fortran = void (*)(Address<Values>..., size_t, size_t, size_t, size_t);
    reinterpret_cast<Fortran>(find(dtype))(Argument(values).address()..., 1, 1, 1, 1);
  }

 private:
  template <class>
  using Address = const void*;

  void* find(DType dtype) const;

  const char* real_name_;
  const char* complex_name_;
  mutable std::array<std::atomic<void*>, 4> found_{};
};

// Uninitialised memory for a routine to work in.
class Scratch {
 public:
  Scratch(int64_t count, DType dtype);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  char* get() const { return data_; }

 private:
  int64_t bytes_;
  char* data_;
};

// One real or complex number of a given dtype.
class Number {
 public:
  Number(double value, DType dtype);

  const void* get() const { return bytes_.data(); }

 private:
  alignas(16) std::array<char, 16> bytes_{};
};

// Runs call(work, size) twice: with a size of -1, for which a routine reports the workspace that it
// wants, and then with that workspace.
void with_workspace(DType dtype, FunctionRef<void(char* work, int64_t size)> call);

}  // namespace rushlight::lapack
