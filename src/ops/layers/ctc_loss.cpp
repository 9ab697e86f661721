// Connectionist temporal classification (Graves et al., 2006), by the forward-backward algorithm.
#include <cmath>
#include <limits>

#include "ops/layers/losses.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

// The terms are float32 or float64, as T says, but the running logarithm is always float64.
template <class T>
double log_sum(double a, double b, double c) {
  if (a < b) std::swap(a, b);
  if (a < c) std::swap(a, c);
  if (a == kImpossible) return a + b + c;
  const auto share = [a](double x) { return x - a < -40 ? 0 : std::exp(static_cast<T>(x - a)); };
  return a + std::log(1 + share(b) + share(c));
}

// One sample: its labels, with a blank before, between and after them, against its frames.
template <class T>
class Alignment {
 public:
  Alignment(const T* log_probs, int64_t frame_stride, int64_t frames, Ints labels, int64_t blank)
      : log_probs_(log_probs),
        frame_stride_(frame_stride),
        frames_(frames),
        states_(2 * labels.size() + 1, blank) {
    for (int64_t i = 0; i < labels.size(); ++i) states_[2 * i + 1] = labels[i];
  }

  // Row t of `arrivals` gets the log-probability of reaching each state just before frame t emits.
  double log_likelihood(double* arrivals, int64_t row_stride) const {
    std::vector<double> paths = start();
    for (int64_t t = 0; t < frames_; ++t) advance(paths, t, false, arrivals + t * row_stride);
    return log_sum<T>(paths.back(), paths[paths.size() - 2], kImpossible);
  }

  // Subtracts `scale` times each class's share of the paths at each frame.
  void subtract_posteriors(const double* arrivals, int64_t row_stride, double log_total, T scale,
                           T* out) const {
    std::vector<double> paths = start(), unused(states_.size());
    const int64_t last = std::ssize(states_) - 1;
    for (int64_t t = frames_ - 1; t >= 0; --t) {
      advance(paths, t, true, unused.data());
      for (int64_t s = 0; s <= last; ++s) {
        const double log_share = arrivals[t * row_stride + s] + paths[kLead + last - s] - log_total;
        if (!(log_share < -80))
          out[t * frame_stride_ + states_[s]] -= scale * std::exp(static_cast<T>(log_share));
      }
    }
  }

 private:
  // Two impossible states come first, so that every state has two before it.
  static constexpr int64_t kLead = 2;

  std::vector<double> start() const {
    std::vector<double> paths(kLead + states_.size(), kImpossible);
    paths[kLead] = 0;
    return paths;
  }

  // A path stays, moves on, or skips the blank between two different labels.
  void advance(std::vector<double>& paths, int64_t t, bool reversed, double* arrivals) const {
    const int64_t last = std::ssize(states_) - 1;
    const auto state = [&](int64_t s) { return states_[reversed ? last - s : s]; };
    for (int64_t s = last; s >= 0; --s) {
      double* here = &paths[kLead + s];
      const bool skips = s >= 2 && state(s) != state(s - 2);
      arrivals[s] = log_sum<T>(here[0], here[-1], skips ? here[-2] : kImpossible);
      *here = arrivals[s] + log_probs_[t * frame_stride_ + state(s)];
    }
  }

  const T* log_probs_;
  int64_t frame_stride_;
  int64_t frames_;
  std::vector<int64_t> states_;
};

