#include "harness.h"

#include <sys/time.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>

#include "core/threads.h"
#include "ops/ops.h"

namespace rushlight::fuzzing {
namespace {

// Of processor time, so that a busy machine reports no hangs.
constexpr int kSecondsPerInput = 20;
constexpr int64_t kMostTouched = 4096;

void set_deadline(int seconds) {
  const itimerval timer{{}, {seconds, 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

void touch_elements(const Tensor& tensor) {
  for (int64_t i = 0; i < std::min(tensor.numel(), kMostTouched); ++i) {
    int64_t rest = i % 2 == 0 ? i / 2 : tensor.numel() - 1 - i / 2;
    int64_t offset = 0;
    for (int64_t d = tensor.dim() - 1; d >= 0; rest /= tensor.size(d--)) {
      offset += rest % tensor.size(d) * tensor.stride(d);
    }
    const volatile char* element = tensor.bytes() + offset * tensor.itemsize();
    [[maybe_unused]] const int ends = element[0] + element[tensor.itemsize() - 1];
  }
}

}  // namespace

void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "FINDING: it should hold that %s\n", rule);
  std::abort();
}

bool is_accepted(FunctionRef<void()> read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    require(error.kind() != ErrorKind::OutOfMemory, "a small file needs little memory");
    return false;
  }
}

bool is_finished(FunctionRef<void()> run) {
  try {
    run();
    return true;
  } catch (const Error&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

void touch(const Tensor& tensor) {
  if (!tensor.is_sparse() && !tensor.is_quantized()) {
    if (tensor.has_data()) touch_elements(tensor);
  } else if (tensor.numel() > 0 && tensor.numel() <= kMostTouched) {
    const NoGrad no_grad;
    is_finished([&] { touch(tensor.is_sparse() ? to_dense(tensor) : dequantize(tensor)); });
  }
}

}  // namespace rushlight::fuzzing

// The sanitizer's own ends the process where this one throws.
void* operator new(size_t size) {
  if (void* memory = std::malloc(size)) return memory;
  throw std::bad_alloc();
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

extern "C" int LLVMFuzzerInitialize(int* /*count*/, char*** /*arguments*/) {
  rushlight::set_num_threads(1);
  rushlight::set_warning_handler([](const std::string& /*message*/) {});
  std::signal(SIGPROF, [](int /*signal*/) { rushlight::fuzzing::require(false, "nothing hangs"); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  rushlight::fuzzing::set_deadline(rushlight::fuzzing::kSecondsPerInput);
  rushlight::fuzzing::fuzz({data, size});
  rushlight::fuzzing::set_deadline(0);
  return 0;
}
