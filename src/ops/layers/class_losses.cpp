// The negative log-likelihood of class indices, and cross-entropy.
#include <cmath>

#include "kernels/layers/loss.h"
#include "ops/layers/losses.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

using LossAndWeight = std::tuple<Tensor, Tensor>;

int64_t class_dim(Ints sizes) { return sizes.size() > 1 ? 1 : 0; }

// The class of each sample of scores of shape (classes) or (batch, classes, ...), checked.
class Targets {
 public:
  Targets(Ints sizes, DType dtype, const Tensor& target, const Tensor& weight, int64_t reduction,
          int64_t ignore_index)
      : reduction_(reduction), ignored_(ignore_index) {
    check_reduction(reduction);
    check<ErrorKind::Value>(!sizes.empty(), "expected scores with at least 1 dimension");
    if (!is_floating(dtype)) fail_unsupported(dtype);
    classes = sizes[class_dim(sizes)];
    inner = product(sizes.drop_first(class_dim(sizes) + 1));
    sample_sizes = sizes;
    sample_sizes.erase_at(class_dim(sizes));
    check_target(sizes, target);
    if (weight.defined()) {
      check(weight.sizes() == Ints(classes) && weight.dtype() == dtype,
            "expected a weight of {} for each of {} classes, but got {} of shape {}", dtype,
            classes, weight.dtype(), weight.sizes());
    }
    target_ = packed(target, DType::Int64);
    weight_ = packed(weight, DType::Float64);
    if (!target.has_data()) return;
    count = target.numel();
    labels_ = target_.data<int64_t>();
    weights_ = weight_.data_or_null<double>();
    for (int64_t i = 0; i < count; ++i) {
      check<ErrorKind::Index>(is_ignored(i) || (labels_[i] >= 0 && labels_[i] < classes),
                              "target {} is out of bounds for {} classes", labels_[i], classes);
    }
  }

  bool is_ignored(int64_t i) const { return labels_[i] == ignored_; }
  double weight(int64_t i) const { return weights_ ? weights_[labels_[i]] : 1; }
  // Of the sample's own class among the packed scores.
  int64_t position(int64_t i) const {
    return inner == 1 ? i * classes + labels_[i]
                      : (i / inner * classes + labels_[i]) * inner + i % inner;
  }

  // Weighs and reduces loss_of(i), which is asked only for the samples that count.
  LossAndWeight reduce(const Options& options, FunctionRef<double(int64_t)> loss_of) const {
    const bool keeps = reduction_ == kNoReduction;
    const Options wide = options.with(DType::Float64);
    const Tensor out = allocate(keeps ? Ints(sample_sizes) : Ints(), wide),
                 weights = allocate({}, wide);
    if (weights.has_data()) {
      double *losses = out.data<double>(), total = 0, total_weight = 0;
      for (int64_t i = 0; i < count; ++i) {
        const double loss = is_ignored(i) ? 0 : weight(i) * loss_of(i);
        if (keeps) losses[i] = loss;
        total += loss;
        total_weight += is_ignored(i) ? 0 : weight(i);
      }
      if (!keeps) *losses = reduction_ == kMeanReduction ? total / total_weight : total;
      *weights.data<double>() = total_weight;
    }
    return {packed(out, *options.dtype), packed(weights, *options.dtype)};
  }

  // The gradient of each sample's loss before its weighing, or 0 where it is ignored.
  std::vector<double> slopes(const Tensor& grad, const Tensor& total_weight) const {
    const bool keeps = reduction_ == kNoReduction;
    check(grad.numel() == (keeps ? count : 1), "a gradient of shape {} does not suit this loss",
          grad.sizes());
    const Tensor wide = packed(grad, DType::Float64);
    const double* grads = wide.data<double>();
    const double share = reduction_ == kMeanReduction ? 1 / item(total_weight).to<double>() : 1;
    std::vector<double> result(count);
    for (int64_t i = 0; i < count; ++i) {
      if (!is_ignored(i)) result[i] = grads[keeps ? i : 0] * weight(i) * share;
    }
    return result;
  }

