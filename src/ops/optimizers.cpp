// Whole optimiser steps over lists of parameters, each in one pass and one parallel region.
#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "core/threads.h"
#include "kernels/optimizer.h"
#include "ops/define.h"

namespace rushlight {
namespace {

// A parameter, its gradient, and then its state, of which unused parts are undefined.
template <size_t kCount>
using Group = std::array<Tensor, kCount>;

// The lists' k-th tensors. An empty list stands for state that is not in use.
template <size_t kCount>
std::vector<Group<kCount>> groups_of(const std::array<Tensors, kCount>& lists, size_t required) {
  std::vector<Group<kCount>> groups(lists[0].size());
  for (size_t part = 0; part < kCount; ++part) {
    const Tensors list = lists[part];
    if (list.empty() && part >= required) continue;
    check(list.size() == lists[0].size(), "expected {} tensors in each list, but one has {}",
          lists[0].size(), list.size());
    for (int64_t k = 0; k < list.size(); ++k) {
      check(list[k].sizes() == lists[0][k].sizes(),
            "parameter {} has shape {}, but its gradient or state has {}", k, lists[0][k].sizes(),
            list[k].sizes());
      groups[k][part] = list[k];
    }
  }
  return groups;
}

// Whether the tensors are float32 blocks of memory with their elements in one order.
bool is_fusable(Tensors group) {
  const Tensor& weights = group[0];
  return weights.has_data() && weights.is_dense() &&
         std::ranges::all_of(group, [&](const Tensor& t) {
           if (!t.defined()) return true;
           const bool alike =
               t.is_contiguous() ? weights.is_contiguous() : t.strides() == weights.strides();
           return alike && t.dtype() == DType::Float32 && !t.is_sparse() && !t.is_meta();
         });
}

// The updates of fusable parameters, which the threads share as if they were one array.
template <class Step, size_t kCount>
class FusedUpdates {
 public:
  using Arrays = std::array<float*, kCount>;

  void add(const Step& step, const Group<kCount>& group) {
    Update update{step, {}, total_, total_ + group[0].numel()};
    for (size_t i = 0; i < kCount; ++i) update.arrays[i] = group[i].template data_or_null<float>();
    total_ = update.end;
    updates_.push_back(update);
  }

  void run(void (*kernel)(const Step&, const Arrays&, int64_t)) const {
    const int64_t grain = has_shared_weights() ? total_ : grain_for(2);
    parallel_for(total_, grain, [&](int64_t begin, int64_t end) {
      for (const Update& update : updates_) {
        const int64_t first = std::max(begin, update.begin);
        const int64_t count = std::min(end, update.end) - first;
        if (count <= 0) continue;
        Arrays arrays = update.arrays;
        for (float*& array : arrays) array += array != nullptr ? first - update.begin : 0;
        kernel(update.step, arrays, count);
      }
    });
  }

 private:
  struct Update {
    Step step;
    Arrays arrays;
    int64_t begin;
    int64_t end;
  };

  // Weights that are listed twice must be updated in order.
  bool has_shared_weights() const {
    std::vector<std::pair<const float*, int64_t>> spans;
    spans.reserve(updates_.size());
    for (const Update& update : updates_)
      spans.emplace_back(update.arrays[0], update.end - update.begin);
    std::ranges::sort(spans);
    const auto overlaps = [](const auto& a, const auto& b) { return a.first + a.second > b.first; };
    return std::ranges::adjacent_find(spans, overlaps) != spans.end();
  }

