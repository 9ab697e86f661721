#include "distributed/reducer.h"

#include <algorithm>
#include <map>

#include "autograd/accumulate.h"
#include "autograd/after_backward.h"
#include "distributed/collectives.h"
#include "ops/ops.h"

namespace rushlight::distributed {

class Reducer::Watcher final : public autograd::Hook {
 public:
  Watcher(std::weak_ptr<Reducer> reducer, int64_t parameter)
      : reducer_(std::move(reducer)), parameter_(parameter) {}

  void run(autograd::Grads& /*grads*/, const autograd::Grads& /*incoming*/) override {
    if (const auto reducer = reducer_.lock()) reducer->note_arrival(parameter_);
  }
  bool expired() const override { return reducer_.expired(); }

 private:
  std::weak_ptr<Reducer> reducer_;
  int64_t parameter_;
};

std::shared_ptr<Reducer> Reducer::create(GroupPtr group, std::vector<Tensor> parameters,
                                         const std::vector<bool>& sparse, Options options) {
  check<ErrorKind::Value>(sparse.size() == parameters.size() && !options.bucket_bytes.empty(),
                          "a reducer needs a mark for each parameter, and a size for its buckets");
  auto reducer = std::make_shared<Reducer>();
  reducer->group_ = std::move(group);
  reducer->is_learning_ = options.is_static;
  reducer->options_ = std::move(options);
  for (Tensor& parameter : parameters) {
    const int64_t position = std::ssize(reducer->slots_);
    Slot& slot = reducer->slots_.emplace_back();
    slot.accumulator = autograd::accumulator_of(parameter);
    slot.accumulator->extras().after.add(make_ref<Watcher>(reducer, position));
    slot.parameter = std::move(parameter);
  }
  reducer->assign_buckets(sparse);
  return reducer;
}

// Backward reaches the parameters in about the reverse of their order.
void Reducer::assign_buckets(const std::vector<bool>& sparse) {
  const NoGrad no_grad;
  std::vector<int64_t> lengths;
  std::map<DType, int64_t> open;
  for (int64_t p = std::ssize(slots_) - 1; p >= 0; --p) {
    if (sparse[p]) continue;
    Slot& slot = slots_[p];
    const auto [entry, is_new] = open.emplace(slot.parameter.dtype(), std::ssize(buckets_));
    if (is_new) {
      buckets_.emplace_back();
      lengths.push_back(0);
    }
    slot.bucket = entry->second;
    slot.offset = lengths[slot.bucket];
    buckets_[slot.bucket].members.push_back(p);
    lengths[slot.bucket] += slot.parameter.numel();
    const std::vector<int64_t>& limits = options_.bucket_bytes;
    const int64_t limit = limits[std::min<int64_t>(slot.bucket, std::ssize(limits) - 1)];
    if (lengths[slot.bucket] * slot.parameter.itemsize() >= limit) open.erase(entry);
  }
  for (int64_t b = 0; b < std::ssize(buckets_); ++b) {
    Bucket& bucket = buckets_[b];
    bucket.buffer = zeros(lengths[b], {slots_[bucket.members[0]].parameter.dtype(), Device()});
    for (const int64_t p : bucket.members) slots_[p].view = view_in(bucket.buffer, p);
  }
}

Tensor Reducer::view_in(const Tensor& buffer, int64_t parameter) const {
  const Slot& slot = slots_.at(parameter);
  const Tensor& like = slot.parameter;
  check(buffer.is_contiguous() && slot.offset + like.numel() <= buffer.numel(),
        "a buffer of shape {} is too small for its bucket, or not contiguous", buffer.sizes());
  const Dims strides = like.is_dense() ? Dims(like.strides()) : contiguous_strides(like.sizes());
  return restrided(buffer, like.sizes(), strides, buffer.offset() + slot.offset);
}

void Reducer::prepare(bool reduces) {
  // Buckets may still be on their way if the last backward pass raised.
  for (const auto& result : std::exchange(results_, {})) result();
  for (Slot& slot : slots_) slot.arrivals = 0;
  is_armed_ = reduces;
  is_in_pass_ = false;
}

void Reducer::begin_pass() {
  if (!is_armed_ || is_in_pass_) return;
  autograd::run_after_backward([self = shared_from_this()] { self->finish_pass(); });
  is_in_pass_ = true;
}

// A pass that only asks for some gradients, as for a penalty, leaves the reducing to the next.
void Reducer::note_output() {
  if (autograd::is_in_whole_backward()) begin_pass();
}

void Reducer::note_arrival(int64_t parameter) {
  Slot& slot = slots_[parameter];
  slot.was_used = true;
  if (!is_armed_) return;
  begin_pass();
  ++slot.arrivals;
  if (slot.bucket < 0 || is_learning_) return;
  check(slot.bucket >= std::ssize(results_),
        "the gradient of parameter {} was added to after it had been sent; for layers that are "
        "recomputed, pass use_reentrant=False to checkpoint, or static_graph=True here",
        parameter);
  while (results_.size() < buckets_.size() && is_ready(buckets_[results_.size()])) {
    fill(buckets_[results_.size()]);
    launch_next();
  }
}

// The last member is the likeliest to be missing.
bool Reducer::is_ready(const Bucket& bucket) const {
  return std::all_of(bucket.members.rbegin(), bucket.members.rend(),
                     [&](int64_t p) { return slots_[p].arrivals >= slots_[p].expected_arrivals; });
}

void Reducer::fill(const Bucket& bucket) {
  const NoGrad no_grad;
  for (const int64_t p : bucket.members) {
    const Tensor& view = slots_[p].view;
    const Tensor grad = autograd::grad_of(slots_[p].parameter);
    if (!grad.defined()) {
      zero_(view);
    } else if (grad.is_sparse()) {
      add_(zero_(view), grad);
    } else if (!grad.is_same(view)) {
      copy_(view, grad);
    }
  }
}

void Reducer::launch_next() {
  const int64_t number = std::ssize(results_);
  if (communication) return results_.push_back(communication(number));
  const Tensor& buffer = buckets_[number].buffer;
  const WorkPtr work = all_reduce(group_, buffer, ReduceOp::Average);
  // Nothing is left to overlap with the last one.
  if (number + 1 < std::ssize(buckets_)) work->run_in_background();
  results_.emplace_back([work, buffer] {
    work->wait();
    return buffer;
  });
}

Tensor Reducer::used_anywhere() {
  Tensor used = allocate(std::ssize(slots_), {DType::Bool, Device()});
  bool* mark = used.data<bool>();
  for (Slot& slot : slots_) *mark++ = std::exchange(slot.was_used, false);
  if (options_.finds_unused || options_.is_static) all_reduce(group_, used, ReduceOp::Or)->wait();
  return used;
}

void Reducer::finish_pass() {
  // A forward pass that is recomputed during backward has it called twice.
  if (!is_in_pass_) return;
  const NoGrad no_grad;
  is_armed_ = is_in_pass_ = false;
  while (results_.size() < buckets_.size()) {
    fill(buckets_[results_.size()]);
    launch_next();
  }
  const auto results = std::exchange(results_, {});
  for (int64_t b = 0; b < std::ssize(buckets_); ++b) {
    const Tensor& buffer = buckets_[b].buffer;
    const Tensor result = results[b]();
    check(result.numel() == buffer.numel(), "a bucket of {} elements came back with {}",
          buffer.numel(), result.numel());
    if (!result.is_same(buffer)) copy_(buffer, reshape(result, buffer.sizes()));
    if (scale != 1) mul_(buffer, scale);
  }
  const Tensor used = used_anywhere();
  const bool allows_unused = options_.finds_unused || options_.is_static;
  for (int64_t p = 0; p < std::ssize(slots_); ++p) {
    Slot& slot = slots_[p];
    if (is_learning_) slot.expected_arrivals = slot.arrivals;
    const bool was_used = used.data<bool>()[p];
    if (!was_used && !allows_unused) missed_.push_back(p);
    if (slot.bucket >= 0 && (was_used || !allows_unused)) deliver(slot);
  }
  is_learning_ = false;
  if (after_pass) after_pass();
}

void Reducer::deliver(const Slot& slot) const {
  const Tensor& parameter = slot.parameter;
  const Tensor grad = autograd::grad_of(parameter);
  if (grad.is_same(slot.view)) return;
  if (options_.makes_views && parameter.device() == slot.view.device()) {
    autograd::set_grad(parameter, slot.view);
  } else if (grad.defined() && !grad.is_sparse()) {
    copy_(grad, slot.view);
  } else {
    autograd::set_grad(parameter, copy_(empty_like(parameter), slot.view));
  }
}

void Reducer::shadow_pass() {
  const NoGrad no_grad;
  prepare(false);
  for (const Bucket& bucket : buckets_) {
    zero_(bucket.buffer);
    launch_next();
  }
  prepare(false);
  used_anywhere();
}

}  // namespace rushlight::distributed