  int64_t count = 0;
  int64_t classes;
  int64_t inner;
  Dims sample_sizes;

 private:
  void check_target(Ints sizes, const Tensor& target) const {
    check(sizes.size() > 2 || target.dim() <= 1,
          "expected one class index per sample of scores {}, but got a target of shape {}", sizes,
          target.sizes());
    const int64_t batch = sizes.size() > 1 ? sizes[0] : 1;
    check<ErrorKind::Value>(batch == (target.dim() > 0 ? target.size(0) : 1),
                            "the batch sizes of scores {} and target {} differ", sizes,
                            target.sizes());
    check(sizes.size() == 1 || target.sizes() == Ints(sample_sizes),
          "expected a target of shape {}, but got {}", Ints(sample_sizes), target.sizes());
    check(target.dtype() == DType::Int64 || target.dtype() == DType::UInt8,
          "expected class indices of torch.int64 or torch.uint8, but got {}", target.dtype());
  }

  int64_t reduction_;
  int64_t ignored_;
  Tensor target_;
  Tensor weight_;
  const int64_t* labels_ = nullptr;
  const double* weights_ = nullptr;
};

LossAndWeight negative_log_likelihood(const Tensor& self, const Tensor& target,
                                      const Tensor& weight, int64_t reduction,
                                      int64_t ignore_index) {
  const Targets targets(self.sizes(), self.dtype(), target, weight, reduction, ignore_index);
  const Tensor scores = packed(self);
  return visit<float, double>(self.dtype(), [&]<class T>() {
    return targets.reduce(self.options(),
                          [&](int64_t i) { return -scores.data<T>()[targets.position(i)]; });
  });
}

Tensor spread_to_classes(const Tensor& grad, Ints sizes, const Tensor& target, const Tensor& weight,
                         int64_t reduction, int64_t ignore_index, const Tensor& total_weight) {
  const Targets targets(sizes, grad.dtype(), target, weight, reduction, ignore_index);
  Tensor out = zeros(sizes, grad.options());
  if (!out.has_data()) return out;
  const std::vector<double> slopes = targets.slopes(grad, total_weight);
  visit<float, double>(out.dtype(), [&]<class T>() {
    T* grads = out.data<T>();
    for (int64_t i = 0; i < targets.count; ++i) {
      if (!targets.is_ignored(i)) grads[targets.position(i)] = static_cast<T>(-slopes[i]);
    }
  });
  return out;
}

void check_score_rows(const Tensor& self) {
  check(self.dim() == 2 && self.dtype() == DType::Float32,
        "expected a matrix of torch.float32, but got {} of shape {}", self.dtype(), self.sizes());
}

// The third result holds a SoftmaxScale for each row, which spares keeping the probabilities.
std::tuple<Tensor, Tensor, Tensor> fused_cross_entropy(const Tensor& self, const Tensor& target,
                                                       const Tensor& weight, int64_t reduction,
                                                       int64_t ignore_index) {
  check_score_rows(self);
  const Targets targets(self.sizes(), self.dtype(), target, weight, reduction, ignore_index);
  const Tensor logits = packed(self), saved = zeros({self.size(0), 2}, self.options());
  const int64_t n = targets.classes, rows = self.has_data() ? targets.count : 0;
  const float* x = rows > 0 ? logits.data<float>() : nullptr;
  auto* scales = reinterpret_cast<kernels::SoftmaxScale*>(rows > 0 ? saved.bytes() : nullptr);
  const Scratch<float> losses(targets.count);
  parallel_for(rows, grain_for(2 * n + 32), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (targets.is_ignored(i)) continue;
      scales[i] = kernels::softmax_scale(x + i * n, n);
      losses[i] = std::log(scales[i].total) + (scales[i].peak - x[targets.position(i)]);
    }
  });
  const LossAndWeight result = targets.reduce(self.options(), [&](int64_t i) { return losses[i]; });
  return {std::get<0>(result), std::get<1>(result), saved};
}

