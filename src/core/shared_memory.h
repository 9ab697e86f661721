// Storages that several processes map. They live in files without a name, which the kernel frees
// with the last descriptor or mapping, so a process that dies leaves nothing behind.
#pragma once

#include <optional>

#include "core/storage.h"

namespace rushlight {

// Moves the bytes to shared memory, unless they are there. Every view of the storage follows.
void share_memory(Storage& storage);

// The descriptor to send to another process. It stays the storage's own.
std::optional<int> shared_descriptor(const Storage& storage);

// The start of an open file, as a storage that keeps a copy of the descriptor. While it lives,
// asking again for the same bytes gives the same storage.
Ref<Storage> open_shared_memory(int descriptor, int64_t nbytes);

}  // namespace rushlight
