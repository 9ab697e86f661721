#include "kernels/layers/row_norm.h"

#include <algorithm>
#include <cmath>

#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/row_norm.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/layers/parts-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

// Each pass covers a few rows, so that the latency of one row's totals hides behind the next row.
int64_t rows_per_pass(int64_t columns) { return std::clamp<int64_t>(2048 / columns, 1, 8); }

HWY_INLINE float rough_mean(const float* x, int64_t n) {
  const auto step = [&](Part part, Floats& total, Floats& /*unused*/)
                        RUSHLIGHT_INLINE_LAMBDA { total += part.read(x); };
  return static_cast<float>(two_totals(n, step).first * (1.0 / n));
}

HWY_INLINE void measure_row(const RowNorm& norm, int64_t row, double eps) {
  const int64_t n = norm.columns;
  const float* x = norm.input + row * n;
  const float center = norm.mean ? norm.mean[row] : 0;
  const TwoTotals totals =
      two_totals(n, [&](Part part, Floats& total, Floats& squares) RUSHLIGHT_INLINE_LAMBDA {
        const Floats deviation = part.trim(part.read(x) - splat(center));
        total += deviation;
        squares = hn::MulAdd(deviation, deviation, squares);
      });
  const double error = norm.mean ? totals.first * (1.0 / n) : 0;
  const double variance = std::max(totals.second * (1.0 / n) - error * error, 0.0);
  if (norm.mean) norm.mean[row] = static_cast<float>(center + error);
  norm.inverse_deviation[row] = 1 / std::sqrt(static_cast<float>(variance + eps));
}

void normalize_rows(const RowNorm norm, const float* bias, double eps, float* out, int64_t begin,
                    int64_t end) {
  const int64_t n = norm.columns, step = rows_per_pass(n);
  for (int64_t first = begin; first < end; first += step) {
    const int64_t last = std::min(end, first + step);
    for (int64_t row = first; norm.mean && row < last; ++row) {
      norm.mean[row] = rough_mean(norm.input + row * n, n);
    }
    for (int64_t row = first; row < last; ++row) measure_row(norm, row, eps);
    for (int64_t row = first; row < last; ++row) {
      const Floats center = splat(norm.mean ? norm.mean[row] : 0);
      const Floats scale = splat(norm.inverse_deviation[row]);
      for_each_part(0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
        const Floats unit = (part.read(norm.input + row * n) - center) * scale;
        const Floats y = norm.weight ? unit * part.read(norm.weight) : unit;
        part.write(out + row * n, bias ? y + part.read(bias) : y);
      });
    }
  }
}

// `sums` gathers the weight's gradient, followed by the bias's.
void differentiate_rows(const RowNorm norm, const float* grad, float* grad_input, float* sums,
                        int64_t begin, int64_t end) {
  const int64_t n = norm.columns;
  for (int64_t row = begin; row < end; ++row) {
    const float *x = norm.input + row * n, *dy = grad + row * n;
    const Floats center = splat(norm.mean ? norm.mean[row] : 0);
    const Floats scale = splat(norm.inverse_deviation[row]);
    const auto weighted = [&](Part part, Floats g) RUSHLIGHT_INLINE_LAMBDA {
      return norm.weight ? g * part.read(norm.weight) : g;
    };
    const TwoTotals totals =
        two_totals(n, [&](Part part, Floats& total, Floats& along) RUSHLIGHT_INLINE_LAMBDA {
          const Floats unit = part.trim((part.read(x) - center) * scale), g = part.read(dy);
          const Floats scaled = weighted(part, g);
          total += scaled;
          along = hn::MulAdd(scaled, unit, along);
          if (!sums) return;
          part.write(sums, hn::MulAdd(g, unit, part.read(sums)));
          part.write(sums + n, g + part.read(sums + n));
        });
    if (!grad_input) continue;
    const Floats shift = splat(norm.mean ? static_cast<float>(totals.first * (1.0 / n)) : 0);
    const Floats slope = splat(static_cast<float>(totals.second * (1.0 / n))) * scale;
    for_each_part(0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
      const Floats g = weighted(part, part.read(dy)) - shift;
      part.write(grad_input + row * n, hn::NegMulAdd(part.read(x) - center, slope, g) * scale);
    });
  }
}

void add_blocks(const float* sums, int64_t blocks, int64_t n, float* out, int64_t begin,
                int64_t end) {
  constexpr int64_t kTile = 256;
  for (int64_t first = begin; first < end; first += kTile) {
    const int64_t count = std::min(kTile, end - first);
    double totals[kTile] = {};
    for (int64_t block = 0; block < blocks; ++block) {
      for (int64_t i = 0; i < count; ++i) totals[i] += sums[2 * block * n + first + i];
    }
    for (int64_t i = 0; i < count; ++i) out[first + i] = static_cast<float>(totals[i]);
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {

void row_norm(const RowNorm& norm, const float* bias, double eps, float* out) {
  parallel_for(norm.rows, grain_for(norm.columns + 32), [&](int64_t begin, int64_t end) {
    RUSHLIGHT_DISPATCH(normalize_rows)(norm, bias, eps, out, begin, end);
  });
}

void row_norm_backward(const RowNorm& norm, const float* grad, float* grad_input,
                       float* grad_weight, float* grad_bias) {
  const int64_t n = norm.columns, block_rows = std::clamp<int64_t>(ceil_div(norm.rows, 16), 8, 256);
  const int64_t blocks = ceil_div(norm.rows, block_rows);
  const bool has_sums = grad_weight || grad_bias;
  const Scratch<float> sums(has_sums ? 2 * blocks * n : 0);
  parallel_for(blocks, grain_for(2 * block_rows * n), [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      float* own = has_sums ? sums.data() + 2 * block * n : nullptr;
      if (own) std::fill_n(own, 2 * n, 0.0F);
      const int64_t first = block * block_rows, last = std::min(norm.rows, first + block_rows);
      RUSHLIGHT_DISPATCH(differentiate_rows)(norm, grad, grad_input, own, first, last);
    }
  });
  parallel_for(has_sums ? n : 0, grain_for(blocks), [&](int64_t begin, int64_t end) {
    const auto add = RUSHLIGHT_DISPATCH(add_blocks);
    if (grad_weight) add(sums.data(), blocks, n, grad_weight, begin, end);
    if (grad_bias) add(sums.data() + n, blocks, n, grad_bias, begin, end);
  });
}

}  // namespace rushlight::kernels
#endif
