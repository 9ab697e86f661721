// Collectives that return new tensors: at once on the CPU, or as a node of the device's graph.
#pragma once

#include <cstdint>
#include <vector>

#include "distributed/group.h"
#include "distributed/reduction.h"
#include "lazy/backend.h"

namespace rushlight::lazy {

struct Collective {
  // Where a tensor holds a part for each rank, the ranks are its first dimension.
  enum Kind : uint8_t { AllReduce, AllGather, ReduceScatter, AllToAll, Permute };

  Kind kind = AllReduce;
  // Graphs run on another thread, so a group that they use must serve nothing else.
  distributed::GroupPtr group;
  distributed::ReduceOp op = distributed::ReduceOp::Sum;
  // For Permute: ranks in the group, or -1. A rank without a source gets zeros.
  int source = -1;
  int target = -1;
};

// One result for each tensor, without history.
std::vector<Tensor> run_collective(const Collective& collective, Tensors tensors);
// The node comes after those that gave the tokens. Its own token follows the results.
std::vector<Tensor> record_collective(const Collective& collective, Tensors tensors,
                                      Tensors tokens);

}  // namespace rushlight::lazy