std::optional<Tensor> fused_backward(const Tensor& grad, const Tensor& self, const Tensor& target,
                                     const Tensor& weight, int64_t reduction, int64_t ignore_index,
                                     const Tensor& total_weight, const Tensor& saved) {
  if (!self.has_data()) return std::nullopt;
  check_score_rows(self);
  const Targets targets(self.sizes(), self.dtype(), target, weight, reduction, ignore_index);
  check(saved.numel() == 2 * targets.count && saved.is_contiguous(),
        "the saved scales do not suit the scores");
  const std::vector<double> slopes = targets.slopes(grad, total_weight);
  const Tensor logits = packed(self), out = allocate(self.sizes(), self.options());
  const auto* scales = reinterpret_cast<const kernels::SoftmaxScale*>(saved.data<float>());
  const int64_t n = targets.classes;
  parallel_for(targets.count, grain_for(2 * n + 16), [&](int64_t begin, int64_t end) {
    const float* x = logits.data<float>();
    float* dx = out.data<float>();
    for (int64_t i = begin; i < end; ++i) {
      if (targets.is_ignored(i)) {
        std::fill_n(dx + i * n, n, 0.0F);
        continue;
      }
      const auto slope = static_cast<float>(slopes[i]);
      kernels::scaled_softmax(x + i * n, n, scales[i], slope, dx + i * n);
      dx[targets.position(i)] -= slope;
    }
  });
  return out;
}

Tensor along_classes(const Tensor& weight, const Tensor& scores) {
  if (!weight.defined()) return weight;
  const int64_t dim = class_dim(scores.sizes());
  check(weight.sizes() == Ints(scores.size(dim)),
        "expected a weight for each of {} classes, but got shape {}", scores.size(dim),
        weight.sizes());
  return view(weight, joined(scores.size(dim), Dims(scores.dim() - dim - 1, 1)));
}

Tensor entropy_of_probabilities(const Tensor& self, const Tensor& target, const Tensor& weight,
                                int64_t reduction, int64_t ignore_index, double smoothing) {
  check(is_floating(target.dtype()),
        "a target of the scores' shape {} must hold probabilities, but it is of {}", self.sizes(),
        target.dtype());
  check(ignore_index < 0, "ignore_index={} cannot apply to class probabilities", ignore_index);
  const int64_t dim = class_dim(self.sizes());
  const Tensor log_probs = log_softmax(self, dim);
  const Tensor wanted =
      smoothing > 0 ? target * (1 - smoothing) + smoothing / static_cast<double>(self.size(dim))
                    : target;
  const Tensor losses = -sum(weighted(log_probs * wanted, along_classes(weight, self)), dim);
  return reduced_loss(losses, reduction);
}

Tensor smoothed_entropy(const Tensor& log_probs, const Tensor& target, const Tensor& weight,
                        int64_t reduction, int64_t ignore_index, double smoothing) {
  const int64_t dim = class_dim(log_probs.sizes());
  const auto [picked, total_weight] =
      nll_loss_forward(log_probs, target, weight, reduction, ignore_index);
  const Tensor all_classes = -sum(weighted(log_probs, along_classes(weight, log_probs)), dim);
  Tensor uniform = where(reshape(target, all_classes.sizes()) == ignore_index, 0, all_classes);
  if (reduction != kNoReduction) uniform = sum(uniform);
  if (reduction == kMeanReduction) uniform = uniform / total_weight;
  return picked * (1 - smoothing) +
         uniform * (smoothing / static_cast<double>(log_probs.size(dim)));
}

