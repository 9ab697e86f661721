// Linear layers and convolutions whose float32 weights are packed once, for inference.
//
// These run below the dispatch. The caller asks `takes` first, and uses the operators if not.
#pragma once

#include <memory>

#include "core/tensor.h"
#include "kernels/packed_conv.h"
#include "kernels/target.h"

namespace rushlight {

// It is a strided float32 tensor with data, and no layer of the dispatch needs to see its use.
bool is_plain_float(const Tensor& tensor);

// Contiguous, and not taken for channels-last.
inline bool is_row_major(const Tensor& tensor) {
  return !tensor.is_sparse() && tensor.is_contiguous() &&
         tensor.memory_format() == MemoryFormat::Contiguous;
}

// Remembers how a weight was when it was packed.
class PackedWeight {
 public:
  const Tensor& weight() const { return weight_; }

 protected:
  explicit PackedWeight(Tensor weight) : weight_(std::move(weight)) {}
  bool is_current() const {
    return weight_.version() == version_ && kernels::active_target == target_;
  }

 private:
  Tensor weight_;
  uint32_t version_ = weight_.version();
  kernels::Target target_ = kernels::active_target;
};

// activation(result + bias + residual).
struct Finish {
  // Contiguous, or undefined.
  const Tensor* bias;
  // Undefined, or of the result's sizes and strides.
  const Tensor* residual;
  // The result may take the residual's memory.
  bool is_spare = false;
  kernels::Activation activation = {};
};

class PackedLinear : public PackedWeight {
 public:
  // Whether a weight of (outputs, inputs) gains from packing.
  static bool suits(const Tensor& weight);
  explicit PackedLinear(const Tensor& weight);

  bool takes(const Tensor& input) const;
  Dims result_sizes(const Tensor& input) const;

  struct Use {
    const PackedLinear* layer;
    Finish finish;
  };
  static constexpr int64_t kMostUses = 4;
  // Applies layers to one input. The results are contiguous.
  static SmallVector<Tensor, kMostUses> apply(const Tensor& input, Span<Use> uses);

 private:
  kernels::PackedMatrix matrix_;
};

// Each list has a value for each spatial axis.
struct ConvolutionWindows {
  Dims stride;
  Dims padding_before;
  Dims padding_after;
  Dims dilation;
  int64_t groups = 1;

  bool operator==(const ConvolutionWindows&) const = default;
};

// Gapless strides with the channels innermost, for images of any rank.
Dims channels_last_strides(Ints sizes);

class PackedConvolution : public PackedWeight {
 public:
  // False too for windows that the operator would refuse.
  static bool suits(const Tensor& weight, const ConvolutionWindows& windows);
  PackedConvolution(const Tensor& weight, ConvolutionWindows windows);

  const ConvolutionWindows& windows() const { return windows_; }
  bool takes(const Tensor& input) const;
  Dims result_sizes(const Tensor& input) const;
  // The result is channels-last.
  Tensor apply(const Tensor& input, const Finish& finish) const;

 private:
  kernels::ConvShape filter_shape() const;

  ConvolutionWindows windows_;
  Tensor contiguous_;
  kernels::PackedFilters filters_;
};

}  // namespace rushlight
