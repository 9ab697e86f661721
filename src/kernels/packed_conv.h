// Convolution with float32 filters that are packed once, into channels-last results.
#pragma once

#include <memory>
#include <vector>

#include "kernels/convolution.h"
#include "kernels/packed_gemm.h"

namespace rushlight::kernels {

// For the SIMD target that is active when it is made.
class PackedFilters {
 public:
  // Of the shape, the batch and the sizes of images do not matter. The filters are contiguous, and
  // must outlive this.
  PackedFilters(const ConvShape& shape, const float* filters);

  // The output is dense and channels-last: a matrix with a row for each pixel, as is the addend.
  // Padding is not negative.
  void convolve(const ConvShape& shape, Images<const float> input, const Epilogue& epilogue,
                float* output) const;
  // Whether the output may be the epilogue's addend.
  bool may_overwrite_addend(const ConvShape& shape) const {
    return !panels_.empty() && shape.count(&Axis::kernel) == 1 &&
           shape.out_channels >= tiles<float>().lanes;
  }

 private:
  void convolve_directly(const ConvShape& shape, Images<const float> input,
                         const Epilogue& epilogue, Matrix<float> output) const;

  const float* filters_;
  // One for each group, unless they are too narrow.
  std::vector<std::unique_ptr<PackedMatrix>> panels_;

  // Or, for groups that fit in a vector, a PixelRun's weights.
  std::unique_ptr<Scratch<float>> taps_;
};

}  // namespace rushlight::kernels
