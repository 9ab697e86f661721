// Copies a two-dimensional strided block of elements, converting between any two dtypes.
#pragma once

#include <cstdint>

#include "core/dtype.h"

namespace rushlight::kernels {

// Steps are in bytes.
struct Plane {
  char* data;
  DType dtype;
  int64_t column_step;
  int64_t row_step;
};

// The planes must not overlap. Runs on the calling thread.
void cast_plane(Plane out, Plane in, int64_t rows, int64_t columns);

}  // namespace rushlight::kernels
