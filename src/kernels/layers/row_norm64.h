// layer_norm and rms_norm on packed rows of float64.
#pragma once

#include <cstdint>

namespace rushlight::kernels {

struct RowNorm64 {
  int64_t rows;
  int64_t columns;
  const double* input;
  // Either may be null.
  const double* weight;
  const double* bias;
  // Null for rms_norm, which does not centre its rows.
  double* mean;
  double* inverse_deviation;
  double* out;
};

void row_norm(const RowNorm64& norm, double eps);

}  // namespace rushlight::kernels