// The arguments, checked and packed.
class Batch {
 public:
  Batch(const Tensor& log_probs, const Tensor& targets, Ints input_lengths, Ints target_lengths,
        int64_t blank)
      : log_probs_(packed(log_probs)),
        labels_(packed(targets, DType::Int64)),
        frames_(input_lengths),
        lengths_(target_lengths),
        blank_(blank) {
    check(log_probs.dim() == 3 && log_probs.numel() > 0,
          "expected log_probs of shape (frames, batch, classes) and not empty, but got {}",
          log_probs.sizes());
    check(is_integer(targets.dtype()) || is_floating(targets.dtype()),
          "expected class indices, but got {}", targets.dtype());
    const int64_t batch = log_probs.size(1), classes = log_probs.size(2);
    check(blank >= 0 && blank < classes, "blank {} is out of range for {} classes", blank, classes);
    check(frames_.size() == batch && lengths_.size() == batch,
          "expected lengths for each of {} samples, but got {} and {}", batch, frames_, lengths_);
    const bool is_padded = targets.dim() == 2;
    check(is_padded ? targets.size(0) == batch : targets.dim() == 1,
          "expected targets in one row or in {}, but got shape {}", batch, targets.sizes());
    int64_t total = 0;
    for (int64_t b = 0; b < batch; ++b) {
      check(frames_[b] >= 0 && frames_[b] <= log_probs.size(0),
            "input length {} is out of range for {} frames", frames_[b], log_probs.size(0));
      check(lengths_[b] >= 0 && lengths_[b] <= targets.size(-1),
            "target length {} is out of range for targets of shape {}", lengths_[b],
            targets.sizes());
      starts_.push_back(is_padded ? b * targets.size(1) : total);
      total = checked_add(total, lengths_[b]);
      states_ = std::max(states_, 2 * lengths_[b] + 1);
    }
    check(is_padded || total == targets.numel(),
          "the target lengths add up to {}, but there are {} targets", total, targets.numel());
    for (int64_t b = 0; b < batch && targets.has_data(); ++b) {
      for (const int64_t& label : labels_of(b))
        check(label >= 0 && label < classes, "target {} is out of range for {} classes", label,
              classes);
    }
  }

  Dims table_sizes() const { return {log_probs_.size(1), log_probs_.size(0), states_}; }

  // Calls body(b, alignment) for each sample, on the thread pool.
  template <class T>
  void for_each_sample(FunctionRef<void(int64_t, const Alignment<T>&)> body) const {
    const int64_t classes = log_probs_.size(2), batch = log_probs_.size(1);
    parallel_for(log_probs_.has_data() ? batch : 0, grain_for(32 * log_probs_.size(0) * states_),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t b = begin; b < end; ++b) {
                     body(b, Alignment<T>(log_probs_.data<T>() + b * classes, batch * classes,
                                          frames_[b], labels_of(b), blank_));
                   }
                 });
  }

 private:
  Ints labels_of(int64_t b) const { return {labels_.data<int64_t>() + starts_[b], lengths_[b]}; }

  Tensor log_probs_;
  Tensor labels_;
  Ints frames_;
  Ints lengths_;
  int64_t blank_;
  Dims starts_;
  int64_t states_ = 1;
};

// The losses are float64, as the gradient subtracts them from sums of their own size.
std::tuple<Tensor, Tensor> align(const Tensor& log_probs, const Tensor& targets, Ints input_lengths,
                                 Ints target_lengths, int64_t blank, bool /*zero_infinity*/) {
  const Batch batch(log_probs, targets, input_lengths, target_lengths, blank);
  const Tensor arrivals = zeros(batch.table_sizes(), log_probs.options(DType::Float64));
  const Tensor losses = allocate(log_probs.size(1), arrivals.options());
  visit<float, double>(log_probs.dtype(), [&]<class T>() {
    batch.for_each_sample<T>([&](int64_t b, const Alignment<T>& alignment) {
      losses.data<double>()[b] = -alignment.log_likelihood(
          arrivals.data<double>() + b * arrivals.stride(0), arrivals.size(2));
    });
  });
  return {losses, arrivals};
}

