// Distances and similarities between vectors.
#include <cmath>

#include "core/interruption.h"
#include "kernels/layers/distance.h"
#include "ops/layers/images.h"
#include "ops/layers/losses.h"
#include "ops/walk.h"

namespace rushlight {
namespace {

// The values of cdist's compute_mode, besides 0, which takes the product above this many points.
constexpr int64_t kAlwaysMultiply = 1, kNeverMultiply = 2, kMostPointsWithoutProduct = 25;

void check_points(const Tensor& points, double p) {
  check(is_floating(points.dtype()), "expected floating-point coordinates, but got {}",
        points.dtype());
  check(p >= 0, "p must not be negative, but got {}", p);
}

void check_point_sets(const Tensor& x1, const Tensor& x2, double p) {
  check(x1.dim() >= 2 && x2.dim() >= 2 && x1.size(-1) == x2.size(-1),
        "expected matrices with one number of columns, but got shapes {} and {}", x1.sizes(),
        x2.sizes());
  check(x1.dtype() == x2.dtype(), "expected one dtype, but got {} and {}", x1.dtype(), x2.dtype());
  check_points(x1, p);
}

Dims distance_sizes(const Tensor& x1, const Tensor& x2, double p) {
  check_point_sets(x1, x2, p);
  check(x1.sizes().drop_last(2) == x2.sizes().drop_last(2), "the batches of {} and {} differ",
        x1.sizes(), x2.sizes());
  return joined(x1.sizes().drop_last(), x2.size(-2));
}

Tensor all_distances(const Tensor& x1, const Tensor& x2, double p) {
  Tensor out = allocate(distance_sizes(x1, x2, p), x1.options());
  if (!out.has_data()) return out;
  const Tensor points = packed(x1), others = packed(mT(x2));
  const int64_t rows = x1.size(-2), count = x2.size(-2), dims = x1.size(-1);
  visit<float, double>(out.dtype(), [&]<class T>() {
    parallel_for(out.numel() / count, grain_for(count * (dims + 4)),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) {
                     count_work(count * dims);
                     kernels::distances_to(points.data<T>() + i * dims, dims,
                                           others.data<T>() + i / rows * dims * count, count, count,
                                           p, out.data<T>() + i * count);
                   }
                 });
  });
  return out;
}

Tensor fused_backward(const Tensor& grad, const Tensor& x1, const Tensor& x2, double p,
                      const Tensor& distances) {
  check(Ints(distance_sizes(x1, x2, p)) == grad.sizes() && grad.sizes() == distances.sizes(),
        "a gradient of shape {} does not suit points {} and {}", grad.sizes(), x1.sizes(),
        x2.sizes());
  Tensor out = allocate(x1.sizes(), x1.options());
  if (!out.has_data()) return out;
  const Tensor points = packed(x1), others = packed(x2), lengths = packed(distances),
               dy = packed(grad);
  const int64_t rows = x1.size(-2), count = x2.size(-2), dims = x1.size(-1);
  visit<float, double>(out.dtype(), [&]<class T>() {
    parallel_for(
        out.numel() / dims, grain_for(count * (dims + 8)), [&](int64_t begin, int64_t end) {
          for (int64_t i = begin; i < end; ++i) {
            count_work(count * dims);
            kernels::distances_backward(points.data<T>() + i * dims, dims,
                                        others.data<T>() + i / rows * dims * count, count, p,
                                        lengths.data<T>() + i * count, dy.data<T>() + i * count,
                                        out.data<T>() + i * dims);
          }
        });
  });
  return out;
}

// Where a distance or a gap is 0, so is the gradient.
Tensor decomposed_backward(const Tensor& grad, const Tensor& x1, const Tensor& x2, double p,
                           const Tensor& distances) {
  if (p == 0) return zeros_like(x1);
  const Tensor gaps = unsqueeze(x1, -2) - unsqueeze(x2, -3), lengths = unsqueeze(distances, -1);
  const Tensor shares =
      masked_fill(abs(gaps), gaps == 0, 1) / masked_fill(lengths, lengths == 0, 1);
  const Tensor slopes = p == 2 ? gaps / masked_fill(lengths, lengths == 0, 1)
                               : sign(gaps) * (std::isinf(p) ? shares == 1 : pow(shares, p - 1));
  return sum(slopes * unsqueeze(grad, -1), -2);
}

// |a - b|^2 = |a|^2 - 2 a.b + |b|^2, as one product. It loses the digits of close points.
Tensor distances_by_product(const Tensor& x1, const Tensor& x2) {
  const Tensor squares1 = sum(x1 * x1, -1, true), squares2 = sum(x2 * x2, -1, true);
  const Tensor left = cat({x1 * -2, squares1, ones_like(squares1)}, -1);
  const Tensor right = cat({x2, ones_like(squares2), squares2}, -1);
  return sqrt_(relu_(matmul(left, mT(right))));
}

Tensor choose_distances(const Tensor& x1, const Tensor& x2, double p, std::optional<int64_t> mode) {
  check_point_sets(x1, x2, p);
  check(mode.value_or(0) >= 0 && mode.value_or(0) <= kNeverMultiply,
        "expected a compute_mode of 0, 1 or 2, but got {}", mode.value_or(0));
  const Dims batch = broadcast_sizes(x1.sizes().drop_last(2), x2.sizes().drop_last(2));
  const Tensor a = expand(x1, joined(batch, x1.sizes().last(2))),
               b = expand(x2, joined(batch, x2.sizes().last(2)));
  const bool are_many = std::max(x1.size(-2), x2.size(-2)) > kMostPointsWithoutProduct;
  const bool multiplies =
      p == 2 && (mode == kAlwaysMultiply || (mode != kNeverMultiply && are_many));
  return multiplies ? _euclidean_dist(a, b) : _cdist_forward(a, b, p);
}

