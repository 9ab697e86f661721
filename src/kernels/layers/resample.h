// Applies a banded matrix along one axis of an array, on the thread pool. Average pooling,
// interpolation and their gradients are all one such step per axis.
#pragma once

#include <cstdint>

#include "core/small_vector.h"

namespace rushlight::kernels {

// Each output is a weighted sum of a run of inputs. Neither end of the runs ever moves back.
struct Band {
  struct Run {
    int64_t first;
    int64_t count;
    // Where its weights start.
    int64_t weights;
  };

  int64_t inputs = 0;
  // These draw on the caching allocator, as a long signal has a long band.
  SmallVector<Run, 1> runs;
  SmallVector<double, 1> weights;
  // 0 if each run has one weight for all its inputs, that of run i being weights[i].
  int64_t weight_step = 1;

  int64_t outputs() const { return runs.size(); }
  double weight(const Run& run, int64_t k) const { return weights[run.weights + k * weight_step]; }
  Band transposed() const;
};

// From the packed shape (outer, band.inputs, inner) to (outer, band.outputs(), inner).
void resample(const Band& band, int64_t outer, int64_t inner, const float* in, float* out);
void resample(const Band& band, int64_t outer, int64_t inner, const double* in, double* out);
// Needs a weight for each input. Results are rounded and saturate.
void resample(const Band& band, int64_t outer, int64_t inner, const uint8_t* in, uint8_t* out);

}  // namespace rushlight::kernels