Tensor any_cross_entropy(const Tensor& self, const Tensor& target, const Tensor& weight,
                         int64_t reduction, int64_t ignore_index, double smoothing) {
  check(smoothing <= 1, "label_smoothing must be from 0 to 1, but got {}", smoothing);
  if (self.sizes() == target.sizes()) {
    return entropy_of_probabilities(self, target, weight, reduction, ignore_index, smoothing);
  }
  if (self.dim() == 2 && self.dtype() == DType::Float32 && smoothing <= 0) {
    return std::get<0>(_fused_cross_entropy(self, target, weight, reduction, ignore_index));
  }
  const Tensor log_probs = log_softmax(self, class_dim(self.sizes()));
  if (smoothing > 0)
    return smoothed_entropy(log_probs, target, weight, reduction, ignore_index, smoothing);
  return nll_loss(log_probs, target, weight, reduction, ignore_index);
}

}  // namespace

const Op nll_loss_forward_op =
    primitive(
        "nll_loss_forward(Tensor self, Tensor target, Tensor? weight, int reduction, int "
        "ignore_index) -> (Tensor output, Tensor total_weight)",
        negative_log_likelihood)
        .computes_in_float32()
        .gradient("self", "grad, self.sizes, target, weight, reduction, ignore_index, total_weight",
                  [](const Tensor& grad, Ints sizes, const Tensor& target, const Tensor& weight,
                     int64_t reduction, int64_t ignore_index, const Tensor& total_weight) {
                    return _nll_loss_backward(grad, sizes, target, weight, reduction, ignore_index,
                                              total_weight);
                  })
        .internal();

const Op nll_loss_backward_op =
    primitive(
        "_nll_loss_backward(Tensor grad_output, int[] sizes, Tensor target, Tensor? weight, int "
        "reduction, int ignore_index, Tensor total_weight) -> Tensor",
        spread_to_classes)
        .computes_in_float32()
        .gradient("grad_output", "grad, target, weight, reduction, ignore_index",
                  [](const Tensor& grad, const Tensor& target, const Tensor& weight,
                     int64_t reduction, int64_t ignore_index) {
                    return nll_loss(grad, target, weight, reduction, ignore_index);
                  })
        .internal();

const Op nll_loss_op =
    composite(
        "nll_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int "
        "ignore_index=-100) -> Tensor",
        [](const Tensor& self, const Tensor& target, const Tensor& weight, int64_t reduction,
           int64_t ignore_index) {
          return std::get<0>(nll_loss_forward(self, target, weight, reduction, ignore_index));
        })
        .computes_in_float32()
        .internal();

const Op fused_cross_entropy_op =
    primitive(
        "_fused_cross_entropy(Tensor self, Tensor target, Tensor? weight, int reduction, int "
        "ignore_index) -> (Tensor, Tensor, Tensor)",
        fused_cross_entropy)
        .gradient("self", "grad, self, target, weight, reduction, ignore_index, result1, result2",
                  _fused_cross_entropy_backward)
        .internal();

const Op fused_cross_entropy_backward_op =
    composite(
        "_fused_cross_entropy_backward(Tensor grad_output, Tensor self, Tensor target, Tensor? "
        "weight, int reduction, int ignore_index, Tensor total_weight, Tensor scales) -> Tensor",
        [](const Tensor& grad, const Tensor& self, const Tensor& target, const Tensor& weight,
           int64_t reduction, int64_t ignore_index, const Tensor& total_weight,
           const Tensor& /*scales*/) {
          const Tensor picked = _nll_loss_backward(grad, self.sizes(), target, weight, reduction,
                                                   ignore_index, total_weight);
          return picked - softmax(self, 1) * sum(picked, 1, true);
        })
        .kernel(fused_backward)
        .internal();

const Op cross_entropy_loss_op =
    promoting_composite(
        "cross_entropy_loss(Tensor self, Tensor target, Tensor? weight=None, int reduction=1, int "
        "ignore_index=-100, float label_smoothing=0.0) -> Tensor",
        any_cross_entropy)
        .internal();

}  // namespace rushlight
