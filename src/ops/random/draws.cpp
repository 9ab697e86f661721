#include "ops/random/draws.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "core/fork_gate.h"

namespace rushlight {

double next_normal(Twister& twister) {
  if (const auto spare = std::exchange(twister.spare_double_normal, std::nullopt)) return *spare;
  const double angle = 2 * std::numbers::pi * next_unit(twister);
  const double radius = std::sqrt(-2 * std::log1p(-next_unit(twister)));
  twister.spare_double_normal = radius * std::sin(angle);
  return radius * std::cos(angle);
}

void draw_tiles(const Tensor& self, Generator* generator, DType dtype,
                FunctionRef<void(Twister&, void*, int64_t, int64_t)> fill) {
  if (!self.has_data()) return;
  if (!self.is_dense()) {
    check_writable(self);
    const Tensor dense = allocate_strided(self.sizes(), dense_strides_like(self), self.options());
    draw_tiles(dense, generator, dtype, fill);
    return copy_elements(self, dense);
  }
  alignas(kAlignment) std::array<char, kernels::kRandomTile * sizeof(double)> tile;
  char* const bytes = self.bytes();
  const NoFork no_fork;
  const RandomStream stream(generator);
  for (int64_t start = 0; start < self.numel(); start += kernels::kRandomTile) {
    const int64_t count = std::min(kernels::kRandomTile, self.numel() - start);
    char* out = bytes + start * self.itemsize();
    fill(*stream, dtype == self.dtype() ? out : tile.data(), start, count);
    if (dtype == self.dtype()) continue;
    kernels::cast_plane({out, self.dtype(), self.itemsize(), 0},
                        {tile.data(), dtype, size_of(dtype), 0}, 1, count);
  }
}

}  // namespace rushlight
