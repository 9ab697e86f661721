// How the library copies a handle on a tensor whose contents only the host language knows.
#pragma once

#include "core/tensor.h"

namespace rushlight {

// What shallow_copy does for a tensor of the PythonDispatch layer. Set along with that layer.
inline Tensor (*copy_through_host)(const Tensor&) = nullptr;

}  // namespace rushlight
