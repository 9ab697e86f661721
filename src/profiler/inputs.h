// A call's arguments, packed into words while recording and unpacked when somebody asks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/op.h"

namespace rushlight::profiler {

using Words = SmallVector<int64_t, 48>;

// Borrows from the words that it was unpacked from.
struct Input {
  ArgType type = ArgType::None;
  // Of a tensor, or of a number.
  DType dtype = DType::Float32;
  bool contiguous = true;
  bool sparse = false;
  // A tensor's sizes, a list's integers, a number's bits, or the bytes in a list of tensors.
  Ints words;

  // Empty for all but a tensor.
  Ints shape() const { return type == ArgType::Tensor ? words : Ints(); }
  std::optional<Scalar> number() const;
  // As PyTorch's traces have it: "float", "long int", "Scalar", "TensorList".
  std::string_view type_name() const;
  double elements() const;
  double bytes() const;
};

using Inputs = SmallVector<Input, 8>;

void pack(Args args, Words& words);
Inputs unpack(Ints words);

// "[2, 3]", and for a call "[[2, 3], []]".
std::string list_text(Ints values);
std::string shapes_text(const Inputs& inputs);

struct Work {
  // By PyTorch's convention, which counts matrix products, conv2d, add and mul.
  double flops = 0;
  // The same, with the other convolutions, attention and their gradients counted too.
  double all_flops = 0;
};

// `outputs` is the number of elements in the first result.
Work work_of(const OpDef& op, const Inputs& inputs, double outputs);

// In bytes. A lookup reads only what it picks, and sparse inputs are left out.
struct Traffic {
  double read = 0;
  double written = 0;
};

Traffic traffic_of(const OpDef& op, const Inputs& inputs, double result_bytes);

}  // namespace rushlight::profiler
