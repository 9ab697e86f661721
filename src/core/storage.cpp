#include "core/storage.h"

#include <cstring>
#include <utility>

#include "core/deferred.h"
#include "core/watch.h"

namespace rushlight {

Storage::Storage(int64_t nbytes, Device device)
    : nbytes_(nbytes), device_(device.type), resizable_(true) {
  check(nbytes >= 0, "a storage cannot have {} bytes", nbytes);
  // A lazy device's bytes stay here until an operator needs them.
  const bool is_recorded = is_lazy(device.type) && lazy_hooks.resolve;
  if (is_recorded) device_ = lazy_hooks.resolve(device);
  check(is_recorded || device.type == DeviceType::CPU || device.type == DeviceType::Meta,
        "there is no {} device: Rushlight runs on the CPU, so use device=\"cpu\"", device);
  if (device.type != DeviceType::Meta && nbytes > 0) {
    data_ = static_cast<char*>(allocate_bytes(nbytes));
    allocated_ = nbytes;
    report_memory(data_, nbytes);
  }
}

Storage::Storage(void* data, int64_t nbytes, std::shared_ptr<void> owner)
    : data_(static_cast<char*>(data)),
      nbytes_(nbytes),
      owner_(std::move(owner)),
      resizable_(false) {}

Storage::Storage(int64_t nbytes, Device device, Ref<PendingWork> work)
    : pending(std::move(work)), nbytes_(nbytes), device_(device), resizable_(true) {}

Storage::~Storage() { free_data(); }

void Storage::finish_pending() const {
  const Ref<PendingWork> work = pending;
  if (work) work->finish(const_cast<Storage&>(*this));
}

void Storage::swap_bytes(Storage& other) {
  std::swap(data_, other.data_);
  std::swap(nbytes_, other.nbytes_);
  std::swap(allocated_, other.allocated_);
  std::swap(owner_, other.owner_);
  std::swap(resizable_, other.resizable_);
}

void Storage::free_data() {
  if (allocated_ == 0) return;
  report_memory(data_, -allocated_);
  free_bytes(data_, allocated_);
}

void Storage::resize(int64_t nbytes) {
  check(nbytes >= 0, "a storage cannot have {} bytes", nbytes);
  check(resizable_,
        "cannot resize a storage from {} to {} bytes: its memory is shared with "
        "another library or a file",
        nbytes_, nbytes);
  if (pending) finish_pending();
  finish_deferred_work("a storage was resized");
  if (device_.type != DeviceType::Meta && nbytes > allocated_) {
    auto* larger = static_cast<char*>(allocate_bytes(nbytes));
    report_memory(larger, nbytes);
    if (nbytes_ > 0) std::memcpy(larger, data_, nbytes_);
    free_data();
    data_ = larger;
    allocated_ = nbytes;
  }
  nbytes_ = nbytes;
}

}  // namespace rushlight
