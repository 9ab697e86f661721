#include "core/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>
#include <tuple>
#include <utility>

#include "core/fork_gate.h"
#include "core/working_threads.h"

namespace rushlight {
namespace {

void check_call(bool succeeded, const char* action, int64_t nbytes) {
  if (succeeded) return;
  const int cause = errno;
  fail("cannot {} {} bytes of shared memory: {}{}", action, nbytes, std::strerror(cause),
       cause == EMFILE ? ". Each shared storage holds one: share fewer, or raise ulimit -n" : "");
}

// A file, and how many of its bytes are mapped.
using Extent = std::tuple<dev_t, ino_t, int64_t>;

struct Registry {
  std::mutex lock;
  std::map<const Storage*, int> descriptors;
  std::map<Extent, Storage*> storages;
};

// Never destroyed, as storages may outlive static objects.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

Extent extent_of(int descriptor, int64_t nbytes) {
  struct stat status {};
  check_call(fstat(descriptor, &status) == 0, "find", nbytes);
  check(nbytes >= 0 && nbytes <= status.st_size, "cannot map {} bytes of a file of {}", nbytes,
        status.st_size);
  return {status.st_dev, status.st_ino, nbytes};
}

// The descriptor and the mapping of one storage, which is its only owner.
struct Segment {
  Segment() = default;
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;

  ~Segment() {
    if (storage) {
      const BriefLock guard(registry().lock);
      registry().descriptors.erase(storage);
      const auto entry = registry().storages.find(extent);
      if (entry != registry().storages.end() && entry->second == storage) {
        registry().storages.erase(entry);
      }
    }
    if (data != MAP_FAILED) munmap(data, length);
    if (descriptor >= 0) close(descriptor);
  }

  void map(int64_t nbytes) {
    extent = extent_of(descriptor, nbytes);
    length = std::max<int64_t>(nbytes, 1);
    data = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    check_call(data != MAP_FAILED, "map", nbytes);
  }

  void serve(Storage& user) {
    const BriefLock guard(registry().lock);
    storage = &user;
    registry().descriptors[storage] = descriptor;
    registry().storages[extent] = storage;
  }

  int descriptor = -1;
  void* data = MAP_FAILED;
  size_t length = 0;
  Extent extent;
  Storage* storage = nullptr;
  // Where the bytes were before, if a NumPy array or a slice may still point there.
  Ref<Storage> former;
};

// Unlike a copy through the mapping, this reports a lack of memory, and takes no page faults.
void write_all(int descriptor, const char* bytes, int64_t nbytes) {
  for (int64_t done = 0; done < nbytes;) {
    const ssize_t written = write(descriptor, bytes + done, nbytes - done);
    check_call(written > 0 || errno == EINTR, "fill", nbytes);
    done += std::max<ssize_t>(written, 0);
  }
}

Ref<Storage> find_storage(const Extent& extent) {
  const BriefLock guard(registry().lock);
  const auto entry = registry().storages.find(extent);
  if (entry == registry().storages.end() || !entry->second->retain_if_alive()) return {};
  return Ref<Storage>::adopt(entry->second);
}

}  // namespace

void share_memory(Storage& storage) {
  check(storage.device().type == DeviceType::CPU, "a storage on {} has no memory to share",
        storage.device());
  if (shared_descriptor(storage)) return;
  const auto segment = std::make_shared<Segment>();
  segment->descriptor = memfd_create("rushlight", MFD_CLOEXEC);
  check_call(segment->descriptor >= 0, "create", storage.nbytes());
  write_all(segment->descriptor, storage.data(), storage.nbytes());
  segment->map(storage.nbytes());
  if (!storage.resizable_ || are_others_working()) {
    // Pointers to the old bytes have left the library, or an operator may be reading them: a queue
    // shares tensors from a thread of its own.
    segment->former = make_ref<Storage>(storage.data_, storage.nbytes_, std::move(storage.owner_));
    segment->former->allocated_ = std::exchange(storage.allocated_, 0);
  }
  storage.free_data();
  storage.data_ = static_cast<char*>(segment->data);
  storage.allocated_ = 0;
  storage.owner_ = segment;
  storage.resizable_ = false;
  segment->serve(storage);
}

std::optional<int> shared_descriptor(const Storage& storage) {
  const BriefLock guard(registry().lock);
  const auto entry = registry().descriptors.find(&storage);
  if (entry == registry().descriptors.end()) return std::nullopt;
  return entry->second;
}

Ref<Storage> open_shared_memory(int descriptor, int64_t nbytes) {
  if (Ref<Storage> known = find_storage(extent_of(descriptor, nbytes))) return known;
  const auto segment = std::make_shared<Segment>();
  segment->descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  check_call(segment->descriptor >= 0, "open", nbytes);
  segment->map(nbytes);
  Ref<Storage> storage = make_ref<Storage>(segment->data, nbytes, segment);
  segment->serve(*storage);
  return storage;
}

}  // namespace rushlight
