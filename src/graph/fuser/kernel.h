// A fused kernel: a short register program, which runs over tiles that fit the first-level cache.
//
// Its domain is the shape that its inputs broadcast to. If it reduces, a tile is some whole rows of
// the last dimension, and a register has a value either for each element or for each row.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graph/fuser/roles.h"
#include "graph/operation.h"
#include "kernels/arithmetic.h"
#include "ops/pointwise_types.h"

namespace rushlight::graph::fuser {

// Registers are numbered: the tensors, then the numbers, then the result of each instruction.
struct Kernel final : RefCounted {
  struct TensorInput {
    int input;
    DType dtype;
    // It has a value for each row, and no last dimension.
    bool lacks_last;
  };

  // One operand of one instruction: a number, or a tensor without dimensions.
  struct Number {
    // -1 for a constant.
    int input;
    Scalar constant;
    int instruction;
    int argument;
  };

  struct Operand {
    int source;
    // The buffer that it is gathered in, if the loop cannot read it as it lies.
    int stage;
  };

  struct Instruction {
    const OpDef* op = nullptr;
    Role role = Role::None;
    PointwiseTypes types;
    std::optional<kernels::Arithmetic> arithmetic;
    SmallVector<Operand, 3> operands;
    bool is_per_row = false;
    int buffer = -1;
    int output = -1;
    // Subtracted from the row's length, for a variance.
    double correction = 0;
    // The arguments for the operator's checks, if those have numbers to look at that can change.
    std::vector<rushlight::Value> checked;
  };

  struct Output {
    int instruction;
    bool lacks_last;
    // Its dimensions in memory, innermost first.
    Dims order;
  };

  int first_number() const { return static_cast<int>(tensors.size()); }
  int first_result() const { return first_number() + static_cast<int>(numbers.size()); }

  std::vector<TensorInput> tensors;
  std::vector<Number> numbers;
  std::vector<Instruction> instructions;
  std::vector<Output> outputs;
  // The domain's dimensions that are longer than 1, innermost first.
  Dims order;
  bool reduces = false;
  int buffer_count = 0;
  int64_t widest_element = 1;
  int64_t cost = 0;
};

// The first buffers hold what lasts for one instruction: its operands, and an unrounded result.
inline constexpr int kResultBuffer = kMaxOperands;

void run_kernel(const Kernel& kernel, Call& call);
std::string listing_of(const Kernel& kernel);

}  // namespace rushlight::graph::fuser
