#include "kernels/layers/resample.h"

#include <algorithm>
#include <vector>

#include "core/threads.h"
#include "kernels/target.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/layers/resample.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/layers/parts-inl.h"

#ifndef RUSHLIGHT_RESAMPLE_TABLE
#define RUSHLIGHT_RESAMPLE_TABLE
namespace rushlight::kernels {
namespace {

// A band laid out so that neighbouring outputs fill a vector: weights[k * pitch + output].
struct LaneTable {
  int64_t inputs;
  int64_t outputs;
  int64_t taps;
  int64_t pitch;
  std::vector<int32_t> firsts;
  std::vector<int32_t> counts;
  std::vector<float> weights;
};

}  // namespace
}  // namespace rushlight::kernels
#endif

HWY_BEFORE_NAMESPACE();
namespace rushlight::kernels::HWY_NAMESPACE {
namespace {

using namespace simd;

// Lines number the outputs of all outer positions. Each is a weighted sum of whole input lines.
void mix_lines(const Band& band, const float* all_weights, int64_t n, const float* in, float* out,
               int64_t begin, int64_t end) {
  const int64_t outputs = band.outputs(), step = band.weight_step, size = band.inputs * n;
  in += begin / outputs * size;
  for (int64_t line = begin, o = begin % outputs; line < end; ++line) {
    const Band::Run run = band.runs[o];
    const float *from = in + run.first * n, *weights = all_weights + run.weights;
    for_each_overlapping_part(0, n, [&](Part part) RUSHLIGHT_INLINE_LAMBDA {
      Floats total = run.count > 0 ? part.read(from) * splat(weights[0]) : zeros();
      for (int64_t k = 1; k < run.count; ++k) {
        total = hn::MulAdd(part.read(from + k * n), splat(weights[k * step]), total);
      }
      part.spill(out + line * n, total, (end - line) * n);
    });
    if (++o == outputs) {
      o = 0;
      in += size;
    }
  }
}

// One vector of outputs in each of the rows. Inputs that lie within two vectors are loaded and
// shuffled, which is several times faster than gathering them.
template <bool kIsNear>
HWY_INLINE void mix_part(const LaneTable& table, Part part, const float* in, float* out,
                         int64_t rows) {
  const int64_t inputs = table.inputs, outputs = table.outputs, pitch = table.pitch;
  const int64_t base = table.firsts[part.start], taps = table.taps;
  const int32_t* sources = table.firsts.data() + part.start;
  const Ints firsts = hn::LoadU(IntTag(), sources);
  const Ints counts = hn::LoadU(IntTag(), table.counts.data() + part.start);
  const Ints spread = firsts - splat_int(static_cast<int32_t>(base));
  const auto lanes = hn::IndicesFromVec(FloatTag(), hn::And(spread, splat_int(kLanes - 1)));
  const Mask is_low = hn::RebindMask(FloatTag(), hn::Lt(spread, splat_int(kLanes)));
  const Mask has_inputs = hn::RebindMask(FloatTag(), hn::Lt(splat_int(0), counts));
  const float* weights = table.weights.data() + part.start;
  for (int64_t row = 0; row < rows; ++row, in += inputs, out += outputs) {
    Floats total = splat(-0.0F);
    for (int32_t k = 0; k < taps; ++k) {
      Floats x;
      if constexpr (kIsNear) {
        x = hn::IfThenElse(is_low, hn::TableLookupLanes(load(in + base + k), lanes),
                           hn::TableLookupLanes(load(in + base + k + kLanes), lanes));
      } else {
        x = gather(FloatTag(), in + k, sources);
      }
      const Mask is_live = hn::RebindMask(FloatTag(), hn::Lt(splat_int(k), counts));
      total = hn::IfThenElse(is_live, hn::MulAdd(x, load(weights + k * pitch), total), total);
    }
    part.spill(out, hn::IfThenElseZero(has_inputs, total), (rows - row) * outputs);
  }
}

// Reads up to two vectors and the taps past the last row's end.
void mix_within_rows(const LaneTable& table, const float* in, float* out, int64_t rows) {
  const int64_t step = std::max<int64_t>(4096 / (table.inputs + table.outputs), 4);
  for (int64_t first = 0; first < rows; first += step) {
    const float* from = in + first * table.inputs;
    float* to = out + first * table.outputs;
    const int64_t count = std::min(step, rows - first);
    // The tail goes first, as it spills into the start of the next row.
    for (int64_t start = round_up(table.outputs, kLanes) - kLanes; start >= 0; start -= kLanes) {
      const Part part{start, std::min(kLanes, table.outputs - start)};
      const bool is_near = table.firsts[start + kLanes - 1] - table.firsts[start] < 2 * kLanes;
      is_near ? mix_part<true>(table, part, from, to, count)
              : mix_part<false>(table, part, from, to, count);
    }
  }
}

}  // namespace
}  // namespace rushlight::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rushlight::kernels {
namespace {

constexpr int64_t kMostLanes = 16;
// Fewer rows do not repay the making of a table.
constexpr int64_t kFewestLaneRows = 3;
// Longer runs are summed in float64.
constexpr int64_t kMostLaneTaps = 64, kMostLineTaps = 1024;

int64_t longest_run(const Band& band) {
  int64_t longest = 0;
  for (const Band::Run& run : band.runs) longest = std::max(longest, run.count);
  return longest;
}

LaneTable lane_table(const Band& band, int64_t taps) {
  const int64_t pitch = round_up(band.outputs(), kMostLanes);
  LaneTable table{band.inputs,
                  band.outputs(),
                  taps,
                  pitch,
                  std::vector<int32_t>(pitch, static_cast<int32_t>(band.runs.back().first)),
                  std::vector<int32_t>(pitch),
                  std::vector<float>(taps * pitch)};
  for (int64_t o = 0; o < band.outputs(); ++o) {
    const Band::Run& run = band.runs[o];
    table.firsts[o] = static_cast<int32_t>(run.first);
    table.counts[o] = static_cast<int32_t>(run.count);
    for (int64_t k = 0; k < run.count; ++k) {
      table.weights[k * pitch + o] = static_cast<float>(band.weight(run, k));
    }
  }
  return table;
}

void resample_last_axis(const LaneTable& table, int64_t rows, const float* in, float* out) {
  const int64_t slack = 2 * kMostLanes + table.taps;
  const int64_t safe_rows = std::max<int64_t>(rows - ceil_div(slack, table.inputs), 0);
  const auto mix = RUSHLIGHT_DISPATCH(mix_within_rows);
  parallel_for(rows, grain_for(table.pitch * table.taps), [&](int64_t begin, int64_t end) {
    const int64_t middle = std::clamp(safe_rows, begin, end);
    mix(table, in + begin * table.inputs, out + begin * table.outputs, middle - begin);
    if (middle == end) return;
    std::vector<float> last_rows((end - middle) * table.inputs + slack);
    std::copy(in + middle * table.inputs, in + end * table.inputs, last_rows.begin());
    mix(table, last_rows.data(), out + middle * table.outputs, end - middle);
  });
}

template <class T>
void resample_in_float64(const Band& band, int64_t outer, int64_t n, const T* in, T* out) {
  const int64_t outputs = band.outputs(), work = n * (longest_run(band) + 4);
  parallel_for(outer * outputs, grain_for(work), [&](int64_t begin, int64_t end) {
    std::vector<double> totals(n);
    for (int64_t line = begin, p = begin / outputs, o = begin % outputs; line < end; ++line) {
      const Band::Run& run = band.runs[o];
      const T* from = in + (p * band.inputs + run.first) * n;
      if (n == 1) {
        double total = 0;
        for (int64_t k = 0; k < run.count; ++k) total += band.weight(run, k) * from[k];
        out[line] = static_cast<T>(total);
      } else {
        std::fill(totals.begin(), totals.end(), 0.0);
        for (int64_t k = 0; k < run.count; ++k) {
          const double weight = band.weight(run, k);
          for (int64_t i = 0; i < n; ++i) totals[i] += weight * from[k * n + i];
        }
        std::copy(totals.begin(), totals.end(), out + line * n);
      }
      if (++o == outputs) {
        o = 0;
        ++p;
      }
    }
  });
}

}  // namespace

