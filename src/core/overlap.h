// Checks that writing to a tensor will not corrupt what an operator still has to read.
#pragma once

#include "core/tensor.h"

namespace rushlight {

// Raises if several elements of `output` are one place in memory, as after `expand`.
void check_writable(const Tensor& output);

// Whether the spans of memory from first to last element intersect.
bool may_overlap(const Tensor& a, const Tensor& b);

// For an elementwise write: true if `input` must be copied first. Raises for the plain partial
// overlaps that PyTorch refuses too.
bool must_read_first(const Tensor& output, const Tensor& input);

}  // namespace rushlight
