// The parts of core that Python cannot reach directly.
#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <string>
#include <thread>
#include <vector>

#include "core/allocator.h"
#include "core/half.h"
#include "core/sanitizer.h"
#include "core/schema.h"
#include "core/threads.h"

namespace rushlight {
namespace {

TEST(SmallVector, KeepsItsElementsAcrossGrowthAndMoves) {
  SmallVector<std::string, 2> words{"b"};
  words.insert_at(0, "a");
  SmallVector<std::string, 2> moved_inline = std::move(words);
  for (int i = 0; i < 100; ++i) moved_inline.push_back(std::to_string(i));
  moved_inline.erase_at(2);
  const SmallVector<std::string, 2> moved_heap = std::move(moved_inline);
  ASSERT_EQ(moved_heap.size(), 101);
  EXPECT_EQ(moved_heap[0] + moved_heap[1] + moved_heap[2] + moved_heap.back(), "ab199");
}

TEST(Float16, EveryValueSurvivesFloatAndTiesGoToEven) {
  for (uint32_t bits = 0; bits < 0x7c00; ++bits) {
    const auto low = std::bit_cast<Float16>(static_cast<uint16_t>(bits));
    const auto high = std::bit_cast<Float16>(static_cast<uint16_t>(bits + 1));
    ASSERT_EQ(Float16(static_cast<float>(low)).bits, bits);
    if (std::isfinite(static_cast<float>(high))) {
      ASSERT_EQ(Float16((static_cast<float>(low) + static_cast<float>(high)) / 2).bits,
                bits + bits % 2);
    }
  }
}

TEST(Allocator, ReusesAFreedBlock) {
  if (!kReusesMemory) GTEST_SKIP() << "the cache is off";
  void* first = allocate_bytes(1 << 20);
  free_bytes(first, 1 << 20);
  void* second = allocate_bytes(1 << 20);
  EXPECT_EQ(first, second);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(second) % kAlignment, 0);
  free_bytes(second, 1 << 20);
}

TEST(Allocator, CacheStaysBoundedUnderVaryingSizes) {
  for (size_t size = 1 << 20; size < size_t{60} << 20; size += size / 7) {
    free_bytes(allocate_bytes(size), size);
  }
  EXPECT_LE(memory_stats().cached, std::max(memory_stats().peak_in_use, size_t{64} << 20));
  release_cached_memory();
  EXPECT_EQ(memory_stats().cached, 0);
}

TEST(Allocator, RefusesAnImpossibleSize) { EXPECT_THROW(allocate_bytes(size_t{1} << 62), Error); }

TEST(Threads, CoverEachItemOnceForSeveralCallers) {
  set_num_threads(5);
  const auto caller = [] {
    for (int round = 0; round < 200; ++round) {
      std::vector<int> visits(1003);
      parallel_for(1003, 10, [&](int64_t begin, int64_t end) {
        parallel_tasks(end - begin, [&](int64_t i) { ++visits[begin + i]; });
      });
      ASSERT_EQ(visits, std::vector<int>(1003, 1));
    }
  };
  std::thread other(caller);
  caller();
  other.join();
}

TEST(Threads, PassAnExceptionToTheCallerAndCarryOn) {
  set_num_threads(3);
  EXPECT_THROW(parallel_tasks(100, [](int64_t i) { check(i != 57, "task {}", i); }), Error);
  std::atomic<int64_t> total = 0;
  parallel_tasks(100, [&](int64_t i) { total += i; });
  EXPECT_EQ(total, 4950);
}

TEST(Schema, PrintsAsItWasWritten) {
  const std::string text =
      "pool.out(Tensor(a!) self, int[2] size=[1, 2], Tensor?[] at, *, str mode='a,b', Scalar "
      "alpha=0.5) -> (Tensor values, Tensor(a)[] rest)";
  const Schema schema = Schema::parse(text);
  EXPECT_EQ(to_text(schema), text);
  EXPECT_TRUE(schema.arguments[0].written);
  EXPECT_TRUE(schema.arguments[1].default_value->arg().as<Ints>() == Ints({1, 2}));
  EXPECT_EQ(schema.arguments[3].default_value->arg().as<std::string_view>(), "a,b");
}

TEST(Schema, RefusesMalformedText) {
  for (const char* text : {"", "f(", "f(Tensor x)", "f(Matrix x) -> ()", "f(int x=y) -> ()"}) {
    EXPECT_THROW(Schema::parse(text), Error) << text;
  }
}

}  // namespace
}  // namespace rushlight