// Where the distances from point i to the later ones start, in the condensed list.
int64_t row_start(int64_t i, int64_t count) { return i * count - i * (i + 1) / 2; }

Tensor condensed_distances(const Tensor& self, double p) {
  check(self.dim() == 2, "expected a matrix, but got shape {}", self.sizes());
  check_points(self, p);
  const int64_t count = self.size(0), dims = self.size(1);
  Tensor out = allocate(checked_mul(count, count - 1) / 2, self.options());
  if (!out.has_data()) return out;
  if (dims == 0) return zero_(out);
  const Tensor points = packed(self), others = packed(t(self));
  visit<float, double>(out.dtype(), [&]<class T>() {
    const auto fill_row = [&](int64_t i) {
      kernels::distances_to(points.data<T>() + i * dims, dims, others.data<T>() + i + 1, count,
                            count - i - 1, p, out.data<T>() + row_start(i, count));
    };
    // A long row and a short one together are always the same amount of work.
    parallel_for(count / 2, grain_for(count * (dims + 4)), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        count_work(count * dims);
        fill_row(i);
        if (count - 2 - i != i) fill_row(count - 2 - i);
      }
    });
  });
  return out;
}

Tensor symmetric_matrix(const Tensor& condensed, int64_t count) {
  const Tensor above = triu(ones({count, count}, condensed.options(DType::Bool)), 1);
  const Tensor upper = masked_scatter(zeros({count, count}, condensed.options()), above, condensed);
  return upper + t(upper);
}

// The bound changes the value alone, not the gradient.
Tensor unit_vectors(const Tensor& x, int64_t dim, double eps) {
  const Tensor length = linalg_vector_norm(x, 2, dim, true), fixed = detach(length);
  return x / (length + (clamp_min(fixed, eps) - fixed));
}

Tensor cosines(const Tensor& x1, const Tensor& x2, int64_t dim, double eps) {
  const DType dtype = promote(x1.dtype(), x2.dtype());
  check(is_floating(dtype), "expected floating-point vectors, but got {}", dtype);
  check(eps >= 0, "eps must not be negative, but got {}", eps);
  const Dims sizes = broadcast_sizes(x1.sizes(), x2.sizes());
  const int64_t axis = wrap_dim(dim, sizes.size());
  // Only the compared dimension is broadcast before the lengths are taken.
  const auto unit = [&](const Tensor& x) {
    Dims own = joined(Dims(sizes.size() - x.dim(), 1), x.sizes());
    if (!own.empty()) own[axis] = sizes[axis];
    return unit_vectors(expand(cast(x, dtype), own), axis, eps);
  };
  return sum(unit(x1) * unit(x2), axis);
}

}  // namespace

const Op cdist_forward_op =
    primitive("_cdist_forward(Tensor x1, Tensor x2, float p) -> Tensor", all_distances)
        .gradient("x1", "grad, x1, x2, p, result", _cdist_backward)
        .gradient(
            "x2", "grad, x1, x2, p, result",
            [](const Tensor& grad, const Tensor& x1, const Tensor& x2, double p,
               const Tensor& result) { return _cdist_backward(mT(grad), x2, x1, p, mT(result)); })
        .internal();

const Op cdist_backward_op =
    composite("_cdist_backward(Tensor grad, Tensor x1, Tensor x2, float p, Tensor cdist) -> Tensor",
              decomposed_backward)
        .kernel(fused_backward)
        .internal();

const Op euclidean_dist_op =
    composite("_euclidean_dist(Tensor x1, Tensor x2) -> Tensor", distances_by_product)
        .gradient(
            "x1, x2", "grad, x1, x2, result, needed",
            [](const Tensor& grad, const Tensor& x1, const Tensor& x2, const Tensor& result,
               Needed needed) {
              const Tensor touching = result == 0;
              const Tensor pull = masked_fill(grad / masked_fill(result, touching, 1), touching, 0);
              const auto toward = [](const Tensor& weights, const Tensor& x, const Tensor& others) {
                return x * sum(weights, -1, true) - matmul(weights, others);
              };
              return std::tuple(needed[0] ? toward(pull, x1, x2) : Tensor(),
                                needed[1] ? toward(mT(pull), x2, x1) : Tensor());
            });

const Op cdist_op =
    promoting_composite(
        "cdist(Tensor x1, Tensor x2, float p=2.0, int? compute_mode=None) -> Tensor",
        choose_distances)
        .internal();

const Op pdist_op =
    primitive("pdist(Tensor self, float p=2.0) -> Tensor", condensed_distances)
        .computes_in_float32()
        .gradient("self", "grad, self, p, result",
                  [](const Tensor& grad, const Tensor& self, double p, const Tensor& result) {
                    const DType dtype = float_loop_dtype(self.dtype());
                    const Tensor x = cast(self, dtype);
                    return _cdist_backward(symmetric_matrix(cast(grad, dtype), x.size(0)), x, x, p,
                                           symmetric_matrix(cast(result, dtype), x.size(0)));
                  })
        .function_only()
        .also_in_nn();

const Op pairwise_distance_op =
    promoting_composite(
        "pairwise_distance(Tensor x1, Tensor x2, float p=2.0, float eps=1e-06, bool keepdim=False) "
        "-> Tensor",
        [](const Tensor& x1, const Tensor& x2, double p, double eps, bool keepdim) {
          return linalg_vector_norm(x1 - x2 + eps, p, -1, keepdim);
        })
        .also_in_nn();

const Op cosine_similarity_op =
    promoting_composite(
        "cosine_similarity(Tensor x1, Tensor x2, int dim=1, float eps=1e-08) -> Tensor", cosines)
        .also_in_nn();

}  // namespace rushlight
