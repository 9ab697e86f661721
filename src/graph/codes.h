// The integers that stand for dtypes, layouts and memory formats in a graph, and the passage
// between a graph's data and an operator's arguments.
#pragma once

#include "core/op.h"
#include "graph/datum.h"

namespace rushlight::graph {

// PyTorch's numbers: float32 is 6. Those of the quantized dtypes read as their integer dtypes.
int64_t code_of(DType dtype);
int64_t code_of(Layout layout);
int64_t code_of(MemoryFormat format);
DType dtype_coded(int64_t code);
Layout layout_coded(int64_t code);
MemoryFormat memory_format_coded(int64_t code);

// A number in the guise of a tensor becomes the number.
Datum datum_of(const Arg& arg);
// Raises TypeError unless the datum suits the parameter.
rushlight::Value argument_from(const Datum& datum, const Parameter& parameter);

}  // namespace rushlight::graph
