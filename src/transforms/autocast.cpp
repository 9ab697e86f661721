#include "transforms/autocast.h"

#include <array>
#include <memory>
#include <unordered_map>

#include "core/deferred.h"
#include "core/suspend_layer.h"
#include "ops/define.h"
#include "ops/table.h"
#include "transforms/levels.h"

namespace rushlight::autocast {
namespace {

enum class Precision : uint8_t { Half, Single, Widest, OfParts };

// The layer sees a composite only under its own name, so those that are built on products, or on
// an operator that needs float32, are listed beside them.
constexpr std::string_view kHalfOps =
    "_addmm_activation, _convolution, addbmm, addmm, baddbmm, bmm, conv1d, conv2d, "
    "conv3d, conv_tbc, conv_transpose1d, conv_transpose2d, conv_transpose3d, "
    "dsmm, spmm, lstm, rnn_relu, rnn_relu_cell, rnn_tanh, rnn_tanh_cell, "
    "linalg_matmul, linalg_multi_dot, linalg_vecdot, linear, matmul, mm, prelu, "
    "scaled_dot_product_attention, tensordot";
constexpr std::string_view kSingleOps =
    "_lu_with_info, adaptive_avg_pool3d, adaptive_max_pool3d, avg_pool3d, binary_cross_entropy, "
    "binary_cross_entropy_with_logits, cdist, cholesky, cholesky_inverse, cholesky_solve, "
    "cosine_embedding_loss, cross_entropy_loss, ctc_loss, fake_quantize_per_tensor_affine, "
    "fft_fft, fft_fft2, fft_fftn, fft_hfft, fft_ifft, fft_ifft2, fft_ifftn, fft_ihfft, fft_irfft, "
    "fft_irfft2, fft_irfftn, fft_rfft, fft_rfft2, fft_rfftn, fractional_max_pool2d, "
    "fractional_max_pool3d, geqrf, grid_sampler, grid_sampler_2d, grid_sampler_3d, "
    "hinge_embedding_loss, huber_loss, inverse, kl_div, l1_loss, linalg_cholesky, "
    "linalg_cholesky_ex, linalg_cond, linalg_eig, linalg_eigh, linalg_eigvals, linalg_eigvalsh, "
    "linalg_householder_product, linalg_inv, linalg_inv_ex, linalg_lstsq, linalg_matrix_rank, "
    "linalg_qr, linalg_solve, linalg_svd, linalg_svdvals, linalg_tensorinv, linalg_tensorsolve, "
    "lu_solve, margin_ranking_loss, max_pool3d, max_unpool2d, max_unpool3d, mse_loss, "
    "multi_margin_loss, multilabel_margin_loss, nanquantile, nll_loss, nll_loss2d, nll_loss_nd, "
    "orgqr, ormqr, pinverse, poisson_nll_loss, polar, prod, qr, quantile, reflection_pad1d, "
    "reflection_pad2d, replication_pad1d, replication_pad2d, replication_pad3d, smooth_l1_loss, "
    "soft_margin_loss, stft, svd, trace, triangular_solve, triplet_margin_loss, view_as_complex";
// These must accept a half input beside float32 weights. cat and stack promote by themselves.
constexpr std::string_view kWidestOps = "gru, gru_cell, index_copy, inner, lstm_cell";
// These are a matrix product for some arguments only. An outer product by einsum, such as that of
// positions and frequencies, has to keep its precision.
constexpr std::string_view kOpenedOps = "chain_matmul, einsum";

using Precisions = std::unordered_map<const OpDef*, Precision>;

Precisions find_listed_ops() {
  std::unordered_map<std::string_view, Precision> by_name;
  for (const std::string_view name : split_list(kHalfOps)) by_name[name] = Precision::Half;
  for (const std::string_view name : split_list(kSingleOps)) by_name[name] = Precision::Single;
  for (const std::string_view name : split_list(kWidestOps)) by_name[name] = Precision::Widest;
  for (const std::string_view name : split_list(kOpenedOps)) by_name[name] = Precision::OfParts;
  Precisions precisions;
  for (const OpDef* op : all_ops()) {
    const auto listed = by_name.find(op->schema.name);
    if (listed != by_name.end() && op->written_arguments == 0) precisions[op] = listed->second;
  }
  return precisions;
}

struct CachedCast {
  // Held so that no other tensor takes its address.
  Tensor weight;
  Tensor cast;
  uint32_t version = 0;
};
using Cache = std::unordered_map<const TensorImpl*, CachedCast>;

struct DeviceSettings {
  bool enabled = false;
  std::optional<DType> dtype;
};

struct Settings {
  std::array<DeviceSettings, static_cast<int>(DeviceType::Lazy) + 1> devices;
  // The layer is on for the lazy device alone.
  bool spares_cpu = false;
  bool caches = true;
  int nesting = 0;
  // A plain pointer: when a thread ends, it may be too late to free tensors that Python has seen.
  Cache* cache = nullptr;
};
constinit thread_local Settings settings{};

DeviceSettings& settings_of(DeviceType device) {
  check(is_available(device), "the device type '{}' has no autocast", name_of(device));
  return settings.devices[static_cast<int>(device)];
}

// The lazy device follows its own settings if those are on, and otherwise the GPU's.
std::optional<DeviceType> settings_for(DeviceType device) {
  if (device == DeviceType::CPU && !settings.spares_cpu) return device;
  for (const DeviceType governor : {DeviceType::XLA, DeviceType::CUDA}) {
    if (is_lazy(device) && settings_of(governor).enabled) return governor;
  }
  return std::nullopt;
}

bool is_eligible(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  return (dtype == DType::Float32 || dtype == DType::Float16 || dtype == DType::BFloat16) &&
         settings_for(tensor.device().type) && !tensor.impl()->is_number;
}

bool is_cacheable(const Tensor& tensor) {
  const TensorImpl& impl = *tensor.impl();
  // Inside a function transform, a cast belongs to that transform's level.
  return settings.caches && impl.dtype == DType::Float32 && impl.layers == bit(Layer::Autograd) &&
         !impl.grad_fn && !impl.base && (thread_layers.included & ~bit(Layer::Lazy)) == 0;
}

Tensor cached_cast(const Tensor& weight, DType dtype) {
  if (!settings.cache) settings.cache = new Cache;
  if (const auto found = settings.cache->find(weight.impl()); found != settings.cache->end()) {
    const CachedCast& kept = found->second;
    if (kept.version == weight.version() && kept.cast.dtype() == dtype &&
        kept.cast.sizes() == weight.sizes() && kept.cast.requires_grad() == is_grad_enabled() &&
        kept.cast.impl()->is_inference == thread_layers.inference_mode) {
      return kept.cast;
    }
  }
  Tensor result = cast(weight, dtype);
  (*settings.cache)[weight.impl()] = {weight, result, weight.version()};
  return result;
}

DType dtype_for(Precision precision, const OpDef& op, Args args) {
  DeviceType device = DeviceType::CPU;
  for_each_tensor(args, op.tensor_arguments, [&](const Tensor& tensor) {
    if (is_lazy(tensor.device().type)) device = tensor.device().type;
  });
  const DType half = half_dtype(settings_for(device).value_or(DeviceType::CPU));
  if (precision != Precision::Widest) return precision == Precision::Half ? half : DType::Float32;
  const auto is_other = [&](const Tensor& t) { return is_eligible(t) && t.dtype() != half; };
  return transforms::any_tensor(args, op.tensor_arguments, is_other) ? DType::Float32 : half;
}

Result autocast_layer(const OpDef& op, Args args, LayerSet below) {
  static const Precisions precisions = find_listed_ops();
  const auto listed = precisions.find(&op);
  if (listed != precisions.end() && listed->second == Precision::OfParts) {
    return run_decomposition(op, args);
  }
  const SuspendLayer suspended(Layer::Autocast);
  if (listed == precisions.end()) return redispatch(op, args, below);
  const DType dtype = dtype_for(listed->second, op, args);
  const transforms::MappedArgs converted(op, args, [&](const Tensor& tensor, int) {
    if (!is_eligible(tensor) || tensor.dtype() == dtype) return tensor;
    return is_cacheable(tensor) ? cached_cast(tensor, dtype) : cast(tensor, dtype);
  });
  return redispatch(op, converted, below);
}

}  // namespace

bool is_available(DeviceType device) {
  return device != DeviceType::Meta && device != DeviceType::Lazy;
}

bool is_enabled(DeviceType device) {
  return device == DeviceType::CPU ? is_included(Layer::Autocast) && !settings.spares_cpu
                                   : settings_of(device).enabled;
}

void set_enabled(DeviceType device, bool enabled) {
  const bool on_cpu = device == DeviceType::CPU ? enabled : is_enabled(DeviceType::CPU);
  if (device != DeviceType::CPU) settings_of(device).enabled = enabled;
  const bool on_device = settings_for(DeviceType::XLA).has_value();
  settings.spares_cpu = on_device && !on_cpu;
  install_layer(Layer::Autocast, autocast_layer);
  set_included(Layer::Autocast, on_cpu || on_device);
}

DType half_dtype(DeviceType device) {
  const bool prefers_range = device == DeviceType::CPU || device == DeviceType::XLA;
  return settings_of(device).dtype.value_or(prefers_range ? DType::BFloat16 : DType::Float16);
}

void set_half_dtype(DeviceType device, DType dtype) { settings_of(device).dtype = dtype; }

bool is_cache_enabled() { return settings.caches; }
void set_cache_enabled(bool enabled) { settings.caches = enabled; }
void clear_cache() { const std::unique_ptr<Cache> dropped(std::exchange(settings.cache, nullptr)); }
int change_nesting(int change) { return settings.nesting += change; }

}  // namespace rushlight::autocast
