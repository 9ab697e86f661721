// Lowerings of matrix products, convolutions, attention, distances and losses.
#include "export/stablehlo/lowering.h"
#include "ops/layers/images.h"
#include "ops/layers/losses.h"

namespace rushlight::stablehlo {
namespace {

// With a beta of 0, the addend's NaNs do not count.
Array add_product(const Call& call) {
  const Array beta = call.as_result(3);
  return matmul(call[1], call[2]) * call.as_result(4) +
         where(beta == 0, 0, call.as_result(0) * beta);
}

// The stride, the padding and the dilation are arguments 3 to 5.
Window window_of(const Call& call) {
  const int64_t axes = call[0].dim() - 2;
  return {per_axis(call.ints(3), axes, "stride"),
          per_axis(call.ints(4), axes, "padding"),
          {},
          Dims(axes, 1),
          per_axis(call.ints(5), axes, "dilation")};
}

// Pads after the input with whatever the output's size calls for.
Array convolve_to(Array x, Array kernel, Window window, Ints size, int64_t groups,
                  int64_t batch_groups = 1) {
  for (int64_t d = 0; d < size.size(); ++d) {
    window.after.push_back((size[d] - 1) * window.stride[d] +
                           (kernel.size(2 + d) - 1) * window.kernel_dilation[d] -
                           (x.size(2 + d) - 1) * window.input_dilation[d] - window.before[d]);
  }
  return convolve(x, kernel, window, groups, batch_groups);
}

Array convolution(const Call& call) {
  const int64_t groups = call.integer(8);
  Array kernel = call[1];
  Window window = window_of(call);
  if (call.flag(6)) {
    const Dims sizes = kernel.sizes();
    const Ints space = Ints(sizes).drop_first(2);
    kernel = transpose(reshape(kernel, joined({groups, sizes[0] / groups, sizes[1]}, space)), 1, 2);
    kernel = reshape(kernel, joined({groups * sizes[1], sizes[0] / groups}, space));
    kernel = flip(kernel, Ints(all_dims(kernel.dim())).drop_first(2));
    std::swap(window.stride, window.input_dilation);
    for (int64_t d = 0; d < space.size(); ++d) {
      window.before[d] = (space[d] - 1) * window.kernel_dilation[d] - window.before[d];
    }
  }
  const Array result = call[0].numel() == 0 ? call.full(0)
                                            : convolve_to(call[0], kernel, window,
                                                          Ints(call.sizes()).drop_first(2), groups);
  return call.has(2) ? result + spread(call[2], call.sizes(), 1) : result;
}

// The batch is summed over as if it were channels, with the gradient as the kernel.
Array weight_gradient(const Call& call) {
  if (call[0].numel() == 0 || call[1].numel() == 0) return call.full(0);
  Window window = window_of(call);
  std::swap(window.stride, window.kernel_dilation);
  return transpose(convolve_to(transpose(call[0], 0, 1), transpose(call[1], 0, 1), window,
                               Ints(call.sizes()).drop_first(2), 1, call.integer(6)),
                   0, 1);
}

// The statistics are what was subtracted from each row's scores, and the reciprocal of its sum.
Arrays attention(const Call& call) {
  const Array query = call[0];
  const Dims rows = Ints(query.sizes()).first(3);
  // The queries that share a head of the keys count as more rows of that head.
  const auto by_key_head = [&](Array x) {
    const int64_t heads = call[1].size(1);
    return reshape(x, {rows[0], heads, rows[1] / heads * rows[2], x.size(3)});
  };
  Array scores =
      dot(by_key_head(query * call.as_result(5)), call.as_result(1), 3, 3, {0, 1}, {0, 1});
  scores = reshape(scores, joined(rows, call[1].size(2)));
  if (call.has(3)) scores = scores + call.as_result(3);
  if (call.flag(4)) scores = where(iota_like(scores, 3) > iota_like(scores, 2), -kInfinity, scores);
  const Array top = amax(scores, 3);
  const Array shift = where(top == -kInfinity, 0, top);
  const Array weights = exp(scores - shift);
  const Array total = sum(weights, 3);
  const Array share = where(total == 0, 0, 1 / total);
  return {matmul(by_key_head(weights * share), call.as_result(2)), cat({shift, share}, 3)};
}

// Each sample's class and weight, in the shape of the scores but with one class.
struct Targets {
  // The target, the weight, the reduction and the ignored index follow from `first` on.
  Targets(const Call& call, Ints score_sizes, int first)
      : dim(score_sizes.size() > 1 ? 1 : 0), reduction(call.integer(first + 2)) {
    Dims sizes = score_sizes;
    sizes[dim] = 1;
    const Array given = reshape(cast(call[first], DType::Int64), sizes);
    counts = given != like(given, call.integer(first + 3));
    classes = call.checked_index(where(counts, given, 0), score_sizes[dim]);
    weights = call.has(first + 1)
                  ? where(counts, gather(call[first + 1], Places::lines(0, classes)), 0)
                  : cast(counts, call.dtype());
  }

