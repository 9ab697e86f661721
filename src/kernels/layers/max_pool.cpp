#include "kernels/layers/max_pool.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/allocator.h"
#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/max_pool.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/layers/parts-inl.h"

#ifndef RUSHLIGHT_MAX_POOL_PLANS
#define RUSHLIGHT_MAX_POOL_PLANS
namespace rushlight::kernels {
namespace {

constexpr int64_t kMostLanes = 16;

int64_t positions_of(const PoolGrid& grid) {
  return grid.axes[0].size * grid.axes[1].size * grid.axes[2].size;
}

int64_t rows_of(const PoolGrid& grid) { return grid.axes[0].outputs * grid.axes[1].outputs; }

// One row of outputs, with the positions of the input rows that its windows cover.
struct OutputRow {
  int64_t outer = 0;
  int64_t first = 0;
  std::vector<int64_t> lines;

  void move_to(const PoolGrid& grid, int64_t row) {
    const auto& [depth, height, width] = grid.axes;
    outer = row / rows_of(grid);
    const Window z = depth.window(row % rows_of(grid) / height.outputs);
    const Window y = height.window(row % height.outputs);
    first = (z.first * height.size + y.first) * width.size;
    lines.clear();
    for (int64_t i = 0; i < z.count; ++i) {
      for (int64_t j = 0; j < y.count; ++j) {
        lines.push_back(first +
                        (i * depth.dilation * height.size + j * height.dilation) * width.size);
      }
    }
  }
};

// Evenly spaced windows on planes that are padded with -infinity, so that none is clipped. Offsets
// count in the padded plane, and positions in the plain one.
struct PlanePlan {
  struct Tap {
    int32_t offset;
    int32_t position;
  };
  struct Row {
    Tap corner;
    int32_t first;
  };

  std::array<int64_t, 3> padded{};
  std::vector<Tap> taps;
  std::vector<Row> rows;
  std::vector<int32_t> first_columns;
};

}  // namespace
}  // namespace rushlight::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

struct Best {
  Floats value;
  Ints position;

  HWY_INLINE void consider(Floats x, Ints at) {
    const Mask wins = hn::Or(hn::Gt(x, value), is_nan(x));
    value = hn::IfThenElse(wins, x, value);
    position = hn::IfThenElse(hn::RebindMask(IntTag(), wins), at, position);
  }

  // May clobber the arrays up to position `room`.
  HWY_INLINE void write(Part part, float* out, int64_t* indices, int64_t room) const {
    part.spill(out, value, room);
    if (!indices) return;
    int32_t lanes[kLanes];
    hn::StoreU(position, IntTag(), lanes);
    if (part.start + kLanes <= room) {
      std::copy_n(lanes, kLanes, indices + part.start);
    } else {
      std::copy_n(lanes, part.count, indices + part.start);
    }
  }
};

// A stride of 0 stands for any other than 1 and 2.
template <int kStride>
HWY_INLINE Floats load_strided(const float* in, [[maybe_unused]] const int32_t* steps) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kStride == 2) return hn::ConcatEven(FloatTag(), load(in + kLanes), load(in));
  if constexpr (kStride == 0) return gather(FloatTag(), in, steps);
#endif
  return load(in);
}

// Reads up to a vector of windows past the plane's end. A tap count of 0 stands for any.
template <int kStride, int kTaps, bool kIsIndexed>
void pool_plane(const PlanePlan& plan, const PoolAxis& width, const float* plane, float* out,
                int64_t* indices, int64_t room) {
  const int64_t n = width.outputs, stride = kStride > 0 ? kStride : width.stride;
  const int64_t tap_count = kTaps > 0 ? kTaps : std::ssize(plan.taps);
  const Ints spacing = hn::Iota(IntTag(), 0) * splat_int(static_cast<int32_t>(stride));
  int32_t steps[kLanes];
  hn::StoreU(spacing, IntTag(), steps);
  const PlanePlan::Tap* taps = plan.taps.data();
  const int32_t* first_columns = plan.first_columns.data();
  for (const PlanePlan::Row row : plan.rows) {
    for (int64_t x = 0; x < n; x += kLanes) {
      const float* in = plane + row.corner.offset + x * stride;
      const Ints corner =
          spacing + splat_int(static_cast<int32_t>(row.corner.position + x * stride));
      Best best{splat(-kInfinity), splat_int(row.first)};
      if (kIsIndexed) best.position += hn::LoadU(IntTag(), first_columns + x);
      for (int64_t k = 0; k < tap_count; ++k) {
        best.consider(load_strided<kStride>(in + taps[k].offset, steps),
                      corner + splat_int(taps[k].position));
      }
      best.write({x, std::min(kLanes, n - x)}, out, kIsIndexed ? indices : nullptr, room);
    }
    out += n;
    room -= n;
    if (kIsIndexed) indices += n;
  }
}

