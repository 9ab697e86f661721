// vmap: each wrapper looks like one sample, while its value holds all of them along dimension 0.
#pragma once

#include <optional>

#include "transforms/levels.h"

namespace rushlight::transforms {

// What a random operator does: raise, draw once for all samples, or draw for each.
enum class Randomness : uint8_t { Error, Same, Different };

class VmapLevel final : public Level {
 public:
  VmapLevel(int64_t size, Randomness randomness) : size_(size), randomness_(randomness) {}

  Result run(const OpDef& op, Args args) override;
  Tensor value_for_others(const Tensor& wrapper) override;

  int64_t size() const { return size_; }
  Randomness randomness() const { return randomness_; }

  // `value` has the batch as its first dimension.
  Tensor wrap(const Tensor& value);
  // These two run inside the level.
  bool is_batched(const Tensor& tensor);
  // The value, which has the batch first if the tensor is batched.
  Tensor unwrap(const Tensor& tensor);

 private:
  struct Sample;

  Sample* sample_of(const Tensor& tensor) const;
  Tensor wrap_result(const Tensor& value, bool batched, const Tensor& viewed);
  Result finish(const OpDef& op, Args args, Result result, bool batched);
  void make_batched(const Tensor& tensor);
  Result run_batched(const OpDef& op, Args args, bool draws);

  int64_t size_;
  Randomness randomness_;
};

}  // namespace rushlight::transforms
