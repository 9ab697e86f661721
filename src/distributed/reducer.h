// Averages parameters' gradients over a group, in buckets that leave while backward goes on.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "autograd/node.h"
#include "distributed/work.h"

namespace rushlight::distributed {

class Reducer : public std::enable_shared_from_this<Reducer> {
 public:
  struct Options {
    // The most that each bucket may hold, in their order. The last stands for all further ones.
    std::vector<int64_t> bucket_bytes;
    // The ranks find out which parameters nobody used, and leave their gradients alone.
    bool finds_unused = false;
    // The first pass shows how often each gradient is added to, as in recomputed layers.
    bool is_static = false;
    // Gradients become views of the buckets, which saves their memory and two copies.
    bool makes_views = false;
  };

  struct Bucket {
    Tensor buffer;
    // Positions among the parameters.
    std::vector<int64_t> members;
  };

  // Starts to reduce a bucket in some other way. What it returns waits, and gives the result.
  using Communication = std::function<std::function<Tensor()>(int64_t bucket)>;

  // `sparse` marks the parameters with sparse gradients, which are left to `after_pass`.
  static std::shared_ptr<Reducer> create(GroupPtr group, std::vector<Tensor> parameters,
                                         const std::vector<bool>& sparse, Options options);

  const std::vector<Bucket>& buckets() const { return buckets_; }
  // A parameter's place in a buffer like its bucket's, with the parameter's strides.
  Tensor view_in(const Tensor& buffer, int64_t parameter) const;

  // After each forward pass: whether the next backward pass reduces, or only accumulates.
  void prepare(bool reduces);
  // When backward reaches an output: the pass will reduce, even if it reaches no parameter.
  void note_output();
  // Takes part in the others' pass with zeros, for a rank that has run out of data.
  void shadow_pass();
  // The parameters that the last pass should have reached and did not. Forgets them.
  std::vector<int64_t> take_missed() { return std::exchange(missed_, {}); }

  Communication communication;
  std::function<void()> after_pass;
  // Multiplies the average.
  double scale = 1;

 private:
  class Watcher;

  struct Slot {
    Tensor parameter;
    Ref<autograd::Node> accumulator;
    // -1 for a sparse one.
    int64_t bucket = -1;
    int64_t offset = 0;
    Tensor view;
    int64_t arrivals = 0;
    int64_t expected_arrivals = 1;
    // Since the last reduction, so also in passes that only accumulate.
    bool was_used = false;
  };

  void assign_buckets(const std::vector<bool>& sparse);
  void begin_pass();
  void note_arrival(int64_t parameter);
  bool is_ready(const Bucket& bucket) const;
  void fill(const Bucket& bucket);
  void launch_next();
  Tensor used_anywhere();
  void finish_pass();
  void deliver(const Slot& slot) const;

  GroupPtr group_;
  Options options_;
  std::vector<Slot> slots_;
  std::vector<Bucket> buckets_;
  // One for each bucket that has left. They leave in order, which is the same on all ranks.
  std::vector<std::function<Tensor()>> results_;
  std::vector<int64_t> missed_;
  bool is_armed_ = false;
  bool is_in_pass_ = false;
  bool is_learning_ = false;
};

}  // namespace rushlight::distributed
