// The profiler as a C++ program uses it, where no interpreter lock keeps threads apart.
#include <gtest/gtest.h>

#include <atomic>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "autograd/engine.h"
#include "ops/ops.h"
#include "profiler/recorder.h"

namespace rushlight::profiler {
namespace {

std::map<std::string, Totals> totals_by_name(const Trace& trace) {
  std::map<std::string, Totals> rows;
  for (const Totals& row : summarize(trace)) rows[trace.name_of(trace.events[row.example])] = row;
  return rows;
}

TEST(Profiler, RecordsRangesOperatorsAndBackward) {
  const Tensor x = autograd::set_requires_grad(ones({4, 4}));
  Recording recording({.log = {.shapes = true}, .coverage = {.memory = true}});
  {
    const Range step("step");
    autograd::grad(sum(mm(x, x)), x);
  }
  const Trace trace = recording.stop();
  auto rows = totals_by_name(trace);
  EXPECT_EQ(rows["aten::mm"].count, 3);
  EXPECT_EQ(rows["aten::mm"].work.flops, 3 * 128);
  EXPECT_EQ(rows["aten::mm"].memory.self, 3 * 64);
  EXPECT_EQ(trace.events[1].parent, 0);
  EXPECT_EQ(trace.events[rows["MmBackward0"].example].forward, 1);

  std::string json;
  write_chrome_trace(trace, [&](std::string_view text) { json += text; });
  EXPECT_NE(json.find(R"("Input Dims": [[4, 4], [4, 4]])"), std::string::npos);
  EXPECT_THROW(recording.stop(), Error);
}

TEST(Profiler, StartsAndStopsWhileOtherThreadsWork) {
  std::atomic<bool> done{false};
  std::vector<std::thread> workers(3);
  for (std::thread& worker : workers) {
    worker = std::thread([&] {
      const Tensor x = ones({2});
      while (!done) {
        const Range step("step");
        neg(x);
      }
    });
  }
  for (int round = 0; round < 40; ++round) {
    Recording recording({.log = {.shapes = true, .capacity = 100, .ring = round % 2 == 0}});
    while (recording.snapshot().events.empty()) std::this_thread::yield();
    const Trace trace = recording.stop();
    EXPECT_LE(trace.events.size(), 300U);
    for (const Event& event : trace.events) {
      EXPECT_GE(event.self_time, 0);
      EXPECT_TRUE(event.parent < 0 || trace.name_of(trace.events[event.parent]) == "step");
    }
  }
  done = true;
  for (std::thread& worker : workers) worker.join();
}

TEST(Profiler, CanKeepToOneThread) {
  Recording recording({.coverage = {.all_threads = false}});
  std::thread([] { zeros({1}); }).join();
  ones({1});
  const Trace trace = recording.stop();
  ASSERT_EQ(trace.events.size(), 1U);
  EXPECT_EQ(trace.name_of(trace.events[0]), "aten::ones");
}

}  // namespace
}  // namespace rushlight::profiler
