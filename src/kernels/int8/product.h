// Convolution of bytes with packed int8 weights, on the thread pool. A linear layer is one whose
// images have a single pixel. The integer sums are exact, so all targets give the same results.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "kernels/convolution.h"
#include "kernels/int8/bytes.h"

namespace rushlight::kernels::int8 {

// The weight w of output channel c stands for (w - zeros[c]) * scales[c].
struct Weights {
  // Contiguous, as (groups * out_channels, taps, in_channels).
  const int8_t* data;
  const float* scales;
  const int32_t* zeros;
  int64_t groups;
  int64_t out_channels;
  int64_t taps;
  int64_t in_channels;
  // How many taps in a row read neighbouring memory. It divides `taps`.
  int64_t joined_taps;
};

// Weights in the order in which one kernel reads them.
class PackedWeights {
 public:
  // Raises if a sum could pass 32 bits.
  PackedWeights(const Weights& weights, const TileKernel& kernel);

  // What a convolution's weights may have as `joined_taps`.
  static int64_t joinable_taps(int64_t groups, const Axis& last) {
    return groups == 1 && last.dilation == 1 ? last.kernel : 1;
  }

 private:
  friend class Product;

  void pack_channel(const int8_t* values, int64_t count, int64_t panel, int64_t column);

  TileKernel kernel_;
  bool is_depthwise_;
  // A depthwise convolution counts as one group.
  int64_t groups_;
  int64_t columns_;
  int64_t panels_per_group_;
  int64_t joined_taps_;
  int64_t runs_;
  int64_t length_;
  int64_t panel_bytes_;
  std::vector<int8_t> space_;
  // Where the aligned panels start in it.
  int64_t start_ = 0;
  // These have the kernel's width for each panel.
  std::vector<int32_t> totals_;
  std::vector<float> scales_;
  // Empty if all are zero. Otherwise a last panel of ones gives the sums of the activations.
  std::vector<int32_t> zeros_;
};

// What follows the product. Rows are pixels, and columns are channels.
struct Epilogue {
  // Null, or one for each channel.
  const float* bias = nullptr;
  Rows residual;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Activation activation = nullptr;
  Rows out;
};

// `input` is contiguous with its channels last. It has one code, or if it is unpadded and each
// sample gives one pixel, it may have one for each sample.
void convolve(const ConvShape& shape, const uint8_t* input, Span<Code> codes,
              const PackedWeights& weights, const Epilogue& epilogue);

}  // namespace rushlight::kernels::int8
