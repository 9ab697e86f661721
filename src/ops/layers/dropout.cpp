// Dropout of elements and of whole channels, plain and self-normalising.
#include "kernels/layers/dropout.h"

#include <cmath>

#include "core/generator.h"
#include "ops/define.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

void check_probability(double p) {
  check(p >= 0 && p <= 1, "expected a dropout probability from 0 to 1, but got {}", p);
}

double survivor_scale(double p) { return p == 1 ? 0 : 1 / (1 - p); }

// The tensor itself if it is gapless, in whatever order.
Tensor gapless(const Tensor& x) { return x.is_dense() ? x : clone(x); }

std::tuple<Tensor, Tensor> drop_elements(const Tensor& input, double p, std::optional<bool> train) {
  check_probability(p);
  if (train == false) return {clone(input), ones_like(input, DType::Bool)};
  check(is_inexact(input.dtype()), "cannot scale the elements that stay in a tensor of {}",
        input.dtype());
  const Tensor x = gapless(input);
  const Tensor mask = allocate_strided(x.sizes(), x.strides(), x.options(DType::Bool));
  if (!x.has_data()) return {empty_like(x), mask};
  const bool is_fused = x.dtype() == DType::Float32;
  const Tensor out = is_fused ? allocate_strided(x.sizes(), x.strides(), x.options()) : Tensor();
  kernels::dropout(default_generator().next64(), p, static_cast<float>(survivor_scale(p)),
                   is_fused ? x.data<float>() : nullptr, x.numel(), mask.data<bool>(),
                   out.data_or_null<float>());
  return {is_fused ? out : native_dropout_backward(x, mask, survivor_scale(p)), mask};
}

std::optional<Tensor> fused_masking(const Tensor& grad, const Tensor& mask, double scale) {
  if (grad.dtype() != DType::Float32 || mask.dtype() != DType::Bool || !grad.has_data() ||
      grad.sizes() != mask.sizes() || !mask.is_dense()) {
    return std::nullopt;
  }
  const auto like_mask = [&] {
    return allocate_strided(mask.sizes(), mask.strides(), grad.options());
  };
  const Tensor x = grad.strides() == mask.strides() ? grad : copy_(like_mask(), grad),
               out = like_mask();
  kernels::apply_mask(x.data<float>(), mask.data<bool>(), static_cast<float>(scale), x.numel(),
                      out.data<float>());
  return out;
}

enum Dropped : uint8_t { kElements, kChannels };

// 1 / (1 - p) where the input stays, and 0 where it does not.
Tensor noise_for(const Tensor& input, double p, Dropped dropped) {
  Dims sizes(input.sizes());
  if (dropped == kChannels) {
    check(input.dim() >= 2, "expected a batch with channels, but got shape {}", input.sizes());
    std::fill(sizes.begin() + 2, sizes.end(), 1);
  }
  return std::get<0>(native_dropout(ones(sizes, input.options()), p, true));
}

// Dropped elements take the value at which SELU saturates, and an affine map then restores a mean
// of 0 and a variance of 1.
Tensor drop_to_saturation(const Tensor& input, double p, Dropped dropped) {
  constexpr double kSaturation = -1.7580993408473766;
  if (p == 1) return input * 0;
  const double scale = 1 / std::sqrt((1 - p) * (1 + p * kSaturation * kSaturation));
  const Tensor keep = noise_for(input, p, dropped) != 0;
  return (where(keep, input, kSaturation) - p * kSaturation) * scale;
}

template <Dropped kDropped, bool kSaturates>
Tensor drop(const Tensor& input, double p, bool train) {
  check_probability(p);
  if (!train || p == 0 || input.numel() == 0) return input;
  if (kSaturates) return drop_to_saturation(input, p, kDropped);
  if (kDropped == kChannels) return input * noise_for(input, p, kDropped);
  return p == 1 ? input * 0 : std::get<0>(native_dropout(input, p, true));
}

template <Dropped kDropped, bool kSaturates>
void drop_in_place(const Tensor& self, double p, bool train) {
  const Tensor result = drop<kDropped, kSaturates>(self, p, train);
  if (!result.is_same(self)) copy_(self, result);
}

}  // namespace

const Op native_dropout_op =
    primitive("native_dropout(Tensor input, float p, bool? train) -> (Tensor, Tensor)",
              drop_elements)
        .gradient("input", "grad, result1, p, train",
                  [](const Tensor& grad, const Tensor& mask, double p, std::optional<bool> train) {
                    return native_dropout_backward(grad, mask,
                                                   train == false ? 1 : survivor_scale(p));
                  });

const Op native_dropout_backward_op =
    composite(
        "native_dropout_backward(Tensor grad_output, Tensor mask, float scale) -> Tensor",
        [](const Tensor& grad, const Tensor& mask, double scale) { return grad * mask * scale; })
        .kernel(fused_masking)
        .internal();

const Op dropout_op =
    composite("dropout(Tensor(a) input, float p, bool train) -> Tensor(a)", drop<kElements, false>);
const Op dropout_in_place_op =
    composite("dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
              drop_in_place<kElements, false>)
        .function_only();

const Op feature_dropout_op = composite(
    "feature_dropout(Tensor(a) input, float p, bool train) -> Tensor(a)", drop<kChannels, false>);
const Op feature_dropout_in_place_op =
    composite("feature_dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
              drop_in_place<kChannels, false>)
        .function_only();

const Op alpha_dropout_op = composite(
    "alpha_dropout(Tensor(a) input, float p, bool train) -> Tensor(a)", drop<kElements, true>);
const Op alpha_dropout_in_place_op =
    composite("alpha_dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
              drop_in_place<kElements, true>)
        .function_only();

const Op feature_alpha_dropout_op =
    composite("feature_alpha_dropout(Tensor(a) input, float p, bool train) -> Tensor(a)",
              drop<kChannels, true>);
const Op feature_alpha_dropout_in_place_op =
    composite("feature_alpha_dropout_(Tensor(a!) self, float p, bool train) -> Tensor(a!)",
              drop_in_place<kChannels, true>)
        .function_only();

}  // namespace rushlight