  Array pick_from(Array scores) const { return gather(scores, Places::elements(dim, classes)); }

  // The loss and the total weight.
  Arrays reduce(Array losses) const {
    const Dims all = all_dims(losses.dim());
    losses = where(counts, weights * losses, 0);
    const Array total = sum(weights, all);
    if (reduction == kNoReduction) return {losses, total};
    return {reduction == kMeanReduction ? sum(losses, all) / total : sum(losses, all), total};
  }

  int64_t dim;
  int64_t reduction;
  Array counts;
  Array classes;
  Array weights;
};

Arrays nll_loss(const Call& call) {
  const Targets targets(call, call[0].sizes(), 1);
  return targets.reduce(-targets.pick_from(call[0]));
}

Array nll_loss_backward(const Call& call) {
  const Targets targets(call, call.sizes(), 2);
  Array slopes =
      targets.reduction == kNoReduction ? reshape(call[0], targets.classes.sizes()) : call[0];
  if (targets.reduction == kMeanReduction) slopes = slopes / call.as_result(6);
  const Array is_chosen = call.builder().iota(call.sizes(), targets.dim) == targets.classes;
  return where(is_chosen & targets.counts, -slopes * targets.weights, 0);
}

Arrays cross_entropy(const Call& call) {
  const Targets targets(call, call[0].sizes(), 1);
  const Array peak = amax(call[0], 1);
  const Array total = sum(exp(call[0] - peak), 1);
  Arrays results = targets.reduce(log(total) + (peak - targets.pick_from(call[0])));
  results.push_back(cat({peak, total}, 1));
  return results;
}

Array distances(Array a, Array b, double order) {
  return vector_norm(unsqueeze(a, -2) - unsqueeze(b, -3), order, -1);
}

// The pair (i, j) with i < j follows those of all earlier i.
Array condensed_distances(const Call& call) {
  const auto count = static_cast<double>(call[0].size(0));
  const Array all = distances(call[0], call[0], call.real(1));
  const Array i = iota_like(all, 0);
  const Array j = iota_like(all, 1);
  const Array places = where(i < j, i * (2 * count - i - 1) / 2 + j - i - 1, -1);
  return scatter(call.full(0), Places::lines(0, places), all);
}

// Connectionist temporal classification. A sample's states are its labels, with a blank before,
// between and after them. Arrays have the shape (batch, frames, states).
class Alignments {
 public:
  // The scores, the targets and the two lists of lengths follow from `first` on.
  Alignments(const Call& call, int first, int64_t blank, int64_t state_count)
      : frames_(per_sample(call, call.ints(first + 2))) {
    const Array log_probs = transpose(cast(call[first], DType::Float64), 0, 1);
    const Array targets = call[first + 1];
    const Array lengths = per_sample(call, call.ints(first + 3));
    last_state_ = 2 * lengths;
    state_ = call.builder().iota({log_probs.size(0), 1, state_count}, 2);
    const Array starts = targets.dim() == 2 ? iota_like(lengths, 0) * like(lengths, targets.size(1))
                                            : cumsum(lengths, 0) - lengths;
    const Array labels =
        gather(flatten(cast(targets, DType::Int64)), Places::lines(0, starts + state_ / 2));
    classes = call.checked_index(
        where((state_ % 2 == 1) & (state_ < last_state_), labels, like(labels, blank)),
        log_probs.size(2), false, ErrorKind::Runtime);
    places =
        Places::elements(2, expand(classes, {log_probs.size(0), log_probs.size(1), state_count}));
    emissions_ = where(state_ <= last_state_, gather(log_probs, places), -kInfinity);
  }

