// The Python of a sanitizer's build.
#include <Python.h>
#include <pthread.h>

#if __has_feature(address_sanitizer)
// Clang 14's runtime does not take its locks at a fork, so a child can inherit one that another
// thread holds, and hang in malloc. No header declares these.
namespace __lsan {
void LockThreadRegistry();
void UnlockThreadRegistry();
void LockAllocator();
void UnlockAllocator();
}  // namespace __lsan

namespace __sanitizer {
void StackDepotLockAll();
void StackDepotUnlockAll();
}  // namespace __sanitizer

namespace {

void lock_runtime() {
  __lsan::LockThreadRegistry();
  __lsan::LockAllocator();
  __sanitizer::StackDepotLockAll();
}

void unlock_runtime() {
  __sanitizer::StackDepotUnlockAll();
  __lsan::UnlockAllocator();
  __lsan::UnlockThreadRegistry();
}

// Registered first, so it locks after every handler that may allocate, and unlocks before them.
[[maybe_unused]] const int kRegistered =
    pthread_atfork(lock_runtime, unlock_runtime, unlock_runtime);

}  // namespace
#endif

int main(int count, char** words) { return Py_BytesMain(count, words); }
