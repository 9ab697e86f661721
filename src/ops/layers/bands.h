// The weights that average pooling and resizing apply along one axis.
#pragma once

#include <optional>
#include <string_view>

#include "ops/layers/windows.h"

namespace rushlight {

// A window's divisor is the product of one factor for each axis.
kernels::Band even_average_band(const Windows& windows, int64_t axis, int64_t inputs,
                                int64_t outputs, bool counts_padding,
                                std::optional<int64_t> divisor_override);
kernels::Band adaptive_average_band(int64_t inputs, int64_t outputs);
// For images of that dtype. A factor of 0 stands for none.
kernels::Band resizing_band(DType dtype, int64_t inputs, int64_t outputs, double factor,
                            std::string_view filter, bool align_corners, bool antialias);

}  // namespace rushlight
