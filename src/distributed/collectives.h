// The calls that all the members of a group make together, and in the same order.
//
// They take tensors of any dtype and strides, and record no history. Ranks are those in the group.
// A list has one tensor for each rank, and is empty where only the root has it.
#pragma once

#include <cstdint>

#include "distributed/reduction.h"
#include "distributed/work.h"

namespace rushlight::distributed {

WorkPtr barrier(const GroupPtr& group);
// A barrier that raises unless all ranks give the same name, dtype and shape.
WorkPtr agree_on(const GroupPtr& group, std::string_view name, const Tensor& tensor);
WorkPtr broadcast(const GroupPtr& group, const Tensor& tensor, int64_t root);

// Every rank gets the same bits, which are those of combining the ranks' tensors in order.
WorkPtr all_reduce(const GroupPtr& group, const Tensor& tensor, ReduceOp op);
WorkPtr reduce(const GroupPtr& group, const Tensor& tensor, ReduceOp op, int64_t root);
WorkPtr reduce_scatter(const GroupPtr& group, const Tensor& output, Tensors inputs, ReduceOp op);

WorkPtr all_gather(const GroupPtr& group, Tensors outputs, const Tensor& input);
WorkPtr gather(const GroupPtr& group, Tensors outputs, const Tensor& input, int64_t root);
WorkPtr scatter(const GroupPtr& group, const Tensor& output, Tensors inputs, int64_t root);
WorkPtr all_to_all(const GroupPtr& group, Tensors outputs, Tensors inputs);

}  // namespace rushlight::distributed