  // The log-probabilities of all paths to the last frame, or back to the first, and of reaching
  // each state just before it emits.
  Arrays walk(bool backwards) const {
    const int64_t step = backwards ? -1 : 1;
    const auto earlier = [&](Array x, int64_t by, Array edge) {
      return pad_along(x, 2, by * step, -by * step, edge);
    };
    const int64_t spare = std::min<int64_t>(2, state_.size(2));
    const Array skips = classes != earlier(classes, spare, -1);
    const Array start =
        where(state_ == (backwards ? last_state_ : 0), like(emissions_, 0), -kInfinity);
    const int64_t count = emissions_.size(1);
    return repeat(count, {start, emissions_}, [&](Array round, const Arrays& in) {
      const Array frame = backwards ? like(round, count - 1) - round : round;
      const Array arrivals = logaddexp(logaddexp(in[0], earlier(in[0], 1, -kInfinity)),
                                       where(skips, earlier(in[0], spare, -kInfinity), -kInfinity));
      return Arrays{where(frame < frames_, arrivals + pick(emissions_, 1, frame), in[0]),
                    update_slice(in[1], arrivals, {0, frame, 0})};
    });
  }

  Arrays losses_and_arrivals() const {
    const Arrays walked = walk(false);
    const Array ends = where(state_ >= last_state_ - 1, walked[0], -kInfinity);
    return {-reduce(ends, 2, -kInfinity, logaddexp), walked[1]};
  }

  Array shares(Array arrivals, Array losses) const {
    return where(state_ <= last_state_, exp(arrivals + emissions_ + walk(true)[1] + losses), 0);
  }

  Array is_in_use(Array x) const { return iota_like(x, 1) < frames_; }

  Array classes;
  Places places;

 private:
  static Array per_sample(const Call& call, Ints values) {
    const Tensor column = allocate({values.size(), 1, 1}, {DType::Int64, Device()});
    std::ranges::copy(values, column.data<int64_t>());
    return call.builder().constant(column);
  }

  Array frames_;
  Array last_state_;
  Array state_;
  Array emissions_;
};

// As in PyTorch, this is the gradient of the scores before their log_softmax.
Array ctc_backward(const Call& call) {
  const Alignments alignments(call, 1, call.integer(7), call[6].size(2));
  const Dims column{call[5].numel(), 1, 1};
  const Array losses = reshape(call[5], column);
  const Array probabilities = exp(transpose(cast(call[1], DType::Float64), 0, 1));
  const Array slopes =
      scatter(probabilities, alignments.places, -alignments.shares(call[6], losses), operator+);
  const Array counts = alignments.is_in_use(slopes) & ~(call[8] & (losses == kInfinity));
  return transpose(where(counts, slopes * reshape(cast(call[0], DType::Float64), column), 0), 0, 1);
}

}  // namespace

Lowerings layer_lowerings() {
  using C = const Call&;
  return {
      {"mm bmm", [](C c) { return matmul(c[0], c[1]); }, kMoves},
      {"addmm baddbmm", add_product},
      {"convolution _convolve_to_size", convolution},
      {"_convolve_weight_gradient", weight_gradient},
      {"_tiled_attention", attention},
      {"nll_loss_forward", nll_loss},
      {"_nll_loss_backward", nll_loss_backward},
      {"_fused_cross_entropy", cross_entropy},
      {"_cdist_forward", [](C c) { return distances(c[0], c[1], c.real(2)); }, kFixedNumbers},
      {"pdist", condensed_distances, kFixedNumbers},
      {"_ctc_loss",
       [](C c) {
         return Alignments(c, 0, c.integer(4), c.results[1].sizes[2]).losses_and_arrivals();
       }},
      {"_ctc_loss_backward", ctc_backward},
  };
}

}  // namespace rushlight::stablehlo
