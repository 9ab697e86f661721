#include "ops/tracking.h"

#include "ops/ops.h"

namespace rushlight {

std::optional<bool> is_anywhere(const Tensor& mask) {
  if (mask.is_meta()) return std::nullopt;
  const Tensor found = any(reshape(mask, -1), 0);
  try {
    return is_nonzero(found);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NotImplemented) throw;
    return std::nullopt;
  }
}

}  // namespace rushlight
