#include "distributed/mpi.h"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <csignal>

#include "core/error.h"

namespace rushlight::distributed::mpi {
namespace {

// Values that MPICH's ABI fixes.
constexpr int kWorld = 0x44000000;
constexpr int kByte = 0x4c00010d;
constexpr int kErrorsReturn = 0x54000001;
constexpr int kTagBoundKey = 0x64400001;
constexpr int kThreadSerialized = 2;
constexpr int kMaxErrorText = 1024;
using Status = std::array<int, 5>;

struct Library {
  void* handle = nullptr;
  int (*isend)(const void*, int, int, int, int, int, Request*) = nullptr;
  int (*irecv)(void*, int, int, int, int, int, Request*) = nullptr;
  int (*test)(Request*, int*, Status*) = nullptr;
  int rank = 0;
  int size = 1;
  int largest_tag = 0;
  std::atomic<bool> is_started{false};
} loaded;

template <class Function>
void find(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(loaded.handle, name));
  check(function != nullptr, "the MPI library has no {}", name);
}

void check_code(int code) {
  if (code == 0) return;
  int (*describe)(int, char*, int*) = nullptr;
  find(describe, "MPI_Error_string");
  std::array<char, kMaxErrorText> text{};
  int length = 0;
  describe(code, text.data(), &length);
  fail("MPI failed: {}", text.data());
}

template <class... Params>
void call(const char* name, Params... params) {
  int (*function)(Params...) = nullptr;
  find(function, name);
  check_code(function(params...));
}

// MPICH and UCX take these signals for themselves, but schedulers use them to warn a job.
class KeepHandler {
 public:
  explicit KeepHandler(int signal) : signal_(signal) { sigaction(signal, nullptr, &action_); }
  KeepHandler(const KeepHandler&) = delete;
  KeepHandler& operator=(const KeepHandler&) = delete;
  ~KeepHandler() { sigaction(signal_, &action_, nullptr); }

 private:
  int signal_;
  struct sigaction action_ {};
};

void load(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (!handle) {
    fail(
        "MPI was not found: run `pip install rushlight[distributed]`, or name a library of "
        "MPICH's ABI in RUSHLIGHT_MPI_LIBRARY ({})",
        dlerror());
  }
  check(dlsym(handle, "MPI_Init_thread") != nullptr, "{} is not an MPI library", library);
  // The standard ABI of MPI 5 lacks the first name, and only Open MPI has the second.
  check(dlsym(handle, "MPI_F_STATUS_IGNORE") && !dlsym(handle, "ompi_mpi_comm_world"),
        "{} does not have MPICH's ABI, as MPICH, Intel MPI, MVAPICH and Cray MPICH do", library);
  loaded.handle = handle;
  find(loaded.isend, "MPI_Isend");
  find(loaded.irecv, "MPI_Irecv");
  find(loaded.test, "MPI_Test");
}

}  // namespace

void start(const std::string& library) {
  check(loaded.handle == nullptr, "MPI can start only once in a process");
  const KeepHandler hangup(SIGHUP);
  const KeepHandler warning(SIGUSR1);
  load(library);
  int started_by_program = 0;
  int threading = 0;
  call("MPI_Initialized", &started_by_program);
  if (started_by_program) {
    call("MPI_Query_thread", &threading);
  } else {
    call<int*, char***>("MPI_Init_thread", nullptr, nullptr, kThreadSerialized, &threading);
  }
  check(threading >= kThreadSerialized, "{} allows calls from one thread only", library);
  call("MPI_Comm_set_errhandler", kWorld, kErrorsReturn);
  call("MPI_Comm_rank", kWorld, &loaded.rank);
  call("MPI_Comm_size", kWorld, &loaded.size);
  int* bound = nullptr;
  int has_bound = 0;
  call("MPI_Comm_get_attr", kWorld, kTagBoundKey, &bound, &has_bound);
  check(has_bound && bound, "{} does not state its largest tag", library);
  loaded.largest_tag = *bound;
  loaded.is_started = true;
}

void finish() {
  int finished_by_program = 0;
  call("MPI_Finalized", &finished_by_program);
  if (!finished_by_program) call("MPI_Finalize");
}

bool is_started() { return loaded.is_started; }
int rank() { return loaded.rank; }
int size() { return loaded.size; }
int largest_tag() { return loaded.largest_tag; }

Request send(const void* data, int bytes, int to, int tag) {
  Request request = 0;
  check_code(loaded.isend(data, bytes, kByte, to, tag, kWorld, &request));
  return request;
}

Request receive(void* data, int bytes, int from, int tag) {
  Request request = 0;
  check_code(loaded.irecv(data, bytes, kByte, from, tag, kWorld, &request));
  return request;
}

bool is_done(Request& request) {
  int done = 0;
  Status status{};
  check_code(loaded.test(&request, &done, &status));
  return done != 0;
}

void cancel(Request& request) { call("MPI_Cancel", &request); }

}  // namespace rushlight::distributed::mpi