template <bool kIsIndexed>
auto* plane_loop(int64_t stride, int64_t taps) {
  if (stride == 1) return pool_plane<1, 0, kIsIndexed>;
  if (stride > 2) return pool_plane<0, 0, kIsIndexed>;
  if (taps == 4) return pool_plane<2, 4, kIsIndexed>;
  return taps == 9 ? pool_plane<2, 9, kIsIndexed> : pool_plane<2, 0, kIsIndexed>;
}

void pad_plane(const PoolGrid& grid, const PlanePlan& plan, const float* plane, float* padded) {
  const int64_t n = grid.axes[2].size, height = grid.axes[1].size;
  for (int64_t z = 0; z < grid.axes[0].size; ++z) {
    for (int64_t y = 0; y < height; ++y, plane += n) {
      const int64_t line = (z + grid.axes[0].padding) * plan.padded[1] + y + grid.axes[1].padding;
      float* to = padded + line * plan.padded[2] + grid.axes[2].padding;
      for_each_overlapping_part(
          0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA { part.write(to, part.read(plane)); });
    }
  }
}

void pool_planes(const PoolGrid& grid, const PlanePlan& plan, const float* in, float* out,
                 int64_t* indices, int64_t begin, int64_t end) {
  const PoolAxis& width = grid.axes[2];
  const int64_t size = positions_of(grid), outputs = rows_of(grid) * width.outputs;
  const int64_t padded_size = plan.padded[0] * plan.padded[1] * plan.padded[2];
  const int64_t slack = kLanes * width.stride;
  const Scratch<float> padded(padded_size + slack);
  auto* pool =
      (indices ? plane_loop<true> : plane_loop<false>)(width.stride, std::ssize(plan.taps));
  bool is_filled = false;
  for (int64_t p = begin; p < end; ++p) {
    const float* plane = in + p * size;
    if (padded_size != size || (grid.outer - 1 - p) * size < slack) {
      const int64_t first_blank = padded_size == size ? size : 0;
      if (!is_filled)
        std::fill_n(&padded[first_blank], padded_size + slack - first_blank, -kInfinity);
      is_filled = true;
      pad_plane(grid, plan, plane, padded.data());
      plane = padded.data();
    }
    pool(plan, width, plane, out + p * outputs, indices ? indices + p * outputs : nullptr,
         (end - p) * outputs);
  }
}

