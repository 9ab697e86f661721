#include "core/allocator.h"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <memory>
#include <mutex>
#include <utility>

#include "core/sanitizer.h"
#include "core/start_thread.h"

namespace rushlight {
namespace {

constexpr size_t kSmallLimit = 1024;
constexpr int kSmallClasses = kSmallLimit / kAlignment;
constexpr uint32_t kSmallBlocksPerClass = 2048;
constexpr size_t kMapLimit = kReusesMemory ? size_t{256} << 10 : SIZE_MAX;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLargest = size_t{1} << 47;
constexpr size_t kLeastCacheBound = size_t{64} << 20;
constexpr size_t kGreatestCacheBound = size_t{2} << 30;
constexpr int kClassBits = 2;  // four sizes to each power of two

[[noreturn]] void fail_to_allocate(size_t size) {
  fail<ErrorKind::OutOfMemory>("cannot allocate {} bytes: out of memory", size);
}

void* obtain_exactly(size_t size) {
  void* memory = nullptr;
  return posix_memalign(&memory, kAlignment, size) == 0 ? memory : nullptr;
}

// Small blocks: a free list for each thread and size, with no lock.

struct FreeBlock {
  FreeBlock* next;
};

struct SmallCache {
  std::array<FreeBlock*, kSmallClasses> first;
  std::array<uint32_t, kSmallClasses> room;
};

// These hold nothing and have no room, so they are never written.
constinit SmallCache unopened{};
constinit SmallCache closed{};
// Only a pointer, because glibc gives a loaded library its fast thread-local storage only while it
// needs no more than 512 bytes.
constinit thread_local SmallCache* small_cache = &unopened;

struct SmallCacheCloser {
  ~SmallCacheCloser() {
    const std::unique_ptr<SmallCache> cache(std::exchange(small_cache, &closed));
    for (FreeBlock*& first : cache->first) {
      while (FreeBlock* block = first) {
        first = block->next;
        std::free(block);
      }
    }
  }
};

size_t small_class(size_t size) { return size == 0 ? 0 : (size - 1) / kAlignment; }

[[gnu::noinline]] void* allocate_new_small(size_t size) {
  if (kReusesMemory && small_cache == &unopened) {
    prepare_to_throw();
    small_cache = new SmallCache{};
    small_cache->room.fill(kSmallBlocksPerClass);
    thread_local const SmallCacheCloser closer;
  }
  void* memory = obtain_exactly(kReusesMemory ? (small_class(size) + 1) * kAlignment : size);
  if (!memory) fail_to_allocate(size);
  return memory;
}

// Large blocks: shared free lists by size. The cache holds no more than the program's own peak,
// and the sizes that have gone unused for longest leave first.

size_t rounded(size_t size) {
  if (!kReusesMemory) return size;
  const size_t step = std::bit_floor(size) >> kClassBits;
  return (size + step - 1) / step * step;
}

void* obtain_from_system(size_t size) {
  if (size < kMapLimit) return obtain_exactly(size);
  const size_t padding = size >= kHugePage ? kHugePage : 0;
  void* mapped =
      mmap(nullptr, size + padding, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (padding == 0) return mapped;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* aligned = static_cast<char*>(mapped) + lead;
  if (lead > 0) munmap(mapped, lead);
  munmap(aligned + size, padding - lead);
  madvise(aligned, size, MADV_HUGEPAGE);
  return aligned;
}

void return_to_system(void* memory, size_t size) {
  if (size < kMapLimit) {
    std::free(memory);
  } else {
    munmap(memory, size);
  }
}

class LargeCache {
 public:
  void* allocate(size_t size) {
    const std::lock_guard lock(mutex);
    void* memory = pop(list_for(size));
    if (!memory) memory = obtain_from_system(size);
    if (!memory) {
      shrink_to(0);
      memory = obtain_from_system(size);
    }
    if (!memory) fail_to_allocate(size);
    stats.in_use += size;
    stats.peak_in_use = std::max(stats.peak_in_use, stats.in_use);
    return memory;
  }

  void free(void* memory, size_t size) {
    const std::lock_guard lock(mutex);
    stats.in_use -= size;
    if (size > kGreatestCacheBound || !kReusesMemory) return return_to_system(memory, size);
    List& list = list_for(size);
    list = {new (memory) FreeBlock{list.first}, size, ++clock_};
    stats.cached += size;
    shrink_to(std::clamp(stats.peak_in_use, kLeastCacheBound, kGreatestCacheBound));
  }

  void shrink_to(size_t bound) {
    while (stats.cached > bound) {
      List& stalest = *std::ranges::min_element(
          lists_, {}, [](const List& list) { return list.first ? list.last_used : UINT64_MAX; });
      return_to_system(pop(stalest), stalest.size);
    }
  }

  std::mutex mutex;
  MemoryStats stats;

 private:
  struct List {
    FreeBlock* first = nullptr;
    size_t size = 0;
    uint64_t last_used = 0;
  };

  List& list_for(size_t size) {
    const size_t power = std::bit_width(size) - 1;
    return lists_[(power << kClassBits) + (size >> (power - kClassBits)) % (1 << kClassBits)];
  }

  void* pop(List& list) {
    FreeBlock* block = list.first;
    if (!block) return nullptr;
    list.first = block->next;
    stats.cached -= list.size;
    return block;
  }

  std::array<List, (std::bit_width(kLargest) << kClassBits)> lists_;
  uint64_t clock_ = 0;
};

// Never destroyed, as tensors may be freed during exit.
LargeCache& large_cache() {
  static LargeCache* cache = [] {
    const auto unlock = [] { cache->mutex.unlock(); };
    pthread_atfork([] { large_cache().mutex.lock(); }, unlock, unlock);
    return new LargeCache;
  }();
  return *cache;
}

}  // namespace

void* allocate_bytes(size_t size) {
  if (size > kSmallLimit) {
    if (size > kLargest) fail_to_allocate(size);
    return large_cache().allocate(rounded(size));
  }
  SmallCache& cache = *small_cache;
  const size_t index = small_class(size);
  FreeBlock* block = cache.first[index];
  if (!block) return allocate_new_small(size);
  cache.first[index] = block->next;
  ++cache.room[index];
  return block;
}

void free_bytes(void* memory, size_t size) noexcept {
  if (size > kSmallLimit) return large_cache().free(memory, rounded(size));
  SmallCache& cache = *small_cache;
  const size_t index = small_class(size);
  if (cache.room[index] == 0) return std::free(memory);
  --cache.room[index];
  cache.first[index] = new (memory) FreeBlock{cache.first[index]};
}

MemoryStats memory_stats() {
  const std::lock_guard lock(large_cache().mutex);
  return large_cache().stats;
}

void release_cached_memory() {
  const std::lock_guard lock(large_cache().mutex);
  large_cache().shrink_to(0);
}

}  // namespace rushlight
