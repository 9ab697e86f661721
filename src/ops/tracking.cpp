#include "ops/tracking.h"

#include "core/deferred.h"
#include "ops/ops.h"

namespace rushlight {

std::optional<bool> is_anywhere(const Tensor& mask) {
  // On a lazy device the answer would end the graph.
  if (mask.is_meta() || is_lazy(mask.device().type)) return std::nullopt;
  const Tensor found = any(reshape(mask, -1), 0);
  try {
    return is_nonzero(found);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::NotImplemented) throw;
    return std::nullopt;
  }
}

}  // namespace rushlight