void pool_channels(const PoolGrid& grid, const OutputRow& row, const float* in, float* out,
                   int64_t* indices) {
  const int64_t n = grid.inner, dilation = grid.axes[2].dilation;
  for (int64_t o = 0; o < grid.axes[2].outputs; ++o) {
    const Window window = grid.axes[2].window(o);
    for_each_overlapping_part(0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
      Best best{splat(-kInfinity), splat_int(static_cast<int32_t>(row.first + window.first))};
      for (const int64_t line : row.lines) {
        for (int64_t k = 0, at = line + window.first; k < window.count; ++k, at += dilation) {
          best.consider(part.read(in + at * n), splat_int(static_cast<int32_t>(at)));
        }
      }
      best.write(part, out, indices, n);
    });
    out += n;
    if (indices) indices += n;
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

constexpr int64_t kMostVectorPositions = int64_t{1} << 26;

template <class T>
void pool_elements(const PoolGrid& grid, const OutputRow& row, const T* in, T* out,
                   int64_t* indices) {
  using Limits = std::numeric_limits<T>;
  const int64_t n = grid.inner, dilation = grid.axes[2].dilation;
  for (int64_t o = 0; o < grid.axes[2].outputs; ++o) {
    const Window window = grid.axes[2].window(o);
    for (int64_t c = 0; c < n; ++c) {
      T best = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
      int64_t position = row.first + window.first;
      for (const int64_t line : row.lines) {
        for (int64_t k = 0, at = line + window.first; k < window.count; ++k, at += dilation) {
          const T x = in[at * n + c];
          position += (at - position) & -static_cast<int64_t>(x > best);
          best = std::max(best, x);
          if (std::isnan(x)) [[unlikely]] {
            best = x;
            position = at;
          }
        }
      }
      *out++ = best;
      if (indices) *indices++ = position;
    }
  }
}

// False if the windows are uneven or few, or if padding would dwarf the plane.
bool plan_planes(const PoolGrid& grid, bool is_indexed, PlanePlan& plan) {
  const auto& [depth, height, width] = grid.axes;
  if (grid.inner > 1 || width.stride > 32 || (width.stride > 2 && width.outputs < 6)) return false;
  double padded_size = 1;
  for (int d = 0; d < 3; ++d) {
    const PoolAxis& axis = grid.axes[d];
    if (!axis.listed.empty()) return false;
    const int64_t reach = (axis.outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    plan.padded[d] = std::max(axis.size + axis.padding, reach);
    padded_size *= static_cast<double>(plan.padded[d]);
  }
  if (padded_size > std::min(4 * positions_of(grid) + 4096, kMostVectorPositions)) return false;

  const auto tap_at = [&](int64_t z, int64_t y, int64_t x) {
    return PlanePlan::Tap{
        static_cast<int32_t>((z * plan.padded[1] + y) * plan.padded[2] + x),
        static_cast<int32_t>((z * grid.axes[1].size + y) * grid.axes[2].size + x)};
  };
  plan.taps.reserve(depth.kernel * height.kernel * width.kernel);
  for (int64_t z = 0; z < depth.kernel; ++z) {
    for (int64_t y = 0; y < height.kernel; ++y) {
      for (int64_t x = 0; x < width.kernel; ++x) {
        plan.taps.push_back(tap_at(z * depth.dilation, y * height.dilation, x * width.dilation));
      }
    }
  }
  const int32_t margin = tap_at(depth.padding, height.padding, width.padding).position;
  plan.rows.reserve(rows_of(grid));
  for (int64_t z = 0; z < depth.outputs; ++z) {
    for (int64_t y = 0; y < height.outputs; ++y) {
      const PlanePlan::Tap corner = tap_at(z * depth.stride, y * height.stride, 0);
      plan.rows.push_back({{corner.offset, corner.position - margin},
                           tap_at(depth.window(z).first, height.window(y).first, 0).position});
    }
  }
  plan.first_columns.resize(is_indexed ? width.outputs + kMostLanes : 0);
  for (int64_t x = 0; is_indexed && x < width.outputs; ++x) {
    plan.first_columns[x] = static_cast<int32_t>(width.window(x).first);
  }
  return true;
}

}  // namespace

template <class T>
void max_pool(const PoolGrid& grid, const T* in, T* out, int64_t* indices) {
  const int64_t size = positions_of(grid) * grid.inner, rows = rows_of(grid);
  const int64_t row_size = grid.axes[2].outputs * grid.inner;
  auto* pool_row = pool_elements<T>;
  if constexpr (std::is_same_v<T, float>) {
    if (PlanePlan plan; plan_planes(grid, indices != nullptr, plan)) {
      const int64_t work = rows * (row_size + kMostLanes) * std::ssize(plan.taps) / 2;
      parallel_for(grid.outer, grain_for(work), [&](int64_t begin, int64_t end) {
        RUSHLIGHT_DISPATCH(pool_planes)(grid, plan, in, out, indices, begin, end);
      });
      return;
    }
    if (grid.inner > 1 && positions_of(grid) < kMostVectorPositions) {
      pool_row = RUSHLIGHT_DISPATCH(pool_channels);
    }
  }
  parallel_for(grid.outer * rows, grain_for(size / rows + row_size),
               [&](int64_t begin, int64_t end) {
                 OutputRow row;
                 for (int64_t r = begin; r < end; ++r) {
                   row.move_to(grid, r);
                   pool_row(grid, row, in + row.outer * size, out + r * row_size,
                            indices ? indices + r * row_size : nullptr);
                 }
               });
}

template void max_pool(const PoolGrid&, const float*, float*, int64_t*);
template void max_pool(const PoolGrid&, const double*, double*, int64_t*);
template void max_pool(const PoolGrid&, const int64_t*, int64_t*, int64_t*);

}  // namespace rushlight::kernels
#endif
