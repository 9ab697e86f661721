#include "ops/lines.h"

#include "core/threads.h"

namespace rushlight {

Lines::Lines(Ints sizes, int64_t dim) {
  dim = wrap_dim(dim, sizes.size());
  if (sizes.empty()) return;
  outer = product(sizes.first(dim));
  length = sizes[dim];
  inner = product(sizes.drop_first(dim + 1));
}

void Lines::for_each_band(int64_t widest, int64_t cost,
                          FunctionRef<void(int64_t, int64_t)> visit) const {
  // What it takes to start and finish a line, in elements.
  constexpr int64_t kOverhead = 16;
  if (inner == 1) {
    return parallel_for(outer, grain_for((length + kOverhead) * cost),
                        [&](int64_t begin, int64_t end) { visit(begin * length, end - begin); });
  }
  const int64_t bands = ceil_div(inner, widest);
  const int64_t grain = grain_for(length * std::min(widest, inner) * cost);
  parallel_for(outer * bands, grain, [&](int64_t begin, int64_t end) {
    int64_t block = begin / bands;
    int64_t first = begin % bands * widest;
    for (int64_t band = begin; band < end; ++band) {
      visit(block * length * inner + first, std::min(widest, inner - first));
      first += widest;
      if (first < inner) continue;
      first = 0;
      ++block;
    }
  });
}

Tensor picked_gradient(const Tensor& grad, Ints sizes, int64_t dim, const Tensor& indices) {
  if (sizes.empty()) return grad;
  dim = wrap_dim(dim, sizes.size());
  const auto with_dim = [&](const Tensor& picked) {
    return picked.dim() < sizes.size() ? unsqueeze(picked, dim) : picked;
  };
  return scatter_add(broadcast_zeros(sizes, grad.options()), dim, with_dim(indices),
                     with_dim(grad));
}

}  // namespace rushlight