  std::vector<Update> updates_;
  int64_t total_ = 0;
};

float narrowed(double value) { return static_cast<float>(value); }

template <bool kFused>
void sgd(Tensors params, Tensors grads, Tensors velocities, double lr, double momentum,
         double dampening, double weight_decay, bool nesterov, bool maximize, bool is_first) {
  const kernels::SgdStep step{narrowed(lr),
                              narrowed(momentum),
                              narrowed(1 - dampening),
                              narrowed(weight_decay),
                              nesterov,
                              maximize,
                              is_first};
  FusedUpdates<kernels::SgdStep, 3> fused;
  for (const Group<3>& group : groups_of<3>({params, grads, velocities}, momentum == 0 ? 2 : 3)) {
    if (kFused && is_fusable(group)) {
      fused.add(step, group);
      continue;
    }
    const auto& [weights, grad, velocity] = group;
    Tensor direction = maximize ? -grad : grad;
    if (weight_decay != 0) direction = add(direction, weights, weight_decay);
    if (velocity.defined()) {
      is_first ? copy_(velocity, direction)
               : add_(mul_(velocity, momentum), direction, 1 - dampening);
      direction = nesterov ? add(direction, velocity, momentum) : velocity;
    }
    add_(weights, direction, -lr);
  }
  fused.run([](const kernels::SgdStep& each, const auto& arrays, int64_t count) {
    kernels::sgd_step(each, arrays[0], arrays[1], arrays[2], count);
  });
}

// Adds one to a step count and returns it.
template <bool kFused>
double advance(const Tensor& step) {
  if (!kFused) return item(add_(step, 1)).to<double>();
  const Scalar count = Scalar::load(step.bytes(), step.dtype()).to<double>() + 1;
  count.store(step.bytes(), step.dtype());
  return count.to<double>();
}

template <bool kFused>
void adam(Tensors params, Tensors grads, Tensors means, Tensors squares, Tensors max_squares,
          Tensors steps, double lr, double beta1, double beta2, double eps, double weight_decay,
          bool decoupled, bool maximize) {
  std::vector<Group<5>> groups = groups_of<5>({params, grads, means, squares, max_squares}, 4);
  check(steps.size() == params.size(), "expected {} step counts, but got {}", params.size(),
        steps.size());
  for (const Tensor& step : steps) {
    check(step.numel() == 1, "a step count is one number, but got shape {}", step.sizes());
  }
  const double shrink = decoupled ? 1 - lr * weight_decay : 1;
  const double penalty = decoupled ? 0 : weight_decay;

  FusedUpdates<kernels::AdamStep, 5> fused;
  for (int64_t k = 0; k < params.size(); ++k) {
    const double count = advance<kFused>(steps[k]);
    const double step_size = lr / (1 - std::pow(beta1, count));
    const double root_scale = 1 / std::sqrt(1 - std::pow(beta2, count));
    if (kFused && is_fusable(groups[k])) {
      fused.add(
          {narrowed(shrink), narrowed(penalty), narrowed(1 - beta1), narrowed(beta2),
           narrowed(1 - beta2), narrowed(step_size), narrowed(root_scale), narrowed(eps), maximize},
          groups[k]);
      continue;
    }
    // A complex weight is two real ones.
    for (Tensor& tensor : groups[k]) {
      if (tensor.defined() && is_complex(tensor.dtype())) tensor = view_as_real(tensor);
    }
    const auto& [weights, grad, mean, square, max_square] = groups[k];
    if (shrink != 1) mul_(weights, shrink);
    Tensor direction = maximize ? -grad : grad;
    if (penalty != 0) direction = add(direction, weights, penalty);
    lerp_(mean, direction, 1 - beta1);
    addcmul_(mul_(square, beta2), direction, direction, 1 - beta2);
    const Tensor spread = max_square.defined() ? clamp_min_(max_square, square) : square;
    addcdiv_(weights, mean, sqrt(spread) * root_scale + eps, -step_size);
  }
  fused.run([](const kernels::AdamStep& each, const auto& arrays, int64_t count) {
    kernels::adam_step(each, arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], count);
  });
}

}  // namespace

// There are no buffers without momentum. The first step fills them without reading them.
const Op sgd_step_op = composite(
                           "_sgd_step_(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] "
                           "momentum_buffers, *, float lr, float momentum, float dampening, float "
                           "weight_decay, bool nesterov, bool maximize, bool is_first_step) -> ()",
                           sgd<false>)
                           .kernel(sgd<true>)
                           .internal();

// max_exp_avg_sqs is empty except for AMSGrad. The step counts are advanced here.
const Op adam_step_op = composite(
                            "_adam_step_(Tensor(a!)[] params, Tensor[] grads, Tensor(b!)[] "
                            "exp_avgs, Tensor(c!)[] exp_avg_sqs, Tensor(d!)[] max_exp_avg_sqs, "
                            "Tensor(e!)[] steps, *, float lr, float beta1, float beta2, float eps, "
                            "float weight_decay, bool decoupled_weight_decay, bool maximize) -> ()",
                            adam<false>)
                            .kernel(adam<true>)
                            .internal();

}  // namespace rushlight
