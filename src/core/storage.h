// The block of bytes that a tensor and its views share.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "core/options.h"
#include "core/ref.h"

namespace rushlight {

class Storage;

// Work that has been recorded but not yet run, and that reads or writes a storage.
class PendingWork : public RefCounted {
 public:
  // Runs the work, or waits for it, and clears the storage's `pending`.
  virtual void finish(Storage& storage) = 0;
};

class Storage final : public RefCounted {
 public:
  // Uninitialised bytes. On the meta device there is a size but no memory.
  Storage(int64_t nbytes, Device device);
  // Memory that belongs to `owner`, such as a NumPy array or a mapped file. It cannot grow.
  Storage(void* data, int64_t nbytes, std::shared_ptr<void> owner);
  // A size without memory, until the work has computed the bytes.
  Storage(int64_t nbytes, Device device, Ref<PendingWork> work);
  ~Storage() override;

  char* data() const {
    if (pending) [[unlikely]] {
      finish_pending();
    }
    return data_;
  }
  int64_t nbytes() const { return nbytes_; }
  Device device() const { return device_; }
  bool resizable() const { return resizable_; }

  // Keeps the leading bytes.
  void resize(int64_t nbytes);
  // Called before a pointer to the bytes leaves the library.
  void pin_address() { resizable_ = false; }

  // Exchanges the memory, and its size, with another storage's. Neither finishes its work first.
  void swap_bytes(Storage& other);

  Ref<PendingWork> pending;
  // Counts writes, so that autograd can tell when a value that it saved has changed.
  std::atomic<uint32_t> version{0};

 private:
  friend void share_memory(Storage& storage);

  void finish_pending() const;
  void free_data();

  char* data_ = nullptr;
  int64_t nbytes_;
  // What the allocator gave, or zero. Shrinking keeps it, since views may still reach that far.
  int64_t allocated_ = 0;
  std::shared_ptr<void> owner_;
  Device device_;
  bool resizable_;
};

}  // namespace rushlight
