#include "ops/linalg/lapack.h"

#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/allocator.h"
#include "core/scalar.h"
#include "ops/linalg/lapack_memory.h"

namespace rushlight::lapack {
namespace {

std::atomic<std::string (*)()> locator{nullptr};
std::atomic<void*> library{nullptr};

// The scipy-openblas32 wheel prefixes its symbols.
void* symbol(void* handle, const std::string& name) {
  void* prefixed = dlsym(handle, ("scipy_" + name).c_str());
  return prefixed ? prefixed : dlsym(handle, name.c_str());
}

void* open_library() {
  std::vector<std::string> paths{"libopenblas.so.0", "liblapack.so.3"};
  if (const auto locate = locator.load()) paths.insert(paths.begin(), locate());
  std::string reasons;
  for (const std::string& path : paths) {
    if (path.empty()) continue;
    void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (handle && symbol(handle, "dgetrf_")) return handle;
    reasons += "\n  " + (handle ? path + " has no LAPACK routines" : dlerror());
  }
  fail(
      "LAPACK was not found: run `pip install scipy-openblas32`, or install the system's "
      "OpenBLAS{}",
      reasons);
}

}  // namespace

void set_locator(std::string (*locate)()) { locator = locate; }

// Two threads may both get here, which is harmless. A lock could deadlock with the host's.
void load() {
  if (library.load()) return;
  check<ErrorKind::OutOfMemory>(
      has_room_for(1), "cannot load LAPACK, which needs {} bytes: out of memory", kRoomPerThread);
  void* handle = open_library();
  if (void* set_threads = symbol(handle, "openblas_set_num_threads")) {
    reinterpret_cast<void (*)(int)>(set_threads)(1);
  }
  // OpenBLAS keeps the buffer that its first call takes, which serves one caller from then on.
  using Factor = void (*)(const int*, const int*, double*, const int*, int*, int*);
  const int one = 1;
  double matrix = 1;
  int pivot = 0;
  int status = 0;
  reinterpret_cast<Factor>(symbol(handle, "dgetrf_"))(&one, &one, &matrix, &one, &pivot, &status);
  library = handle;
}

Argument::Argument(int64_t integer) : Argument(static_cast<int>(integer)) {
  check(integer == integer_, "the size {} is too large for LAPACK's 32-bit integers", integer);
}

void* Routine::find(DType dtype) const {
  const int precision = static_cast<int>(dtype) - static_cast<int>(DType::Float32);
  std::atomic<void*>& found = found_.at(precision);
  if (!found.load()) {
    const std::string name =
        format_text("{}{}_", "sdcz"[precision], is_complex(dtype) ? complex_name_ : real_name_);
    found = symbol(library.load(), name);
    check(found.load() != nullptr, "the LAPACK library lacks the routine {}", name);
  }
  return found.load();
}

Scratch::Scratch(int64_t count, DType dtype)
    : bytes_(checked_mul(std::max<int64_t>(count, 1), size_of(dtype))),
      data_(static_cast<char*>(allocate_bytes(bytes_))) {}

Scratch::~Scratch() { free_bytes(data_, bytes_); }

Number::Number(double value, DType dtype) { Scalar(value).store(bytes_.data(), dtype); }

void with_workspace(DType dtype, FunctionRef<void(char*, int64_t)> call) {
  alignas(16) std::array<char, 16> answer{};
  call(answer.data(), -1);
  // The answer is a floating-point number, and may have been rounded down.
  const double wanted = Scalar::load(answer.data(), dtype).to<double>() * (1 + 0x1p-22);
  check(wanted >= 0, "the matrix is too large for LAPACK's 32-bit workspace");
  const auto size = static_cast<int64_t>(wanted) + 1;
  call(Scratch(size, dtype).get(), size);
}

}  // namespace rushlight::lapack
