#include "core/storage.h"

#include <cstring>
#include <utility>

#include "core/watch.h"

namespace rushlight {

Storage::Storage(int64_t nbytes, Device device)
    : nbytes_(nbytes), device_(device.type), resizable_(true) {
  check(nbytes >= 0, "a storage cannot have {} bytes", nbytes);
  check(device.type == DeviceType::CPU || device.type == DeviceType::Meta,
        "there is no {} device: Rushlight runs on the CPU, so use device=\"cpu\"", device);
  if (device.type == DeviceType::CPU && nbytes > 0) {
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

Storage::~Storage() { free_data(); }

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
  if (device_.type == DeviceType::CPU && nbytes > allocated_) {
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
