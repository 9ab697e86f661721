// What a rank says about a call before any data moves, so that a disagreement becomes an error.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/tensor.h"
#include "distributed/reduction.h"

namespace rushlight::distributed {

// It travels as it lies in memory, and has no padding.
class Signature {
 public:
  Signature() = default;
  explicit Signature(std::string_view kind);

  Signature& of(const Tensor& tensor) { return of(tensor.dtype(), tensor.sizes()); }
  Signature& of(DType dtype, Ints sizes);
  // For a call in which only the dtype is common to all.
  Signature& of(DType dtype);
  // For one in which each rank has a part of another length.
  Signature& of_parts(DType dtype, Ints lengths);
  Signature& with(ReduceOp op);
  Signature& rooted_at(int process);

  std::string_view kind() const { return kind_.data(); }
  DType dtype() const { return dtype_; }
  int64_t numel() const { return numel_; }
  // Any order that all ranks share.
  int compare(const Signature& other) const;

  // "all_reduce(sum) of torch.float32 (2, 3)"
  friend std::string to_text(const Signature& signature);

 private:
  enum Extent : uint8_t { Nothing, OnlyDType, Shape, Parts };
  static constexpr int kSizesShown = 6;

  std::array<char, 20> kind_{};
  int32_t root_ = -1;
  int32_t dim_ = 0;
  DType dtype_ = DType::Bool;
  Extent extent_ = Nothing;
  bool reduces_ = false;
  ReduceOp op_ = ReduceOp::Sum;
  int64_t numel_ = 0;
  std::array<int64_t, kSizesShown> sizes_{};
  uint64_t hash_of_sizes_ = 0;
};

}  // namespace rushlight::distributed
