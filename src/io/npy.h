// NumPy's .npy files, versions 1 to 3.
#pragma once

#include <string>

#include "core/tensor.h"
#include "io/stream.h"

namespace rushlight::io {

// Either byte order, and either order of dimensions. Unsigned integers of more than a byte become
// int64. Raises ValueError for a damaged file, and for objects, records, strings and dates.
Tensor read_npy(const Source& source);
Tensor read_npy(const std::string& path);

// bfloat16, which NumPy lacks, is written as float32. Commits the sink.
void write_npy(const Tensor& tensor, Sink& sink);
void write_npy(const Tensor& tensor, const std::string& path);

}  // namespace rushlight::io