Band Band::transposed() const {
  Band flipped{outputs(), {}, {}, 1};
  if (weight_step == 0) flipped.weights = weights;
  flipped.runs.reserve(inputs);
  for (int64_t i = 0, first = 0, last = 0; i < inputs; ++i) {
    while (last < outputs() && runs[last].first <= i) ++last;
    while (first < last && runs[first].first + runs[first].count <= i) ++first;
    flipped.runs.push_back(
        {first, last - first, weight_step == 0 ? first : std::ssize(flipped.weights)});
    for (int64_t o = first; weight_step != 0 && o < last; ++o) {
      flipped.weights.push_back(weight(runs[o], i - runs[o].first));
    }
  }
  return flipped;
}

void resample(const Band& band, int64_t outer, int64_t inner, const float* in, float* out) {
  const int64_t taps = longest_run(band);
  if (inner == 1 && outer >= kFewestLaneRows && taps <= kMostLaneTaps &&
      band.inputs < INT32_MAX / 2) {
    resample_last_axis(lane_table(band, taps), outer, in, out);
  } else if (inner > 1 && taps <= kMostLineTaps) {
    const std::vector<float> weights(band.weights.begin(), band.weights.end());
    parallel_for(outer * band.outputs(), grain_for((inner + kMostLanes) * taps),
                 [&](int64_t begin, int64_t end) {
                   RUSHLIGHT_DISPATCH(mix_lines)(band, weights.data(), inner, in, out, begin, end);
                 });
  } else {
    resample_in_float64(band, outer, inner, in, out);
  }
}

void resample(const Band& band, int64_t outer, int64_t inner, const double* in, double* out) {
  resample_in_float64(band, outer, inner, in, out);
}

}  // namespace rushlight::kernels
#endif
