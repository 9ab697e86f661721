// Losses that keep classes, pairs or triplets apart by a margin.
#include "ops/layers/losses.h"

namespace rushlight {
namespace {

// One row of scores per sample, for an input that may be a single sample.
Tensor score_rows(const Tensor& self, const Tensor& target) {
  check(self.dim() <= 2 && (self.dim() == 0 || self.size(-1) > 0),
        "expected a vector or a matrix of scores with at least one class, but got shape {}",
        self.sizes());
  check(target.dtype() == DType::Int64, "expected class indices of torch.int64, but got {}",
        target.dtype());
  if (!is_floating(self.dtype())) fail_unsupported(self.dtype());
  return self.dim() == 2 ? self : reshape(self, {1, self.numel()});
}

void check_labels(const Tensor& target, int64_t least, int64_t classes) {
  if (!target.has_data()) return;
  const Scalar low = item(amin(target)), high = item(amax(target));
  check(low.to<int64_t>() >= least && high.to<int64_t>() < classes,
        "targets from {} to {} are out of range for {} classes", low, high, classes);
}

Tensor one_class_margins(const Tensor& self, const Tensor& target, const Scalar& p,
                         const Scalar& margin, const Tensor& weight, int64_t reduction) {
  const Tensor scores = score_rows(self, target);
  const int64_t classes = scores.size(1);
  check(p.equals(1) || p.equals(2), "p must be 1 or 2, but got {}", p);
  check(target.dim() <= 1 && target.numel() == scores.size(0),
        "expected one target for each sample of {}, but got shape {}", self.sizes(),
        target.sizes());
  check(!weight.defined() || weight.numel() == classes, "expected a weight for each of {} classes",
        classes);
  check_labels(target, 0, classes);
  const Tensor labels = reshape(target, {scores.size(0), 1});
  const Tensor shortfall = scatter(relu(margin - gather(scores, 1, labels) + scores), 1, labels, 0);
  const Tensor losses = mean(p.equals(1) ? shortfall : shortfall * shortfall, 1);
  const Tensor scales =
      weight.defined() ? index_select(flatten(weight), 0, flatten(labels)) : weight;
  return reduced_loss(reshape(weighted(losses, scales), target.sizes()), reduction);
}

// Each row of the target lists classes up to its first -1.
Tensor many_class_margins(const Tensor& self, const Tensor& target, int64_t reduction) {
  const Tensor scores = score_rows(self, target);
  check(self.dim() == 2 ? target.sizes() == self.sizes()
                        : target.dim() <= 1 && target.numel() == self.numel(),
        "expected a target of shape {}, but got {}", self.sizes(), target.sizes());
  const int64_t classes = scores.size(1);
  check_labels(target, -1, classes);
  const Tensor rows = reshape(target, scores.sizes()), all_listed = cumsum(rows < 0, 1) == 0;
  const int64_t longest =
      target.has_data() ? item(amax(sum(all_listed, 1))).to<int64_t>() : classes;
  const Tensor listed = narrow(all_listed, 1, 0, longest),
               labels = narrow(rows, 1, 0, longest) * listed;
  const Tensor is_other = scatter_add(zeros_like(rows), 1, labels, cast(listed, DType::Int64)) == 0;
  const Tensor shortfall = relu(1 - unsqueeze(gather(scores, 1, labels), 2) + unsqueeze(scores, 1));
  const Tensor counted =
      where(logical_and(unsqueeze(listed, 2), unsqueeze(is_other, 1)), shortfall, 0);
  const Tensor losses = sum(counted, {1, 2}) / classes;
  return reduced_loss(self.dim() == 2 ? losses : squeeze(losses), reduction);
}

Tensor cosine_margins(const Tensor& input1, const Tensor& input2, const Tensor& target,
                      double margin, int64_t reduction) {
  const int64_t dim = target.dim();
  check(dim <= 1 && input1.dim() == dim + 1 && input2.dim() == dim + 1,
        "expected a target for each pair of vectors, but got shape {} for {} and {}",
        target.sizes(), input1.sizes(), input2.sizes());
  const auto square_length = [&](const Tensor& x) { return sum(x * x, dim) + 1e-12; };
  const Tensor cosine =
      sum(input1 * input2, dim) / sqrt(square_length(input1) * square_length(input2));
  return reduced_loss(
      where(target == 1, 1 - cosine, where(target == -1, clamp_min(cosine - margin, 0), 0)),
      reduction);
}

void check_same_rank(const Tensor& a, const Tensor& b, const Tensor& c) {
  check(a.dim() == b.dim() && a.dim() == c.dim(),
        "expected tensors with one number of dimensions, but got shapes {}, {} and {}", a.sizes(),
        b.sizes(), c.sizes());
}

Tensor triplet_margins(const Tensor& anchor, const Tensor& positive, const Tensor& negative,
                       double margin, double p, double eps, bool swap, int64_t reduction) {
  check_same_rank(anchor, positive, negative);
  Tensor far = pairwise_distance(anchor, negative, p, eps);
  if (swap) far = minimum(far, pairwise_distance(positive, negative, p, eps));
  return reduced_loss(clamp_min(margin + pairwise_distance(anchor, positive, p, eps) - far, 0),
                      reduction);
}

}  // namespace

const Op multi_margin_loss_op =
    composite(
        "multi_margin_loss(Tensor self, Tensor target, Scalar p=1, Scalar margin=1, Tensor? "
        "weight=None, int reduction=1) -> Tensor",
        one_class_margins)
        .computes_in_float32()
        .internal();

const Op multilabel_margin_loss_op =
    composite("multilabel_margin_loss(Tensor self, Tensor target, int reduction=1) -> Tensor",
              many_class_margins)
        .computes_in_float32()
        .internal();

const Op cosine_embedding_loss_op = promoting_composite(
    "cosine_embedding_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int "
    "reduction=1) -> Tensor",
    cosine_margins);

const Op hinge_embedding_loss_op =
    promoting_composite(
        "hinge_embedding_loss(Tensor self, Tensor target, float margin=1.0, int reduction=1) -> "
        "Tensor",
        [](const Tensor& self, const Tensor& target, double margin, int64_t reduction) {
          const Tensor apart = where(target == 1, 0, clamp_min(margin - self, 0));
          return reduced_loss(apart + where(target == -1, 0, self), reduction);
        })
        .function_only();

const Op margin_ranking_loss_op = promoting_composite(
    "margin_ranking_loss(Tensor input1, Tensor input2, Tensor target, float margin=0.0, int "
    "reduction=1) -> Tensor",
    [](const Tensor& input1, const Tensor& input2, const Tensor& target, double margin,
       int64_t reduction) {
      check_same_rank(input1, input2, target);
      return reduced_loss(clamp_min(margin - target * (input1 - input2), 0), reduction);
    });

const Op triplet_margin_loss_op = promoting_composite(
    "triplet_margin_loss(Tensor anchor, Tensor positive, Tensor negative, float margin=1.0, "
    "float p=2.0, float eps=1e-06, bool swap=False, int reduction=1) -> Tensor",
    triplet_margins);

}  // namespace rushlight