// As in PyTorch, this is the gradient of the scores before their log_softmax, which passes through
// that unchanged: the probabilities less the posteriors.
Tensor align_backward(const Tensor& grad, const Tensor& log_probs, const Tensor& targets,
                      Ints input_lengths, Ints target_lengths, const Tensor& losses,
                      const Tensor& arrivals, int64_t blank, bool zero_infinity) {
  const Batch batch(log_probs, targets, input_lengths, target_lengths, blank);
  const int64_t classes = log_probs.size(2);
  check(arrivals.sizes() == Ints(batch.table_sizes()) && arrivals.is_contiguous() &&
            losses.is_contiguous() && losses.sizes() == Ints(log_probs.size(1)) &&
            grad.sizes() == losses.sizes(),
        "the results of the forward pass do not suit log_probs of shape {}", log_probs.sizes());
  const Tensor scales = packed(grad, log_probs.dtype());
  Tensor out = mul_(exp(packed(log_probs)), unsqueeze(scales, 1));
  visit<float, double>(log_probs.dtype(), [&]<class T>() {
    batch.for_each_sample<T>([&](int64_t b, const Alignment<T>& alignment) {
      const double loss = losses.data<double>()[b];
      T* own = out.data<T>() + b * classes;
      alignment.subtract_posteriors(arrivals.data<double>() + b * arrivals.stride(0),
                                    arrivals.size(2), -loss, scales.data<T>()[b], own);
      for (int64_t t = zero_infinity && loss == -kImpossible ? 0 : input_lengths[b];
           t < out.size(0); ++t) {
        std::fill_n(own + t * out.size(1) * classes, classes, T{0});
      }
    });
  });
  return out;
}

Tensor reduced_ctc(const Tensor& log_probs, const Tensor& targets, Ints input_lengths,
                   Ints target_lengths, int64_t blank, int64_t reduction, bool zero_infinity) {
  const bool is_single = log_probs.dim() == 2;
  Tensor losses = std::get<0>(_ctc_loss(is_single ? unsqueeze(log_probs, 1) : log_probs, targets,
                                        input_lengths, target_lengths, blank, zero_infinity));
  if (zero_infinity) losses = masked_fill(losses, losses == -kImpossible, 0);
  if (reduction == kMeanReduction && losses.has_data()) {
    const Tensor lengths = allocate(target_lengths.size(), losses.options(DType::Int64));
    std::copy(target_lengths.begin(), target_lengths.end(), lengths.data<int64_t>());
    losses = losses / clamp_min(lengths, 1);
  }
  return cast(reduced_loss(is_single ? squeeze(losses) : losses, reduction), log_probs.dtype());
}

Dims lengths_in(const Tensor& lengths) {
  check(is_integer(lengths.dtype()), "expected integer lengths, but got {}", lengths.dtype());
  const Tensor values = packed(lengths, DType::Int64);
  return Ints(values.data<int64_t>(), values.numel());
}

}  // namespace

const Op ctc_primitive_op =
    primitive(
        "_ctc_loss(Tensor log_probs, Tensor targets, int[] input_lengths, int[] target_lengths, "
        "int blank=0, bool zero_infinity=False) -> (Tensor, Tensor)",
        align)
        .gradient("log_probs",
                  "grad, log_probs, targets, input_lengths, target_lengths, result, result1, "
                  "blank, zero_infinity",
                  _ctc_loss_backward)
        .internal();

const Op ctc_backward_op =
    primitive(
        "_ctc_loss_backward(Tensor grad, Tensor log_probs, Tensor targets, int[] input_lengths, "
        "int[] target_lengths, Tensor neg_log_likelihood, Tensor log_alpha, int blank, bool "
        "zero_infinity=False) -> Tensor",
        align_backward)
        .internal();

const Op ctc_loss_tensor_op =
    composite(
        "ctc_loss.Tensor(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor "
        "target_lengths, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
        [](const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
           const Tensor& target_lengths, int64_t blank, int64_t reduction, bool zero_infinity) {
          return reduced_ctc(log_probs, targets, lengths_in(input_lengths),
                             lengths_in(target_lengths), blank, reduction, zero_infinity);
        })
        .computes_in_float32();

const Op ctc_loss_op =
    composite(
        "ctc_loss.IntList(Tensor log_probs, Tensor targets, int[] input_lengths, int[] "
        "target_lengths, int blank=0, int reduction=1, bool zero_infinity=False) -> Tensor",
        reduced_ctc)
        .computes_in_float32();

}  // namespace rushlight
